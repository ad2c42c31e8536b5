"""A loss or a metric of `fit`, which is either a mean over the batch's rows, or a pair of a sum and its weight."""

import contextlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from shoal.errors import Unsupported

Figure = Tensor | float | tuple[Tensor | float, Tensor | float]
# It is called with the model and a batch.
FigureFn = Callable[[Any, Any], Figure]
Metrics = Mapping[str, FigureFn] | Callable[[Any, Any], Mapping[str, Figure]]


def split_figure(name: str, figure: Figure) -> tuple[Any, float | None]:
    """Returns the mean and None, or the sum and its weight."""
    parts = figure if isinstance(figure, tuple | list) else (figure,)
    are_scalars = all(hasattr(part, "__float__") and not getattr(part, "ndim", 0) for part in parts)
    if len(parts) not in (1, 2) or not are_scalars:
        raise Unsupported(f"{name} must give a mean, or (sum, weight), as numbers without dimensions")
    return parts[0], to_float(parts[-1]) if len(parts) == 2 else None


def to_float(number: Tensor | float) -> float:
    return float(number.detach() if isinstance(number, Tensor) else number)


@dataclass(frozen=True)
class Objective:
    model: nn.Module
    loss: FigureFn
    metrics: Metrics | None
    device: torch.device
    autocast: torch.dtype | None

    def _precision(self) -> contextlib.AbstractContextManager[object]:
        return torch.autocast(self.device.type, self.autocast) if self.autocast else contextlib.nullcontext()

    def mean_loss(self, batch: Any) -> tuple[Tensor, float | None]:
        """Returns the mean, and the weight if the script has given one."""
        with self._precision():
            loss, weight = split_figure("loss", self.loss(self.model, batch))
        if not isinstance(loss, Tensor):
            raise Unsupported("loss must give a tensor")
        return loss if weight is None else loss / weight, weight

    def validate(self, batch: Any) -> dict[str, Tensor]:
        """Returns a row for each figure, with its value and its weight. The weight of a mean is NaN."""
        with self._precision():
            figures = {"loss": self.loss(self.model, batch)}
            if callable(self.metrics):
                metrics = self.metrics(self.model, batch)
            else:
                metrics = {name: metric(self.model, batch) for name, metric in (self.metrics or {}).items()}
        rows = {}
        for name, figure in (dict(metrics) | figures).items():
            value, weight = split_figure("loss" if name == "loss" else f"the metric {name}", figure)
            rows[name] = torch.tensor([[to_float(value), math.nan if weight is None else weight]], dtype=torch.float64)
        return rows


def mean_over_batches(rows: Tensor, batch_size: int, row_count: int) -> float:
    """`rows` has what `Objective.validate` has returned for one figure, for each batch."""
    total = 0.0
    total_weight = 0.0
    for index, (value, weight) in enumerate(rows.tolist()):
        if math.isnan(weight):
            weight = min(batch_size, row_count - index * batch_size)
            value *= weight
        if weight:
            total += value
            total_weight += weight
    return total / total_weight if total_weight else math.nan
