"""Four objectives from one SFT model on the built-in task: accuracy, tokens, formats and time.

    python benchmarks/study.py           # three seeds; the last line is JSON
    python benchmarks/study.py --tune    # the search that chose the learning rate

Everything is the `demo` recipe's, apart from the objective and the seed. Runs
go two at a time with one thread each, and finished ones are not repeated.
"""

import argparse
import json
import os
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from arm.config.recipe import Evaluation, load_recipe
from arm.evaluation import plots
from arm.evaluation.evaluate import evaluate
from arm.files import read_json, read_jsonl, write_json
from arm.method.formats import Format
from arm.run import pipeline
from arm.tables import Table

OBJECTIVES: dict[str, dict[str, Any]] = {
    "grpo": {"grpo.objective": "grpo"},
    "ada_grpo": {"grpo.objective": "ada_grpo"},
    "ada_grpo_no_decay": {"grpo.objective": "ada_grpo", "grpo.decay": False},
    "routed": {"grpo.objective": "routed"},
}
# Of the rates within a point of its best accuracy, each objective spent the fewest tokens at this.
LEARNING_RATE = 6e-4
GRID, TUNING_SEED = (2e-4, 6e-4), 100
LEVELS = ("easy", "medium", "hard")
Run = dict[str, Any]


def train_sft(folder: Path) -> Path:
    recipe = load_recipe(
        "demo", {"output_dir": folder, "grpo": None, "eval.modes": ["adaptive", *Format]}
    )
    pipeline.run(recipe)
    return folder / "sft" / "model"


@cache
def warm_up(sft_model: str) -> None:
    """One throwaway step, so that a worker's first run is not charged for its imports."""
    with TemporaryDirectory() as folder:
        keys = {"model": sft_model, "sft": None, "eval": None, "data.sft": None}
        pipeline.run(load_recipe("demo", keys | {"output_dir": folder, "grpo.max_steps": 1}))


def train_rl(sft_model: Path, folder: Path, overrides: dict[str, Any], tasks: str) -> Run:
    own = {"model": str(sft_model), "sft": None, "output_dir": folder, "eval": None}
    recipe = load_recipe("demo", own | {"data.exclude": "chains"} | overrides)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "log.txt").open("a") as log, redirect_stdout(log), redirect_stderr(log):
        pipeline.run(recipe, ["prepare"])
        if not (folder / "time.json").exists():
            warm_up(str(sft_model))
            started = time.process_time()  # one thread's CPU time, which other jobs do not disturb
            pipeline.run(recipe, ["grpo"])
            write_json(folder / "time.json", {"seconds": time.process_time() - started})
        results = measure(folder / "model", tasks, folder / "held_out")

    results = [result | {"tokens": result["tokens_per_sample"]} for result in results]
    adaptive = {result["difficulty"]: result for result in results if result["mode"] == "adaptive"}
    direct = next(r for r in results if (r["mode"], r["difficulty"]) == ("direct", "easy"))
    logs = [log for log in read_jsonl(folder / "grpo" / "metrics.jsonl") if "accuracy" in log]
    keys = recipe.grpo.trl
    rollouts = keys["per_device_train_batch_size"] * keys["gradient_accumulation_steps"]
    return {
        "accuracy": fmean(result["accuracy"] for result in adaptive.values()),
        "tokens": fmean(result["tokens"] for result in adaptive.values()),
        "easy_tokens": adaptive["easy"]["tokens"] - direct["tokens"],
        "rollout_tokens": rollouts * sum(log["completions/mean_length"] for log in logs),
        "seconds": read_json(folder / "time.json")["seconds"],
        "levels": adaptive,
        "logs": logs,
    }


def measure(model: Path, tasks: str, folder: Path) -> list[dict[str, Any]]:
    settings = load_recipe("demo").eval.model_dump() | {
        "tasks": tasks,
        "modes": ["adaptive", "direct"],
        "k": 2,
    }
    return evaluate(str(model), Evaluation(**settings), folder)


def spread(values: list[float], style: str) -> str:
    return f"{fmean(values):{style}} ({min(values):{style}} to {max(values):{style}})"


def summary_table(runs: dict[str, list[Run]]) -> Table:
    columns = {
        "accuracy": ".1%",
        "tokens": ".1f",
        "easy_tokens": ".1f",
        "rollout_tokens": ",.0f",
        "seconds": ".0f",
    }
    rows = [
        [name, *(spread([run[key] for run in seeds], style) for key, style in columns.items())]
        for name, seeds in runs.items()
    ]
    return Table(["objective", *columns], rows)


def level_table(runs: dict[str, list[Run]]) -> Table:
    rows = []
    for name, seeds in runs.items():
        for level in LEVELS:
            results = [run["levels"][level] for run in seeds]
            shares = [
                fmean(result["format_share"][format] for result in results) for format in Format
            ]
            accuracy, tokens = (
                [result[key] for result in results] for key in ("accuracy", "tokens")
            )
            rows.append(
                [
                    name,
                    level,
                    spread(accuracy, ".1%"),
                    spread(tokens, ".1f"),
                    *(f"{s:.0%}" for s in shares),
                ]
            )
    return Table(["objective", "level", "accuracy", "tokens", *Format], rows)


@matplotlib.rc_context(plots.STYLE)
def draw(runs: dict[str, list[Run]], folder: Path) -> None:
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    for axes, (name, seeds) in zip(
        figure.subplots(1, len(runs), sharey=True), runs.items(), strict=True
    ):
        keys = ["step", *(f"formats/{format}/share" for format in Format)]
        by_step = zip(*(run["logs"] for run in seeds), strict=True)
        plots.stack_shares(
            axes, [{key: fmean(log[key] for log in logs) for key in keys} for logs in by_step]
        )
        axes.set_title(name)
        axes.label_outer()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    (folder / "format_shares.svg").write_text(plots.as_svg(figure), encoding="utf-8")

    figure = Figure(figsize=(9, 2.9), layout="constrained")
    for axes, level in zip(figure.subplots(1, len(LEVELS), sharex=True), LEVELS, strict=True):
        results = [[run["levels"][level] for run in seeds] for seeds in runs.values()]
        tokens = [fmean(result["tokens"] for result in seeds) for seeds in results]
        bars = axes.barh(list(runs), tokens, color=["#888888", "#56b4e9", "#56b4e9", "#009e73"])
        right = [fmean(result["accuracy"] for result in seeds) for seeds in results]
        axes.bar_label(
            bars,
            [f"{n:.0f} tokens, {a:.0%}" for n, a in zip(tokens, right, strict=True)],
            padding=3,
        )
        axes.set(
            title=f"{level} questions",
            xlabel="tokens a reply",
            xlim=(0, 125),
            xticks=[0, 25, 50, 75],
        )
        axes.invert_yaxis()
        axes.label_outer()
    (folder / "tokens_by_level.svg").write_text(plots.as_svg(figure), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--output_dir", type=Path, default=Path("runs/study"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--tune", action="store_true")
    arguments = parser.parse_args()
    folder = arguments.output_dir

    if arguments.tune:  # with a seed of its own, and judged on training questions
        plan = [
            (name, f"{name} at {rate:g}", rate, TUNING_SEED) for name in OBJECTIVES for rate in GRID
        ]
    else:
        plan = [
            (name, name, LEARNING_RATE, seed) for seed in arguments.seeds for name in OBJECTIVES
        ]
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(arguments.workers, get_context("spawn")) as pool:
        sft_model = pool.submit(train_sft, folder / "sft").result()
        futures = [
            pool.submit(
                train_rl,
                sft_model,
                folder / f"{name}-{rate:g}-seed{seed}",
                OBJECTIVES[name] | {"seed": seed, "grpo.learning_rate": rate},
                "chains:train" if arguments.tune else "chains",
            )
            for name, _, rate, seed in plan
        ]
        runs: dict[str, list[Run]] = {}
        for (_, label, _, seed), future in zip(plan, futures, strict=True):
            runs.setdefault(label, []).append(run := future.result())
            print(
                f"{label}, seed {seed}: {run['accuracy']:.1%} at {run['tokens']:.1f} tokens",
                flush=True,
            )

    print(level_table(runs).markdown(), summary_table(runs).markdown(), sep="\n\n")
    if not arguments.tune:
        draw(runs, folder)
    keys = ("accuracy", "easy_tokens", "seconds", "tokens", "rollout_tokens")
    print(
        json.dumps(
            {
                name: {key: fmean(run[key] for run in seeds) for key in keys}
                for name, seeds in runs.items()
            }
        )
    )


if __name__ == "__main__":
    main()
