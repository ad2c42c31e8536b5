"""What becomes of a script once it no longer works in its run: its weights, its result, its exit and its files."""

import contextlib
import json
import os
import signal
import sys
import time

import safetensors

from shoal import _launcher_link
from shoal._loop.environment import DrainSignals
from shoal._loop.membership import Membership
from shoal._loop.state import TrainingState
from shoal._result import Result
from shoal._session import Session, suppress_refusal
from shoal._state_folder import save_failed_weights
from shoal.client import ENDED, Json
from shoal.errors import Mismatch, Refused, RunFailed

# A script keeps its server up so that workers that joined by hand can fetch the result. It allows them this fixed time,
# and the time that their downloads would take on a link of this speed.
LINGER_SECONDS = 3.0
SLOW_LINK_BYTES_PER_SECOND = 10e6


class Leaving:
    def __init__(self, session: Session, membership: Membership, state: TrainingState) -> None:
        self._session = session
        self._membership = membership
        self._state = state
        self.signals = DrainSignals(membership.link.drain)
        self.is_last_main = False
        # The run as it was when the script left it.
        self._view: Json | None = None

    def settle(self) -> Json:
        """Call this once the link has ended. Returns the run, or raises if the script must not go on."""
        if self._view is None:
            self._view = self._settle()
        return self._view

    def _settle(self) -> Json:
        session = self._session
        departure = self._membership.departure
        if departure and departure.cause == "expelled":
            raise Mismatch(f"{departure.reason}. A forward pass in training mode changes BatchNorm's buffers too")
        if departure and departure.cause in ("unreachable", "error"):
            raise (ConnectionError if departure.cause == "unreachable" else RuntimeError)(departure.reason)
        has_ended = departure is None or departure.cause == "run_ended"
        # The script that started these copies is the one that goes on.
        self.is_last_main = has_ended and self._membership.is_main and not session.is_copy
        if not self.is_last_main:
            self._exit_if_signalled()
        if session.link.is_launched and not self.is_last_main:
            # The code after the block must not run in a script that its provider may now kill at any moment.
            raise SystemExit(0)
        view = self._final_view(waits=has_ended or session.local_server is not None)
        if view["state"] == "failed":
            raise RunFailed(view["reason"])
        if self._membership.held is None or (view["state"] in ENDED and view["step"] != self._membership.held):
            with suppress_refusal(409):
                self.load_weights("last")
            if self._state.records:
                with suppress_refusal(404):
                    self._state.restore_records(
                        json.loads(session.read_checkpoint_header(view["step"])["index"]["flags"])
                    )
        if session.had_already_ended:
            self.is_last_main = _launcher_link.is_main_of(session.run)
        if session.local_server and not session.had_already_ended and not self.is_last_main:
            self.is_last_main = not any(worker["is_main"] for worker in self._other_scripts())
        return view

    def _exit_if_signalled(self) -> None:
        received = self.signals.received
        if received == signal.SIGINT:
            raise KeyboardInterrupt
        if received and self._session.local_server:
            print(f"The run stops with its script, on {received.name}. {self._kept_note()}".strip(), file=sys.stderr)
            raise SystemExit(128 + received)
        if received:
            raise SystemExit(0)

    def _final_view(self, waits: bool) -> Json:
        client = self._session.client
        try:
            return client.wait(self._session.run) if waits else client.run(self._session.run)
        except ConnectionError:
            if not (waits and self._membership.is_over):
                raise
            # The script that served the run has exited, while this one was still in its block.
            unknown: Json = {"weights_sha256": None, "validation": None, "best_validation": None, "warnings": []}
            return unknown | {"state": "completed", "step": self._membership.held, "reproducible": False}

    def _other_scripts(self) -> list[Json]:
        """Returns the workers that were started by hand, and stayed to the end."""
        workers = self._session.client.items(f"runs/{self._session.run}/workers")
        stayed = (worker for worker in workers if worker["provider"] == "manual" and worker["departure"] == "run_ended")
        return [worker for worker in stayed if worker["pid"] != os.getpid()]

    def load_weights(self, which: str) -> None:
        """Copies the run's "last" or "best" weights into the model, one tensor at a time."""
        snapshot = self._state.capture()
        with (
            self._session.download("model.safetensors", at=which) as file,
            # The library opens files only by a path, and this file has no name.
            safetensors.safe_open(f"/dev/fd/{file.fileno()}", framework="pt") as stored,
        ):
            names = set(stored.keys())
            for name in snapshot.weights:
                tensor = snapshot.tensors[name]
                if name not in names or (found := stored.get_tensor(name)).shape != tensor.shape:
                    raise Mismatch(f"the script differs from its run, which has no {name} of {list(tensor.shape)}")
                # An expanded buffer cannot be written, and does not change.
                if not tensor.is_cpu or not tensor.equal(found):
                    tensor.detach().copy_(found)

    def collect_result(self, keep: str) -> Result:
        session = self._session
        view = self.settle()
        if keep == "best" and view["best_validation"]:
            self.load_weights("best")
        if session.local_server:
            session.local_server.folder.is_kept = False
            self._wait_for_other_downloads()
        if session.had_already_ended:
            print(
                f"The run {session.run} had ended, and the model has its weights. {session.restart_hint}",
                file=sys.stderr,
            )
        for warning in view["warnings"]:
            if warning not in self._membership.notices:
                print(f"warning: {warning}", file=sys.stderr)
        return Result(
            run=session.run,
            state=view["state"],
            step=view["step"],
            weights_sha256=view["weights_sha256"],
            validation=view["validation"],
            reproducible=view["reproducible"],
            is_main=self.is_last_main,
        )

    def _wait_for_other_downloads(self) -> None:
        if others := len(self._other_scripts()):
            snapshot = self._state.capture()
            model_bytes = sum(snapshot.tensors[name].nbytes for name in snapshot.weights)
            time.sleep(LINGER_SECONDS + others * model_bytes / SLOW_LINK_BYTES_PER_SECOND)

    def explain(self, error: BaseException) -> None:
        """Adds notes to an exception that has ended the block, which say what is left of the run."""
        session = self._session
        server = session.local_server
        if isinstance(error, Mismatch):
            error.add_note(f"To start anew, delete {server.folder.path}." if server else session.restart_hint)
        with contextlib.suppress(ConnectionError, Refused):
            has_failed = isinstance(error, RunFailed) or self._membership.failure is not None
            view = session.client.wait(session.run) if has_failed else session.client.run(session.run)
            has_diverged = self._membership.failure is not None and self._membership.failure.has_diverged
            if server and (not view["step"] or has_diverged):
                server.folder.is_kept = False
            if has_failed and session.had_already_ended:
                error.add_note(f"That was before this script started. {session.restart_hint}")
            if has_failed and not server and not has_diverged:
                error.add_note(f"To go on once the cause is mended, resume it with POST /runs/{session.run}/resume.")
            if view["step"] and has_failed:
                self.load_weights("last")
                error.add_note("The model holds the run's last weights.")
            if view["step"] and server and (has_failed or (isinstance(error, Exception) and not server.folder.is_kept)):
                with session.download("model.safetensors", at="last") as file:
                    error.add_note(f"The run's last weights are in {save_failed_weights(session.run, file)}.")
        if note := self._kept_note():
            error.add_note(note)

    def _kept_note(self) -> str:
        server = self._session.local_server
        is_kept = server and server.folder.is_kept
        return (
            f"The run is kept in {server.folder.path}. Start the script again to resume it."
            if server and is_kept
            else ""
        )
