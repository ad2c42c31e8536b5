"""One step of a run, as the script's loop sees it."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from shoal._loop.step_progress import StepProgress
from shoal._native import MAX_METRIC_NAME_CHARS, MAX_METRICS
from shoal.errors import Unsupported

# The run's history has series of these names for every step.
RESERVED_NAMES = ("rows", "world_size", "staleness", "samples_per_second")
# A weight must fit an f32.
MAX_WEIGHT = 2.0**127


class Step:
    """Iterate over it for one pass. `number` counts from 1, and `epoch` and `index`, its place in that, from 0."""

    def __init__(self, progress: StepProgress) -> None:
        schedule = progress.training.schedule
        self.number = progress.number
        self.epoch = schedule.epoch(self.number)
        self.index = schedule.index_in_epoch(self.number)
        # The size of the whole batch.
        self.rows = schedule.step_rows(self.number)
        self.ends_epoch = self.index == schedule.epoch_steps - 1
        # Whether this is the last step that `epochs` and `max_steps` allow.
        self.is_last = self.number == schedule.total_steps
        self._progress = progress

    @property
    def loss(self) -> float:
        """The mean loss of the latest pass that had one, or else NaN."""
        return self._progress.loss

    @property
    def metrics(self) -> dict[str, float]:
        """What has been logged in this step so far. What a finished pass has logged is the mean over its shards."""
        return dict(self._progress.metrics)

    def __iter__(self) -> Iterator[Any]:
        """Yields the batch of each shard that this worker computes. Afterwards each `.grad` is the whole batch's."""
        return self._progress.begin_pass()

    def backward(self, loss: Tensor, weight: float | Tensor | None = None, **options: Any) -> None:
        """Backpropagates a shard's mean loss. `weight` is what it is a mean over, by default the shard's rows.

        `options` are those of `Tensor.backward`. Several calls in one shard add up, and must have the same weight.
        """
        shard = self._progress.shard
        if shard is None:
            raise Unsupported("step.backward was called outside `for batch in step`")
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise Unsupported("step.backward takes the shard's mean loss, as a tensor with one value")
        weight = float(shard.rows) if weight is None else _number("weight", weight)
        if not 0 <= weight < MAX_WEIGHT:
            raise Unsupported(f"weight is {weight}, and must be finite and at least 0, such as a number of tokens")
        if shard.weight not in (None, weight):
            raise Unsupported(f"one shard was given the weights {shard.weight} and {weight}; add its losses up first")
        shard.weight = weight
        # The mean over nothing is usually NaN.
        if weight:
            shard.losses.append(loss.detach())
            if loss.requires_grad:
                with shard.pushing_early(weight):
                    loss.backward(**options)  # type: ignore[no-untyped-call]

    def log(self, /, **numbers: float | Tensor) -> None:
        """Records training metrics. Inside a pass they are averaged over its shards, by the shards' weights.

        `loss` and `lr` replace the values that Shoal would record for the step.
        """
        self._progress.check_not_ended()
        metrics = _as_floats(numbers)
        names = self._progress.training.metric_names
        # A name is checked only the first time, since a script may log dozens at every step.
        if not names >= metrics.keys():
            _check_names(metrics)
            for name in metrics:
                if name in RESERVED_NAMES or name.startswith("validation."):
                    raise Unsupported(f"the run has a series {name!r} of its own; log the value under another name")
            if len(names | metrics.keys()) > MAX_METRICS:
                surplus = min(metrics.keys() - names)
                raise Unsupported(f"a run may log {MAX_METRICS} names, and {surplus!r} is one too many")
            names.update(metrics)
        (self._progress.shard or self._progress).metrics.update(metrics)

    def log_validation(self, /, **numbers: float | Tensor) -> None:
        """Records how well the model does after this step. `monitor`, or else `accuracy` or `loss`, picks the best."""
        self._progress.check_between_passes()
        _check_names(numbers)
        validation = self._progress.validation | _as_floats(numbers)
        if len(validation) > MAX_METRICS:
            raise Unsupported(f"a validation may have {MAX_METRICS} metrics, and this one has {len(validation)}")
        self._progress.validation = validation


def _number(name: str, value: Any) -> float:
    problem = Unsupported(f"{name} is a {type(value).__name__}, and must be a single number")
    if isinstance(value, str | bytes):
        raise problem
    try:
        return float(value.detach() if isinstance(value, Tensor) else value)
    except (RuntimeError, TypeError, ValueError) as error:
        raise problem from error


def _check_names(numbers: dict[str, Any]) -> None:
    for name in numbers:
        if not 0 < len(name) <= MAX_METRIC_NAME_CHARS or not name.isprintable():
            raise Unsupported(f"a metric's name has 1 to {MAX_METRIC_NAME_CHARS} printable characters: {name[:50]!r}")


def _as_floats(numbers: dict[str, Any]) -> dict[str, float]:
    return {
        name: value if type(value) is float else _number(f"the metric {name}", value) for name, value in numbers.items()
    }
