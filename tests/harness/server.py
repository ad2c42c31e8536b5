"""A `shoal serve` process, and the workers and parameter servers that are started by hand beside it."""

import contextlib
import os
import re
import signal
import sqlite3
import ssl
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import httpx
import psutil
from websockets.sync.client import ClientConnection, connect

from harness.run import Json, Run
from harness.waiting import TIMEOUT

ROOT = Path(__file__).resolve().parents[2]
TOKEN = "a-test/token="


def binary(profile: str = "debug") -> Path:
    """Returns the `shoal` program under test, which SHOAL_BIN overrides."""
    return Path(os.environ.get("SHOAL_BIN", ROOT / "target" / profile / "shoal"))


def is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Server:
    """A server process that keeps its port and its state folder from one start to the next."""

    def __init__(self, folder: Path, config: str = "", program: Path | None = None, host: str = "127.0.0.1") -> None:
        self.folder = folder
        self.config = config
        self.program = program or binary()
        self.state = folder / "state"
        self.address = f"{host}:0"
        self.token = TOKEN
        self.flags: list[str | Path] = []
        # A command that wraps the server, such as prlimit.
        self.prefix: list[str] = []
        # Variables that the server gets, and its manual workers do not.
        self.environment: dict[str, str] = {}
        # This one trusts no certificate, which is enough for HTTP. Loading the usual ones would slow every start.
        self.ssl_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # The workers, parameter servers and scripts that the test started. They are killed with the server.
        self.manual_processes: list[subprocess.Popen[str]] = []
        folder.mkdir(parents=True, exist_ok=True)

    def start(self) -> Self:
        (self.folder / "shoal.toml").write_text(self.config)
        options = ["--listen", self.address, "--state-dir", self.state, "--config", self.folder / "shoal.toml"]
        with (self.folder / "server.log").open("a") as log:
            self.process = subprocess.Popen(
                [*self.prefix, self.program, "serve", *map(str, options), *self.flags],
                env=self.env | self.environment,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        assert self.process.stdout
        with self.process.stdout as output:
            link = re.search(r"https?://([^/]+)", output.readline())
        assert link, self.log()
        self.link = link[0]
        if "--public-url" not in self.flags:
            self.address = link[1]
            self.url = link[0]
        self.headers = {"Authorization": f"Bearer {self.token}"}
        self.http = httpx.Client(
            base_url=f"{self.url}/api/v1",
            headers=self.headers,
            timeout=TIMEOUT,
            trust_env=False,
            verify=self.ssl_context,
        )
        return self

    @property
    def env(self) -> dict[str, str]:
        return os.environ | {"SHOAL_TOKEN": self.token}

    def log(self) -> str:
        return (self.folder / "server.log").read_text()

    def stop(self, signal_number: signal.Signals = signal.SIGTERM) -> int:
        self.http.close()
        self.process.send_signal(signal_number)
        return self.process.wait(TIMEOUT)

    def restart(self) -> Self:
        assert self.stop() == 0, self.log()
        return self.start()

    @contextlib.contextmanager
    def database(self) -> Iterator[sqlite3.Connection]:
        """Opens one transaction on the server's database."""
        with contextlib.closing(sqlite3.connect(self.state / "shoal.db", timeout=TIMEOUT)) as database, database:
            yield database

    def children(self) -> list[psutil.Process]:
        return psutil.Process(self.process.pid).children()

    def peak_rss(self) -> int:
        """Returns the most bytes that the server has had resident since it started."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * int(status.partition("VmHWM:")[2].split()[0])

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        for process in self.manual_processes:
            with process:
                process.kill()
        self.stop(signal.SIGKILL)

    def call(self, method: str, path: str, body: Json | None = None, **params: Any) -> Any:
        response = self.http.request(method, path, json=body, params=params)
        assert response.is_success, f"{method} {path}: {response.text}"
        return response.json() if response.content else None

    def items(self, path: str, **params: Any) -> list[Json]:
        """Returns the items of every page of a list."""
        found: list[Json] = []
        params = {"limit": 10_000} | params
        while True:
            page = self.call("GET", path, **params)
            found += page["items"]
            if page["next"] is None:
                return found
            params["after"] = page["next"]

    def upload(self, file: bytes, labels: bytes | None = None, **options: str) -> str:
        """Uploads a data set, and returns its id."""
        files = {"file": ("data", file)} | ({"labels": ("labels", labels)} if labels else {})
        response = self.http.post("/datasets", files=files, data=options)
        assert response.status_code == 201, response.text
        return str(response.json()["id"])

    def create(self, spec: Json) -> Run:
        return Run(self, self.call("POST", "/runs", spec)["id"])

    def subscribe(self, path: str, **options: Any) -> ClientConnection:
        """Opens a WebSocket on a route, with the server's token unless `options` has other headers."""
        options = {"additional_headers": self.headers} | options
        stream: ClientConnection = connect(f"ws{self.url.removeprefix('http')}/api/v1{path}", proxy=None, **options)
        return stream

    def start_worker(self, run: Run, *flags: str, url: str = "", prefix: Sequence[str] = ()) -> subprocess.Popen[str]:
        """Starts `shoal worker`, whose output `communicate` returns."""
        command = ["worker", "--join", url or self.url, "--run", run.id, "--cache-dir", str(self.folder / "cache")]
        return self.start_process([*prefix, self.program, *command, *flags])

    def start_param_server(self, run: Run, *flags: str, prefix: Sequence[str] = ()) -> subprocess.Popen[str]:
        return self.start_process([*prefix, self.program, "param-server", "--join", self.url, "--run", run.id, *flags])

    def start_process(self, command: list[str | Path], **environment: str) -> subprocess.Popen[str]:
        process = subprocess.Popen(
            command, env=self.env | environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        self.manual_processes.append(process)
        return process
