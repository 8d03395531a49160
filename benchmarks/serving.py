"""Tokens a second through `arm serve`, with 64 clients at once.

    vllm serve MODEL --host 127.0.0.1 --port 8000
    python benchmarks/serving.py MODEL --base_url http://127.0.0.1:8000/v1    # against vLLM itself
    python benchmarks/serving.py MODEL                     # a local model, against one client

Both sides get the same questions at temperature 0, in alternating rounds.
"""

import argparse
import asyncio
import json
import re
import subprocess
import sys
import time
from itertools import islice

from openai import AsyncOpenAI

from arm.tasks import chains

CLIENTS = 64


async def load(
    url: str, model: str, clients: int, requests: int, stream: bool
) -> tuple[int, float]:
    """Completion tokens and seconds. Any failed request ends the benchmark."""
    questions = islice(chains.questions("hard", "test"), requests)
    streaming = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}

    async def client(api: AsyncOpenAI) -> int:
        tokens = 0
        for question, _ in questions:
            reply = await api.chat.completions.create(
                model=model,
                messages=[{"role": "user", "content": question}],
                temperature=0,
                max_tokens=96,
                **streaming,
            )
            last = [chunk async for chunk in reply][-1] if stream else reply
            tokens += last.usage.completion_tokens
        return tokens

    async with AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as api:
        started = time.perf_counter()
        return sum(
            await asyncio.gather(*(client(api) for _ in range(clients)))
        ), time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("--base_url")
    parser.add_argument("--requests", type=int, default=128, help="in each round")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--stream", action="store_true")
    arguments = parser.parse_args()

    command = [sys.executable, "-m", "arm", "serve", "--model", arguments.model, "--port", "0"]
    command += (
        ["--base_url", arguments.base_url]
        if arguments.base_url
        else ["--backend_options.batch_size", str(CLIENTS)]
    )
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(
                found[1]
                for line in server.stderr
                if (found := re.match(r"Serving .* at (\S+)", line))
            )
            sides = {"arm_serve": (url, CLIENTS, arguments.requests)}
            if arguments.base_url:
                sides["upstream"] = (arguments.base_url, CLIENTS, arguments.requests)
            else:
                sides["one_client"] = (url, 1, max(1, arguments.requests // 16))
            asyncio.run(load(url, arguments.model, 4, 4, arguments.stream))  # warm up
            rounds = [
                [
                    asyncio.run(load(at, arguments.model, clients, count, arguments.stream))
                    for at, clients, count in sides.values()
                ]
                for _ in range(arguments.rounds)
            ]
        finally:
            server.terminate()
    rates = [
        sum(t for t, _ in side) / sum(s for _, s in side) for side in zip(*rounds, strict=True)
    ]
    report = {
        f"{name}_tokens_per_second": round(rate) for name, rate in zip(sides, rates, strict=True)
    }
    print(json.dumps(report | {"ratio": round(rates[0] / rates[1], 2)}))


if __name__ == "__main__":
    main()
