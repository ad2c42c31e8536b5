"""Collects a run's weights and its result, once the script has stopped working in it."""

import os
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

from shoal._session import Session, suppress_refusal
from shoal._state_folder import save_failed_weights
from shoal.client import ENDED, Json
from shoal.errors import RunFailed

# A script keeps its server up so that workers that joined by hand can fetch the model. It allows them this fixed time,
# and the time that their downloads would take on a link of this speed.
LINGER_SECONDS = 3.0
SLOW_LINK_BYTES_PER_SECOND = 10e6

# Copies the tensors of a safetensors file into the script's model.
LoadWeights = Callable[[IO[bytes]], None]


@dataclass(frozen=True)
class Result:
    """What `fit` returns."""

    run: str
    # This is "completed" or "stopped", or else the state of a run that goes on without this worker.
    state: str
    step: int
    weights_sha256: str | None
    validation: Json | None
    reproducible: bool
    # True if the run has ended, and this script served it or supplied its model. Use it to save in one place only.
    is_main: bool


def collect_result(session: Session, keep: str, load_weights: LoadWeights) -> Result:
    """Loads the run's "last" or "best" weights, as `keep` says, and returns its result.

    Raises SystemExit if the script must not go on, RunFailed if the run failed, and KeyboardInterrupt after Ctrl-C.
    """
    server = session.local_server
    if session.worker.is_launched or session.drain_signal in (signal.SIGTERM, signal.SIGHUP):
        # The code after `fit` must not run in a copy of the script that a provider may now kill at any moment.
        raise SystemExit(0)
    # A script that serves its run waits for the end. Any other script waits only if the run is already ending.
    waits_for_end = not session.drain_signal and (server or session.left_at_end)
    view = session.client.wait(session.run) if waits_for_end else session.client.run(session.run)
    if view["state"] == "failed":
        error = _recover_from_failure(session, view, load_weights)
        if server:
            server.folder.is_kept = False
        raise error
    with session.download("model.safetensors", at=keep if view["best_validation"] else "last") as file:
        load_weights(file)
        model_bytes = os.fstat(file.fileno()).st_size
    if session.drain_signal:
        interruption = KeyboardInterrupt()
        if server and server.folder.is_kept:
            interruption.add_note(f"The run is kept in {server.folder.path}. Start the script again to resume it.")
        raise interruption
    if server:
        server.folder.is_kept = False
        _wait_for_other_downloads(session, model_bytes)
    if session.had_already_ended:
        print(
            f"The run {session.run} had ended, and the model has its weights. {session.restart_hint}", file=sys.stderr
        )
    for warning in view["warnings"]:
        print(f"warning: {warning}", file=sys.stderr)
    return Result(
        run=session.run,
        state=view["state"],
        step=view["step"],
        weights_sha256=view["weights_sha256"],
        validation=view["validation"],
        reproducible=view["reproducible"],
        is_main=view["state"] in ENDED and (session.has_supplied_model or server is not None),
    )


def _recover_from_failure(session: Session, view: Json, load_weights: LoadWeights) -> RunFailed:
    """Loads a failed run's last weights if it has any, and returns an error that says where they are."""
    error = RunFailed(view["reason"])
    if session.had_already_ended:
        error.add_note(f"That was before this script started. {session.restart_hint}")
    if view["step"]:
        with suppress_refusal(409), session.download("model.safetensors") as file:
            load_weights(file)
            error.add_note("The model holds the run's last weights.")
            if session.local_server:
                error.add_note(f"They are also in {save_failed_weights(session.run, file)}.")
    return error


def _wait_for_other_downloads(session: Session, model_bytes: int) -> None:
    """Gives the other scripts that joined by hand, and stayed to the end, time to fetch the model."""
    others = sum(
        worker["provider"] == "manual" and worker["departure"] == "run_ended" and worker["pid"] != os.getpid()
        for worker in session.client.items(f"runs/{session.run}/workers")
    )
    if others:
        time.sleep(LINGER_SECONDS + others * model_bytes / SLOW_LINK_BYTES_PER_SECOND)
