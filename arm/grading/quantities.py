"""Separates a value from the words around it: `The area is 24 square cm` is 24, in centimetres."""

import re
from dataclasses import dataclass

from arm.grading.wrappers import unwrap

# Only units that can contradict each other need a name. Any other noun is a label, as in "5 ways".
_UNIT_SPELLINGS = (
    "mm millimeter millimetre|cm centimeter centimetre|m meter metre|km kilometer kilometre|"
    "in inch inches|ft foot feet|yd yard|mi mile mph|mg milligram|g gm gram|kg kilogram|"
    "lb pound|oz ounce|ml milliliter millilitre|l liter litre|s sec second|min minute|h hr hour|"
    "day|week|month|year|dollar usd|cent|euro|deg degree|rad radian|am|pm"
)
_UNITS = {name: unit.split()[0] for unit in _UNIT_SPELLINGS.split("|") for name in unit.split()}
_POWERS_OF_TEN = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_NUMBER_WORDS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen twenty"
)
_NUMBERS = {word: str(number) for number, word in enumerate(_NUMBER_WORDS.split())}
# Next to a value, these words change it or take it back.
_MEANINGFUL = re.compile(
    r"\b(?:or|and|not|no|never|maybe|perhaps|possibly|least|most|than|wrong|incorrect|plus|minus|"
    rf"squared|cubed|factorial|dozen|half|halves|thirds?|{'|'.join(_NUMBERS)})\b|n't",
    re.IGNORECASE,
)

_LEADING_PROSE = re.compile(
    r"(?:[A-Za-z][A-Za-z,' ]* (?:is|are|was|were|be|equals|has|have|had):? )?"
    r"(?:(?:about|approximately|exactly|\\approx) ?)?",
    re.IGNORECASE,
)
_WORD = r"(?:[ap]\.m\.?|[A-Za-z]{2,}|[mgslhL])(?![A-Za-z])\.?"
_POWER = r"(?: ?\^\{[23]\})?"
_UNIT = re.compile(
    rf"(?:(?: ?/? ?\\text\{{[A-Za-z ./'-]+\}}{_POWER})+"
    rf"|(?<=[\d}})i]) {_WORD}{_POWER}(?:[ /-](?:{_WORD}|a){_POWER}){{0,8}}"
    rf"|(?<=\d)(?:[ckm]m|[km]g|ml|ft|mph|[ap]\.?m|st|nd|rd|th){_POWER}(?:/[a-z]+)?"
    r"| ?\\%(?: [A-Za-z ]+)?)$"
)


@dataclass(frozen=True)
class Quantity:
    value: str
    unit: str | None = None
    percent: bool = False


def read_quantity(text: str) -> Quantity:
    """`text` is normalised LaTeX. Words that are more than a label stay in the value."""
    prose = _LEADING_PROSE.match(text)
    if prose and not _MEANINGFUL.search(prose[0]):
        text = unwrap(text[prose.end() :]) or text
    first, space, rest = text.partition(" ")
    text = _NUMBERS.get(first.lower(), first) + space + rest

    suffix = _UNIT.search(text, 1)
    if suffix is None or _MEANINGFUL.search(suffix[0]):
        return Quantity(text)
    value = text[: suffix.start()].strip()
    words = re.findall(r"(?<![\\a-z])[a-z]+", suffix[0].replace(".", "").lower())
    for word in words:
        if word in _POWERS_OF_TEN:
            value += rf"\times 10^{{{_POWERS_OF_TEN[word]}}}"
    # "in" is a unit only where it cannot be a preposition, as in "5 in total".
    names = [word for word in words if word != "in" or word == words[-1]]
    units = (_UNITS.get(name) or _UNITS.get(name.removesuffix("s")) for name in names)
    return Quantity(value, next(filter(None, units), None), percent="%" in suffix[0])
