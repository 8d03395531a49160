"""When nearly no reply is valid, accuracy says nothing of the model. This says what went wrong."""

import logging
from collections import Counter
from collections.abc import Iterable

from arm.method.formats import FormatSet

logger = logging.getLogger(__name__)

_NEARLY_ALL = 0.9
_SHOWN_CHARACTERS = 400


def warn_if_invalid(
    replies: Iterable[tuple[str, bool]], formats: FormatSet, what: str = "replies"
) -> None:
    """Each reply is a completion, and whether it was cut off."""
    total, causes, examples = 0, Counter[str](), dict[str, str]()
    for completion, truncated in replies:
        total += 1
        if not formats.parse(completion).valid:
            causes[cause := likely_cause(completion, truncated, formats)] += 1
            examples.setdefault(cause, completion)
    if not total or causes.total() < _NEARLY_ALL * total:
        return
    [(cause, _)] = causes.most_common(1)
    example, half = examples[cause], _SHOWN_CHARACTERS // 2
    if len(example) > _SHOWN_CHARACTERS:
        example = f"{example[:half]} [...] {example[-half:]}"
    logger.warning(
        "%d of %d %s have no valid layout. One is:\n  %r\nLikely cause: %s",
        *(causes.total(), total, what, example, cause),
    )


def likely_cause(completion: str, truncated: bool, formats: FormatSet) -> str:
    text, format = completion.strip(), formats.parse(completion).format
    if text in ("", *formats.openings) and not truncated:
        return "the reply is empty. A server may have filtered it, or stop at the wrong token."
    if not formats.marks_answers:
        if truncated:
            return "the thinking is cut off. Raise `max_tokens`, or set `max_thinking_tokens`."
        return "the model ends without a reply, or its thinking has other markers than expected."
    if "<think>" in text or "</think>" in text:
        return (
            "the model thinks in a block of its own. If it knows no ARM tags, pass `--formats "
            "thinking` or `--lenient`. If it does, serve it with its own chat template and no "
            "reasoning parser."
        )
    if formats.goes_on_after_answer(text):
        return "the model goes on after its answer. Its stop token may not be set or learnt."
    if format and truncated:
        return "replies are cut off. Raise `max_tokens`, or in RL `max_completion_length`."
    if not any(format.closing in text for format in formats):
        return (
            "the model has not learnt these tags in SFT, or is given another prompt than in "
            "training. Name other tags with --formats. For a model with none, use "
            "`arm eval --lenient`."
        )
    return "the tags are out of order. SFT may be too short, or the temperature too high."
