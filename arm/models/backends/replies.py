"""A server's reply, whole or streamed, read as plain JSON: typed objects cost far more CPU time."""

import asyncio
import json
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]

# A read costs many times what a token in it does, so a trickle is left to gather for a moment.
_GATHERING_SECONDS, _TRICKLE_BYTES = 0.03, 8192


class NotACompletion(Exception):
    pass


@dataclass
class Output:
    """A reply of either route, whole or so far."""

    text: str = ""
    thinking: str = ""  # what the server filed apart
    finish_reason: str | None = None
    usage: Json = field(default_factory=dict)
    prompt_logprobs: list[Json | None] | None = None

    @property
    def is_missing(self) -> bool:
        empty = not (self.text or self.thinking) and self.finish_reason != "length"
        return empty or self.finish_reason in ("abort", "error")

    def add(self, reply: Json) -> None:
        """`reply` is a whole one, or a chunk of a stream."""
        try:
            self._add(reply)
        except (AttributeError, KeyError, TypeError) as error:
            raise NotACompletion from error

    def _add(self, reply: Json) -> None:
        if usage := reply.get("usage"):
            self.usage = {name: n for name, n in usage.items() if type(n) is int} or self.usage
        for choice in (reply.get("choices") or [])[:1]:
            message = choice.get("message") or choice.get("delta") or {}
            content = choice.get("text") or message.get("content")
            if isinstance(content, list):
                self.thinking += _text(content, "thinking")
                content = _text(content)
            self.text += content or ""
            if thinking := message.get("reasoning") or message.get("reasoning_content"):
                self.thinking += _text(thinking)
            self.finish_reason = choice.get("finish_reason") or self.finish_reason
            self.prompt_logprobs = choice.get("prompt_logprobs") or reply.get("prompt_logprobs")


def _text(content: Any, kind: str = "text") -> str:
    """Content is a string, or a list of typed parts."""
    if isinstance(content, list):
        return "".join(_text(p if isinstance(p, str) else p.get(kind)) for p in content)
    return content or ""


async def events(pieces: AsyncIterator[bytes], output: Output) -> AsyncIterator[list[Json]]:
    """A stream's server-sent events, as many at a time as have come. `output` tells its end."""
    unfinished = b""
    async for piece in pieces:
        whole, _, unfinished = (unfinished + piece).rpartition(b"\n")
        data = (line[5:].strip() for line in whole.splitlines() if line.startswith(b"data:"))
        yield json.loads(b"[%b]" % b",".join(d for d in data if d not in (b"", b"[DONE]")))
        if len(piece) < _TRICKLE_BYTES and not output.finish_reason:
            await asyncio.sleep(_GATHERING_SECONDS)
