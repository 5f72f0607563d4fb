import os
import tempfile
import uuid
from pathlib import Path

import pytest

from dev_server import DevServer
from proxy import Proxy
from regatta import connection
from waiting import Gate


@pytest.fixture(scope="session")
def server():
    binary = Path(os.environ.get("REGATTA_BINARY") or Path(__file__).parents[3] / "target/debug/regatta").absolute()
    if not binary.is_file():
        pytest.exit(f"{binary} is missing; run `cargo build`, or set REGATTA_BINARY")
    # The path is short, since PostgreSQL puts a socket below it.
    with tempfile.TemporaryDirectory() as home:
        server = DevServer(binary, Path(home))
        try:
            server.start()
            yield server
        finally:
            server.stop()


@pytest.fixture(autouse=True)
def project(server, tmp_path, monkeypatch):
    """Runs each test in an empty folder, with the tests' server and with none of the user's settings."""
    for name in list(os.environ):
        if name.startswith(("REGATTA_", "XDG_", "GIT_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("REGATTA_URL", server.url)
    monkeypatch.setenv("REGATTA_TOKEN", server.token)
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def proxy(server, project, monkeypatch):
    proxy = Proxy(server.url)
    monkeypatch.setenv("REGATTA_URL", proxy.url)
    monkeypatch.setattr(connection, "FIRST_PAUSE_SECONDS", 0.001)
    yield proxy
    proxy.stop()


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path / "gate")
    yield gate
    gate.open()


@pytest.fixture
def job_set():
    return uuid.uuid4().hex
