"""Any OpenAI-compatible server, through the official client and the server's own chat template.

Forcing a format needs `continue_final_message`, and the budget dial `prompt_logprobs`; vLLM has
both. Replies are read as plain JSON, which costs a fraction of the client's typed objects.
"""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

import openai

from arm.backends.protocol import (
    BackendError,
    Completion,
    OnText,
    Refused,
    Request,
    tokens_to_generate,
)
from arm.chat import Messages
from arm.errors import UserError

logger = logging.getLogger(__name__)

_CONNECT_SECONDS = 3.0
_TEMPLATE_TOKENS = 128  # more than a chat template adds
_REMEMBERED_COUNTS = 10_000
_PASSING_TROUBLE = (429, 502, 503, 504)


class OpenAIBackend:
    def __init__(
        self,
        model: str,
        base_url: str | None,
        api_key_env: str = "OPENAI_API_KEY",
        timeout: float = 600,
        retries: int = 2,
        concurrency: int = 64,
        extra_body: dict[str, Any] | None = None,
    ) -> None:
        """The client retries time-outs, 429 and 5xx. A None in `extra_body` removes that field."""
        if not (base_url or "").startswith(("http://", "https://")):
            raise UserError("The openai backend needs a base_url such as http://127.0.0.1:8000/v1.")
        self.model, self.api_key_env, self.extra_body = model, api_key_env, extra_body or {}
        self.client = openai.AsyncOpenAI(
            base_url=base_url,
            api_key=os.environ.get(api_key_env, "").strip() or "no-key-was-set",
            timeout=openai.Timeout(timeout, connect=_CONNECT_SECONDS),
            max_retries=retries,
            # The default transport takes far more CPU time with dozens of open connections.
            http_client=openai.DefaultAioHttpClient(),
        )
        self._no_retries = self.client.with_options(max_retries=0)
        self._turns = asyncio.Semaphore(concurrency)
        self._token_counts: dict[str, int] = {"": 0}
        self._can_count = True
        self._context: int | None = None
        self._asked_for_context = False
        self._asking = asyncio.Lock()

    async def generate(self, request: Request, on_text: OnText | None = None) -> Completion:
        async with self._a_turn():
            await self._learn_context()
            prefilled = await self.count_tokens(request.prefill) or 0
            if request.max_tokens <= prefilled:
                return Completion(request.prefill, prefilled, 0, truncated=True)
            body = self._body(
                request.messages,
                request.prefill,
                max_tokens=await self._limit(request, prefilled),
                temperature=request.temperature,
                top_p=request.top_p,
                seed=request.seed,
            )
            if on_text:
                reply = await self._stream(body, lambda text: on_text(request.prefill + text))
            else:
                reply = await self._post(body)

        choice, usage = reply["choices"][0], reply.get("usage") or {}
        if "completion_tokens" not in usage:
            raise BackendError(f"{self.client.base_url} does not report how many tokens it used.")
        message = choice["message"]
        text = message.get("content") or ""
        if thinking := message.get("reasoning") or message.get("reasoning_content"):
            text = f"<think>\n{thinking}\n</think>\n{text}"
        return Completion(
            text=request.prefill + text,
            tokens=prefilled + usage["completion_tokens"],
            prompt_tokens=max(0, usage.get("prompt_tokens", 0) - prefilled),
            truncated=choice.get("finish_reason") == "length",
        )

    async def prefill_logprobs(self, messages: Messages, prefills: list[str]) -> list[float]:
        bodies = [self._body(messages, text, max_tokens=1, prompt_logprobs=0) for text in prefills]
        async with self._a_turn():
            replies = await asyncio.gather(*map(self._post, bodies))
        if not all(reply.get("prompt_logprobs") for reply in replies):
            raise UserError("A token budget needs a server with `prompt_logprobs`, such as vLLM.")
        return [
            sum(entry["logprob"] for at in reply["prompt_logprobs"] if at for entry in at.values())
            for reply in replies
        ]

    async def count_tokens(self, text: str) -> int | None:
        """Through vLLM's /tokenize. The texts are tags and answer blocks, which recur."""
        if text in self._token_counts or not self._can_count:
            return self._token_counts.get(text)
        with self._translated_errors():
            count = await self._tokenize(prompt=text, add_special_tokens=False)
        if count is not None and len(self._token_counts) < _REMEMBERED_COUNTS:
            self._token_counts[text] = count
        return count

    async def check(self) -> None:
        with self._translated_errors():
            await self.client.with_options(timeout=_CONNECT_SECONDS, max_retries=0).models.list()

    async def close(self) -> None:
        await self.client.close()

    def _body(self, messages: Messages, prefill: str, **sampling: Any) -> dict[str, Any]:
        body = {"model": self.model, "messages": messages, **sampling, **self.extra_body}
        if prefill:
            body["messages"] = [*messages, {"role": "assistant", "content": prefill}]
            body |= {"continue_final_message": True, "add_generation_prompt": False}
        return {key: value for key, value in body.items() if value is not None}

    async def _post(self, body: dict[str, Any]) -> dict[str, Any]:
        reply = await self.client.post("/chat/completions", body=body, cast_to=object)
        if not isinstance(reply, dict) or not reply.get("choices"):
            raise BackendError(f"{self.client.base_url} did not answer with a chat completion.")
        return reply

    async def _stream(self, body: dict[str, Any], on_text: OnText) -> dict[str, Any]:
        """Gather a streamed reply into the shape of a whole one."""
        body = body | {"stream": True, "stream_options": {"include_usage": True}}
        stream = await self.client.post(
            "/chat/completions",
            body=body,
            cast_to=object,
            stream=True,
            stream_cls=openai.AsyncStream[Any],
        )
        text, finish_reason, usage = "", None, None
        async with stream:
            async for chunk in stream:
                usage = chunk.get("usage") or usage
                for choice in chunk.get("choices") or []:
                    finish_reason = choice.get("finish_reason") or finish_reason
                    if piece := choice["delta"].get("content"):
                        on_text(text := text + piece)
        if finish_reason is None:
            raise BackendError(f"{self.client.base_url} broke off in the middle of a reply.")
        choice = {"message": {"content": text}, "finish_reason": finish_reason}
        return {"choices": [choice], "usage": usage}

    async def _limit(self, request: Request, prefilled: int) -> int | None:
        """vLLM refuses a limit that its context cannot hold, and fills the context without one."""
        if self._context and request.max_tokens >= self._context:
            return None
        at_most = len(str(request.messages).encode()) + _TEMPLATE_TOKENS
        if self._context and request.max_tokens + at_most > self._context:
            prompt = await self._tokenize(messages=request.messages) or 0
            return max(1, tokens_to_generate(request, prompt, prefilled, self._context))
        return request.max_tokens - prefilled

    async def _tokenize(self, **content: Any) -> int | None:
        url = str(self.client.base_url).rstrip("/").removesuffix("/v1") + "/tokenize"
        body = {"model": self.model, **content}
        try:
            reply = await self._no_retries.post(url, body=body, cast_to=object)
        except openai.APIStatusError as error:
            if error.status_code in _PASSING_TROUBLE:
                return None
            reply = None
        if isinstance(reply, dict) and "count" in reply:
            return int(reply["count"])
        if self._can_count:
            logger.warning("The server has no /tokenize, so prefilled tags are not counted.")
        self._can_count = False
        return None

    async def _learn_context(self) -> None:
        """From vLLM's /models. A server may lack it; if it is down, the request will say so."""
        async with self._asking:
            if self._asked_for_context:
                return
            with suppress(openai.APIConnectionError):
                with suppress(openai.APIStatusError):
                    listing = await self._no_retries.get("/models", cast_to=object)
                    cards = listing.get("data", []) if isinstance(listing, dict) else []
                    self._context = {c.get("id"): c.get("max_model_len") for c in cards}.get(
                        self.model
                    )
                self._asked_for_context = True

    @asynccontextmanager
    async def _a_turn(self) -> AsyncIterator[None]:
        async with self._turns:
            with self._translated_errors():
                yield

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        """The cause is left out of the traceback, and the key out of the text: servers echo it."""
        server = f"'{self.model}' at {self.client.base_url}"
        try:
            yield
        except openai.APIError as error:
            detail = error.message.replace(self.client.api_key, "[key]")[:500]
            match getattr(error, "status_code", None):
                case 400 | 413 | 422:
                    raise Refused(f"{server} refused a request: {detail}") from None
                case 401 | 403:
                    problem = f"did not accept the key in ${self.api_key_env}"
                case 404:
                    problem = "was not found; check the model's name, and that the URL ends in /v1"
                case _:
                    problem = f"failed: {detail}"
            raise BackendError(f"{server} {problem}") from None
