"""Asks teachers for the rationales that a data set lacks. They cost money: nothing is asked twice.

Every reply is stored as it arrives, under a hash of its request. A rerun replays the stored
replies through the same checks, so it builds the same set and asks only for what is missing.
"""

import asyncio
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import AsyncExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Never, TextIO

from tqdm import tqdm

from arm.backends import load_backend
from arm.backends.protocol import Backend, Completion, Refused, Request
from arm.chat import Messages
from arm.data.original import own_short_cot
from arm.data.rationales import Checker, Worked
from arm.data.replies import Rejected, as_completion
from arm.errors import UserError
from arm.files import SCHEMA_VERSION, append_row, digest, open_to_append, read_jsonl
from arm.formats import Format, render
from arm.recipe import Data, Teacher
from arm.tasks.problem import Problem

RETRIES = 8  # the client backs off from half a second to eight, or as `Retry-After` says
_REFUSALS_IN_A_ROW = 30
TAUGHT = (Format.SHORT_COT, Format.CODE, Format.LONG_COT)
_PLACEHOLDER = "{question}"
# Mean lengths of the released ARM-7B's replies on GSM8K; a reasoning teacher may write far more.
_TYPICAL_TOKENS = {Format.SHORT_COT: 124, Format.CODE: 285, Format.LONG_COT: 426}
_CHARACTERS_PER_TOKEN = 4


def from_the_data(problems: list[Problem], checker: Checker) -> list[Worked]:
    """Direct from the gold, and Short CoT from the data's own rationale."""
    started = [Worked(problem) for problem in problems]
    for worked in started:
        checker.offer(worked, render(Format.DIRECT, worked.problem.answer))
        if own := own_short_cot(worked.problem):
            checker.offer(worked, own)
    return started


class Faculty:
    def __init__(self, data: Data, store: Path) -> None:
        self.data, self.store = data, store
        self.teachers = {
            format: teacher for format in TAUGHT if (teacher := data.teachers.of(format))
        }
        self.prompts = {
            format: _read_prompt(format, teacher) for format, teacher in self.teachers.items()
        }
        self.stored = {row["request"]: row["reply"] for row in read_jsonl(store)}
        self._backends: dict[str, Backend] = {}
        self._proven: set[Format] = set()
        self._refusals: Counter[Format] = Counter()

    def check_coverage(self, started: list[Worked]) -> None:
        for format in TAUGHT:
            hopeless = started and not any(format in worked.completions for worked in started)
            if hopeless and format not in self.teachers and self.data.complete_only:
                raise UserError(
                    f"Nothing would write the {format} rationales. Set "
                    f"`data.teachers.{format}.model` or `data.teachers.default.model`, or give "
                    "finished ones as `data.rationales`."
                )

    def estimate(self, started: list[Worked]) -> Iterator[str]:
        for format, teacher in self.teachers.items():
            requests = [
                self._request(format, w.problem, 0) for w in started if format not in w.completions
            ]
            new = [request for request in requests if self._key(format, request) not in self.stored]
            characters = sum(
                len(message["content"]) for request in new for message in request.messages
            )
            typical = min(teacher.max_tokens, _TYPICAL_TOKENS[format])
            yield (
                f"{format} from {teacher.model}: {len(new):,} requests, or up to "
                f"{len(new) * self.data.attempts:,} with retries ({len(requests) - len(new):,} "
                f"are stored). One try each is about {characters // _CHARACTERS_PER_TOKEN:,} "
                f"tokens in and {len(new) * typical:,} out, at most "
                f"{len(new) * teacher.max_tokens:,}."
            )

    def missing_keys(self) -> set[str]:
        remote = (teacher for teacher in self.teachers.values() if teacher.base_url)
        return {
            teacher.api_key_env for teacher in remote if not os.environ.get(teacher.api_key_env)
        }

    async def teach(self, started: list[Worked], checker: Checker) -> None:
        """Fill in the missing formats, with `concurrency` questions under way at once."""
        self._first = {format: asyncio.Lock() for format in self.teachers}
        queue = iter(started)

        async def work(file: TextIO, bar: "tqdm[Never]") -> None:
            for worked in queue:
                await self._complete(worked, checker, file)
                bar.update()

        async with AsyncExitStack() as stack:
            file = stack.enter_context(open_to_append(self.store))
            bar = stack.enter_context(tqdm(total=len(started), desc="teachers", unit="question"))
            stack.push_async_callback(self._close)
            try:
                async with asyncio.TaskGroup() as group:
                    for _ in range(self.data.concurrency):
                        group.create_task(work(file, bar))
            except* UserError as errors:
                cause = str(errors.exceptions[0]).removesuffix(".") + "."
                kept = f" The {len(self.stored):,} replies so far are stored; run again to go on."
                raise UserError(cause + kept * bool(self.stored)) from None

    async def _complete(self, worked: Worked, checker: Checker, file: TextIO) -> None:
        for format in TAUGHT:
            for attempt in range(self.data.attempts if format in self.teachers else 0):
                if format in worked.completions:
                    break
                try:
                    reply = await self._ask(
                        format, self._request(format, worked.problem, attempt), file
                    )
                    checker.offer(
                        worked,
                        await asyncio.to_thread(as_completion, reply, format, worked.problem),
                    )
                except Rejected as rejection:
                    checker.reject(format, str(rejection))
            if format not in worked.completions and self.data.complete_only:
                return  # the question is lost, so spend nothing on its dearer formats

    async def _ask(self, format: Format, request: Request, file: TextIO) -> Completion:
        key = self._key(format, request)
        if key in self.stored:
            self._proven.add(format)
        else:
            self.stored[key] = asdict(await self._generate(format, request))
            append_row(
                file, {"schema_version": SCHEMA_VERSION, "request": key, "reply": self.stored[key]}
            )
        return Completion(**self.stored[key])

    async def _generate(self, format: Format, request: Request) -> Completion:
        """A teacher's first request goes alone: if it fails, a setting or the key is wrong."""
        async with self._first[format]:
            if format not in self._proven:
                first = await self._backend(format).generate(request)
                self._proven.add(format)
                return first
        try:
            reply = await self._backend(format).generate(request)
        except Refused as refusal:
            self._refusals[format] += 1
            if self._refusals[format] > _REFUSALS_IN_A_ROW:  # it is the account, not the question
                raise
            raise Rejected("refused") from refusal
        self._refusals[format] = 0
        return reply

    def _backend(self, format: Format) -> Backend:
        """Formats that have the same local teacher share its weights."""
        teacher = self.teachers[format]
        name = format if teacher.base_url else teacher.model
        if name not in self._backends:
            remote = teacher.model_dump(include={"api_key_env", "timeout", "extra_body"}) | {
                "retries": RETRIES,
                "concurrency": self.data.concurrency,
            }
            self._backends[name] = load_backend(
                teacher.model,
                "auto",
                teacher.base_url,
                **remote if teacher.base_url else teacher.backend_options,
            )
        return self._backends[name]

    async def _close(self) -> None:
        for backend in self._backends.values():
            await backend.close()

    def _request(self, format: Format, problem: Problem, attempt: int) -> Request:
        """The teacher sees the question, and never the gold."""
        teacher, text = (
            self.teachers[format],
            self.prompts[format].replace(_PLACEHOLDER, problem.question),
        )
        messages: Messages = [*problem.prompt[:-1], {"role": "user", "content": text}]
        seed = int(digest([problem.key, attempt]), 16) % 2**31
        return Request(messages, teacher.max_tokens, teacher.temperature, seed=seed)

    def _key(self, format: Format, request: Request) -> str:
        teacher = self.teachers[format]
        sampling = [request.max_tokens, request.temperature, request.seed, teacher.extra_body]
        return digest([format, teacher.model, request.messages, sampling])


def _read_prompt(format: Format, teacher: Teacher) -> str:
    path = teacher.prompt_file(format)
    try:
        prompt = path.read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeDecodeError) as error:
        raise UserError(f"Cannot read the teacher's prompt {path}: {error}") from error
    if _PLACEHOLDER not in prompt:
        raise UserError(f"The teacher's prompt {path} must hold {_PLACEHOLDER}.")
    return prompt
