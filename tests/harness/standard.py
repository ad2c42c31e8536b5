"""The standard run: the data sets and the spec that most tests train with, and the outcome that they compare."""

from typing import Any, Self

from harness.data import blobs_csv
from harness.run import Json, Run
from harness.server import Server

ROWS = 500
VALIDATION_ROWS = 499
# An epoch has 13 steps, and the last of them has a short batch.
SPEC = {
    "model": {"type": "mlp", "hidden": [40, 19]},
    "optimizer": {"type": "adam", "lr": 0.001},
    "batch_size": 39,
    "epochs": 80,
}
PARAMETERS = 13 * 40 + 41 * 19 + 20 * 3
# A test that holds its run at fixed steps needs no more than these 260 steps. One that paces its run, and so cannot
# tell how far it gets, uses the 1,040 steps of the whole spec.
SHORT_EPOCHS = 20
TRAINING_CSV = blobs_csv(ROWS)
VALIDATION_CSV = blobs_csv(VALIDATION_ROWS, seed=1)


class StandardServer(Server):
    """A server that holds the standard data sets. `data` has the keys of a spec that name them."""

    def __enter__(self) -> Self:
        self.start()
        self.data: Json = {"dataset": self.upload(TRAINING_CSV)}
        self.data["validation"] = {"dataset": self.upload(VALIDATION_CSV)}
        return self

    def train(self, count: int = 2, provider: str = "thread", min: int = 1, **changes: Any) -> Run:
        """Creates a run of the standard spec on `count` workers. Each keyword replaces a key of the spec."""
        return self.create(SPEC | self.data | {"workers": {"count": count, "provider": provider, "min": min}} | changes)

    def train_short(self, count: int = 2, provider: str = "thread", **changes: Any) -> Run:
        """Like `train`, but the run has only `SHORT_EPOCHS` epochs."""
        return self.train(count, provider, epochs=SHORT_EPOCHS, **changes)


def final_outcome(run: Run) -> Json:
    """Finishes the run, and returns every result that must not depend on which workers computed it."""
    view = run.finish()
    assert view["samples_seen"] == ROWS * view["spec"]["epochs"], view
    seqs = [event["seq"] for event in run.items("events")]
    assert seqs == list(range(1, len(seqs) + 1)), "the events have a gap or a repeat"
    return {
        "view": {key: view[key] for key in ("weights_sha256", "reproducible", "validation", "best_validation")},
        "steps": [(step["loss"], step["lr"], step["rows"]) for step in run.items("steps")],
        "validations": [(each["step"], each["rows"], each["loss"]) for each in run.items("validations")],
        "best": run.model(at="best"),
    }
