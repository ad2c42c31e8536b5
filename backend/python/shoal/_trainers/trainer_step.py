"""A step for a library that calls `backward` itself, and whose users log whatever they like."""

import contextlib
import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch import Tensor

from shoal._loop import Step
from shoal._loop.step import RESERVED_NAMES
from shoal._native import MAX_METRIC_NAME_CHARS, MAX_METRICS


class TrainerStep(Step):
    def __init__(self, step: Step) -> None:
        super().__init__(step._progress)

    @property
    def shard_rows(self) -> int:
        """The number of rows in the shard that is being computed."""
        assert self._progress.shard
        return self._progress.shard.rows

    @property
    def is_in_pass(self) -> bool:
        return self._progress.open_pass is not None

    def own_backward(self, weight: float) -> contextlib.AbstractContextManager[None]:
        """Let the library backpropagate in this context, and then pass the detached loss to `backward`."""
        assert self._progress.shard
        return self._progress.shard.pushing_early(weight)

    def report(self, value: Any) -> None:
        """Sends JSON from the shard that is being computed to every worker."""
        assert self._progress.shard
        self._progress.shard.report = value

    @property
    def reports(self) -> list[Any]:
        """What the shards of the latest pass have reported, in their order."""
        return self._progress.reports

    def share(self, count: int, compute: Callable[[int], Any]) -> list[Any]:
        return self._progress.share(count, compute)

    @contextlib.contextmanager
    def previewing(self) -> Iterator[Any]:
        """Yields a copy of one of this worker's batches. Random numbers after the block do not depend on which."""
        yield self._progress.training.loader.preview(self.number)
        self._progress.resume_outside()

    def chart(self, metrics: Mapping[str, Any]) -> None:
        """Like `log`, but it leaves out what cannot be charted, since that is no reason to end a run."""
        self.log(**self._chartable(metrics, self._progress.training.metric_names))

    @property
    def monitor(self) -> str | None:
        """The name of the validation metric that picks the best weights."""
        return self._progress.training.adviser.monitor

    def chart_validation(self, metrics: Mapping[str, Any], rows: int) -> None:
        self._progress.gathered_rows = rows
        # The metrics that rank the weights come first, in case there are more than a run can keep.
        ranking = {name: metrics[name] for name in (self.monitor, "loss", "accuracy") if name and name in metrics}
        metrics = ranking | dict(metrics)
        self.log_validation(**self._chartable(metrics, set(self._progress.validation)))

    def _chartable(self, metrics: Mapping[str, Any], known: set[str]) -> dict[str, float]:
        chartable = {}
        room = MAX_METRICS - len(known)
        for name, value in metrics.items():
            is_number = value.numel() == 1 if isinstance(value, Tensor) else isinstance(value, numbers.Real)
            if name in RESERVED_NAMES or name.startswith("validation."):
                name = f"train/{name}"
            if not is_number:
                continue
            if name not in known:
                if not (room and 0 < len(name) <= MAX_METRIC_NAME_CHARS and name.isprintable()):
                    self._progress.training.adviser.handle_uncharted_metric(name)
                    continue
                room -= 1
            chartable[name] = float(value)
        return chartable
