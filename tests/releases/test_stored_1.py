"""What a user stored with release 1 opens whole."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

import arm
from tests.tiny import QUESTIONS, results_of, rows_of

pytestmark = pytest.mark.usefixtures("release_1")

MODES = ["adaptive", "direct", "short_cot", "code", "long_cot", "consensus"]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_finished_run_has_nothing_to_do(cli):
    before = contents("runs/finished")
    assert cli("run", "finished.yaml").err.count("already done") == 4
    assert contents("runs/finished") == before


def test_its_model_answers_in_every_mode():
    with arm.Reasoner("runs/finished/model", "transformers", temperature=0, max_tokens=48) as model:
        for mode in MODES:
            [reply] = model.answer(QUESTIONS[:1], mode)
            assert reply.valid and mode in ("adaptive", "consensus", reply.format)


def test_its_evaluations_are_regraded_and_compared(cli):
    stored = {result["mode"]: result["accuracy"] for result in results_of("runs/finished/eval")}
    cli("score", "runs/finished/eval/samples.jsonl", "--output_dir", "again")
    regraded = {result["mode"]: result["accuracy"] for result in results_of("again")}
    assert stored.items() <= regraded.items()

    compared = cli("compare", "runs/finished/eval_sft", "runs/finished", "--json").out
    rows = json.loads(compared)["comparisons"]
    assert {row["mode"]: row["accuracy"] for row in rows} == pytest.approx(stored)


def test_a_stopped_run_goes_on_from_its_checkpoint(cli):
    before = rows_of("runs/stopped/grpo/metrics.jsonl")[:6]
    assert "checkpoint-6" in cli("run", "stopped.yaml").err
    after = rows_of("runs/stopped/grpo/metrics.jsonl")
    assert after[:6] == before and after[-1]["step"] == 12
    assert results_of("runs/stopped/eval")[0]["n"] == 6


def test_a_teachers_stored_replies_are_not_paid_for_again(cli, server):
    recipe = yaml.safe_load(Path("taught.yaml").read_text())
    recipe["data"]["teachers"]["default"]["base_url"] = server.url
    Path("taught.yaml").write_text(yaml.safe_dump(recipe))
    before = rows_of("runs/taught/data/sft.jsonl")
    shutil.rmtree("runs/taught/data")
    cli("prepare", "taught.yaml")
    assert rows_of("runs/taught/data/sft.jsonl") == before
    assert not server.requests
