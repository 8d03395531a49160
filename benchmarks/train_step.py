"""One RL step of AdaGRPOTrainer beside stock GRPOTrainer: same reward, model, questions and engine.

    python benchmarks/train_step.py      # the last line is JSON

SmolLM2-135M does all of its real work, but its logits are overwritten as it samples, so that it
writes scripted replies. They have the four formats' lengths in the published ARM-7B outputs on
CSQA, OBQA and SVAMP. Both trainers draw the same rollouts, which is checked. Each runs in a process
of its own, so that its peak memory can be read.
"""

import argparse
import json
import math
import os
import random
import resource
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from tempfile import TemporaryDirectory
from typing import Any

import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM
from transformers.cache_utils import DynamicLayer
from trl import GRPOConfig, GRPOTrainer

import arm
from arm.method.formats import Format, render
from arm.models.chat import Renderer
from arm.tables import Table
from arm.training.reward import correctness_reward
from arm.training.scratch import save_new_model

MODEL = "HuggingFaceTB/SmolLM2-135M"
# SmolLM2-135M's shape, for machines that cannot download it.
SHAPE = {
    "model_type": "llama",
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "max_position_embeddings": 8192,
}
MEAN_TOKENS = {Format.DIRECT: 10, Format.SHORT_COT: 45, Format.CODE: 155, Format.LONG_COT: 295}
GROUP = 8
UNSOLVED_ONE_IN = 5  # such a question's rollouts are all wrong, and so have no advantage
WORDS = "the of a to is in that for it as with so we then if this each more than total".split()  # noqa: SIM905


def workload(renderer: Renderer, questions: int) -> tuple[list[dict[str, Any]], list[list[int]]]:
    """Rows of a data set, and every reply that the model may give, as prompt and reply ids."""
    rng, rows, scripts = random.Random(0), [], []

    def prose(tokens: float) -> str:
        text = ""
        while len(renderer.encode(text)) < tokens:
            text += " " + rng.choice(WORDS)
        return text.strip()

    for number in range(questions):
        prompt = [{"role": "user", "content": prose(rng.uniform(25, 70)) + "?"}]
        rows.append({"prompt": prompt, "answer": "7"})
        for format, mean in MEAN_TOKENS.items():
            right = number % UNSOLVED_ONE_IN != 2 and format is not list(Format)[number % 3]
            tags = len(renderer.encode(render(format, "7", "")))
            reply = render(
                format, "7" if right else "8", prose(mean * rng.uniform(0.7, 1.3) - tags)
            )
            scripts.append(
                [*renderer.prompt_ids(prompt), *renderer.encode(reply), renderer.stop_ids[0]]
            )
    return rows, scripts


def follow_scripts(model: Any, scripts: list[list[int]]) -> None:
    """While it samples, the model may only continue a script, each being equally likely."""
    onward: dict[tuple[int, ...], Counter[int]] = {}
    for script in scripts:
        for length, token in enumerate(script):
            onward.setdefault(tuple(script[:length]), Counter())[token] += 1
    layers = model.config.num_hidden_layers

    def steer(module: Any, arguments: Any, keywords: Any, output: Any) -> None:
        cache = keywords.get("cache", keywords.get("past_key_values"))
        if cache is None:  # a training pass
            return
        # Token ids ride in an extra layer of the cache, which either decoder keeps row for row.
        if len(cache.layers) == layers:
            cache.layers.append(DynamicLayer())
        ids, mask = keywords["input_ids"], keywords.get("attention_mask")
        marked = (ids + 1) * (1 if mask is None else mask[:, -ids.shape[1] :])
        history = cache.layers[layers].update(*[marked[:, None, :, None].float()] * 2)[0]
        output.logits.fill_(-math.inf)
        for row, seen in enumerate(history[:, 0, :, 0].long().tolist()):
            for token, count in onward.get(
                tuple(t - 1 for t in seen if t), {scripts[0][-1]: 1}
            ).items():
                output.logits[row, -1, token] = math.log(count)

    model.register_forward_hook(steer, with_kwargs=True)


def ada_reward(**batch: Any) -> list[float]:
    """Ada-GRPO's reward at step 0, as a stock reward function on one process."""
    formats = [arm.parse(completion[0]["content"]).format for completion in batch["completions"]]
    groups = (formats[start : start + GROUP] for start in range(0, len(formats), GROUP))
    weights = [weight for group in groups for weight in arm.diversity_weights(group, 0, 1)]
    return [w * r for w, r in zip(weights, correctness_reward()(**batch), strict=True)]


def time_step(ours: bool, beta: float, path: str, questions: int) -> dict[str, Any]:
    on_gpu = torch.cuda.is_available()
    renderer, model = (
        Renderer.load(path),
        AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32),
    )
    rows, scripts = workload(renderer, questions)
    follow_scripts(model, scripts)
    seconds: Counter[str] = Counter()
    seen: dict[str, Any] = {}

    def timed(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            started = time.perf_counter()
            seen[name] = method(*arguments, **keywords)
            if on_gpu:
                torch.cuda.synchronize()
            seconds[name] += time.perf_counter() - started
            return seen[name]

        return call

    with TemporaryDirectory() as folder:
        config = GRPOConfig(
            folder,
            num_generations=GROUP,
            per_device_train_batch_size=4,
            gradient_accumulation_steps=questions * GROUP // 4,
            max_completion_length=512,
            max_steps=1,
            shuffle_dataset=False,
            beta=beta,
            use_bias_correction_kl=False,
            use_cpu=not on_gpu,
            bf16=on_gpu,
            gradient_checkpointing=False,
            save_strategy="no",
            logging_strategy="no",
            disable_tqdm=True,
        )
        shared = {
            "args": config,
            "train_dataset": Dataset.from_list(rows),
            "processing_class": renderer.tokenizer,
        }
        trainer = (
            arm.AdaGRPOTrainer(model, **shared)
            if ours
            else GRPOTrainer(model, ada_reward, **shared)
        )
        trainer._generate = timed("rollout", trainer._generate)
        trainer._calculate_rewards = timed("reward", trainer._calculate_rewards)
        trainer.log = lambda *_: None
        timed("step", trainer.train)()

    completions, advantages = seen["rollout"][1], trainer._logs["advantages"]
    idle = sum(
        len(ids)
        for ids, advantage in zip(completions, advantages, strict=True)
        if abs(advantage) < 1e-2
    )
    memory = (
        torch.cuda.max_memory_allocated()
        if on_gpu
        else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    )
    return {
        **seconds,
        "update": seconds["step"] - seconds["rollout"] - seconds["reward"],
        "memory_gb": memory / 1e9,
        "completions": completions,
        "zero_advantage": idle / sum(map(len, completions)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--questions", type=int, default=5)
    parser.add_argument("--betas", type=float, nargs="+", default=[0, 0.001])
    parser.add_argument("--random_weights", action="store_true", help="download nothing")
    arguments = parser.parse_args()

    rows, report = [], {}
    with (
        TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        if arguments.random_weights:
            text = [{"content": render(format, "7", " a ".join(WORDS))} for format in Format]
            texts = [
                {"prompt": [{"role": "user", "content": word}], "completion": [t]}
                for word in WORDS
                for t in text
            ]
            save_new_model(SHAPE, texts, 0, folder)
        for beta in arguments.betas:
            path = folder if arguments.random_weights else MODEL
            stock, ours = (
                pool.submit(time_step, side, beta, path, arguments.questions).result()
                for side in (False, True)
            )
            if stock["completions"] != ours["completions"]:
                raise SystemExit(
                    "The trainers drew different rollouts, so their times cannot be compared."
                )
            columns = ("rollout", "reward", "update", "step", "memory_gb")
            for name, run in (("stock", stock), ("ARM", ours)):
                rows.append([f"{beta:g}", name, *(f"{run[column]:.2f}" for column in columns)])
            suffix = f"_beta_{beta:g}" if beta else ""
            report[f"speedup{suffix}"] = round(stock["step"] / ours["step"], 2)
            report[f"memory_ratio{suffix}"] = round(ours["memory_gb"] / stock["memory_gb"], 2)

    device = (
        torch.cuda.get_device_name()
        if torch.cuda.is_available()
        else f"{torch.get_num_threads()} CPU thread(s)"
    )
    tokens = sum(map(len, ours["completions"]))
    print(
        f"{device}; {len(ours['completions'])} rollouts, {tokens} tokens, "
        f"{ours['zero_advantage']:.0%} at zero advantage"
    )
    print(
        Table(
            ["beta", "trainer", "rollout s", "reward s", "update s", "step s", "peak GB"], rows
        ).markdown()
    )
    print(json.dumps(report))


if __name__ == "__main__":
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")
    main()
