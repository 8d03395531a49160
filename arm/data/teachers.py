"""Fills in the formats that a question lacks: from the data where it can, else from teachers."""

import asyncio
import os
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from arm.config.recipe import Data, Teacher
from arm.data.provided import own_short_cot
from arm.data.rationales import Checker, Worked
from arm.data.replies import Rejected, as_completion
from arm.data.tutor import ReplyStore, Tutor
from arm.errors import UserError
from arm.method.formats import Format, render
from arm.models.backends import load_backend
from arm.models.backends.protocol import Backend
from arm.tasks.problem import Problem

RETRIES = 8  # the client backs off from half a second to eight, or as `Retry-After` says


def from_the_data(problems: list[Problem], checker: Checker) -> list[Worked]:
    """Direct from the gold, and Short CoT from the data's own rationale."""
    started = [Worked(problem) for problem in problems]
    for worked in started:
        checker.offer(worked, render(Format.DIRECT, worked.problem.answer))
        if own := own_short_cot(worked.problem):
            checker.offer(worked, own)
    return started


class Faculty:
    """A tutor for each format that has a teacher."""

    def __init__(self, data: Data, store: Path) -> None:
        self.data, self.store = data, ReplyStore(store)
        self.tutors = {
            format: Tutor(format, teacher, self.store, self._connect)
            for format in Format
            if (teacher := data.teachers.of(format))
        }
        self._backends: dict[object, Backend] = {}

    def check_coverage(self, started: list[Worked]) -> None:
        for format in Format:
            covered = format in self.tutors or any(format in w.completions for w in started)
            if started and self.data.complete_only and not covered and format is not Format.DIRECT:
                raise UserError(
                    f"Nothing would write the {format} rationales. Set "
                    f"`data.teachers.{format}.model` or `data.teachers.default.model`, or give "
                    "finished ones as `data.rationales`."
                )

    def estimate(self, started: list[Worked]) -> Iterator[str]:
        for format, tutor in self.tutors.items():
            lacking = [worked.problem for worked in started if format not in worked.completions]
            yield tutor.estimate(lacking, self.data.attempts)

    def missing_keys(self) -> set[str]:
        names = {t.teacher.api_key_env for t in self.tutors.values() if t.teacher.base_url}
        return {name for name in names if not os.environ.get(name)}

    async def teach(self, started: list[Worked], checker: Checker) -> None:
        """Fill in the missing formats, with `concurrency` questions under way at once."""
        queue, bar = iter(started), tqdm(total=len(started), desc="teachers", unit="question")

        async def work() -> None:
            for worked in queue:
                await self._complete(worked, checker)
                bar.update()

        try:
            with self.store, bar:
                async with asyncio.TaskGroup() as group:
                    for _ in range(self.data.concurrency):
                        group.create_task(work())
        except* UserError as errors:
            cause, stored = str(errors.exceptions[0]).removesuffix("."), len(self.store.replies)
            kept = (
                f" The {stored:,} replies so far are stored; run again to go on." if stored else ""
            )
            raise UserError(f"{cause}.{kept}") from None
        finally:
            for backend in self._backends.values():
                await backend.close()

    async def _complete(self, worked: Worked, checker: Checker) -> None:
        for format in Format:
            for attempt in range(self.data.attempts):
                if format in worked.completions or format not in self.tutors:
                    break
                try:
                    reply = await self.tutors[format].ask(worked.problem, attempt)
                    written = await asyncio.to_thread(as_completion, reply, format, worked.problem)
                    checker.offer(worked, written)
                except Rejected as rejection:
                    checker.reject(format, str(rejection))
            if format not in worked.completions and self.data.complete_only:
                return  # the question is lost, so spend nothing on its dearer formats

    def _connect(self, teacher: Teacher) -> Backend:
        """On first use. Formats that have the same local model share its weights."""
        key = id(teacher) if teacher.base_url else teacher.model
        if key not in self._backends:
            options = teacher.backend_options
            if teacher.base_url:
                options = teacher.model_dump(include={"api_key_env", "timeout", "extra_body"})
                options |= {"retries": RETRIES, "concurrency": self.data.concurrency}
                options["tokenizer"] = False  # a teacher is prompted as its server sees fit
            self._backends[key] = load_backend(teacher.model, "auto", teacher.base_url, **options)
        return self._backends[key]
