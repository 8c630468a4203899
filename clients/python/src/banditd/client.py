"""The client for threads. It runs an `AsyncClient` on a thread of its own."""

import asyncio
import atexit
import functools
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from .async_client import AsyncClient, log_error

P = ParamSpec("P")
T = TypeVar("T")


class _Background:
    """The event loop that all clients of a process share."""

    def __init__(self) -> None:
        self._forget()
        # A fork keeps no thread, so the child starts its own.
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None

    @property
    def has_started(self) -> bool:
        return self._loop is not None

    def loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=self._loop.run_forever, name="banditd", daemon=True).start()
            return self._loop


_background = _Background()


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        work = method(self._client, *args, **kwargs)
        return asyncio.run_coroutine_threadsafe(work, _background.loop()).result()

    functools.update_wrapper(call, method)
    return call


class Client:
    """As `AsyncClient`, with calls that block. Share one among all threads."""

    def __init__(
        self,
        url: str,
        key: str,
        *,
        timeout: float = 0.5,
        on_error: Callable[[Exception], None] = log_error,
    ) -> None:
        self._client = AsyncClient(url, key, timeout=timeout, on_error=on_error)
        atexit.register(self.close)

    choose = _blocking(AsyncClient.choose)
    rank = _blocking(AsyncClient.rank)
    expose = _blocking(AsyncClient.expose)
    track = _blocking(AsyncClient.track)
    refund = _blocking(AsyncClient.refund)
    link_units = _blocking(AsyncClient.link_units)
    flush = _blocking(AsyncClient.flush)

    def close(self) -> None:
        """Flushes, as it also does when the process exits."""
        atexit.unregister(self.close)
        if _background.has_started:
            _blocking(AsyncClient.close)(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
