"""The adaptive, instruction-guided and consensus-guided modes, for one question at a time.

The backend batches whatever the coroutines of many questions ask for at once.
"""

import asyncio
import math
import zlib
from dataclasses import dataclass, replace

from arm.config.recipe import Grading
from arm.inference.budget import Dial
from arm.inference.consensus import Consensus, arbiters_answer
from arm.method.code import executed_answer
from arm.method.formats import ANSWER_OPENING, Format, parse
from arm.models.backends.protocol import Backend, OnText, Request
from arm.tasks.messages import question_text


@dataclass(frozen=True)
class Reply:
    answer: str | None  # None if there is no answer block to trust
    format: Format | None
    reasoning: str | None
    tokens: int  # of all drafts, prefilled tags included
    truncated: bool
    valid: bool
    completion: str
    prompt_tokens: int
    drafts: tuple["Reply", ...] = ()  # every completion generated for this reply


@dataclass(frozen=True)
class Modes:
    backend: Backend
    settings: Grading

    async def single(
        self, request: Request, format: Format | None, on_text: OnText | None
    ) -> Reply:
        """Instruction-guided, or adaptive when there is no format."""
        draft = await self._draft(request, format, on_text)
        return replace(draft, drafts=(draft,))

    async def dialled(self, request: Request, dial: Dial, on_text: OnText | None) -> Reply:
        return await self.single(request, dial.choose(await self.tag_logprobs(request)), on_text)

    async def consensus(self, request: Request, kind: str | None, on_text: OnText | None) -> Reply:
        rule = Consensus(self.settings.voters, self.settings.full_consensus)
        question = question_text(request.messages)
        drafts: dict[Format, Reply] = {}
        answers: dict[Format, str | None] = {}
        while format := await asyncio.to_thread(rule.next_format, answers, kind, question):
            decides = format is Format.LONG_COT
            drafts[format] = await self._draft(request, format, on_text if decides else None)
            answers[format] = drafts[format].answer
        winner = drafts[rule.winner(answers)]
        return replace(
            winner,
            answer=winner.answer or arbiters_answer(winner.completion),
            tokens=sum(draft.tokens for draft in drafts.values()),
            drafts=tuple(drafts.values()),
        )

    async def tag_logprobs(self, request: Request) -> list[float]:
        return await self.backend.prefill_logprobs(request.messages, [f.prefill for f in Format])

    async def measure(self, request: Request) -> tuple[list[float], list[int]]:
        """What calibration needs: how likely each format is, and what it costs."""
        logprobs = await self.tag_logprobs(request)
        drafts = await asyncio.gather(*(self._draft(request, format) for format in Format))
        return logprobs, [draft.tokens for draft in drafts]

    async def answer_tokens(self, reply: Reply) -> int:
        """How many of a reply's tokens are its answer block. All the others were reasoning."""
        own = next(draft.tokens for draft in reply.drafts if draft.completion == reply.completion)
        if reply.format in (None, Format.DIRECT):
            return own
        if reply.answer is None:
            return 0
        block = reply.completion[reply.completion.rindex(ANSWER_OPENING) :]
        estimate = math.ceil(own * len(block) / len(reply.completion))
        return min(own, await self.backend.count_tokens(block) or estimate)

    async def _draft(
        self, request: Request, format: Format | None, on_text: OnText | None = None
    ) -> Reply:
        if format:  # voters must not share their random numbers
            request = replace(reseeded(request, format), prefill=format.prefill)
        completion = await self.backend.generate(request, on_text)
        parsed = parse(completion.text)
        run_code = self.settings.run_code and parsed.format is Format.CODE
        return Reply(
            answer=await asyncio.to_thread(executed_answer, parsed) if run_code else parsed.answer,
            format=parsed.format,
            reasoning=parsed.reasoning,
            tokens=completion.tokens,
            truncated=completion.truncated,
            valid=parsed.valid,
            completion=completion.text,
            prompt_tokens=completion.prompt_tokens,
        )


def reseeded(request: Request, *salt: object) -> Request:
    """Another draw for each salt, if there is a seed at all."""
    if request.seed is None:
        return request
    return replace(request, seed=zlib.crc32(ascii((request.seed, *salt)).encode()) >> 1)
