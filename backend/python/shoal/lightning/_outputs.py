"""Makes main Lightning's rank 0, which writes the logs, the checkpoints and the progress bar.

Every worker keeps the books of a `ModelCheckpoint`, so that any of them can go on with those as main.
"""

import csv
import functools
import os
import warnings
from datetime import datetime
from pathlib import Path
from typing import Any

from lightning.fabric.utilities.cloud_io import get_filesystem
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from lightning.pytorch.loggers.utilities import _log_hyperparams
from lightning.pytorch.trainer import call
from lightning.pytorch.utilities import rank_zero_only

from shoal._loop import Run
from shoal._trainers.settings import folder_name, warn


class Outputs:
    def __init__(self, trainer: Any, run: Run) -> None:
        """Call this before the loggers and the callbacks are set up."""
        self._trainer = trainer
        self._run = run
        self._created = datetime.fromisoformat(run.view["created_at"])
        self._checkpoints = [each for each in trainer.callbacks if isinstance(each, ModelCheckpoint)]
        self._name_folders(f"version_{folder_name(run)}")
        for callback in self._checkpoints:
            callback.file_exists = functools.partial(self._is_name_taken, callback)
        self.has_been_main = self.follow_main()
        if self.has_been_main:
            self._open_loggers()

    def _name_folders(self, version: str) -> None:
        """Each worker would pick the next free version by itself, so the folders are named after the run instead."""
        for logger in self._trainer.loggers:
            if isinstance(logger, CSVLogger | TensorBoardLogger) and logger._version is None:
                logger._version = version
        first = self._trainer.logger
        if first and not isinstance(first, CSVLogger | TensorBoardLogger):
            folder = os.path.join(first.save_dir or self._trainer.default_root_dir, version, "checkpoints")
            for callback in self._checkpoints:
                callback.dirpath = callback.dirpath or folder

    def follow_main(self) -> bool:
        """Sets Lightning's rank, and returns whether this worker is main."""
        is_main = self._run.is_main
        self._trainer.strategy.global_rank = rank_zero_only.rank = 0 if is_main else 1
        return is_main

    def begin_as_main(self, is_training: bool) -> None:
        """Does what rank 0 has done when `fit` began. `is_training` says that `on_train_start` has been called."""
        trainer = self._trainer
        self.has_been_main = True
        self._open_loggers()
        if trainer.enable_autolog_hparams:
            _log_hyperparams(trainer)
        if bar := trainer.progress_bar_callback:
            bar.enable()
        if is_training:
            call._call_callback_hooks(trainer, "on_train_start")
            call._call_lightning_module_hook(trainer, "on_train_start")
            if bar:
                bar.on_train_epoch_start(trainer, trainer.lightning_module)

    def _open_loggers(self) -> None:
        for logger in self._trainer.loggers:
            if isinstance(logger, CSVLogger) and logger._experiment is None:
                _continue_csv(logger)

    def forget_missing_checkpoints(self) -> None:
        """An earlier main may have written them where this worker cannot see them, or not lived to write them."""
        for callback in self._checkpoints:
            present = {path: score for path, score in callback.best_k_models.items() if _exists(path)}
            if present.keys() == callback.best_k_models.keys():
                continue
            missing = ", ".join(os.path.basename(path) for path in callback.best_k_models if path not in present)
            # A fork's first main has a folder of its own, without its parent's checkpoints.
            if self._trainer.global_step != (self._run.view["forked_from"] or {}).get("step"):
                warn(self._run, f"the new main lacks {missing}, so its best checkpoint is the best of its own")
            ranked = sorted(present, key=present.__getitem__, reverse=callback.mode == "max")
            callback.best_k_models = present
            callback.best_model_path, callback.kth_best_model_path = (ranked[0], ranked[-1]) if ranked else ("", "")
            callback.best_model_score = present.get(callback.best_model_path)
            callback.kth_value = present.get(callback.kth_best_model_path, callback.kth_value)

    def _is_name_taken(self, callback: Any, path: str, _trainer: Any) -> bool:
        """Other workers must come to main's answer, although main may have just written the file."""
        if path in callback.best_k_models or path in (callback.best_model_path, callback.last_model_path):
            return True
        return _exists(path) and (self._trainer.is_global_zero or not self.is_from_this_run(path))

    def is_from_this_run(self, path: str) -> bool:
        return _exists(path) and bool(get_filesystem(path).modified(path) >= self._created)


def _exists(path: str) -> bool:
    return bool(get_filesystem(path).exists(path))


def _continue_csv(logger: Any) -> None:
    """Opens a CSVLogger, which would delete what an earlier main has logged in its folder."""
    path = Path(logger.log_dir, "metrics.csv")
    if not path.exists():
        return
    kept = path.rename(path.with_suffix(".kept"))
    with warnings.catch_warnings(action="ignore"):
        writer = logger.experiment
    with kept.rename(path).open(newline="") as file:
        writer.metrics_keys = next(csv.reader(file), [])
