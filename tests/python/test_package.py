"""The installed Python package against a real server."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from decimal import Decimal

import httpx
from banditd import AsyncClient, Choice, Client
from banditd.openfeature import BanditdProvider
from openfeature import api
from openfeature.evaluation_context import EvaluationContext
from openfeature.track import TrackingEventDetails


def client_of(server, errors, timeout=10):
    return Client(server.url, "server", timeout=timeout, on_error=errors.append)


def test_threads_choose_rank_track_and_refund(server):
    revenue = {"id": "revenue", "event": "buy", "kind": "GOAL_KIND_VALUE", "maxValue": 100}
    server.create(metrics=[revenue], attributes=["member"])
    errors = []
    with client_of(server, errors) as banditd, ThreadPoolExecutor(16) as threads:
        visit = {"attributes": {"member": True, "other": None}, "segment": ["de", 1]}
        choices = list(
            threads.map(lambda n: banditd.choose("e", "x", unit_id=n, **visit), range(200))
        )
        assert {choice.payload for choice in choices} == {"A", "B"}
        for outcome in ("OUTCOME_RECORDED", "OUTCOME_DUPLICATE"):
            credits = banditd.track("buy", unit_id=0, value=Decimal("40.5"), reward_id=7)
            assert [credit.outcome for credit in credits] == [outcome] * 2
        assert server.totals() == (1, 200)
        banditd.link_units("account", 0)
        banditd.refund(7, "buy", unit_id="account")
        page = banditd.rank("e", ["a", "b"], visible_count=0)
        banditd.expose(page[1].decision_id)
    assert (server.totals(), errors) == ((0, 201), [])
    assert server.call("GetReport", experimentId="e", attributes={"member": "true"})["variants"]


def test_one_refused_call_fails_only_itself(server):
    server.create()
    errors = []

    async def visit():
        async with AsyncClient(server.url, "server", timeout=10, on_error=errors.append) as banditd:
            assert await banditd.track("buy", unit_id=1, value=float("nan")) == []
            return await asyncio.gather(banditd.choose("e", "x"), banditd.choose("missing", "x"))

    good, bad = asyncio.run(visit())
    assert (good.reason, bad, server.totals()) == ("REASON_SAMPLED", Choice("x"), (0, 1))
    assert [error.is_final for error in errors] == [True, True]


def test_a_late_choice_is_the_fallback_and_is_never_counted(server):
    server.create()
    errors = []
    with client_of(server, errors, timeout=0.1) as banditd:
        server.process.send_signal(signal.SIGSTOP)
        assert banditd.choose("e", "x", unit_id="ada") == Choice("x")
        assert banditd.rank("e", ["b", "a"], 1) == [Choice("b")]
        server.process.send_signal(signal.SIGCONT)
        assert (
            banditd.track("buy", unit_id="ada", experiment_id="e")[0].outcome
            == "OUTCOME_NOT_EXPOSED"
        )
    assert server.totals() == (0, 0) and "within 0.1 s" in str(errors[0])


def test_a_reward_outlasts_an_outage_and_does_not_overtake_its_exposure(server):
    server.create()

    async def visit():
        async with AsyncClient(server.url, "server", timeout=10) as banditd:
            choice = await banditd.choose("e", "x", unit_id="ada", defer=True)
            server.stop()
            calls = asyncio.gather(
                banditd.expose(choice.decision_id, unit_id="ada"),
                banditd.track("buy", unit_id="ada"),
            )
            while await banditd.flush(timeout=0.05):
                await asyncio.sleep(0)
            await asyncio.to_thread(server.start)
            await calls
            assert await banditd.flush(timeout=30)

    asyncio.run(visit())
    assert server.totals() == (1, 1)


def test_openfeature_evaluates_by_type_and_tracks(server):
    server.create(payloads=(3, 3))
    api.set_provider(BanditdProvider(client_of(server, [])))
    flags, ada = api.get_client(), EvaluationContext("ada", {"segment": ["de"], "plan": "pro"})
    assert flags.get_string_details("e", "x", ada).error_code.name == "TYPE_MISMATCH"
    assert (flags.get_integer_value("missing", 1, ada), server.totals()) == (1, (0, 0))
    assert (flags.get_integer_value("e", 0, ada), flags.get_float_value("e", 0.0, ada)) == (3, 3.0)
    flags.track("buy", ada, TrackingEventDetails(5.0, {"rewardId": "o1"}))
    assert server.totals() == (1, 1)
    api.shutdown()


@contextmanager
def gunicorn(server, folder, *flags):
    """Serves on a socket that listens already, so that requests wait until it has started."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [
            sys.executable,
            "-m",
            "gunicorn",
            "--bind",
            f"fd://{listener.fileno()}",
            "--chdir",
            folder,
            *flags,
        ]
        settings = os.environ | {"BANDITD_SERVER": server.url, "BANDITD_SERVER_KEY": "server"}
        process = subprocess.Popen(command, env=settings, pass_fds=[listener.fileno()])
        try:
            with httpx.Client(
                base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=60
            ) as browser:
                yield browser
        finally:
            process.terminate()
            assert process.wait(60) == 0


APP = """
import os
from banditd import Client

banditd = Client(os.environ["BANDITD_SERVER"], "server", timeout=10)
banditd.choose("e", "x", unit_id="before the fork")

def app(request, respond):
    respond("200 OK", [])
    choice = banditd.choose("e", "x", unit_id=request["PATH_INFO"])
    banditd.track("buy", decision_id=choice.decision_id)
    return [choice.reason.encode()]
"""


def test_a_client_that_was_used_before_a_fork_works_in_every_worker(server, tmp_path):
    server.create()
    (tmp_path / "forked.py").write_text(APP)
    with (
        gunicorn(server, tmp_path, "--preload", "--workers", "3", "forked:app") as browser,
        ThreadPoolExecutor(6) as threads,
    ):
        assert set(threads.map(lambda n: browser.get(f"/{n}").text, range(60))) == {
            "REASON_SAMPLED"
        }
    assert server.totals() == (60, 61)


def test_the_fastapi_example_counts_a_visitor_and_her_signup(server):
    server.create("headline", "signup")
    with gunicorn(
        server,
        "clients/python/examples",
        "--worker-class",
        "uvicorn_worker.UvicornWorker",
        "shop:app",
    ) as browser:
        # On a busy machine, a first visit may get the fallback.
        assert any(browser.get("/").json()["headline"] in "AB" for _ in range(20))
        assert browser.post("/signup").status_code == 204
    assert server.totals("headline") == (1, 1)
