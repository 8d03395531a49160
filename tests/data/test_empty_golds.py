"""Public data sets have a few rows with no gold. A user's own file is theirs to mend."""

import json
from pathlib import Path

import pytest
import yaml

from arm.tasks import bundled_tasks
from tests.tiny import jsonl, rows_of

CHOICES = {"label": ["A", "B"], "text": ["x", "y"]}


def hub_copy(task, row, changed=None):
    """A folder with the data set's Hub id as its path, which `datasets` reads in its place."""
    keys, configs = yaml.safe_load(bundled_tasks()[task].read_text()), []
    folder, names = Path(keys["path"]), keys.get("config", "default")
    folder.mkdir(parents=True)
    for name in [names] if isinstance(names, str) else names:
        files = {split: f"{name}-{split}.jsonl" for split in keys["splits"].values()}
        for split, file in files.items():
            rows = [row(f"{task} {name} {split} {number}") for number in range(3)]
            rows[1] |= changed if changed and name == "number_theory" else {}
            jsonl(folder / file, rows)
        data_files = [{"split": split, "path": file} for split, file in files.items()]
        configs.append({"config_name": name, "data_files": data_files})
    (folder / "README.md").write_text(f"---\n{yaml.safe_dump({'configs': configs})}---\n")


@pytest.fixture
def prepare(cli, tiny_run):
    flags = ["--data.rationales", tiny_run / "data/sft.jsonl", "--eval.tasks", "math"]
    return lambda recipe, *more: cli("prepare", recipe, "--output_dir", "run", *flags, *more).err


@pytest.mark.parametrize("recipe", ["qwen2.5-7b", "qwen2.5-1.5b-lora"])
def test_an_empty_box_in_the_hubs_layout_is_left_out_and_named(prepare, tiny_model, recipe):
    hub_copy("csqa", lambda text: {"question": text, "choices": CHOICES, "answerKey": "B"})
    hub_copy("gsm8k", lambda text: {"question": text, "answer": "So.\n#### 2"})
    empty = {"solution": r"There are $\boxed{}$ of them."}
    hub_copy("math", lambda text: {"problem": text, "solution": r"$\boxed{1}$"}, empty)
    said = prepare(recipe, "--model", tiny_model)
    assert "no answer (first at EleutherAI/hendrycks_math (number_theory, train), row 2): 1" in said
    assert len(rows_of("run/data/rl.jsonl")) == 3 + 3 + 20


def test_an_empty_answer_in_a_local_copy_is_too(prepare, tiny_model):
    for task, splits in (("csqa", ["train"]), ("gsm8k", ["train"]), ("MATH", ["train", "test"])):
        Path("copy", task).mkdir(parents=True)
        for split in splits:
            answers = ["1", "" if task == "MATH" else "2", "3"]
            rows = [{"question": f"{task} {split} {i}", "answer": a} for i, a in enumerate(answers)]
            jsonl(f"copy/{task}/{task}_{split}.jsonl", rows)
    assert "MATH_train.jsonl" in prepare("qwen2.5-7b", "--model", tiny_model, "--data_dir", "copy")
    assert len(rows_of("run/data/rl.jsonl")) == 8


def test_a_users_file_stops_unless_told_and_mostly_empty_ones_always_do(cli, server):
    def evaluate(answers, status, **keys):
        rows = [{"question": f"Q{i}", "answer": answer} for i, answer in enumerate(answers)]
        Path("task.yaml").write_text(json.dumps({"path": jsonl("mine.jsonl", rows), **keys}))
        flags = ["--model", "m", "--base_url", server.url, "--tasks", "task.yaml"]
        return cli("eval", *flags, status=status).err

    assert "the answer is empty" in evaluate(["4", "", "4"], 2)
    assert "leaves out questions with no answer" in evaluate(
        ["4", "", "4"], 0, skip_unanswered=True
    )
    assert "as in 2 of 3 rows" in evaluate(["4", "", ""], 2, skip_unanswered=True)
