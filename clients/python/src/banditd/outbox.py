"""Delivering exposures, rewards, refunds and links. The server counts each once, so a retry is safe."""

import asyncio
import contextlib
import itertools
import random
import time
from collections.abc import Callable

from .messages import BanditdError, Json
from .transport import Transport

#: After these, the caller is answered, and the retries go on.
PAUSES_SECONDS = (0.2, 1.0, 5.0)
KEEP_SECONDS = 86_400
MOST_KEPT = 10_000


class Outbox:
    def __init__(self, transport: Transport, report: Callable[[Exception], None]) -> None:
        self._transport, self._report = transport, report
        #: The oldest first.
        self._deliveries: dict[asyncio.Task[None], None] = {}
        #: For each visitor, the decisions whose exposures have not arrived.
        self._unexposed: dict[str, list[str]] = {}
        self._hurry = asyncio.Event()

    def send(self, method: str, request: Json, unit_id: str = "") -> "asyncio.Future[Json]":
        """The answer, which is empty if the call is refused or keeps failing."""
        answer = asyncio.get_running_loop().create_future()
        is_exposure = method == "Expose" and bool(unit_id)
        if is_exposure:
            self._unexposed.setdefault(unit_id, []).append(request["decision_id"])
        elif method == "Reward" and unit_id in self._unexposed:
            # A conversion takes these along, so that it cannot overtake them.
            request["pending_exposures"] = self._unexposed[unit_id][-100:]

        def finish(delivery: asyncio.Task[None]) -> None:
            self._deliveries.pop(delivery, None)
            _settle(answer, {})
            if is_exposure:
                self._unexposed[unit_id].remove(request["decision_id"])
                if not self._unexposed[unit_id]:
                    del self._unexposed[unit_id]

        delivery = asyncio.create_task(self._deliver(method, request, answer))
        delivery.add_done_callback(finish)
        self._deliveries[delivery] = None
        if len(self._deliveries) > MOST_KEPT:
            oldest = next(iter(self._deliveries))
            del self._deliveries[oldest]
            oldest.cancel()
            self._report(BanditdError("too many calls are undelivered"))
        return answer

    async def flush(self, timeout: float) -> bool:
        self._hurry.set()
        self._hurry.clear()
        if self._deliveries:
            await asyncio.wait(list(self._deliveries), timeout=timeout)
        return not self._deliveries

    def drop_all(self) -> None:
        if self._deliveries:
            self._report(BanditdError(f"{len(self._deliveries)} calls were never delivered"))
        for delivery in list(self._deliveries):
            delivery.cancel()

    async def _deliver(self, method: str, request: Json, answer: "asyncio.Future[Json]") -> None:
        deadline = time.monotonic() + KEEP_SECONDS
        for attempt in itertools.count():
            try:
                return _settle(answer, await self._transport.call(method, request))
            except Exception as error:  # noqa: BLE001 - no failure may reach the caller
                is_refused = isinstance(error, BanditdError) and error.is_final
                if is_refused or time.monotonic() > deadline:
                    return self._report(error)
                if attempt == len(PAUSES_SECONDS):
                    self._report(error)
                    _settle(answer, {})
            is_early = attempt < len(PAUSES_SECONDS)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(
                    PAUSES_SECONDS[attempt] if is_early else random.uniform(5, 15)
                ):
                    await self._hurry.wait()


def _settle(answer: "asyncio.Future[Json]", value: Json) -> None:
    if not answer.done():
        answer.set_result(value)
