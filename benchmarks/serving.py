"""What `arm serve` costs, with 64 clients at once. The last line is JSON.

    python benchmarks/serving.py          # CPU time for a streamed token, beside release 1's
    python benchmarks/serving.py MODEL    # tokens a second of a local model, beside one client's
    python benchmarks/serving.py MODEL --base_url http://127.0.0.1:8000/v1    # beside that server's

The sides take turns, on the same questions. Release 1 is taken from this repository's history, and
both versions stand before one stub upstream, which sends each token on its own.
"""

import argparse
import asyncio
import json
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import aiohttp
import psutil
from stub_server import start_stub_server

from arm.tasks import chains

CLIENTS = 64
SHORT, LONG = 10, 1000  # tokens of a reply
RELEASE_1 = "27d3e02"
ROOT = Path(__file__).resolve().parent.parent


async def load(
    url: str, model: str, clients: int, requests: int, stream: bool, max_tokens: int = 96
) -> int:
    """The completion tokens. Any failed request ends the benchmark."""
    questions = islice(chains.questions("hard", "test"), requests)
    body = {"model": model, "temperature": 0, "max_tokens": max_tokens}
    body |= {"stream": True, "stream_options": {"include_usage": True}} if stream else {}

    async def client(session: aiohttp.ClientSession) -> int:
        tokens = 0
        for question, _ in questions:
            asked = body | {"messages": [{"role": "user", "content": question}]}
            async with session.post(f"{url}/chat/completions", json=asked) as reply:
                tokens += int(re.findall(rb'"completion_tokens": ?(\d+)', await reply.read())[-1])
        return tokens

    async with aiohttp.ClientSession(raise_for_status=True) as session:
        return sum(await asyncio.gather(*(client(session) for _ in range(clients))))


@contextmanager
def arm_serve(*flags: str, source: Path | None = None) -> Iterator[tuple[str, psutil.Process]]:
    """Its URL and its process. `source` is a folder that holds another version's `arm/`."""
    command = [sys.executable, "-m", "arm", "serve", "--port", "0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=source) as server:
        try:
            url = next(line.split()[-1] for line in server.stderr if line.startswith("Serving"))
            yield url, psutil.Process(server.pid)
        finally:
            server.terminate()


def cpu_beside_release_1(arguments: argparse.Namespace) -> dict[str, float]:
    flags = ("--model", "stub", "--base_url", start_stub_server(arguments.token_ms / 1000))

    def cpu_us(url: str, server: psutil.Process) -> tuple[float, float]:
        """Of a token, and of a request apart from its tokens: a line through two lengths."""
        spent = []
        for length in (SHORT, LONG):
            before = sum(server.cpu_times()[:2])
            asyncio.run(load(url, "stub", CLIENTS, arguments.requests, True, length))
            spent.append(1e6 * (sum(server.cpu_times()[:2]) - before) / arguments.requests)
        token = (spent[1] - spent[0]) / (LONG - SHORT)
        return token, spent[0] - SHORT * token

    with TemporaryDirectory() as folder:
        archive = Path(folder, "release_1.tar")
        subprocess.run(["git", "archive", "--output", archive, RELEASE_1], cwd=ROOT, check=True)
        shutil.unpack_archive(archive, folder)
        with arm_serve(*flags, source=ROOT) as ours, arm_serve(*flags, source=Path(folder)) as old:
            rounds = [(*cpu_us(*ours), *cpu_us(*old)) for _ in range(1 + arguments.rounds)]
    token, request, old_token, old_request = map(median, zip(*rounds[1:], strict=True))  # warm ones
    return {
        "cpu_us_a_token": token,
        "release_1_cpu_us_a_token": old_token,
        "cpu_us_a_request": request,
        "release_1_cpu_us_a_request": old_request,
        "token_cpu_ratio": token / old_token,
    }


def throughput(arguments: argparse.Namespace) -> dict[str, float]:
    model, upstream, requests = arguments.model, arguments.base_url, arguments.requests
    flags = ["--base_url", upstream] if upstream else ["--backend_options.batch_size", str(CLIENTS)]

    def rate(url: str, clients: int, count: int) -> float:
        started = time.perf_counter()
        tokens = asyncio.run(load(url, model, clients, count, arguments.stream))
        return tokens / (time.perf_counter() - started)

    with arm_serve("--model", model, *flags) as (url, _):
        other = (upstream, CLIENTS, requests) if upstream else (url, 1, max(1, requests // 16))
        rate(url, 4, 4)  # warm up
        rounds = [(rate(url, CLIENTS, requests), rate(*other)) for _ in range(arguments.rounds)]
    ours, theirs = map(median, zip(*rounds, strict=True))
    return {
        "arm_serve_tokens_per_second": ours,
        f"{'upstream' if upstream else 'one_client'}_tokens_per_second": theirs,
        "ratio": ours / theirs,
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model", nargs="?")
    parser.add_argument("--base_url")
    parser.add_argument("--requests", type=int, default=128, help="in each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--stream", action="store_true", help="with a MODEL; the stub always does")
    parser.add_argument("--token_ms", type=float, default=0, help="the stub's pause after a token")
    arguments = parser.parse_args()
    figures = throughput(arguments) if arguments.model else cpu_beside_release_1(arguments)
    print(json.dumps({name: round(value, 2) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
