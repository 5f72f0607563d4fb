"""A server with its own database, and real executors that reach it through a proxy which records their messages."""

import base64
import contextlib
import json
import os
import re
import subprocess
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

# A request with its answer. tests/integration/compatibility/exchange.rs describes the fields.
Exchange = dict[str, Any]

API = "/api/v1"
ROOT_PASSWORD = "correct horse"
SECRET_KEY = "a key for tests only, which protects nothing"
# The longest time that the settings and the API take, so that no token expires while the fixtures are in use.
CENTURY = "36500d"
NAMESPACE = "release-fixtures"
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def wait_until(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 180
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting until {what}")
        time.sleep(0.2)


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def kubectl(*arguments: str) -> str:
    return output_of("kubectl", "--kubeconfig", os.environ["REGATTA_TEST_KUBECONFIG"], *arguments)


class Rig:
    """What it starts or creates is undone when `cleanup` closes."""

    def __init__(self, binary: Path, home: Path, cleanup: contextlib.ExitStack) -> None:
        self.binary = binary
        self.home = home
        self.cleanup = cleanup
        self.environment = {"HOME": str(home), "PATH": os.environ["PATH"]}
        self.tokens: dict[str, str] = {}
        self.jobs: dict[str, str] = {}
        # Exchanges are recorded one at a time, so that a replay in the same order gets the same answers.
        self.turn = threading.RLock()
        self.transcript: list[Exchange] | None = None
        self.executors_are_cut_off = False

        kubectl("create", "namespace", NAMESPACE)
        cleanup.callback(kubectl, "delete", "namespace", NAMESPACE)
        self.database_url = self.create_database()
        self.proxy_url = self.start_proxy()
        self.url = self.start_server()

    def create_database(self) -> str:
        admin_url = os.environ["REGATTA_TEST_DATABASE_URL"]
        name = f"regatta_release_{os.getpid()}"
        output_of("psql", "-X", admin_url, "-c", f"CREATE DATABASE {name}")
        self.cleanup.callback(output_of, "psql", "-X", admin_url, "-c", f"DROP DATABASE {name} WITH (FORCE)")
        return f"{admin_url.rpartition('/')[0]}/{name}"

    def spawn(self, name: str, settings: dict[str, Any], *arguments: str) -> subprocess.Popen[bytes]:
        config = self.home / f"{name}.json"
        config.write_text(json.dumps(settings))
        with (self.home / f"{name}.log").open("w") as log:
            command = [str(self.binary), *arguments, "--config", str(config)]
            process = subprocess.Popen(command, env=self.environment, stderr=log)
        self.cleanup.callback(process.wait)
        self.cleanup.callback(process.kill)
        return process

    def start_server(self) -> str:
        settings = {
            "listen": "127.0.0.1:0",
            "databaseUrl": self.database_url,
            "rootPassword": ROOT_PASSWORD,
            "secretKey": SECRET_KEY,
            "cluster": {"backend": "local"},
            "webhooks": {"allow": [f"{self.proxy_url}/hook"]},
            "limits": {"loginLifetime": CENTURY},
        }
        self.spawn("server", settings, "serve")
        log = self.home / "server.log"
        ready = re.compile(r"Regatta is ready at (\S+)\n")
        wait_until("the server is ready", lambda: ready.search(log.read_text()))
        return str(ready.findall(log.read_text())[0])

    def start_executor(self, name: str) -> subprocess.Popen[bytes]:
        token_file = self.home / "executor-token"
        token_file.write_text(self.tokens["executor"])
        settings = {"cluster": {"kubeconfig": os.environ["REGATTA_TEST_KUBECONFIG"]}}
        return self.spawn(name, settings, "executor", "--url", self.proxy_url, "--token-file", str(token_file))

    def start_proxy(self) -> str:
        rig = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                body = json.loads(self.rfile.read(int(self.headers["content-length"])))
                status, answer = rig.relay(self.path, body)
                # An executor hangs up on a call whose answer it no longer needs.
                with contextlib.suppress(ConnectionError):
                    self.send_response(status)
                    self.send_header("content-type", "application/json")
                    self.end_headers()
                    self.wfile.write(json.dumps(answer).encode())

            def log_message(self, format: str, *args: Any) -> None:
                """Keeps the proxy quiet."""

        proxy = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        self.cleanup.callback(proxy.shutdown)
        return f"http://127.0.0.1:{proxy.server_port}"

    def relay(self, path: str, body: Any) -> tuple[int, Any]:
        if path == "/hook":
            return 200, None
        if self.executors_are_cut_off:
            return 503, None
        if path.endswith("/lease"):
            # A cursor names the database's transactions, which a replay lacks. So every exchange is made a whole one.
            body[1].pop("delta", None)
        send = self.send if self.transcript is None else self.record
        exchange = send("executor", "POST", path, body)
        return exchange["status"], exchange["answer"]

    def send(
        self, caller: str | None, method: str, path: str, body: Any = None, headers: dict[str, str] | None = None
    ) -> Exchange:
        request = urllib.request.Request(self.url + path, method=method, headers=headers or {})
        if caller:
            request.add_header("authorization", f"Bearer {self.tokens[caller]}")
            request.add_header("x-pf-authorization", self.tokens[caller])
        if body is not None:
            request.add_header("content-type", "application/json")
            request.data = json.dumps(body).encode()
        try:
            response = DIRECT.open(request, timeout=60)
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            content = response.read()
        fields = {"caller": caller, "method": method, "path": path, "headers": headers, "body": body}
        exchange: Exchange = {name: value for name, value in fields.items() if value is not None}
        exchange["status"] = response.status
        if content and "json" in response.headers.get("content-type", ""):
            exchange["answer"] = json.loads(content)
        else:
            exchange["bytes"] = base64.b64encode(content).decode()
        return exchange

    def record(self, caller: str, method: str, path: str, body: Any = None) -> Exchange:
        assert self.transcript is not None
        with self.turn:
            exchange = self.send(caller, method, path, body)
            self.transcript.append(exchange)
        return exchange

    def call(self, caller: str | None, method: str, route: str, body: Any = None) -> Any:
        """The answer to a request that has to succeed."""
        exchange = self.send(caller, method, API + route, body)
        if exchange["status"] >= 400:
            raise RuntimeError(f"the server refused: {exchange}")
        return exchange.get("answer")

    def run_command(self, caller: str, arguments: list[str]) -> subprocess.CompletedProcess[str]:
        environment = self.environment | {"REGATTA_URL": self.url, "REGATTA_TOKEN": self.tokens[caller]}
        return subprocess.run([self.binary, *arguments], env=environment, check=False, capture_output=True, text=True)

    def job_route(self, name: str, rest: str = "") -> str:
        return f"/jobs/{self.jobs[name]}{rest}"

    def wait_for_state(self, name: str, state: str) -> None:
        wait_until(f"{name} is {state}", lambda: self.call("root", "GET", self.job_route(name))["state"] == state)

    def wait_for_log(self, name: str, text: bytes) -> None:
        path = API + self.job_route(name, "/logs")
        wait_until(f"{name} has printed", lambda: text in base64.b64decode(self.send("root", "GET", path)["bytes"]))
