"""What every backend does. A backend batches the requests that are awaited at the same time."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

from arm.errors import Unreachable, UserError
from arm.models.chat import Renderer
from arm.tasks.messages import Messages

OnText = Callable[[str], None]


@dataclass(frozen=True)
class Request:
    messages: Messages
    max_tokens: int  # the prefill included
    temperature: float
    top_p: float = 1.0
    seed: int | None = None
    prefill: str = ""
    openings: tuple[str, ...] = ()  # of all formats, by which a server's slips are recognised
    more_sampling: dict[str, Any] = field(default_factory=dict)  # top_k and so on, as in vLLM
    template_kwargs: dict[str, bool] = field(default_factory=dict)  # a thinking model's switch
    max_thinking_tokens: int | None = None


@dataclass(frozen=True)
class Completion:
    text: str  # starts with the prefill
    tokens: int  # the prefill included
    prompt_tokens: int
    truncated: bool

    @classmethod
    def of(cls, prompt: list[int], reply: list[int], renderer: Renderer) -> Self:
        stopped = reply[-1] in renderer.stop_ids
        return cls(renderer.decode(reply), len(reply) - stopped, len(prompt), not stopped)


class Backend(Protocol):
    @property
    def renderer(self) -> Renderer | None:
        """None if a server renders the prompt."""

    async def generate(self, request: Request, on_text: OnText | None = None) -> Completion:
        """`on_text` is given the whole text so far, as it grows. Cancelling frees the work."""

    async def prefill_logprobs(self, request: Request, prefills: list[str]) -> list[float]:
        """How likely the reply is to start with each prefill.

        Without a `renderer`, that is known only up to a shared constant.
        """

    async def count_tokens(self, text: str) -> int | None:
        """None if the backend cannot tell."""

    async def check(self) -> None:
        """Raise `BackendError` if requests cannot be served now."""

    async def close(self) -> None: ...


class Refused(UserError):
    """This one request cannot be served, though others can."""


class BackendError(Unreachable):
    """The server is down, fails, or does not accept our key or model."""


class RateLimited(BackendError):
    def __init__(self, message: str, retry_after: str) -> None:
        super().__init__(message)
        self.retry_after = retry_after  # as the header has it


class NoReply(Refused, BackendError):
    """Each time, the server aborted this request, or gave no text."""


def tokens_to_generate(request: Request, prompt: int, prefill: int, context: int) -> int:
    """The limit shrinks to fit the context. The question is never cut."""
    if prompt + prefill >= context:
        raise Refused(f"The prompt has {prompt} tokens, but the model's context is {context}.")
    return max(0, min(request.max_tokens, context - prompt) - prefill)


def reseeded(request: Request, *salt: object) -> Request:
    """Another draw for each salt, if there is a seed at all."""
    if request.seed is None:
        return request
    return replace(request, seed=zlib.crc32(ascii((request.seed, *salt)).encode()) >> 1)
