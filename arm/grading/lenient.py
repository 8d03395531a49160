"""Finds the answer in the free text of a model that knows no ARM tags: a baseline or a teacher.

The last thing that the reply marks as its answer counts, if it can be one of this kind. Only
without any mark is the answer guessed, from the reply's end. The gold takes no part.
"""

import re
from collections.abc import Iterable, Iterator

from arm.grading.choice import named_letters, options_in, several_letters
from arm.grading.equations import gives_a_value
from arm.grading.structured import last_json
from arm.grading.thinking import split_thinking
from arm.grading.wrappers import boxes, unwrap

_LAST_CHARACTERS = 20_000  # an answer is not further from the end, and patterns stay quick
_MOST_WORDS = 12  # of an answer that is not prose

_TAGGED = re.compile(r"<(answer|final_answer|solution)>((?:(?!<\1>).)*?)</\1>", re.I | re.S)
_LEAD_IN = re.compile(
    r"(?<!wrong )(?<!incorrect )"
    r"\b(?:answer|(?:correct|right|best) (?:option|choice)|final result)[*_ ]{0,3}"
    r"(?:(?:to [\w ]{1,30}? )?(?:is|would be|should be|must be)\b[* ]{0,3}:?|[:\uff1a=])"
    r"|^[#*_ ]*(?:final )?answer[*_ ]*$|^####(?= *[-$\d(]| [A-Z]$)"
    r"|(?:答案|正确(?:的?选项|的))(?:应该?)?[是为:\uff1a]+|[故应]选择?|所以选择?",
    re.IGNORECASE | re.MULTILINE,
)
_BETWEEN_MARKS = re.compile(r"[\s$*\\)\]]*(?:,? ?(or|and)|,)[\s$*\\(\[]*(?:\w ?= ?)?")
_DISPLAYED = re.compile(
    r"\$\$(.{1,999}?)\$\$|\\\[(.{1,999}?)\\\]|```\w*\n(.{1,999}?)```", re.DOTALL
)
_INLINE = re.compile(r"\\\((.{1,999}?)\\\)|(?<![\\$])\$(?!\s)([^$\n]+)(?<![\s\\])\$(?!\d)")
_BOLD = re.compile(r"\*\*(?=\S)([^*\n]+?)\*\*")
_END_OF_THE_POINT = re.compile(
    r"(?:(?<![A-Z])\.\s+(?=[A-Z]|\\boxed)|(?<=\b[A-Z])\.\s+(?=[A-Z]\w* \w+ ))(?!Or\b)"
    r"|!\s+(?=[A-Z])|[。\uff0c]"
    r"|,? \(?(?:because|since)\b|, (?:as|which|so)\b|\s\u2014\s?"
    r"|[\u2600-\u27bf\U0001f300-\U0001faff]"
)
_NUMBER = re.compile(
    r"(?<![\w.^{/])(?:(?<![\d)] )[-\u2212\u2013])?\\?[$€£¥₹]?-?(?:\d+ (?=\d+/\d))?"
    r"(?:(?:\d{1,3}(?: \d{3})+\b|\d+(?:(?:,|\{,\}|\\,)\d{3})*)(?:\.\d+)?|\.\d+)"
    r"(?:[-/\u2013]\d+(?![\d-])|[eE][-+]?\d+|:\d\d\b|(?:[kMB]|bn)\b)?"
    r"(?: ?(?:\u00d7|x|\\times) ?10\^\{?-?\d+\}?|\^\{?-?\d+\}?)?(?: ?\\?%)?"
    r"(?: (?:hundred|thousand|million|billion|trillion)\b)?",
    re.ASCII,
)
_PROSE = re.compile(r"(?<![\\{A-Za-z])[A-Za-z]{2,} [A-Za-z]+ |[\u4e00-\u9fff]")
_HEDGE = re.compile(r"\b(?:or|not|n?either|maybe|perhaps|between|than|least|most)\b|n't|或", re.I)
_QUALIFIER = re.compile(r"\b(?:not|least|than|between) (?:an? |the )?[a-z]{2,}")
_BOUND = r"(?:\bnot|n't|\bthan)\W{1,4}"  # before a value that is not the answer
_BOUNDS_NOTHING = re.compile(r"\bthan(?= [A-Za-z]{2}\D*$)")  # as in "3 more than Ann"
_CONCLUSION = re.compile(r", (?:and )?(?:so|thus|therefore|hence)\b")
_DISMISSAL = re.compile(r"rules?d? out|eliminat|\b(?:incorrect|wrong|false)\b", re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?<=[a-z\d)*]\.) (?=[A-Z])")
_AFTER_A_WORD = re.compile(r"\b([A-Za-z]+) (\$?\d+(?:[.,]\d+)*)(?![.,]?\d| ?[-+*/^=:] ?\d)")
_OPENS_A_CIRCUMSTANCE = re.compile(
    r"in|for|after|over|per|on|with|at|among|the|all|th[eo]se|his|her|their"
)
_REMARK = re.compile(
    r"(?:\w+ly |also |indeed |thus |therefore )?(?:(?:in)?correct|right|wrong|easy|valid|consistent"
    r"|reasonable|verified|confirmed|unique|based|as follows|given|shown|clear|helpful)\b.*",
    re.IGNORECASE,
)
_LABELLED = re.compile(r"\W*(?:Option )?\(?[A-Z][).:]")
_PICKED = re.compile(
    r"\(([A-Z])\)|\*\*\(?([A-Z])\b[).:]?[^*]*\*\*"
    r"|\b(?i:option|choice|choose|pick|select|go with) \**([A-Z])\b"
)


def lenient_answer(text: str, kind: str, question: str) -> str | None:
    """None if the reply offers nothing that could be an answer of this kind."""
    return answer_in(split_thinking(text)[1], kind, question)


def answer_in(reply: str, kind: str, question: str) -> str | None:
    """Likewise, of a reply without its thinking."""
    if kind == "judge":  # which can find the answer by itself
        return reply or None
    if kind == "json":
        return last_json(reply)
    reply = reply[-_LAST_CHARACTERS:]
    for _, marked, is_exact in sorted(_marks(reply), reverse=True):
        if answer := marked if is_exact else _stated(marked, kind, question):
            return answer
    lines = [line.strip() for line in reply.split("\n") if line.strip()]
    if not lines:
        return None
    if kind == "math":
        return _closing_value(reply, question)
    if kind == "choice":
        return next(filter(None, (_chosen(end, question) for end in _ends(lines))), None)
    bold = _BOLD.findall(lines[-1])
    return str(bold[0]) if len(bold) == 1 and not _HEDGE.search(lines[-1]) else lines[-1]


def is_prose(reply: str, question: str) -> bool:
    """Whether it is too long to be an answer, and neither marks one nor ends in a sum's result."""
    reply = reply[-_LAST_CHARACTERS:]
    marked = (text if exact else _stated(text, "text", "") for _, text, exact in _marks(reply))
    if len(reply.split()) <= _MOST_WORDS or any(
        0 < len((m or "").split()) <= _MOST_WORDS for m in marked
    ):
        return False
    ending = re.sub(r"^\W*\d+[.)] ", "", reply.strip().rpartition("\n\n")[2], flags=re.MULTILINE)
    return not (re.search(r"\d", ending) and re.search(r"\d|[Hh]ow m(?:any|uch)", question))


def _marks(reply: str) -> Iterator[tuple[int, str, bool]]:
    """Where each begins, its text, and whether that is the answer and nothing more."""
    for start, content in _joined(sorted(boxes(reply)), reply):
        yield start, content, True
    tagged = ((*found.span(), found[2]) for found in _TAGGED.finditer(reply))
    for start, content in _joined(tagged, reply):
        yield start, content, len(content.split()) < 4
    for lead_in in _LEAD_IN.finditer(reply):
        rest = re.sub(r"^(?:[*_]+(?=\s)|[\s:]|(?<=\n)(?:> |-{3,}))+", "", reply[lead_in.end() :])
        block = _DISPLAYED.match(rest)
        yield lead_in.start(), _content(block) if block else rest.partition("\n")[0], False


def _joined(marks: Iterable[tuple[int, int, str]], reply: str) -> Iterator[tuple[int, str]]:
    """Marks with only "or", "and" or a comma between them are one answer: a hedge, or a list."""
    said, last_end = "", None
    for start, end, content in marks:
        between = last_end and _BETWEEN_MARKS.fullmatch(reply, last_end, start)
        before = said + (" or " if between[1] == "or" else ", ") if between and said else ""
        said, last_end = before + content.strip(), end
        yield start, said


def _stated(statement: str, kind: str, question: str) -> str | None:
    """The answer in what follows "the answer is"; None if that is only a remark."""
    if kind == "choice" and (letter := _chosen(statement, question, only_labels=True)):
        return letter
    point = _END_OF_THE_POINT.split(statement, 1)[0].strip()
    plain = unwrap(re.sub(r"(?<![\w)])\*\*|\*\*(?![\w(])", "", point))
    if not plain.strip("*_ .") or _REMARK.fullmatch(plain):
        return plain if kind == "text" and " " not in plain and plain[:1].isupper() else None
    if _HEDGE.search(_BOUNDS_NOTHING.sub("", plain) if kind == "math" else plain):
        return plain
    if kind == "choice":
        return _chosen(plain, question) or _chosen(point, question)
    if kind != "math":
        bold = _BOLD.findall(point)
        return bold[0] if len(bold) == 1 and len(_BOLD.sub("", point).split()) > 2 else plain
    if not _PROSE.search(plain + " "):
        return plain
    values = _values_in(_without_givens(point, question))
    return values[0] if len(values) == 1 else plain if values or " " not in plain else None


def _closing_value(reply: str, question: str) -> str | None:
    """Of the last paragraph that has any: its displayed result, or the last value of its text."""
    for paragraph in reversed(re.split(r"\n\s*\n", reply)):
        shown = list(_DISPLAYED.finditer(paragraph))
        after = paragraph[shown[-1].end() :] if shown else paragraph
        for whole in reversed(after.split("\n")):
            conclusion = _CONCLUSION.split(whole)[-1]
            line = _without_givens(conclusion if _values_in(conclusion) else whole, question)
            if values := _values_in(line):
                is_bound = re.search(rf"{_BOUND}{re.escape(values[-1])}\D*$", line)
                is_hedge = re.search(r"\d\W{0,3} or \W{0,3}\d", whole)
                return whole if is_bound or is_hedge else values[-1]
        if shown:
            return _result(_content(shown[-1]))
    last = reply.strip().rpartition("\n")[2]
    return last if len(last.split()) < 4 else None


def _without_givens(line: str, question: str) -> str:
    """Of "35 km in 5 days", when asked of 5 days, the 5 is no answer, unless it stands alone."""
    numbers, phrases = set(_NUMBER.findall(question)), _AFTER_A_WORD.findall(question.lower())

    def unless_given(found: re.Match[str]) -> str:
        word, number = found[1].lower(), found[2]
        is_circumstance = number in numbers and _OPENS_A_CIRCUMSTANCE.fullmatch(word)
        return found[1] if is_circumstance or (word, number) in phrases else found[0]

    rest = _AFTER_A_WORD.sub(unless_given, line)
    return rest if _values_in(rest) else line


def _values_in(line: str) -> list[str]:
    """The values in bold, if any are. Else each formula's result and each number, in order."""
    line = re.sub(r"(?<!\d )\b(?:minus|negative) (?=\$?\d)", "-", line)
    bold = [
        text for text in _BOLD.findall(line) if re.search(r"\d|\\", text) and ":" not in text[-1]
    ]
    if bold:
        return [value for text in bold for value in _values_in(text)]
    if not _PROSE.search(line + " ") and re.search(r"[\\=^√π]", line):
        return [_result(unwrap(line))]
    formulas = [(found.start(), _result(_content(found))) for found in _INLINE.finditer(line)]
    words = _INLINE.sub(lambda found: " " * len(found[0]), line)
    numbers = [(found.start(), found[0]) for found in _NUMBER.finditer(words)]
    return [value for _, value in sorted(formulas + numbers) if not value.isalpha()]


def _result(formula: str) -> str:
    """What a chain of equalities comes to. `x=1, y=2` stays whole, and so does `x^2=16`."""
    formula = re.sub(r"\\end\{\w+\*?\}\s*$", "", formula) if "&=" in formula else formula
    if re.search(r"=[^=]*(?:,\s|\bor\b|\band\b)[^=,]{1,20}=", formula):
        return formula.strip()
    is_algebra = re.fullmatch(r"(?!.*[A-Za-z]{3})[-+*/^{}()\w ]+=[^=]*", formula.strip())
    if is_algebra and not gives_a_value(formula, ""):
        return formula.strip()
    return re.split(r"(?<![<>!])=|\\approx", formula)[-1].strip()


def _ends(lines: list[str]) -> Iterator[str]:
    """Where a choice is stated: last, unless that ends a walk through the options, or first."""
    is_a_walk = _LABELLED.match(lines[-1]) and any(map(_LABELLED.match, lines[1:-1]))
    if not (is_a_walk and len(lines[-1].split()) > _MOST_WORDS):
        yield lines[-1]
    yield lines[0]
    opening, *rest = _SENTENCE_END.split(lines[0], 1)
    if not _PICKED.search("".join(rest)):
        yield opening


def _chosen(line: str, question: str, only_labels: bool = False) -> str | None:
    """The one option that a line names."""
    options = options_in(question)
    if named_letters(line, options) or several_letters(line, options):
        return line
    is_dismissed = _DISMISSAL.search(line) and not _DISMISSAL.search(question)
    if only_labels or is_dismissed or _hedges(line, question):
        return None
    letters = {"".join(groups) for groups in _PICKED.findall(line)}
    for bold in _BOLD.findall(line):
        letters |= named_letters(bold, options)
    if leading := re.match(r"\W*([A-Z])[).:,]", line):
        letters.add(leading[1])
    return letters.pop() if len(letters) == 1 else None


def _hedges(line: str, question: str) -> bool:
    """Not by "most likely", nor by a phrase of the question's own, such as "not a metal"."""
    stem = re.split(r"\(?\bA[).:]", question, maxsplit=1)[0].lower()
    said = _QUALIFIER.sub(lambda found: "" if found[0].lower() in stem else found[0], line)
    return bool(_HEDGE.search(re.sub(r"\b[Mm]ost\b", "", said)))


def _content(found: re.Match[str]) -> str:
    return next(filter(None, found.groups())).strip()
