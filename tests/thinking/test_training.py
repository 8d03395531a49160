"""A model that always thinks learns when to, through `arm run`."""

import json
import math
from pathlib import Path
from statistics import fmean

import pytest
import torch
import transformers

import arm
from arm.config.recipe import load_recipe
from arm.errors import UserError
from arm.tasks.messages import as_messages
from tests.thinker import EMPTY_BLOCK, questions, run_thinker, save_thinker
from tests.tiny import jsonl, results_of, rows_of


def plainly(model, rows, **template_kwargs):
    """Sampled at temperature 1, with no code of ours."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(model, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    chats = [as_messages(row["question"]) for row in rows]
    inputs = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt", **template_kwargs
    )
    torch.manual_seed(0)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(model)
    ids = loaded.generate(**inputs, max_new_tokens=40, do_sample=True)
    texts = tokenizer.batch_decode(ids, skip_special_tokens=True)
    thinks = fmean(EMPTY_BLOCK not in text for text in texts)
    right = fmean(
        text.endswith(f"is {row['answer']}.") for text, row in zip(texts, rows, strict=True)
    )
    return thinks, right


def assert_thinks_when_it_pays(start, trained):
    easy, hard = (questions(level, "test")[:1000] for level in ("easy", "hard"))
    before, after = ([plainly(model, rows) for rows in (easy, hard)] for model in (start, trained))
    assert min(thinks for thinks, _ in before) >= 0.99
    assert after[0][0] <= 0.2 and after[1][0] >= 0.9
    # At this temperature, the starting model too slips on a few.
    assert fmean(right for _, right in after) >= fmean(right for _, right in before) - 0.02


def test_under_plain_transformers_it_thinks_only_when_it_pays(thinker, thinking_run):
    model = thinking_run / "model"
    assert_thinks_when_it_pays(thinker, model)
    assert plainly(model, questions("hard", "test")[:20], enable_thinking=False)[0] == 0
    for name in ("chat_template.jinja", "generation_config.json"):
        assert (model / name).read_text() == Path(thinker, name).read_text()


def test_the_run_reports_its_saving_and_its_drift(thinking_run):
    adaptive, no_think, think = results_of(thinking_run / "eval")
    assert think["accuracy"] > no_think["accuracy"] + 0.3
    assert adaptive["accuracy"] >= think["accuracy"] - 0.02  # two of 100 sampled replies may slip
    assert adaptive["tokens"] < 0.8 * think["tokens"] and think["format_share"]["think"] == 1
    first = rows_of(thinking_run / "grpo/metrics.jsonl")[0]
    assert first["formats/no_think/share"] < 0.01 < 0.99 < first["formats/think/share"]
    drift = json.loads((thinking_run / "grpo/stage.json").read_text())["drift"]
    assert 0 < max(drift.values()) < 0.05 and len(drift) == 2
    report = (thinking_run / "eval/report.html").read_text()
    assert "has drifted by" in report and "Against the starting model" in report
    assert not (thinking_run / "sft").exists()


def run_on_a_log(model, folder, **keys):
    rows = questions("easy", "train") + questions("hard", "train")
    log = jsonl(folder / "log.jsonl", [{"messages": as_messages(r["question"])} for r in rows])
    return run_thinker(model, folder, data={"questions": log, "unlabelled": True}, **keys)


def test_a_log_without_golds_rewards_agreement(thinker, tmp_path):
    run = run_on_a_log(thinker, tmp_path, **{"grpo.max_steps": 2, "eval.limit": 8})
    assert len(rows_of(run / "teacher_replies.jsonl")) == 200
    assert rows_of(run / "grpo/metrics.jsonl")[0]["reward"] > 0
    assert "which is not accuracy" in (run / "eval/report.html").read_text()


@pytest.mark.slow
def test_a_template_that_opens_the_block_learns_it_from_a_log(tmp_path):
    """Here `think` has no token of its own, and the reward is agreement with it."""
    start = save_thinker(tmp_path / "start", "qwen3_5_think")
    run = run_on_a_log(start, tmp_path)
    assert_thinks_when_it_pays(start, run / "model")
    with arm.Reasoner(run / "model", max_tokens=40, temperature=0) as reasoner:
        chosen, forced = (reasoner.answer("Say ab 7", mode)[0] for mode in ("adaptive", "think"))
    assert (chosen.format, forced.format, forced.answer) == (
        "no_think",
        "think",
        "The answer is 7.",
    )


def test_lora_gives_an_adapter_for_the_untouched_model(thinker, tmp_path):
    keys = {"grpo.lora.r": 4, "grpo.max_steps": 2, "adapter": True, "eval": None}
    run = run_thinker(thinker, tmp_path, **keys)
    drift = json.loads((run / "grpo/stage.json").read_text())["drift"]
    assert all(map(math.isfinite, drift.values()))
    assert (run / "adapter/chat_template.jinja").read_text() == Path(
        thinker, "chat_template.jinja"
    ).read_text()


@pytest.mark.slow
def test_lora_learns_it_too_in_more_steps(thinker, tmp_path):
    keys = {"lora": {"r": 16, "lora_alpha": 32}, "learning_rate": 3e-3, "max_steps": 150}
    run = run_thinker(thinker, tmp_path, **{f"grpo.{key}": keys[key] for key in keys}, eval=None)
    assert_thinks_when_it_pays(thinker, run / "model")


def test_mistakes_are_found_before_any_work(cli, tiny_model, thinker):
    with pytest.raises(UserError, match="has no SFT"):
        load_recipe("own-data", {"formats": "thinking"})
    command = ["run", "qwen3-thinking", "--dry_run", "--data.questions", "chains-easy:train"]
    assert "no `thinking` formats" in cli(*command, "--model", tiny_model, status=2).err
    assert repr(EMPTY_BLOCK) in cli(*command, "--model", thinker).out
