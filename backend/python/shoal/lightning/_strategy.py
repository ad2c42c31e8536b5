"""The strategy. Outside `fit` it behaves as Lightning's strategy for a single device does."""

import contextlib
import fcntl
import os
import sys
import tempfile
import zlib
from typing import IO, Any

import torch
from lightning.fabric.utilities.data import _auto_add_worker_init_fn
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.utils.data import DataLoader

from shoal._loop.options import Fork, check_counts
from shoal._loop.run import DEFAULT_SHARDS
from shoal._result import Result
from shoal._trainers.settings import WorkerOptions, with_run_seeds
from shoal.client import Json
from shoal.lightning import _settings
from shoal.lightning._loader import StepLoader
from shoal.lightning._loop import FitLoop


class ShoalStrategy(SingleDeviceStrategy):  # type: ignore[misc]
    """Makes `Trainer.fit` create a Shoal run or join it. A step has `shards` of the training loader's batches.

    `seed` defaults to that of `seed_everything`, or else 0. The other arguments are those of `shoal.join`. After `fit`,
    `result` is what `join` has as `run.result`.
    """

    strategy_name = "shoal"

    def __init__(
        self,
        run: str | None = None,
        shards: int = DEFAULT_SHARDS,
        *,
        seed: int | None = None,
        threads: int | None = None,
        workers: int = 1,
        listen: str = "127.0.0.1:0",
        spec: Json | None = None,
        fork: Fork | None = None,
    ) -> None:
        super().__init__()
        check_counts(shards=shards)
        self.result: Result | None = None
        self._run_name = run
        self._shards = shards
        self._seed = seed
        self._worker_options = WorkerOptions(threads, workers, listen, spec, fork)
        self._fit: FitLoop | None = None
        self._is_in_run = False
        self._preparation_lock: IO[str] | None = None
        # The trainer sets these three from its own arguments.
        self.parallel_devices: list[torch.device] = []
        self.num_nodes = 1
        self._layer_sync = None

    @property
    def root_device(self) -> torch.device:
        return self.parallel_devices[0]

    @property
    def is_global_zero(self) -> bool:
        return bool(self.global_rank == 0)

    def setup_environment(self) -> None:
        """Enters the run, so that Lightning's rank 0 is known before any logger or callback is set up."""
        super().setup_environment()
        trainer = self.lightning_module.trainer
        if trainer.state.fn != "fit":
            return
        _settings.check_trainer(trainer)
        seed = int(os.environ.get("PL_GLOBAL_SEED", 0)) if self._seed is None else self._seed
        self._fit = FitLoop(trainer, self._run_name, seed, self._worker_options)
        self._fit.enter()
        self._is_in_run = True
        trainer.fit_loop.run = self._run_fit_loop
        if self._fit.run.view["forked_from"]:
            # The file's settings would take the place of the script's.
            trainer._checkpoint_connector.resume_start = lambda *_, **_options: None
        elif self._fit.run.view["total_steps"] is not None:
            _allow_missing_checkpoint(trainer._checkpoint_connector)
        self._preparation_lock = _lock_working_directory()

    def barrier(self, name: str | None = None) -> None:
        """Lightning's first barrier follows `prepare_data`."""
        if self._preparation_lock:
            self._preparation_lock.close()
            self._preparation_lock = None

    def setup(self, trainer: Any) -> None:
        super().setup(trainer)
        if self._fit:
            self._fit.define_state()

    def process_dataloader(self, dataloader: Any) -> Any:
        if self.lightning_module.trainer.training:
            return StepLoader(dataloader, self._shards)
        # Every worker validates on all rows, and must draw the same random numbers for them.
        _auto_add_worker_init_fn(dataloader, rank=0)
        if isinstance(dataloader, DataLoader):
            dataloader.collate_fn = with_run_seeds(dataloader.collate_fn)
        return dataloader

    def _run_fit_loop(self) -> None:
        assert self._fit
        self._fit.train()
        self._leave_run(None)
        self.result = self._fit.run.result
        self._fit.finish()

    def _leave_run(self, error: BaseException | None) -> None:
        self.barrier()
        if self._fit and self._is_in_run:
            self._is_in_run = False
            self._fit.leave(error)

    def on_exception(self, exception: BaseException) -> None:
        self._leave_run(exception)
        if isinstance(exception, KeyboardInterrupt):
            # Lightning exits without showing the exception, whose notes say how to resume.
            print(*getattr(exception, "__notes__", ()), sep="\n", file=sys.stderr)

    def teardown(self) -> None:
        if self._fit:
            self._fit = None
            trainer = self.lightning_module.trainer
            vars(trainer.fit_loop).pop("run", None)
            vars(trainer._checkpoint_connector).pop("resume_start", None)
        super().teardown()

    def on_validation_end(self) -> None:
        if self._fit:
            self._fit.chart_validation()

    def broadcast(self, obj: Any, src: int = 0) -> Any:
        """Callbacks broadcast decisions that depend on a clock. Anything else, such as a path, stays a worker's own."""
        step = self._fit.step if self._fit else None
        return step.share(1, lambda _: obj)[0] if step and isinstance(obj, bool) and not step.is_in_pass else obj

    def remove_checkpoint(self, filepath: Any) -> None:
        # A name that an earlier main has chosen may be that of an older file on this machine.
        if not self._fit or self._fit.outputs.is_from_this_run(filepath):
            super().remove_checkpoint(filepath)


def _allow_missing_checkpoint(connector: Any) -> None:
    """A run that has a model gives this worker its state, so the file in `ckpt_path` need not be on this machine."""
    resume_start = connector.resume_start

    def resume_if_present(*arguments: Any, **options: Any) -> None:
        with contextlib.suppress(FileNotFoundError):
            resume_start(*arguments, **options)

    connector.resume_start = resume_if_present


def _lock_working_directory() -> IO[str]:
    """Every worker calls `prepare_data`, so those that share a folder take turns. Closing the file ends the turn."""
    name = f"shoal-prepare-data-{os.getuid()}-{zlib.crc32(os.getcwdb()):08x}.lock"
    file = open(os.path.join(tempfile.gettempdir(), name), "a")  # noqa: SIM115
    fcntl.flock(file, fcntl.LOCK_EX)
    return file
