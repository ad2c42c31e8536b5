"""`shoal launch`: runs a script's workers on this machine, and replaces those that die."""

import contextlib
import dataclasses
import json
import os
import queue
import re
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import IO

from shoal import _gpus, _launcher_link, _local_server
from shoal._launcher_link import Launch
from shoal.client import ENDED, Client, Json, checked_token
from shoal.errors import Refused

# A worker's place is given up after this many failures in a row without a step of the run in between.
MAX_FAILURES = 3
MAX_LOG_BYTES_SHOWN = 8000


@dataclasses.dataclass
class Worker:
    place: int
    process: subprocess.Popen[bytes]
    log: IO[bytes]


class Launcher:
    def __init__(
        self, command: list[str], workers: int, name: str, environment: dict[str, str], client: Client, ended: list[str]
    ) -> None:
        """`ended` has the runs of the launcher's own server that an earlier launch has finished."""
        self._ended = ended
        self._command = command
        self._workers = workers
        self._name = name
        self._environment = environment
        self._client = client
        self._gpus = _gpus.visible()
        self._terminal = [os.dup(1), os.dup(2)]
        self._report = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115 (it lasts as long as the process)
        self._running: dict[int, Worker] = {}
        self._exited: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        # For each place, the run's step at its latest failure, and how often it has failed there.
        self._failures: dict[int, tuple[int, int]] = {}
        self._signal: int | None = None

    def run(self) -> int:
        """Returns the exit status, once every worker has exited for good."""
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._pass_on_signal)
        for place in range(self._workers):
            # The first worker's output is shown until it turns out not to be main, so that a script's start is seen.
            self._start(place, is_shown=place == 0)
        has_lost_work = False
        has_given_up = False
        while self._running:
            worker = self._exited.get()
            del self._running[worker.place]
            with worker.log:
                if worker.process.returncode == 0 or self._signal:
                    continue
                self._show_failure(worker)
            view = self.view()
            if view and view["state"] in ENDED:
                # The run's other workers have finished it, unless this one raised in the script's last lines.
                has_lost_work |= worker.process.returncode > 0
            elif self._may_replace(worker, view):
                print(f"shoal launch: starting worker {worker.place} again", file=sys.stderr)
                self._start(worker.place, is_shown=False)
            else:
                has_given_up = True
        view = self.view()
        is_done = view is not None and view["state"] in ("completed", "stopped")
        if self._signal and not is_done:
            return 128 + self._signal
        return int(has_lost_work or (has_given_up and not is_done) or (view is not None and view["state"] == "failed"))

    def joined_runs(self) -> list[str]:
        return os.pread(self._report.fileno(), 1 << 20, 0).decode().split()

    def view(self) -> Json | None:
        """Returns the run that the workers have joined, if they have and the server answers."""
        runs = self.joined_runs()
        with contextlib.suppress(ConnectionError, Refused):
            return self._client.run(runs[-1]) if runs else None
        return None

    def _start(self, place: int, is_shown: bool) -> None:
        log = tempfile.TemporaryFile()  # noqa: SIM115 (`run` closes it when the worker has exited)
        main_of = self._ended if place == 0 else []
        launch = Launch(
            self._workers, self._name, self._terminal, log.fileno(), self._report.fileno(), is_shown, main_of
        )
        environment = self._environment | {_launcher_link.VARIABLE: json.dumps(dataclasses.asdict(launch))}
        if self._gpus:
            environment |= {_gpus.VARIABLE: self._gpus[place % len(self._gpus)], "SHOAL_DEVICE": "gpu"}
        process = subprocess.Popen(
            self._command,
            # A worker that later becomes main must not keep its lines in a buffer that was meant for a file.
            env={"PYTHONUNBUFFERED": "1"} | environment,
            stdin=subprocess.DEVNULL,
            stdout=None if is_shown else log,
            stderr=None if is_shown else log,
            pass_fds=[*self._terminal, log.fileno(), self._report.fileno()],
            # The terminal's Ctrl-C reaches the workers only through the launcher, and so only once.
            process_group=0,
        )
        worker = self._running[place] = Worker(place, process, log)

        def wait() -> None:
            process.wait()
            self._exited.put(worker)

        threading.Thread(target=wait, daemon=True).start()

    def _pass_on_signal(self, number: int, _frame: object) -> None:
        self._signal = number
        for worker in self._running.values():
            worker.process.send_signal(number)

    def _may_replace(self, worker: Worker, view: Json | None) -> bool:
        # A script that raises before it has joined a run would only raise again.
        if view is None and worker.process.returncode > 0:
            return False
        step = view["step"] if view else 0
        earlier_step, count = self._failures.get(worker.place, (step, 0))
        # A worker that fails beside others fails at a later step each time, so only a killed one is forgiven.
        count = 1 if step > earlier_step and worker.process.returncode < 0 else count + 1
        self._failures[worker.place] = (step, count)
        return count < MAX_FAILURES

    def _show_failure(self, worker: Worker) -> None:
        status = worker.process.returncode
        how = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
        size = os.fstat(worker.log.fileno()).st_size
        tail = os.pread(worker.log.fileno(), MAX_LOG_BYTES_SHOWN, max(0, size - MAX_LOG_BYTES_SHOWN))
        output = f", after this output:\n{tail.decode(errors='replace').rstrip()}" if tail else ""
        print(f"shoal launch: worker {worker.place} (pid {worker.process.pid}) {how}{output}", file=sys.stderr)


def launch(script: list[str], workers: int, listen: str) -> int:
    name = re.sub(r"[^A-Za-z0-9]+", "-", Path(script[0]).stem).strip("-")[:50] or "script"
    environment = dict(os.environ)
    token = checked_token(environment.get("SHOAL_TOKEN", ""))
    with contextlib.ExitStack() as stack:
        server = None
        if not _local_server.shared_url():
            server = stack.enter_context(_local_server.serve(f"launch-{name}", listen, token))
            server.print_link("", shows_token=not token)
            environment |= {"SHOAL_URL": server.url, "SHOAL_TOKEN": server.token}
        client = stack.enter_context(Client(environment["SHOAL_URL"], environment.get("SHOAL_TOKEN")))
        # This also finds a wrong address or token, before any worker has started.
        runs = list(client.items("runs"))
        if server:
            server.folder.is_kept = True
            for run in runs:
                if run["state"] == "failed":
                    client.resume(run["id"])
        ended = [run["id"] for run in runs if server and run["state"] in ("completed", "stopped")]
        launcher = Launcher([sys.executable, *script], workers, name, environment, client, ended)
        status = launcher.run()
        if server:
            runs = list(client.items("runs"))
            # A script may fail in its last lines, before it has saved the model.
            server.folder.is_kept = any(run["step"] and (status or run["state"] not in ENDED) for run in runs)
            if server.folder.is_kept:
                print(
                    f"The run is kept in {server.folder.path}. Launch the script again to resume it.", file=sys.stderr
                )
            elif len(runs) > 1 and all(run["id"] in launcher.joined_runs() and run["state"] in ENDED for run in runs):
                # The folder is removed only if it has one run, and the next launch would find these ended.
                for run in runs:
                    client.request("DELETE", f"runs/{run['id']}")
        return status


def main() -> None:
    flags = json.loads(sys.argv[1])
    try:
        sys.exit(launch(sys.argv[2:], flags["workers"] or len(_gpus.visible()) or 1, flags["listen"]))
    except (ConnectionError, RuntimeError, ValueError) as error:
        sys.exit(f"error: {error}")
