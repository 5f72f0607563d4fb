"""A real server for the tests, with a database of its own."""

import json
import os
import re
import subprocess
import venv

import httpx

from waiting import eventually

# The local back end runs jobs on this machine, whatever image they name.
IMAGE = "python"
# The long timeout keeps a slow second rank from being stopped once the first has ended.
TWO_RANKS = {"framework": "pytorch", "replicas": 2, "peer_timeout": "1h"}


class DevServer:
    def __init__(self, binary, home):
        self.binary = binary
        self.home = home
        self.url = None
        self._process = None
        # Jobs get a Python with neither cloudpickle nor this package, as an image may have.
        venv.create(home / "python", symlinks=True)
        self._environment = {"HOME": str(home), "PATH": f"{home}/python/bin:{os.environ['PATH']}"}
        if "REGATTA_POSTGRES_BIN" in os.environ:
            self._environment["REGATTA_POSTGRES_BIN"] = os.environ["REGATTA_POSTGRES_BIN"]

    def start(self):
        """Starts on a free port the first time, and on the same port after that."""
        settings = self.home / "settings.yaml"
        listen = self.url.removeprefix("http://") if self.url else "127.0.0.1:0"
        settings.write_text(json.dumps({"listen": listen, "limits": {"codeFiles": 3000, "resultFilesPerJob": 50}}))
        log = self.home / "server.log"
        with log.open("w") as output:
            self._process = subprocess.Popen(
                [self.binary, "dev", "--config", settings],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

        def announced_url():
            assert self._process.poll() is None, log.read_text()
            return re.search(r"Regatta is ready at (\S+)\n", log.read_text())

        self.url = eventually(announced_url)[1]

    def stop(self):
        if self._process:
            self._process.terminate()
            self._process.wait()

    @property
    def token(self):
        return json.loads((self.home / ".config/regatta/logins.json").read_text())["tokens"][self.url]

    def api(self, method, path, body=None, token=None):
        """Asks the server without the package that is being tested."""
        headers = {"Authorization": f"Bearer {token or self.token}"}
        url = f"{self.url}/api/v1/{path}"
        response = httpx.request(method, url, json=body, headers=headers, timeout=60, trust_env=False, verify=False)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def jobs_in(self, job_set):
        return self.api("GET", f"jobs?jobSet={job_set}")["items"]

    def command_line(self, *arguments):
        return subprocess.run([self.binary, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
