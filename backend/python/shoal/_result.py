"""The outcome of a script's part in a run."""

from dataclasses import dataclass

from shoal.client import Json


@dataclass(frozen=True)
class Result:
    """What `fit` returns, and a `Run` has once its block has ended."""

    run: str
    # This is "completed" or "stopped", or else the state of a run that goes on without this worker.
    state: str
    step: int
    weights_sha256: str | None
    validation: Json | None
    reproducible: bool
    # True in one of the scripts that were there when the run ended. Use it to save in one place only.
    is_main: bool
