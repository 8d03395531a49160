"""Parts a model's own thinking from its reply, by the markers that families use."""

import re

_NAMES = r"(?:seed:)?(?:think|thinking|thought|reasoning)"
_OPENING = re.compile(
    rf"\s*(?:<{_NAMES}>|\[THINK\]|◁think▷|<\|begin_of_thought\|>|<\|channel>thought"
    r"|<\|channel\|>analysis<\|message\|>)"
)
_CLOSING = re.compile(
    rf"</{_NAMES}>|\[/THINK\]|◁/think▷|<\|end_of_thought\|>|<channel\|>"
    r"|(?:<\|end\|>)?(?:<\|start\|>assistant)?<\|channel\|>final<\|message\|>"
)
_CONTROL_TOKEN = re.compile(r"<\|(?:return|end|im_end|(?:begin|end)_of_(?:solution|box))\|>")


def split_thinking(text: str) -> tuple[str, str]:
    """(thinking, reply). A template may have opened the thinking; unclosed, it has no reply."""
    opened, closings = _OPENING.match(text), list(_CLOSING.finditer(text))
    start = opened.end() if opened else 0
    if closings:
        thinking, reply = text[start : closings[-1].start()], text[closings[-1].end() :]
    else:
        thinking, reply = (text[start:], "") if opened else ("", text)
    return thinking.strip(), _CONTROL_TOKEN.sub("", reply).strip()
