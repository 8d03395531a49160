"""Text answers: the same words and symbols in the same order."""

import re
import unicodedata

from arm.grading.wrappers import unwrap

# A bracket is a word of its own. Commas part words, except inside a number.
_WORD = re.compile(r"[()\[\]{}<>]|(?:[^\s,()\[\]{}<>]|(?<=\d),(?=\d))+")


def same_text(prediction: str, gold: str) -> bool:
    return words(prediction) == words(gold)


def words(text: str) -> list[str]:
    """Letter case, spacing, markup and a closing `.` or `!` make no difference."""
    text = unicodedata.normalize("NFKC", unwrap(text)).casefold().replace("\u2019", "'")
    return _WORD.findall(re.sub(r"(?<=[^\W\d])!$", "", text)) or [text]
