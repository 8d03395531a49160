"""The question in a logged request and the reply in its response, as objects or as JSON text."""

import json
import re
from typing import Any

from arm.errors import UserError
from arm.tasks.conversations import read_message, read_messages

_LOGGED = re.compile(r'\s*[{\[].*"(?:messages|choices|role|error|stop_reason)"\s*:', re.DOTALL)
_CALL = re.compile(r'\s*\{.*"(?:messages|choices)":\s*\[\s*\{', re.DOTALL)
_UNFINISHED = ("length", "max_tokens", "content_filter", "refusal", "incomplete")
_THINKING = ("thinking", "redacted_thinking", "reasoning")


class NoAnswer(UserError):
    """A row has no gold."""


def in_request(cell: Any) -> Any:
    """The messages of a logged request. Any other cell stays as it is."""
    request = _body(cell)
    if not (isinstance(request, dict) and "messages" in request):
        return cell
    if request.get("tools") or request.get("functions"):
        raise UserError("the request offers tools, and ARM reads only text")
    if isinstance(wanted := request.get("response_format"), dict) and wanted.get("json_schema"):
        raise UserError(
            "the request has a JSON schema, which the model would not see; describe it in the "
            "messages, or leave it out by naming them, as in `columns.question: request.messages`"
        )
    system = {"role": "system", "content": request.get("system")}
    return [system, *read_messages(request["messages"])]


def in_response(cell: Any) -> Any:
    """The reply in a response of OpenAI's or Anthropic's, or at the end of a chat. Likewise."""
    match _body(cell):
        case {"error": {"message": _}} | {"choices": []}:
            raise NoAnswer("the logged request failed")
        case {"choices": [{"message": dict(message)} as choice, *_]}:
            return _reply(message, choice.get("finish_reason"))
        case {"object": "response", "output": [*_, dict(message)]} as response:
            return _reply(message, response.get("status"))
        case (
            ({"role": "assistant", "content": _} as message)
            | ({"content": [{"type": "text" | "thinking"}, *_]} as message)
            | [{"role": "system" | "developer" | "user"}, *_, {"role": "assistant"} as message]
        ):
            return _reply(message, message.get("stop_reason"))
    return cell


def _body(cell: Any) -> Any:
    """A CSV holds it as text, and the Batch API wraps it."""
    if isinstance(cell, str) and _LOGGED.match(cell):
        try:
            value, end = json.JSONDecoder().raw_decode(cell.strip())
            cell = cell if cell.strip()[end:] else value  # with words after it, it is only quoted
        except (ValueError, RecursionError) as error:
            if _CALL.match(cell):
                raise UserError(f"the logged call is not valid JSON ({error})") from error
    is_wrapped = isinstance(cell, dict) and "body" in cell and cell.keys() & {"status_code", "url"}
    return cell["body"] if is_wrapped else cell


def _reply(message: dict[str, Any], ending: Any) -> str:
    if ending in _UNFINISHED:
        raise NoAnswer(f"the logged reply is not whole ({ending})")
    if isinstance(parts := message.get("content"), list):
        said = [p for p in parts if not (isinstance(p, dict) and p.get("type") in _THINKING)]
        message = message | {"content": said}
    return re.sub(r"(?s)\A<think>.*?</think>\s*", "", read_message(message)["content"])
