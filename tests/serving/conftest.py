import socket
import threading
from contextlib import ExitStack

import openai
import pytest
import uvicorn

from arm.serving.server import ServerSettings, create_app
from tests.serving.asking import in_front_of


@pytest.fixture
def start():
    """Serves a reasoner on loopback, and gives an official client of it."""
    with ExitStack() as stack:

        def serve(reasoner, **settings):
            stack.enter_context(reasoner)
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            app = create_app(reasoner, ServerSettings(**settings))
            server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
            thread = threading.Thread(target=server.run, args=([listener],))
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
            return stack.enter_context(openai.OpenAI(base_url=url, api_key="key", max_retries=0))

        yield serve


@pytest.fixture
def client(start, server):
    return start(in_front_of(server))
