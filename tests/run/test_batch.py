"""Another number of GPUs keeps the batch, or says that it cannot."""

import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from arm.config import batch
from arm.config.recipe import load_recipe
from arm.errors import UserError
from arm.run import launcher
from arm.store.files import digest, read_json, write_json
from tests.tiny import TINY_RECIPE

SIZES = st.integers(1, 24)


def totals(recipe):
    return {s: batch.totals(keys, recipe.num_processes or 1) for s, keys in recipe.batches.items()}


@pytest.fixture
def gpus(monkeypatch):
    return lambda count: monkeypatch.setattr(torch.cuda, "device_count", lambda: count)


@given(SIZES, SIZES, st.none() | SIZES, SIZES, st.data())
def test_spreading_keeps_the_totals_and_asks_no_more_of_a_device(each, passes, steps, old, data):
    keys = {batch.PER_DEVICE: each, batch.ACCUMULATED: passes, "steps_per_generation": steps}
    divisor = batch.divisible_among(keys, old)
    new = data.draw(st.sampled_from([n for n in range(1, 100) if divisor % n == 0]))
    spread = batch.spread(keys, old, new)
    assert batch.totals(spread, new) == batch.totals(keys, old)
    assert spread[batch.PER_DEVICE] <= each


@pytest.mark.parametrize("name", ["qwen2.5-3b", "qwen2.5-7b", "qwen2.5-14b"])
@pytest.mark.parametrize("count", [4, 8, 16, 32])
def test_the_papers_batch_on_up_to_four_nodes(name, count):
    recipe = load_recipe(name, {"num_processes": count})
    assert totals(recipe) == {"sft": (128, 128), "grpo": (1344, 8064)}


def test_a_count_that_cannot_keep_the_batch_is_refused_unless_the_batch_is_given_too():
    with pytest.raises(
        UserError, match="6 processes cannot share sft's batch of 128 equally; 8 or"
    ):
        load_recipe("qwen2.5-7b", {"num_processes": 6})
    recipe = load_recipe("qwen2.5-7b", {"num_processes": 6, f"sft.{batch.ACCUMULATED}": 10})
    assert totals(recipe) == {"sft": (120, 120), "grpo": (1344, 8064)}


def test_a_recipe_that_names_no_count_is_warned_of_a_larger_batch(cli):
    outcome = cli("run", TINY_RECIPE, "--num_processes", 8, "--dry_run")
    assert "cannot share sft's batch of 12" in outcome.err and "= 96 rows" in outcome.out
    assert "= 16 rollouts" in outcome.out


@pytest.mark.parametrize(("name", "used"), [("demo", 1), ("own-data", 1), (str(TINY_RECIPE), 4)])
def test_more_gpus_do_not_change_the_batch(gpus, name, used):
    gpus(7)
    recipe = launcher.for_this_machine(load_recipe(name))
    assert (recipe.num_processes, totals(recipe)) == (used, totals(load_recipe(name)))


def test_ranks_that_the_user_started_keep_it_too(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "16")
    recipe = launcher.for_this_machine(load_recipe("qwen2.5-7b"))
    assert (recipe.num_processes, totals(recipe)["grpo"]) == (16, (1344, 8064))


def test_a_finished_run_is_outdated_by_another_batch_but_not_by_another_count(cli, tiny_run):
    shutil.copytree(tiny_run, "run")
    run = ["run", TINY_RECIPE, "--output_dir", "run", "--num_processes", 2]
    assert cli(*run).err.count("already done") == 4
    assert "the batch size" in cli(*run, f"--sft.{batch.PER_DEVICE}", 12, status=2).err


def test_keys_that_hold_no_whole_group_are_for_each_gpu(gpus):
    gpus(4)
    keys = {f"grpo.{batch.PER_DEVICE}": 2, f"grpo.{batch.ACCUMULATED}": 1}
    recipe = launcher.for_this_machine(load_recipe(str(TINY_RECIPE), keys))
    assert (recipe.num_processes, totals(recipe)) == (4, {"sft": (48, 48), "grpo": (8, 8)})


def test_vllms_tensor_parallelism_must_divide_the_count(cli):
    refused = cli("run", "qwen2.5-14b", "--num_processes", 2, "--dry_run", status=2)
    assert "vllm_tensor_parallel_size` is 4" in refused.err


@pytest.mark.parametrize("flagged", [True, False], ids=["by-flag", "took-every-gpu"])
def test_a_run_that_release_1_began_on_two_ranks_keeps_its_batch(cli, tiny_run, flagged):
    shutil.copytree(tiny_run, "run")
    sft, grpo = (read_json(Path("run", stage, "stage.json")) for stage in ("sft", "grpo"))
    if flagged:
        sft["settings"]["num_processes"] = grpo["settings"]["num_processes"] = 2
        grpo["settings"]["the stage before"] = digest(sft["settings"])
    write_json(Path("run/sft/stage.json"), sft)
    write_json(Path("run/grpo/stage.json"), grpo | {"done": False})
    Path("run/grpo/checkpoints/checkpoint-1").mkdir(parents=True)
    for rank in range(2):
        Path(f"run/grpo/checkpoints/checkpoint-1/rng_state_{rank}.pth").touch()

    run = ["grpo", TINY_RECIPE, "--output_dir", "run", "--dry_run"]
    outcome = cli(*run, *(["--num_processes", 2] if flagged else []))
    assert "8 a device x 2 process(es) x 2 accumulated" in outcome.out
    assert "differs" not in outcome.err
    assert "the batch size" in cli(*run, f"--grpo.{batch.PER_DEVICE}", 4, status=2).err


def test_a_driver_that_torch_cannot_use_stops_training(cli, gpus, monkeypatch):
    gpus(1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "driver is too old" in cli("run", TINY_RECIPE, status=2).err
    assert "driver is too old" in cli("run", TINY_RECIPE, "--dry_run").out
    assert not Path("runs").exists()
