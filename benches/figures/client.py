"""Prints the Python client's choices a second, one at a time and 200 at once."""

import asyncio
import json
import sys
import time
import uuid

from banditd import AsyncClient


async def rate(client: AsyncClient, callers: int) -> float:
    began = time.monotonic()

    async def call() -> int:
        count = 0
        while time.monotonic() - began < 3:
            count += (
                await client.choose("e", "a", unit_id=uuid.uuid4())
            ).reason == "REASON_SAMPLED"
        return count

    return sum(await asyncio.gather(*(call() for _ in range(callers)))) / (time.monotonic() - began)


async def main(url: str, key: str) -> None:
    async with AsyncClient(url, key) as client:
        print(json.dumps([await rate(client, 1), await rate(client, 200)]))


asyncio.run(main(*sys.argv[1:]))
