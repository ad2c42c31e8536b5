"""The model as the worker loop sees it: flat weights go in, and one shard's flat gradient comes out."""

import contextlib
import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from shoal._anatomy import Anatomy
from shoal._rows import Rows, seed_all
from shoal.client import Json
from shoal.errors import Unsupported

Figure = Tensor | float | tuple[Tensor | float, Tensor | float]
Measure = Callable[[Any, Any], Figure]
Metrics = Mapping[str, Measure] | Callable[[Any, Any], Mapping[str, Figure]]
Pair = tuple[float, float]


def weighed(name: str, figure: Figure, rows: int) -> Pair:
    """Its sum and its weight."""
    parts = figure if isinstance(figure, tuple | list) else (figure,)
    if len(parts) not in (1, 2) or not all(
        hasattr(part, "__float__") and not getattr(part, "ndim", 0) for part in parts
    ):
        raise Unsupported(f"{name} must give a mean, or (sum, weight), as numbers without dimensions")
    value, *weight = (float(part.detach() if isinstance(part, Tensor) else part) for part in parts)
    return (value, weight[0]) if weight else (value * rows, float(rows))


@dataclass
class Source:
    model: nn.Module
    anatomy: Anatomy
    training: Rows
    validation: Rows | None
    loss: Measure
    metrics: Metrics | None
    device: torch.device
    autocast: torch.dtype | None
    threads: int
    # Is given the run's manifest. It raises, or leaves the run's first tensors in the model.
    adopt: Callable[[Json], None] = lambda _: None

    @contextlib.contextmanager
    def flattened(self) -> Iterator[None]:
        """Meanwhile, the model's parameters and running statistics are views of one buffer."""
        tensors = [self.anatomy.tensors[name] for name in self.anatomy.trained + self.anatomy.statistics]
        edges = list(itertools.accumulate((tensor.numel() for tensor in tensors), initial=0))
        count = len(self.anatomy.trained)
        self.parameters, self.spans = tensors[:count], list(itertools.pairwise(edges[: count + 1]))
        self.resident = torch.cat([tensor.detach().reshape(-1) for tensor in tensors])
        self.slopes, self.statistics = torch.zeros_like(self.resident), self.resident[edges[count] :]
        self.trained_slopes, self.falls = self.slopes[: edges[count]], self.slopes[edges[count] :]
        # On the CPU these are the same buffers.
        self.weights, self.gradient = self.resident.cpu(), self.slopes.cpu()
        self.modes = {module: module.training for module in self.model.modules()}
        self.is_training = True
        self.counters = [
            (self.anatomy.tensors[name], int(self.anatomy.tensors[name])) for name in self.anatomy.counters
        ]
        own = [tensor.data for tensor in tensors]
        # One that is laid out otherwise, such as channels last, stays so and is copied from its place.
        self.strided: list[tuple[Tensor, Tensor]] = []
        for tensor, start in zip(tensors, edges, strict=False):
            place = self.resident[start : start + tensor.numel()].view(tensor.shape)
            if tensor.ndim > 1 and tensor.stride() != place.stride():
                self.strided.append((tensor.data, place))
            else:
                tensor.data = place
        try:
            yield
        finally:
            self._set_mode(training=True)
            self.model.zero_grad()
            for tensor, data in zip(tensors, own, strict=True):
                tensor.data = data
            for counter, start in self.counters:
                counter.fill_(start)

    def rehearse(self, rows: int, meets_single_row: bool) -> None:
        """Refuses what shows only in a pass. The loss's errors are left for the run, which can tell whose they are."""
        fixed = self.anatomy.tensors.keys() - {*self.anatomy.statistics, *self.anatomy.counters}
        before = {name: self.anatomy.tensors[name].detach().clone() for name in sorted(fixed)}
        for count in [rows, 1] if meets_single_row else [rows]:
            try:
                self.train(list(range(count)), 0, 0)
                if all(parameter.grad is None for parameter in self.parameters):
                    raise Unsupported("the loss has no gradient for any parameter of the optimizer")
            except Unsupported:
                raise
            except Exception as error:
                if "more than 1 value per channel" in str(error):
                    why = "BatchNorm sees one shard at a time, and a shard of some batch would have a single row"
                    raise Unsupported(f"{why}; change batch_size or shards") from error
                return
        for name, tensor in before.items():
            if not torch.allclose(tensor, self.anatomy.tensors[name], rtol=0, atol=0, equal_nan=True):
                rule = "only running statistics may change, which rules out spectral_norm and Embedding's max_norm"
                raise Unsupported(f"the forward pass changes {name}, and {rule}")
        if self.validation:
            # Otherwise a slip in a metric would show only after an epoch.
            self.validate(list(range(min(rows, self.validation.count))), 0, 0)

    def prepare(self, manifest: str) -> tuple[NDArray[Any], NDArray[Any], int, str]:
        """On the worker's thread, each time that it joins."""
        torch.set_num_threads(self.threads)
        torch.set_flush_denormal(True)
        self.adopt(json.loads(manifest))
        self.counters = [(counter, int(counter)) for counter, _ in self.counters]
        for tensor, place in self.strided:
            place.copy_(tensor)
        self.weights.copy_(self.resident)
        where = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "its CPU"
        arithmetic = f"{where} with PyTorch {torch.__version__}, threads={self.threads} and autocast={self.autocast}"
        return self.weights.numpy(), self.gradient.numpy(), self.threads, arithmetic

    def _set_mode(self, training: bool) -> None:
        if training != self.is_training:
            self.is_training = training
            for module, mode in self.modes.items():
                module.training = mode and training

    def _begin(self, training: bool, seed: int) -> contextlib.AbstractContextManager[object]:
        self._set_mode(training)
        if self.weights is not self.resident:
            self.resident.copy_(self.weights)
        for tensor, place in self.strided:
            tensor.copy_(place)
        seed_all(seed, self.device)
        return torch.autocast(self.device.type, self.autocast) if self.autocast else contextlib.nullcontext()

    def train(self, rows: Sequence[int], seed: int, version: int) -> tuple[float, float, list[tuple[int, int]]]:
        """Sums the rows' gradients in the buffer. Gives their loss and weight, and the spans that they used."""
        precision, batch = self._begin(True, seed), self.training.batch(rows, self.device)
        for parameter in self.parameters:
            parameter.grad = None
        for counter, start in self.counters:
            counter.fill_(start + version)
        before = self.statistics.clone()
        try:
            with precision:
                figure = self.loss(self.model, batch)
            total, weight = weighed("loss", figure, len(rows))
            summed = figure[0] if isinstance(figure, tuple | list) else figure * len(rows)
            if not isinstance(summed, Tensor):
                raise Unsupported("loss must give a tensor")
            if summed.requires_grad:
                torch.autograd.backward(summed, inputs=self.parameters)
            if len(before):
                torch.mul(before - self.statistics, weight, out=self.falls)
        finally:
            self.statistics.data.copy_(before)
        # The place of one that was not used is not read, so anything of its size will do.
        slopes = [(each.detach() if each.grad is None else each.grad).reshape(-1) for each in self.parameters]
        torch.cat(slopes, out=self.trained_slopes)
        if self.gradient is not self.slopes:
            self.gradient.copy_(self.slopes)
        used = [span for each, span in zip(self.parameters, self.spans, strict=True) if each.grad is not None]
        return total, weight, [*used, (self.spans[-1][1], len(self.slopes))]

    def validate(self, rows: Sequence[int], seed: int, _version: int) -> tuple[Pair, dict[str, Pair]]:
        assert self.validation, "only a run with validation data validates"
        precision, batch = self._begin(False, seed), self.validation.batch(rows, self.device)
        with torch.no_grad(), precision:
            loss = weighed("loss", self.loss(self.model, batch), len(rows))
            if callable(self.metrics):
                figures = self.metrics(self.model, batch)
            else:
                figures = {name: measure(self.model, batch) for name, measure in (self.metrics or {}).items()}
        return loss, {name: weighed(f"the metric {name}", figure, len(rows)) for name, figure in figures.items()}
