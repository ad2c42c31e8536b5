"""Lets the workers divide an evaluation's forward passes, while each runs the stock loop over all of the results."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from accelerate.data_loader import DataLoaderStateMixin
from accelerate.state import GradientState
from accelerate.utils import send_to_device
from torch import device

from shoal._loop.encoding import pack
from shoal._trainers.trainer_step import TrainerStep
from shoal.errors import Unsupported

# If a batch's result is larger, as a language model's logits are, computing it is quicker than receiving it.
MAX_SHARED_RESULT_BYTES = 4 << 20
# Every worker holds the batches of one pass in memory.
BATCHES_PER_SHARD = 2
MAX_BATCHES_PER_PASS = 64


class PredictedBatches(DataLoaderStateMixin):  # type: ignore[misc]
    """Stands in for an evaluation's loader. Whenever it has yielded a batch, `prediction` is `predict(batch)`."""

    def __init__(
        self, loader: Any, predict: Callable[[Any], Any], step: TrainerStep, shards: int, target: device
    ) -> None:
        self._loader = loader
        self._predict: Callable[[Any], Any] = lambda batch: predict(send_to_device(batch, target))
        self._step = step
        self._pass_batches = min(BATCHES_PER_SHARD * shards, MAX_BATCHES_PER_PASS)
        self._device = target
        self.gradient_state = GradientState()
        self.prediction: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        # Accelerate trims the last batch's results by what the loader says of itself, and this one reads ahead.
        self.begin()
        try:
            for index, (batch, prediction) in enumerate(self._with_predictions()):
                self.end_of_dataloader = index == len(self) - 1
                self.prediction = send_to_device(prediction, self._device)
                yield send_to_device(batch, self._device)
        finally:
            self.end()

    def _with_predictions(self) -> Iterator[tuple[Any, Any]]:
        batches = iter(getattr(self._loader, "base_dataloader", self._loader))
        for batch in batches:
            prediction = self._predict(batch)
            is_worth_sharing = _is_small(prediction)
            yield batch, prediction
            if is_worth_sharing:
                yield from self._share(batches)
            yield from ((other, self._predict(other)) for other in batches)

    def _share(self, batches: Iterator[Any]) -> Iterator[tuple[Any, Any]]:
        while part := list(itertools.islice(batches, self._pass_batches)):
            yield from zip(part, self._step.share(len(part), lambda index: self._predict(part[index])), strict=True)


def _is_small(prediction: Any) -> bool:
    try:
        return len(pack(prediction, "the prediction")) <= MAX_SHARED_RESULT_BYTES
    except Unsupported:
        return False
