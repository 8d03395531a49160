import json
import shutil
from types import SimpleNamespace

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, Qwen3Config

import arm
from arm.choosing.stopping import Stops
from arm.config.recipe import load_recipe
from arm.demo_thinker import questions, qwen_like_tokenizer
from arm.errors import UserError
from arm.method.formats.base import Fork
from arm.method.formats.thinking import ThinkingFormats
from arm.models.chat import PLAIN_TEMPLATE, Renderer
from arm.training.choice.stopping import Skipping, Thought
from arm.training.export.adapter import check_stackable
from arm.training.monitoring.drift import Drift
from arm.training.speed import frozen_layers
from arm.training.text_kl import Held, Start, text_divergence
from tests.searcher import plainly, run_searcher
from tests.tiny import weight_gap


@pytest.mark.wide
def test_with_no_probe_it_saves_a_third_at_the_same_accuracy(searcher, stopping_run):
    (right, tokens), (now_right, now_tokens) = map(plainly, (searcher, str(stopping_run / "model")))
    assert now_tokens <= 0.7 * tokens and now_right >= right - 0.03
    assert json.loads((stopping_run / "choice/stage.json").read_text())["warnings"] == []


def test_a_lora_adapter_trains_the_head_and_is_the_same_as_the_export(searcher, tmp_path):
    keys = {"choice.lora": {"r": 8}, "choice.max_steps": 3}
    run = run_searcher(searcher, tmp_path, count=2, eval=None, adapter=True, **keys)
    start, merged = map(AutoModelForCausalLM.from_pretrained, (searcher, run / "model"))
    assert not merged.lm_head.weight.equal(start.lm_head.weight)
    adapted, ids = PeftModel.from_pretrained(start, run / "adapter"), torch.arange(50)[None]
    torch.testing.assert_close(adapted(ids).logits, merged(ids).logits, atol=1e-3, rtol=0)
    stored = load_file(run / "choice/adapter/adapter_model.safetensors")
    assert all("lora_" in key for key in stored)


@pytest.mark.wide
def test_it_stops_under_greedy_decoding_too(stopping_run):
    rows = questions("hard", "test")[:20]
    with arm.Reasoner(str(stopping_run / "model"), temperature=0, max_tokens=250) as reasoner:
        replies = reasoner.answer([row["question"] for row in rows])
    assert all("Found it" in r.reasoning and "Check e" not in r.reasoning for r in replies)


@pytest.mark.wide
def test_another_price_costs_no_trace(cli, stopping_run):
    shutil.copytree(stopping_run, "run")
    keys = ["--choice.token_price", 0.5, "--choice.max_steps", 1, "--overwrite"]
    assert "Generating" not in cli("choice", "run/recipe.yaml", *keys).err


def chances_learnt(*utilities, start=-12.0):
    """Of each option, by a model that cannot tell apart traces with these utilities."""
    pauses = len(utilities[0]) - 2
    skipped, whole = Held([0], [], []), Held([], [], [], pauses=tuple(range(pauses)), closing=0)
    thoughts = [Thought(skipped, whole, None, 1, own, own, own) for own in utilities]
    logits = torch.tensor([[start, 0.0]] * (1 + pauses), requires_grad=True)
    optimizer = torch.optim.Adam([logits], lr=0.3, betas=(0.5, 0.9))
    for _ in range(80):
        logps = logits.log_softmax(dim=1).split([1, pauses])
        fork = Fork(position=0, no_think=0, is_open=False)
        losses, chances = zip(*(own.loss(logps, fork) for own in thoughts), strict=True)
        optimizer.zero_grad()
        sum(losses).backward()
        optimizer.step()
    return chances[0].tolist()


def test_a_few_dear_mistakes_outweigh_many_small_savings():
    lucky, wrong = [0.97, 0.93, 0.85], [0.0, 0.93, 0.85]
    skips, stops, _ = chances_learnt(*[lucky] * 3, wrong)
    assert skips < 0.3 and stops > 0.7
    assert chances_learnt(lucky)[0] > 0.9


def test_a_pause_of_unknown_worth_is_passed():
    assert chances_learnt([0.0, float("nan"), 0.93, 0.85])[2] > 0.9


def test_a_wrong_stop_is_unlearnt_however_sure():
    assert chances_learnt([0.0, 0.0, 0.85], start=18.0)[2] > 0.9


def thought_of(text, probed_at, right, truncated=False):
    formats, renderer = ThinkingFormats.of(), Renderer(qwen_like_tokenizer(PLAIN_TEMPLATE))
    places = [0, *map(text.index, probed_at)]
    trace = {"completion": text, "truncated": truncated}
    trace["pauses"] = [{"characters": at, "ending": "</think>\n\n3"} for at in places]
    whole = Held([0], renderer.encode(formats.as_prefilled(text)), [0])
    graded, skipping = Stops("", [1] * len(places), [], right, 0), Skipping(0, 1, 0, 1)
    thought = Thought.of(whole, whole, skipping, trace, graded, 0.15, formats.exit, renderer)
    return thought, renderer.decode(thought.stopped.before)


def test_a_pause_between_a_wrong_probe_and_a_right_one_counts_as_wrong():
    text = "<think>\nLook.\n\nFound 3.\n\nCheck.\n\nAgain.\n\nYes.\n</think>\n\n3"
    assert thought_of(text, ["Again"], [0, 1, 1])[0].accuracies == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("padding", ["", " ", "\n"])
def test_probes_keep_their_places_when_the_thinking_is_stripped(padding):
    text = f"<think>\n{padding}Look.\n\nFound 3.\n\nCheck.\n\nAgain.\n</think>\n\n3"
    thought, stopped = thought_of(text, ["Found", "Check", "Again"], [0, 0, 1, 1, 1])
    assert thought.accuracies == [0, 0, 1, 1, 1]
    assert stopped.endswith("Found 3.\n\n</think>\n\n")


@pytest.mark.parametrize(("lifted", "is_a_leak"), [([1], False), ([1, 2], True), ([2], True)])
def test_at_a_pause_only_the_closing_may_become_likelier(tmp_path, lifted, is_a_leak):
    def passes(table_tv):
        return SimpleNamespace(model=torch.nn.Identity(), logits=lambda _, at: table_tv[at[0]])

    then_tv = torch.full((5000, 30), -20.0).index_fill(1, torch.tensor(0), 0)
    now_tv, held = then_tv.clone(), Held([0], [0] * 5000, [0], pauses=(7,), closing=1)
    now_tv[7, lifted] = 3
    nats = text_divergence(passes(now_tv), Start(passes(then_tv)), [held])
    drift = Drift(passes(then_tv), lambda: [("think", held.after_the_choice())], tmp_path / "d")
    drift.on_train_begin(SimpleNamespace(should_save=False), SimpleNamespace(global_step=0), None)
    drift.passes = passes(now_tv)
    assert (nats > 1, bool(drift.summary()["warnings"])) == (is_a_leak, is_a_leak)


def test_in_a_trace_that_was_cut_off_the_last_probe_holds_to_the_end():
    text = "<think>\nFound 3.\n\nCheck.\n\nAgain.\n\nAnd"
    thought, _ = thought_of(text, ["Check"], [0, 1, 0], truncated=True)
    assert thought.accuracies == [0, 1, 1, 1, 0]


def test_lora_that_would_not_be_exported_as_it_was_trained_is_refused():
    with pytest.raises(UserError, match=r"cannot be trained with `lora\.init_lora_weights`"):
        load_recipe("demo-thinking", {"choice.lora": {"init_lora_weights": "pissa"}})
    stages = load_recipe("demo-thinking", {"choice.lora": {"r": 4}}).trainings
    check_stackable(stages, Qwen3Config(tie_word_embeddings=False))
    with pytest.raises(UserError, match="tied embeddings"):
        check_stackable(stages, Qwen3Config(tie_word_embeddings=True))


def test_it_needs_a_thinking_model():
    with pytest.raises(UserError, match="needs `formats: thinking`"):
        load_recipe("demo-choice", {"choice.early_exit": True})


@pytest.mark.parametrize(("lora", "shares"), [(None, False), ({"r": 4}, True)])
def test_frozen_layers_read_each_text_once_and_change_no_weight(
    searcher, tmp_path, monkeypatch, lora, shares
):
    monkeypatch.setattr("arm.training.speed.shared_prompts.can_share", lambda *_: shares)

    def trained(name):
        (folder := tmp_path / name).mkdir()
        keys = {"top_layers": 1, "lora": lora, "max_steps": 6, "per_device_train_batch_size": 2}
        keys = {f"choice.{key}": value for key, value in keys.items()} | {
            "choice.adam_epsilon": 0.1
        }
        return run_searcher(searcher, folder, count=2, eval=None, **keys)

    written, save = [], frozen_layers.torch.save
    monkeypatch.setattr("torch.save", lambda *given: (written.append(str(given[1])), save(*given)))
    kept = trained("kept")
    files = [name for name in written if "frozen-" in name]
    assert (
        8 <= len(files) == len(set(files)) <= 4 * 3 + 4 * 3
        and not (kept / "choice/checkpoints").exists()
    )

    monkeypatch.setattr(frozen_layers, "worth_keeping", lambda *_: None)
    moved = weight_gap(searcher, kept / "model")
    assert weight_gap(kept / "model", trained("plain") / "model") < 0.01 * moved
