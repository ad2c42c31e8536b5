"""One script's part in a run: creating or finding the run, moving its files, and working in it."""

import contextlib
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from typing import IO

from shoal._local_server import LocalServer
from shoal._native import Worker
from shoal.client import ENDED, Client, Json
from shoal.errors import Mismatch, Refused

# Python runs its signal handlers only between two waits for the native worker.
SIGNAL_POLL_SECONDS = 0.05


@contextlib.contextmanager
def suppress_refusal(status: int) -> Iterator[None]:
    """Suppresses a `Refused` that has this HTTP status."""
    try:
        yield
    except Refused as refusal:
        if refusal.status != status:
            raise


class Session:
    """Call `open`, then `upload_origin` if the run has no model yet, and then `work`."""

    def __init__(self, client: Client, worker: Worker, run: str, local_server: LocalServer | None) -> None:
        self.client = client
        self.worker = worker
        self.run = run
        # The server, if this script started it.
        self.local_server = local_server
        # Whether the run's first weights came from this script.
        self.has_supplied_model = False
        # Whether the run had ended before this script found it.
        self.had_already_ended = False
        # Whether the worker left because the run has ended, as opposed to going on without it.
        self.left_at_end = False
        # The signal that made the worker drain, if one did.
        self.drain_signal: int | None = None
        self.restart_hint = f"To train anew, choose another `run` than {run!r}, or delete that run."

    def open(self, spec: Json) -> Json:
        """Returns the run, and first creates it if there is none.

        When several scripts start together, one of them creates the run, and the others get a 409 and use it.
        """
        view = None
        with suppress_refusal(404):
            view = self.client.run(self.run)
        if not view:
            with suppress_refusal(409):
                self.client.create(**spec, id=self.run, model={"type": "external"})
            view = self.client.run(self.run)
        if view["spec"]["model"]["type"] != "external":
            raise Mismatch(f"the run {self.run} trains one of Shoal's own models, and not a script's")
        self.had_already_ended = view["state"] in ENDED
        return view

    def make_resumable(self, view: Json) -> None:
        """From now on, a named run on the script's own server is kept on disk if the script is interrupted."""
        if self.local_server:
            self.local_server.folder.is_kept = self.local_server.folder.is_named
            if view["step"]:
                print(f"Resuming at step {view['step']}, with the spec that the run began with", file=sys.stderr)

    def upload_origin(self, file: IO[bytes]) -> None:
        """Offers the run its initial state. Only the first offer is accepted, which sets `has_supplied_model`."""
        try:
            with suppress_refusal(409):
                self.client.request("PUT", f"runs/{self.run}/origin", content=file)
                self.has_supplied_model = True
        except ConnectionError:
            # A server that refuses without reading the body may close the connection before its answer is read.
            if self.client.run(self.run)["total_steps"] is None:
                raise

    @contextlib.contextmanager
    def download(self, route: str, **query: str) -> Iterator[IO[bytes]]:
        """Yields one of the run's files, as a temporary file that has no name."""
        with tempfile.TemporaryFile() as file:
            self.client.download(f"runs/{self.run}/{route}", file, **query)
            yield file

    def work(self, source: object, on_gpu: bool) -> None:
        """Lets the native worker compute with `source` until it leaves the run. Raises RuntimeError if it fails."""
        with self._drain_on_signals():
            self.worker.start(source, on_gpu)
            while (worker_exit := self.worker.wait(SIGNAL_POLL_SECONDS)) is None:
                pass
            self.left_at_end = worker_exit.run_has_ended

    @contextlib.contextmanager
    def _drain_on_signals(self) -> Iterator[None]:
        """Within the block, a signal drains the worker, and a Ctrl-C after that raises KeyboardInterrupt at once."""

        def handle_signal(number: int, _frame: object) -> None:
            if self.drain_signal and number == signal.SIGINT:
                raise KeyboardInterrupt
            self.drain_signal = number
            self.worker.drain()

        with contextlib.ExitStack() as stack:
            # Python lets only the main thread install a handler.
            if threading.current_thread() is threading.main_thread():
                numbers = [signal.SIGINT, signal.SIGTERM]
                is_under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
                if not is_under_nohup:
                    numbers.append(signal.SIGHUP)
                for number in numbers:
                    previous_handler = signal.signal(number, handle_signal) or signal.SIG_DFL
                    stack.callback(signal.signal, number, previous_handler)
            yield
