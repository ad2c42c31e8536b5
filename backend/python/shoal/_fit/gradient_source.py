"""The model as the native worker sees it: flat weights go in, and one shard's flat gradient comes out.

`backend/python/src/script.rs` calls `prepare`, `train` and `validate` by name, from the worker's thread.

The weights and the gradient have the same layout: the trained parameters, and then the running statistics. The
"gradient" of a statistic is how far the forward pass lowered it, times the shard's weight, so that the sum over the
shards gives their weighted mean.
"""

import contextlib
import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from shoal._batches import BatchLoader, seed_all
from shoal._fit.model_tensors import ModelTensors
from shoal.client import Json
from shoal.errors import Unsupported

# A loss or a metric is either a mean over the batch's rows, or a pair of a sum and its weight.
MetricValue = Tensor | float | tuple[Tensor | float, Tensor | float]
# It is called with the model and a batch.
MetricFn = Callable[[Any, Any], MetricValue]
Metrics = Mapping[str, MetricFn] | Callable[[Any, Any], Mapping[str, MetricValue]]
SumAndWeight = tuple[float, float]


class PreparedWorker(NamedTuple):
    """What `prepare` returns. The native worker reads the fields by position."""

    # The native worker writes this buffer before each pass.
    weights: NDArray[Any]
    # It reads this buffer after each call of `train`.
    gradient: NDArray[Any]
    threads: int
    # A description of everything about this worker that may change the bits that it computes.
    arithmetic: str


class ShardResult(NamedTuple):
    """What `train` returns. The native worker reads the fields by position."""

    loss_sum: float
    weight: float
    # The start and the end of each part of the gradient buffer that holds a gradient, in order.
    used_ranges: list[tuple[int, int]]


def _sum_and_weight(name: str, value: MetricValue, rows: int) -> SumAndWeight:
    """Converts a loss or a metric to a sum and its weight. The weight of a mean is its number of rows."""
    parts = value if isinstance(value, tuple | list) else (value,)
    are_scalars = all(hasattr(part, "__float__") and not getattr(part, "ndim", 0) for part in parts)
    if len(parts) not in (1, 2) or not are_scalars:
        raise Unsupported(f"{name} must give a mean, or (sum, weight), as numbers without dimensions")
    numbers = [float(part.detach() if isinstance(part, Tensor) else part) for part in parts]
    if len(numbers) == 2:
        return numbers[0], numbers[1]
    return numbers[0] * rows, float(rows)


@dataclass
class GradientSource:
    """Computes shards with the script's model. Every other method must be called within `flattened`."""

    model: nn.Module
    tensors: ModelTensors
    training: BatchLoader
    validation: BatchLoader | None
    loss: MetricFn
    metrics: Metrics | None
    device: torch.device
    autocast: torch.dtype | None
    threads: int
    # It is called with the run's manifest at each join, and either raises or loads the run's first weights.
    load_initial_state: Callable[[Json], None] = lambda _: None

    @contextlib.contextmanager
    def flattened(self) -> Iterator[None]:
        """Within the block, the model's parameters and running statistics are views of one buffer."""
        tensors = [self.tensors.by_name[name] for name in self.tensors.trained + self.tensors.statistics]
        offsets = list(itertools.accumulate((tensor.numel() for tensor in tensors), initial=0))
        parameter_count = len(self.tensors.trained)
        statistics_offset = offsets[parameter_count]
        self.parameters = tensors[:parameter_count]
        self.parameter_ranges = list(itertools.pairwise(offsets[: parameter_count + 1]))

        self.device_weights = torch.cat([tensor.detach().reshape(-1) for tensor in tensors])
        self.statistics = self.device_weights[statistics_offset:]
        self.device_gradient = torch.zeros_like(self.device_weights)
        self.parameter_gradients = self.device_gradient[:statistics_offset]
        self.statistic_deltas = self.device_gradient[statistics_offset:]
        # When the device is the CPU, these are the device's buffers themselves.
        self.host_weights = self.device_weights.cpu()
        self.host_gradient = self.device_gradient.cpu()

        self.training_modes = {module: module.training for module in self.model.modules()}
        self.is_training = True
        # Each `num_batches_tracked` is paired with its value at step 0.
        self.counters = [
            (self.tensors.by_name[name], int(self.tensors.by_name[name])) for name in self.tensors.counters
        ]

        original_data = [tensor.data for tensor in tensors]
        # A tensor with other strides, such as channels last, keeps its storage, and is paired with its view here.
        self.strided: list[tuple[Tensor, Tensor]] = []
        for tensor, offset in zip(tensors, offsets, strict=False):
            view = self.device_weights[offset : offset + tensor.numel()].view(tensor.shape)
            if tensor.ndim > 1 and tensor.stride() != view.stride():
                self.strided.append((tensor.data, view))
            else:
                tensor.data = view
        try:
            yield
        finally:
            self._set_mode(training=True)
            self.model.zero_grad()
            for tensor, data in zip(tensors, original_data, strict=True):
                tensor.data = data
            for counter, initial in self.counters:
                counter.fill_(initial)

    def dry_run(self, rows: int, check_single_row: bool) -> None:
        """Computes a shard of `rows` rows, to refuse what is unsupported but shows only in a pass.

        With `check_single_row` it also computes a shard of one row, which BatchNorm may refuse.
        Other errors of the loss are ignored. The run raises them again, and can tell whether every worker has them.
        """
        constant_names = self.tensors.by_name.keys() - {*self.tensors.statistics, *self.tensors.counters}
        before = {name: self.tensors.by_name[name].detach().clone() for name in sorted(constant_names)}
        for count in [rows, 1] if check_single_row else [rows]:
            try:
                self.train(list(range(count)), 0, 0)
                if all(parameter.grad is None for parameter in self.parameters):
                    raise Unsupported("the loss has no gradient for any parameter of the optimizer")
            except Unsupported:
                raise
            except Exception as error:
                # PyTorch raises a plain ValueError for this, so only its text identifies it.
                if "more than 1 value per channel" in str(error):
                    why = "BatchNorm sees one shard at a time, and a shard of some batch would have a single row"
                    raise Unsupported(f"{why}; change batch_size or shards") from error
                return
        for name, tensor in before.items():
            if not torch.allclose(tensor, self.tensors.by_name[name], rtol=0, atol=0, equal_nan=True):
                rule = "only running statistics may change, which rules out spectral_norm and Embedding's max_norm"
                raise Unsupported(f"the forward pass changes {name}, and {rule}")
        if self.validation:
            # A mistake in a metric would otherwise show only after an epoch.
            self.validate(list(range(min(rows, self.validation.row_count))), 0, 0)

    def prepare(self, manifest: str) -> PreparedWorker:
        """Sets up the worker's thread and the buffers. It is called each time that the worker joins the run."""
        torch.set_num_threads(self.threads)
        torch.set_flush_denormal(True)
        self.load_initial_state(json.loads(manifest))
        self.counters = [(counter, int(counter)) for counter, _ in self.counters]
        for tensor, view in self.strided:
            view.copy_(tensor)
        self.host_weights.copy_(self.device_weights)
        hardware = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "its CPU"
        arithmetic = f"{hardware} with PyTorch {torch.__version__}, threads={self.threads} and autocast={self.autocast}"
        return PreparedWorker(self.host_weights.numpy(), self.host_gradient.numpy(), self.threads, arithmetic)

    def train(self, rows: Sequence[int], seed: int, version: int) -> ShardResult:
        """Writes the sum of the rows' gradients to the buffer. `version` is the number of steps that were taken."""
        autocast = self._begin_pass(training=True, seed=seed)
        batch = self.training.load(rows, self.device)
        for parameter in self.parameters:
            parameter.grad = None
        for counter, initial in self.counters:
            counter.fill_(initial + version)
        statistics_before = self.statistics.clone()
        try:
            with autocast:
                loss = self.loss(self.model, batch)
            loss_sum, weight = _sum_and_weight("loss", loss, len(rows))
            summed_loss = loss[0] if isinstance(loss, tuple | list) else loss * len(rows)
            if not isinstance(summed_loss, Tensor):
                raise Unsupported("loss must give a tensor")
            if summed_loss.requires_grad:
                torch.autograd.backward(summed_loss, inputs=self.parameters)
            if len(statistics_before):
                torch.mul(statistics_before - self.statistics, weight, out=self.statistic_deltas)
        finally:
            # Every shard of a step must start from the same statistics.
            self.statistics.data.copy_(statistics_before)
        # The range of a parameter without a gradient is never read, so any values of its size may fill it.
        gradients = [(each.detach() if each.grad is None else each.grad).reshape(-1) for each in self.parameters]
        torch.cat(gradients, out=self.parameter_gradients)
        if self.host_gradient is not self.device_gradient:
            self.host_gradient.copy_(self.device_gradient)
        ranges = zip(self.parameters, self.parameter_ranges, strict=True)
        used_ranges = [bounds for parameter, bounds in ranges if parameter.grad is not None]
        statistics_range = (self.parameter_ranges[-1][1], len(self.device_gradient))
        return ShardResult(loss_sum, weight, [*used_ranges, statistics_range])

    def validate(self, rows: Sequence[int], seed: int, _version: int) -> tuple[SumAndWeight, dict[str, SumAndWeight]]:
        """Returns the loss of these validation rows, and each metric by its name."""
        assert self.validation, "only a run with validation data validates"
        autocast = self._begin_pass(training=False, seed=seed)
        batch = self.validation.load(rows, self.device)
        with torch.no_grad(), autocast:
            loss = _sum_and_weight("loss", self.loss(self.model, batch), len(rows))
            if callable(self.metrics):
                values = self.metrics(self.model, batch)
            else:
                values = {name: metric(self.model, batch) for name, metric in (self.metrics or {}).items()}
        return loss, {name: _sum_and_weight(f"the metric {name}", value, len(rows)) for name, value in values.items()}

    def _begin_pass(self, training: bool, seed: int) -> contextlib.AbstractContextManager[object]:
        """Sets the model's mode, its weights and the seed, and returns the context for the forward pass."""
        self._set_mode(training)
        if self.host_weights is not self.device_weights:
            self.device_weights.copy_(self.host_weights)
        for tensor, view in self.strided:
            tensor.copy_(view)
        seed_all(seed, self.device)
        return torch.autocast(self.device.type, self.autocast) if self.autocast else contextlib.nullcontext()

    def _set_mode(self, training: bool) -> None:
        """Switches between training and evaluation. A module that the script put in evaluation mode stays in it."""
        if training != self.is_training:
            self.is_training = training
            for module, mode in self.training_modes.items():
                module.training = mode and training
