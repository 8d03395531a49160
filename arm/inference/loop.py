"""An event loop in a thread of its own, so that plain code in any thread can start coroutines."""

import asyncio
import threading
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import closing
from typing import Any, TypeVar

T = TypeVar("T")
CleanUp = Callable[[], Awaitable[None]]


class BackgroundLoop:
    """Closing or dropping it cancels what is running, and then awaits `clean_up`."""

    def __init__(self, clean_up: CleanUp) -> None:
        self._loop = asyncio.new_event_loop()
        thread = threading.Thread(target=_run, args=(self._loop, clean_up), daemon=True)
        thread.start()
        self.close = weakref.finalize(self, _stop, self._loop, thread)

    def start(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)


def _run(loop: asyncio.AbstractEventLoop, clean_up: CleanUp) -> None:
    with closing(loop):
        loop.run_forever()
        loop.run_until_complete(_shut_down(clean_up))


async def _shut_down(clean_up: CleanUp) -> None:
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)
    await clean_up()


def _stop(loop: asyncio.AbstractEventLoop, thread: threading.Thread) -> None:
    loop.call_soon_threadsafe(loop.stop)
    if thread is not threading.current_thread():  # garbage can be collected in any thread
        thread.join()
