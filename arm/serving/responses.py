"""A reply in the shapes of OpenAI's chat API, whole or as server-sent events."""

import json
import time
import uuid
from typing import Any

from arm.inference.modes import Reply
from arm.method.formats import FormatSet

Json = dict[str, Any]


class ChatResponse:
    def __init__(self, model: str, mode: str, formats: FormatSet) -> None:
        self._head = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": model,
        }
        self._mode, self._formats = mode, formats
        self._reasoning_sent = 0

    def whole(self, reply: Reply, answer_tokens: int) -> Json:
        message = {"role": "assistant", **_content(reply), **_reasoning(reply.reasoning)}
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(reply)}
        body = {
            "object": "chat.completion",
            "choices": [choice],
            "usage": _usage(reply, answer_tokens),
        }
        return self._head | body | self._about(reply)

    def first_event(self) -> str:
        return self._chunk({"role": "assistant", "content": ""})

    def progress_event(self, completion_so_far: str) -> str:
        """Reasoning streams as it comes. The answer waits until its layout is known to be valid."""
        new = self._formats.settled_reasoning(completion_so_far)[self._reasoning_sent :]
        self._reasoning_sent += len(new)
        return self._chunk(_reasoning(new)) if new else ""

    def last_events(self, reply: Reply, answer_tokens: int, include_usage: bool) -> str:
        rest = (reply.reasoning or "")[self._reasoning_sent :]
        events = [self._chunk(_reasoning(rest))] if rest else []
        events += [
            self._chunk(_content(reply)),
            self._chunk({}, _finish_reason(reply), **self._about(reply)),
        ]
        if include_usage:
            events.append(self._chunk({}, choices=[], usage=_usage(reply, answer_tokens)))
        return "".join(events) + "data: [DONE]\n\n"

    def _about(self, reply: Reply) -> Json:
        drafts = [
            {"format": d.format, "answer": d.answer, "tokens": d.tokens} for d in reply.drafts
        ]
        return {
            "arm": {
                "mode": self._mode,
                "format": reply.format,
                "valid": reply.valid,
                "drafts": drafts,
            }
        }

    def _chunk(self, delta: Json, finish_reason: str | None = None, **fields: Any) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return event(
            self._head | {"object": "chat.completion.chunk", "choices": [choice], **fields}
        )


def event(content: Json) -> str:
    return f"data: {json.dumps(content)}\n\n"


def _content(reply: Reply) -> Json:
    """A reply without an answer block that we can trust is returned as it is."""
    return {"content": reply.answer or reply.completion}


def _reasoning(text: str | None) -> Json:
    return {"reasoning": text, "reasoning_content": text}  # clients look for one or the other


def _finish_reason(reply: Reply) -> str:
    return "length" if reply.truncated else "stop"


def _usage(reply: Reply, answer_tokens: int) -> Json:
    """Every draft counts, and all but the final answer block is reasoning."""
    prompt_tokens = sum(draft.prompt_tokens for draft in reply.drafts)
    return {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": reply.tokens,
        "total_tokens": prompt_tokens + reply.tokens,
        "completion_tokens_details": {"reasoning_tokens": reply.tokens - answer_tokens},
    }
