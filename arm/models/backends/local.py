"""The transformers backend. Requests join and leave one running batch, token by token."""

import asyncio
import logging
import random
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import AutoConfig

from arm.models import decoding, families, hardware
from arm.models.backends.protocol import Completion, OnText, Request, tokens_to_generate
from arm.models.backends.sampling import Row, choose
from arm.models.chat import Renderer

logger = logging.getLogger(__name__)


@dataclass
class _Job(Row):
    limit: int  # on len(reply)
    on_text: OnText | None
    finished: asyncio.Future[None] = field(default_factory=asyncio.Future)


class TransformersBackend:
    def __init__(self, model: str, batch_size: int = 32, **model_kwargs: Any) -> None:
        self.renderer = Renderer.load(model)
        trusted = model_kwargs.get("trust_remote_code")
        config = AutoConfig.from_pretrained(model, trust_remote_code=trusted)
        families.check_decodable(config)
        defaults = {"dtype": "auto", "device_map": "auto"}
        if not torch.cuda.is_available():
            if problem := hardware.driver_problem():
                logger.warning("Generating on the CPU. %s", problem)
            defaults = {"dtype": "bfloat16" if hardware.cpu_runs_bfloat16(config) else "float32"}
        self.model = families.model_class(config).from_pretrained(model, **defaults | model_kwargs)
        self.context = decoding.context_length(self.model.config)
        self.batch_size = batch_size
        self._waiting: deque[_Job] = deque()
        self._driver: asyncio.Task[None] | None = None
        self._model_thread = ThreadPoolExecutor(1)

    async def generate(self, request: Request, on_text: OnText | None = None) -> Completion:
        prompt = self.renderer.prompt_ids(request.messages, **request.template_kwargs)
        reply = self.renderer.encode(request.prefill)
        if room := tokens_to_generate(request, len(prompt), len(reply), self.context):
            rng = random.Random(request.seed)
            job = _Job(request, prompt, reply, rng, len(reply) + room, on_text)
            self._waiting.append(job)
            if self._driver is None or self._driver.done():
                self._driver = asyncio.create_task(self._drive())
            await job.finished  # cancelling this marks the job done, and the driver drops it
        return Completion.of(prompt, reply, self.renderer)

    async def prefill_logprobs(self, request: Request, prefills: list[str]) -> list[float]:
        prompt = self.renderer.prompt_ids(request.messages, **request.template_kwargs)
        endings = [self.renderer.encode(prefill) for prefill in prefills]
        tokens_to_generate(request, len(prompt), max(map(len, endings)), self.context)
        return await asyncio.wrap_future(
            self._model_thread.submit(
                decoding.continuation_logprobs, self.model, [prompt] * len(endings), endings
            )
        )

    async def count_tokens(self, text: str) -> int:
        return len(self.renderer.encode(text))

    async def check(self) -> None:
        """A loaded model is always ready."""

    async def close(self) -> None:
        self._model_thread.shutdown()
        del self.model
        torch.cuda.empty_cache()

    async def _drive(self) -> None:
        batch = decoding.Batch(self.model)
        running: list[_Job] = []
        while running or self._waiting:
            kept = [row for row, job in enumerate(running) if not job.finished.done()]
            running = [running[row] for row in kept] + self._admit(self.batch_size - len(kept))
            if not running:
                continue
            try:
                await asyncio.wrap_future(
                    self._model_thread.submit(self._step, batch, kept, running)
                )
            except Exception as error:  # out of memory, say: fail these jobs and serve the next
                for job in running:
                    if not job.finished.done():
                        job.finished.set_exception(error)
                batch, running = decoding.Batch(self.model), []
            for job in running:
                self._report(job)

    def _admit(self, room: int) -> list[_Job]:
        """Joining copies the cache, so a long queue is let in several at a time."""
        admitted: list[_Job] = []
        if room >= min(len(self._waiting), self.batch_size // 4):
            while self._waiting and len(admitted) < room:
                if not (job := self._waiting.popleft()).finished.done():
                    admitted.append(job)
        return admitted

    def _step(self, batch: decoding.Batch, kept: list[int], jobs: list[_Job]) -> None:
        """Add a token to each job. The first jobs are the rows `kept`; the others are new."""
        old, new = jobs[: len(kept)], jobs[len(kept) :]
        if len(kept) < len(batch):
            batch.keep(kept)
        if old:
            batch.advance(torch.tensor([job.reply[-1] for job in old], device=self.model.device))
        if new:
            batch.join([job.prompt + job.reply for job in new])
        for job, token in zip(jobs, choose(batch.logits, jobs), strict=True):
            job.reply.append(token)

    def _report(self, job: _Job) -> None:
        if job.finished.done():
            return
        if job.on_text:
            job.on_text(self.renderer.decode_unfinished(job.reply))
        if job.reply[-1] in self.renderer.stop_ids or len(job.reply) >= job.limit:
            job.finished.set_result(None)
