"""How far the script has come in one step, and what it has measured there."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any

from shoal._loop.gather import share
from shoal._loop.seeds import derive_seed, seed_all
from shoal._loop.state import optimized_parameters
from shoal._loop.training_pass import Shard, Training, TrainingPass
from shoal.client import Json
from shoal.errors import Unsupported

UNFINISHED_PASS = (
    "`for batch in step` was left before its end, so other workers would lack its shards; use `continue` to skip a "
    "shard, and `break` only from the loop over steps"
)


class StepProgress:
    def __init__(self, number: int, training: Training, is_first: bool) -> None:
        self.number = number
        self.training = training
        self.loss = math.nan
        self.metrics: dict[str, float] = {}
        self.validation: dict[str, float] = {}
        self.gathered_rows = 0
        # The shards' reports from the latest pass.
        self.reports: list[Any] = []
        self.open_pass: TrainingPass | None = None
        # Comparing every value costs time, so it is done in a replica's first step and then ever more rarely.
        self._is_careful = is_first or number.bit_count() == 1
        self._started = time.perf_counter()
        self._plain_values = training.state.capture_plain_values()
        self._passes = 0
        self._has_trained = False
        self._with_gradients: set[int] = set()
        self._has_ended = False
        self._lr: float | None = None

    @property
    def point(self) -> Json:
        return {"step": self.number, "passes": self._passes}

    @property
    def shard(self) -> Shard | None:
        """The shard that the script is computing."""
        return self.open_pass.shard if self.open_pass else None

    def resume_outside(self) -> None:
        """Call this before the script's code outside a pass goes on, which must draw the same numbers everywhere."""
        self.training.notice_main()
        seed_all(derive_seed(self.training.schedule.seed, "outside", self.number, self._passes))

    def check_not_ended(self) -> None:
        if self._has_ended:
            raise Unsupported(f"step {self.number} has ended; use a step only inside its own turn of the loop")

    def check_between_passes(self) -> None:
        self.check_not_ended()
        if self.open_pass:
            raise Unsupported(f"this belongs after a pass, and one is still open; or else {UNFINISHED_PASS}")

    def begin_pass(self) -> Iterator[Any]:
        self.check_between_passes()
        if self._has_trained:
            self.training.loader.keep_batches()
        self.open_pass = TrainingPass(self.training, self.point, self._is_careful)
        return self._run_pass(self.open_pass)

    def _run_pass(self, current: TrainingPass) -> Iterator[Any]:
        yield from current.batches()
        self.open_pass = None
        self._passes += 1
        self._has_trained = True
        self._with_gradients = current.updated
        self.metrics |= current.metrics
        self.reports = current.reports
        if current.loss is not None:
            self.loss = current.loss
        if current.has_only_zero_weights:
            self.training.adviser.handle_zero_weights(self.number)
        self.resume_outside()

    def restart_shard(self) -> None:
        assert self.open_pass
        self.open_pass.restart_shard()

    def next_gather_point(self) -> Json:
        point = self.point
        self._passes += 1
        return point

    def share(self, count: int, compute: Callable[[int], Any]) -> list[Any]:
        """Returns `compute(index)` for each index below `count`. The replicas divide that, so each must call this."""
        self.check_between_passes()
        schedule = self.training.schedule
        point = self.next_gather_point()

        def compute_seeded(index: int) -> Any:
            seed_all(derive_seed(schedule.seed, "share", self.number, point["passes"], index))
            return compute(index)

        results, _ = share(
            range(count), compute_seeded, schedule.shards, self.training.membership, point, "a trainer's"
        )
        self.resume_outside()
        return results

    def check_optimizer_step(self, optimizer: Any) -> None:
        """Call this before any optimizer steps."""
        state = self.training.state
        if not any(optimizer is known for known in state.optimizers.values()):
            # An optimizer in state may step one that it wraps, and a script may train something else between passes.
            covered = {id(each) for known in state.optimizers.values() for each in optimized_parameters(known)}
            uncovered = {id(each) for each in state.parameters().values()} - covered
            if any(id(each) in uncovered for each in optimized_parameters(optimizer)):
                raise Unsupported(f"the {type(optimizer).__name__} is not in state, so a joiner would lack it; add it")
        elif self.open_pass:
            raise Unsupported(f"optimizer.step() belongs after the pass, and not inside it; or else {UNFINISHED_PASS}")
        else:
            self._lr = _learning_rate(optimizer) if self._lr is None else self._lr
            parameters = optimized_parameters(optimizer)
            has_none = all(each.grad is None for each in parameters)
            if has_none and not self._with_gradients.isdisjoint(map(id, parameters)):
                self.training.adviser.handle_cleared_gradients(self.number)

    def end(self, has_left_loop: bool) -> Json | None:
        """Returns the step's record. A step counts unless the script has left its loop before training in it."""
        if self.open_pass:
            raise Unsupported(UNFINISHED_PASS)
        self._has_ended = True
        if has_left_loop and not self._has_trained:
            return None
        metrics = dict(self.metrics)
        if self._lr is None:
            self._lr = next(map(_learning_rate, self.training.state.optimizers.values()), 0.0)
        lr = metrics.pop("lr", self._lr)
        loss = metrics.pop("loss", self.loss)
        self.training.adviser.handle_step(self.number, lr, self.validation)
        validation = {"rows": self.gathered_rows, "values": _finite(self.validation)}
        return {
            "step": self.number,
            "loss": loss if math.isfinite(loss) else None,
            "lr": lr if math.isfinite(lr) else 0.0,
            "seconds": time.perf_counter() - self._started,
            "metrics": _finite(metrics),
            "validation": validation if self.validation else None,
        }

    def undo(self) -> bool:
        """Tries to put back the state of the step before, after an exception. Returns whether it has."""
        if self.open_pass:
            self.open_pass.guard.restore()
        if self._has_trained or (self.open_pass and self.open_pass.guard.is_spoilt):
            return False
        try:
            return self.training.state.capture_plain_values() == self._plain_values
        except Unsupported:
            return False


def _learning_rate(optimizer: Any) -> float:
    return float(optimizer.param_groups[0].get("lr") or 0.0)


def _finite(metrics: dict[str, float]) -> dict[str, float | None]:
    """JSON has no NaN or infinity, so those become null."""
    return {name: value if math.isfinite(value) else None for name, value in metrics.items()}
