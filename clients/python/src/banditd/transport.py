"""Calling the server. Calls that wait at the same time go in one request."""

import asyncio
import json
from collections import defaultdict, deque

import httpx

from .messages import BanditdError, Json

#: The methods that have a batch form, each with the name of its answer there.
BATCHED = {"Choose": "choice", "Expose": "exposure", "Reward": "reward"}
#: So many stay within the server's limits on a batch's payloads and candidates.
BATCH = 100
#: Further calls gather until one of these requests is answered.
REQUESTS_AT_ONCE = 2
REQUEST_SECONDS = 15.0
#: gRPC's codes for an exhausted resource, an internal error, and a server that is unavailable.
PASSING_CODES = (8, 13, 14)

Waiting = tuple[str, "asyncio.Future[Json]"]


class Transport:
    """It belongs to the event loop that first uses it."""

    def __init__(self, http: httpx.AsyncClient) -> None:
        self._http = http
        self._waiting: defaultdict[str, deque[Waiting]] = defaultdict(deque)
        self._senders: defaultdict[str, set[asyncio.Task[None]]] = defaultdict(set)

    async def call(self, method: str, request: Json) -> Json:
        try:
            body = json.dumps(request, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise BanditdError(str(error), is_final=True) from error
        if method not in BATCHED:
            return await self._post(method, body)
        answer = asyncio.get_running_loop().create_future()
        self._waiting[method].append((body, answer))
        if len(self._senders[method]) < REQUESTS_AT_ONCE:
            self._senders[method].add(asyncio.create_task(self._send_all(method)))
        result: Json = await answer
        if refusal := result.get("error"):
            raise BanditdError(refusal["message"], is_final=refusal["code"] not in PASSING_CODES)
        found: Json = result[BATCHED[method]]
        return found

    async def close(self) -> None:
        for senders in self._senders.values():
            for sender in list(senders):
                sender.cancel()
        await self._http.aclose()

    async def _send_all(self, method: str) -> None:
        waiting = self._waiting[method]
        try:
            while waiting:
                taken = (waiting.popleft() for _ in range(min(BATCH, len(waiting))))
                if batch := [call for call in taken if not call[1].cancelled()]:
                    await self._send(method, batch)
        finally:
            self._senders[method].discard(asyncio.current_task())

    async def _send(self, method: str, batch: list[Waiting]) -> None:
        body = '{"requests":[' + ",".join(body for body, _ in batch) + "]}"
        try:
            results = (await self._post(f"Batch{method}", body))["results"]
            for (_, answer), result in zip(batch, results, strict=True):
                if not answer.done():
                    answer.set_result(result)
        except Exception as error:  # noqa: BLE001 - each caller is handed it
            for _, answer in batch:
                if not answer.done():
                    answer.set_exception(error)

    async def _post(self, method: str, body: str) -> Json:
        try:
            response = await self._http.post(f"/banditd.v1.DecisionService/{method}", content=body)
            answer: Json = response.json()
        except (httpx.HTTPError, ValueError) as error:
            raise BanditdError(f"no answer came from the server: {error!r}") from error
        if response.is_success:
            return answer
        # An error without a code is a proxy's, and may pass.
        is_final = "code" in answer and response.is_client_error and response.status_code != 429
        raise BanditdError(answer.get("message", response.reason_phrase), is_final=is_final)


def connect(url: str, key: str) -> Transport:
    headers = {"authorization": f"Bearer {key}"}
    return Transport(httpx.AsyncClient(base_url=url, headers=headers, timeout=REQUEST_SECONDS))
