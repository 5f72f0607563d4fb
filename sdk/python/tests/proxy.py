"""A proxy on loopback in front of the tests' server, which spoils chosen answers."""

import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


@dataclass
class Request:
    method: str
    url: httpx.URL
    headers: dict
    body: bytes


@dataclass
class Answer:
    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    cut_after: int | None = None


def lose_answer(forward):
    forward()


def cut_after(length):
    def fault(forward):
        answer = forward()
        answer.cut_after = length
        return answer

    return fault


def replace_in_answer(old, new):
    def fault(forward):
        answer = forward()
        answer.body = answer.body.replace(old, new)
        return answer

    return fault


def answer_instead(status, body=b"", headers=None):
    return lambda _forward: Answer(status, body, headers or {})


def pass_on(forward):
    return forward()


class Proxy(ThreadingHTTPServer):
    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.upstream = httpx.Client(base_url=target, timeout=60, trust_env=False, verify=False)
        self.requests = []
        self.faults = {}
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def spoil(self, method, path, *faults):
        """Each fault handles one of the next such requests. It gets a function that asks the real server."""
        self.faults[method, f"/api/v1/{path}"] = list(faults)

    def seen(self, method, path):
        return [each for each in self.requests if each.method == method and each.url.path == f"/api/v1/{path}"]

    def stop(self):
        self.shutdown()
        self.server_close()
        self.upstream.close()


class Handler(BaseHTTPRequestHandler):
    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, httpx.URL(self.path), dict(self.headers), body)
        self.server.requests.append(request)

        def forward():
            response = self.server.upstream.request(self.command, self.path, headers=request.headers, content=body)
            headers = {"Content-Type": response.headers.get("Content-Type", "")}
            return Answer(response.status_code, response.content, headers)

        faults = self.server.faults.get((self.command, request.url.path))
        answer = (faults.pop(0) if faults else pass_on)(forward)
        if answer is None:
            return
        self.send_response(answer.status)
        for name, value in {**answer.headers, "Content-Length": len(answer.body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.body[: answer.cut_after])

    do_GET = do_POST = relay

    def log_message(self, *_arguments):
        """Keeps requests out of the tests' output."""
