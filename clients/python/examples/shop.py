"""A FastAPI shop whose headline banditd chooses. Run it with `uvicorn shop:app`."""

import os
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from banditd import AsyncClient
from fastapi import Cookie, FastAPI, Header, Response

banditd = AsyncClient(
    os.environ.get("BANDITD_SERVER", "http://127.0.0.1:7400"), os.environ["BANDITD_SERVER_KEY"]
)


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with banditd:
        yield


app = FastAPI(lifespan=lifespan)


@app.get("/")
async def home(
    response: Response,
    visitor: Annotated[str | None, Cookie()] = None,
    user_agent: Annotated[str | None, Header()] = None,
) -> dict[str, str]:
    visitor = visitor or uuid.uuid4().hex
    response.set_cookie("visitor", visitor, max_age=365 * 86_400, httponly=True)
    choice = await banditd.choose("headline", "plain", unit_id=visitor, user_agent=user_agent)
    return {"headline": choice.payload or "Our kayaks"}


@app.post("/signup", status_code=204)
async def sign_up(visitor: Annotated[str, Cookie()]) -> None:
    await banditd.track("signup", unit_id=visitor)
