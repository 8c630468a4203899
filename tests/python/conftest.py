"""A real server for each test. Each role's key is the role's name."""

import json
import os
import signal
import socket
import subprocess

import httpx
import pytest


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    def __init__(self, directory):
        self.directory, self.url = directory, f"http://127.0.0.1:{free_port()}"
        self.start()

    def start(self):
        binary = os.environ.get("BANDITD", "target/debug/banditd")
        flags = [
            "--json",
            "--listen",
            self.url.removeprefix("http://"),
            "--data-dir",
            self.directory,
        ]
        keys = {"BANDITD_ADMIN_KEY": "admin", "BANDITD_SERVER_KEY": "server"}
        self.process = subprocess.Popen([binary, "serve", *flags], env=keys, stdout=subprocess.PIPE)
        assert json.loads(self.process.stdout.readline())["url"] == self.url

    def stop(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.communicate()

    def call(self, method, **request):
        url = f"{self.url}/banditd.v1.ExperimentService/{method}"
        return (
            httpx.post(url, json=request, headers={"authorization": "Bearer admin"})
            .raise_for_status()
            .json()
        )

    def create(self, name="e", event="buy", payloads=("A", "B"), **settings):
        variants = [
            {"id": own, "payload": payload} for own, payload in zip("ab", payloads, strict=False)
        ]
        self.call(
            "CreateExperiment",
            experiment={"id": name, "variants": variants, "goal": {"event": event}, **settings},
        )

    def totals(self, name="e"):
        rows = self.call("GetReport", experimentId=name)["variants"]
        return tuple(
            sum(int(row[field]) for row in rows) for field in ("conversionCount", "exposureCount")
        )


@pytest.fixture
def server(tmp_path):
    server = Server(tmp_path / "data")
    yield server
    server.stop()
