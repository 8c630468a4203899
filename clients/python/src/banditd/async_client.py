"""The client for asyncio."""

import asyncio
import contextlib
import logging
import os
import uuid
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Self, Unpack

from . import messages
from .messages import BanditdError, Choice, Credit, Id, Json, Target, Visit
from .outbox import PAUSES_SECONDS, Outbox
from .transport import Transport, connect

COUNTED = ("REASON_SAMPLED", "REASON_STICKY")
#: How long `track` and its like wait for their answer.
PATIENCE_SECONDS = sum(PAUSES_SECONDS) + 0.5


def log_error(error: Exception) -> None:
    logging.getLogger("banditd").warning("%s", error)


class AsyncClient:
    """No call raises for a failure of the server: those go to `on_error`.

    `timeout` is how many seconds a choice may take.
    """

    def __init__(
        self,
        url: str,
        key: str,
        *,
        timeout: float = 0.5,
        on_error: Callable[[Exception], None] = log_error,
    ) -> None:
        self._url, self._key, self._timeout, self._on_error = url, key, timeout, on_error
        self._owner: tuple[int, asyncio.AbstractEventLoop] | None = None
        self._parts = self._connect()

    async def choose(
        self,
        experiment_id: str,
        fallback: str,
        *,
        candidates: Sequence[Id] | None = None,
        defer: bool = False,
        **visit: Unpack[Visit],
    ) -> Choice:
        """`fallback`, uncounted, if the server refuses or takes too long.

        With `defer`, the choice counts only once it is passed to `expose`.
        """
        request = messages.request(experiment_id=experiment_id, candidates=candidates, **visit)
        choices = await self._decide("Choose", request, 0 if defer else 1)
        return choices[0] if choices else Choice(fallback)

    async def rank(
        self,
        experiment_id: str,
        candidates: Sequence[Id],
        count: int = 5,
        *,
        visible_count: int | None = None,
        **visit: Unpack[Visit],
    ) -> list[Choice]:
        """The best slot's first, or as a fallback the first `candidates`.

        The items after `visible_count` count only once they are passed to `expose`.
        """
        request = messages.request(
            experiment_id=experiment_id, candidates=candidates, count=count, **visit
        )
        choices = await self._decide("Rank", request, visible_count)
        return choices or [Choice(str(variant)) for variant in candidates[:count]]

    async def expose(self, decision_id: str | None, *, unit_id: Id | None = None) -> None:
        """Counts a choice that was deferred. A fallback has no id, and counts for nothing."""
        if decision_id:
            await self._send("Expose", {"decision_id": decision_id}, unit_id)

    async def track(
        self,
        event: str = "",
        *,
        value: float | None = None,
        reward_id: Id | None = None,
        event_time: datetime | None = None,
        **target: Unpack[Target],
    ) -> list[Credit]:
        """Reports a conversion. After about 7 seconds it returns [], and is retried for a day."""
        unit_id = (
            target.pop("unit_id", None) if target.get("decision_id") else target.get("unit_id")
        )
        order = uuid.uuid4() if reward_id is None else reward_id
        request = messages.request(
            event=event, value=value, reward_id=order, event_time=event_time, **target
        )
        return messages.credits(await self._send("Reward", request, unit_id))

    async def refund(
        self,
        reward_id: Id,
        event: str = "",
        *,
        value: float | None = None,
        refund_id: Id | None = None,
        **target: Unpack[Target],
    ) -> list[Credit]:
        """Lowers an order by `value`, which needs a `refund_id`, or takes all of it back."""
        request = messages.request(
            reward_id=reward_id, event=event, value=value, refund_id=refund_id, **target
        )
        return messages.credits(await self._send("Refund", request))

    async def link_units(self, unit_id: Id, alias_id: Id) -> None:
        """Makes two ids one visitor, as at login."""
        await self._send("LinkUnits", messages.request(unit_id=unit_id, alias_id=alias_id))

    async def flush(self, timeout: float = 5.0) -> bool:
        """Tries at once to send all that is undelivered, and returns whether it has."""
        return await self._own_parts()[1].flush(timeout)

    async def close(self) -> None:
        transport, outbox = self._own_parts()
        await self.flush()
        outbox.drop_all()
        await transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _connect(self) -> tuple[Transport, Outbox]:
        transport = connect(self._url, self._key)
        return transport, Outbox(transport, self._report)

    def _own_parts(self) -> tuple[Transport, Outbox]:
        """A forked process, or another event loop, gets connections of its own."""
        owner = (os.getpid(), asyncio.get_running_loop())
        if self._owner not in (None, owner):
            self._parts = self._connect()
        self._owner = owner
        return self._parts

    def _report(self, error: Exception) -> None:
        with contextlib.suppress(Exception):
            self._on_error(error)

    async def _send(self, method: str, request: Json, unit_id: Id | None = None) -> Json:
        answer = self._own_parts()[1].send(method, request, "" if unit_id is None else str(unit_id))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                return await answer
        return {}

    async def _decide(self, method: str, request: Json, visible: int | None) -> list[Choice]:
        """Choices are deferred, so that one that comes too late to show is never counted."""
        transport, outbox = self._own_parts()
        choices: list[Choice] = []
        try:
            async with asyncio.timeout(self._timeout):
                answer = await transport.call(method, request | {"defer_exposure": True})
                items = answer.get("items", [answer])
                choices = [
                    Choice(own["variantId"], own["reason"], own.get("payload"), own["decisionId"])
                    for own in items
                ]
                exposures = [
                    outbox.send(
                        "Expose", {"decision_id": own["decisionId"]}, request.get("unit_id", "")
                    )
                    for own in items[:visible]
                    if own["reason"] in COUNTED or own.get("forHoldout")
                ]
                for exposure in exposures:
                    await exposure
        except TimeoutError:
            if not choices:
                self._report(BanditdError(f"no choice came within {self._timeout} s"))
        except Exception as error:  # noqa: BLE001 - no failure may reach the caller
            self._report(error)
        return choices
