"""`Reasoner`: the modes behind plain calls.

Questions run on an event loop of its own, so it can be called from any thread, a notebook or a
server. `answer`, `calibrate` and `close` are public; evaluation and serving use the rest.
"""

import logging
import math
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from typing import Any, Self

from arm.config.recipe import Generation
from arm.config.settings import validated
from arm.errors import UserError
from arm.inference.budget import Calibration, Dial
from arm.inference.futures import in_order
from arm.inference.loop import BackgroundLoop
from arm.inference.losses import Losses
from arm.inference.modes import Modes, Reply, check_modes
from arm.inference.stored_losses import load_losses
from arm.models.backends import load_backend
from arm.models.backends.protocol import Backend, OnText, Refused, Request, reseeded
from arm.models.saved import formats_of
from arm.tasks.messages import Messages, as_messages, check_is_text, question_text

CALIBRATION_QUESTIONS = 256
_SAMPLING = {"temperature", "top_p", "max_tokens", "max_thinking_tokens", "seed"}

logger = logging.getLogger(__name__)
Question = str | Messages


class Reasoner:
    def __init__(
        self, model: str, backend: str = "auto", base_url: str | None = None, **settings: Any
    ) -> None:
        """`model` is a folder, a Hub id, or a name that the server at `base_url` serves.

        `settings` are the keys of docs/serving.md, such as temperature, max_tokens, seed,
        formats, voters and run_code.
        """
        self.model = str(model)
        self.settings = validated(
            Generation, {"backend": backend, "base_url": base_url, **settings}
        )
        self.formats = formats_of(self.model, self.settings)
        check_modes([], self.formats, self.settings.voters)
        if self.settings.max_thinking_tokens and self.formats.marks_answers:
            raise UserError("`max_thinking_tokens` needs `formats: thinking`.")
        self.losses: Losses | None = None  # for `max_loss`; by default, those stored with the model
        self._loss_dials: dict[float, Dial] = {}
        self._calibration: Calibration | None = None
        self._dials: dict[float, Dial] = {}
        self._backend: Backend = load_backend(
            self.model, backend, base_url, **self.settings.backend_options
        )
        self._modes = Modes(self._backend, self.settings, self.formats)
        self._loop = BackgroundLoop(self._backend.close)

    def answer(
        self,
        questions: Question | Iterable[Question],
        mode: str = "adaptive",
        token_budget: float | None = None,
        max_loss: float | None = None,
    ) -> list[Reply]:
        """One reply for each question, in order. A question is text or chat messages.

        `mode` is `adaptive`, `consensus` or a format's name. `token_budget` is the mean number of
        tokens to spend on a question; unless `calibrate` came first, these questions calibrate it.
        `max_loss`, in its place, is the most points of accuracy to give up for tokens, by the
        calibration that is stored with the model.
        """
        asked: list[Any] = [questions] if isinstance(questions, str) else list(questions)
        if asked and isinstance(asked[0], dict):  # one conversation
            asked = [asked]
        check_modes([mode], self.formats)
        if asked and token_budget is not None and self._calibration is None:
            self.calibrate(asked)
        futures = (
            self.submit(question, mode, token_budget, max_loss=max_loss, sample=i)
            for i, question in enumerate(asked)
        )
        return list(in_order(futures))

    def submit(
        self,
        question: Question,
        mode: str = "adaptive",
        token_budget: float | None = None,
        *,
        max_loss: float | None = None,
        sample: int = 0,
        kind: str | None = None,
        on_text: OnText | None = None,
        **sampling: Any,
    ) -> Future[Reply]:
        """Start on one question. Cancelling the future frees the work.

        Under a seed, each `sample` number is another draw. `kind` says how consensus compares
        answers. `on_text` follows the completion that gives the reply, from another thread.
        `sampling` overrides fields of the `Request`, such as temperature.
        """
        check_modes([mode], self.formats)
        request = self._request(question, sample, **sampling)
        if token_budget is not None and max_loss is not None:
            raise UserError("Give a token budget or `max_loss`, not both.")
        if token_budget is None and max_loss is None:
            return self._loop.start(self._modes.answer(request, mode, kind, on_text))
        if mode != "adaptive":
            what = "A token budget" if max_loss is None else "`max_loss`"
            raise UserError(f"{what} chooses the format, so it cannot go with '{mode}'.")
        dial = (
            self.loss_dial(max_loss or 0)
            if token_budget is None
            else self._budget_dial(token_budget)
        )
        return self._loop.start(self._modes.dialled(request, dial, on_text))

    def calibrate(self, questions: Sequence[Question]) -> None:
        """Measure what each format costs on an even sample of questions. No golds are needed."""
        if not questions:
            raise UserError("A token budget needs some questions to calibrate on.")
        count = min(len(questions), CALIBRATION_QUESTIONS)
        sample = [questions[i * len(questions) // count] for i in range(count)]
        futures = [self.measure(question) for question in sample]
        if answered := [f for f in futures if not isinstance(f.exception(), Refused)]:
            count, futures = len(answered), answered
        logprobs, drafts = zip(*in_order(futures), strict=True)
        costs = [[draft.tokens for draft in own] for own in drafts]
        self._calibration, self._dials = Calibration(logprobs, costs), {}
        logger.info("Calibrating on %d questions took %d tokens.", count, sum(map(sum, costs)))

    def measure(self, question: Question) -> Future[tuple[list[float], list[Reply]]]:
        return self._loop.start(self._modes.measure(self._request(question, -1)))

    def loss_dial(self, points: float) -> Dial:
        if points not in self._loss_dials:
            if not 0 < points < 100:
                raise UserError(f"`max_loss` must be above 0 and below 100 points, not {points}.")
            self.losses = self.losses or load_losses(self.model, self.settings, self.formats)
            self._loss_dials[points] = self.losses.dial(points)
            logger.info("%s", self.losses.account(points))
        return self._loss_dials[points]

    def answer_tokens(self, reply: Reply) -> Future[int]:
        return self._loop.start(self._modes.answer_tokens(reply))

    def check(self) -> Future[None]:
        """The future fails if the backend cannot serve now."""
        return self._loop.start(self._backend.check())

    def close(self) -> None:
        """Cancel what is running and free the model. Dropping the reasoner does so too."""
        self._loop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _request(self, question: Question, sample: int, **overrides: Any) -> Request:
        if not question or not question_text(question).strip():
            raise UserError("The question is empty.")
        messages = as_messages(question, self.settings.system_prompt)
        check_is_text(messages)
        sampling = self.settings.model_dump(include=_SAMPLING)
        sampling["template_kwargs"] = self.formats.template_kwargs
        request = Request(messages, openings=self.formats.openings, **sampling | overrides)
        return reseeded(request, sample, messages)

    def _budget_dial(self, token_budget: float) -> Dial:
        if self._calibration is None:
            raise UserError("A token budget needs a calibration on sample questions first.")
        if token_budget not in self._dials:
            self._dials[token_budget] = dial = self._calibration.dial(token_budget)
            if not math.isclose(dial.expected_tokens, token_budget, rel_tol=0.1):
                logger.warning(
                    "The nearest that this model gets to %g tokens is %.1f.",
                    token_budget,
                    dial.expected_tokens,
                )
        return self._dials[token_budget]
