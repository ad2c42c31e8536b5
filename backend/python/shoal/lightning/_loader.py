"""What Lightning sees of the training loader. As under DDP, its length is the number of optimizer steps."""

import itertools
from collections.abc import Iterator
from typing import Any

from lightning.fabric.utilities.seed import pl_worker_init_function

from shoal._trainers.settings import loader_arguments
from shoal.client import Json


class StepLoader:
    """Lightning works out limits, intervals and `estimated_stepping_batches` from this. Shoal loads the rows."""

    def __init__(self, loader: Any, shards: int) -> None:
        self._arguments = loader_arguments(loader, pl_worker_init_function)
        self._loader = loader
        self._shards = shards

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_loader"), name)

    def __len__(self) -> int:
        return -(-len(self._loader) // self._shards)

    def __iter__(self) -> Iterator[Any]:
        """Yields every batch of the script's own loader, whose processes start only once a batch is asked for."""
        yield from self._loader

    def step_arguments(self, epoch_steps: int) -> Json:
        """Returns the arguments of `run.steps`, for epochs that `limit_train_batches` may have cut short."""
        arguments = self._arguments | {"shards": self._shards}
        if epoch_steps < len(self):
            arguments["batch_sampler"] = _FirstBatches(arguments["batch_sampler"], epoch_steps * self._shards)
        return arguments


class _FirstBatches:
    def __init__(self, batch_sampler: Any, count: int) -> None:
        self.sampler = batch_sampler
        self.batch_size = getattr(batch_sampler, "batch_size", None)
        self._count = count

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[list[int]]:
        return itertools.islice(self.sampler, self._count)
