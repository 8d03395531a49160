"""The least OpenAI-compatible server that will do, so that it is the client that is measured."""

import asyncio
import json
import socket
from multiprocessing import Process

LATENCY_SECONDS = 0.05
_TEXT = "Three and four.\n```python\ndef solve():\n    return {'answer': 3 + 4}\n```\nAnswer: 7"
_CHOICE = {"message": {"content": _TEXT}, "finish_reason": "stop"}
_BODY = json.dumps({"choices": [_CHOICE], "usage": {"completion_tokens": 30}})
_RESPONSE = (
    "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n"
    f"content-length: {len(_BODY)}\r\n\r\n{_BODY}"
)


def start_stub_server() -> str:
    """Its base URL. It runs on loopback, in a process that ends with this one."""
    listener = socket.create_server(("127.0.0.1", 0))
    Process(target=_serve, args=(listener,), daemon=True).start()
    return f"http://127.0.0.1:{listener.getsockname()[1]}/v1"


def _serve(listener: socket.socket) -> None:
    async def run() -> None:
        await (await asyncio.start_server(_answer, sock=listener)).serve_forever()

    asyncio.run(run())


async def _answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while await reader.readline():
        length = 0
        while (line := await reader.readline()).strip():
            if line.lower().startswith(b"content-length:"):
                length = int(line.partition(b":")[2])
        await reader.readexactly(length)
        await asyncio.sleep(LATENCY_SECONDS)
        writer.write(_RESPONSE.encode())
