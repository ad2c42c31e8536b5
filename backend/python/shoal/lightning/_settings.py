"""Reads the trainer's settings: what Shoal refuses, and what they say about the run."""

import re
from typing import Any

import lightning
from lightning.pytorch import callbacks
from lightning.pytorch.utilities.signature_utils import is_param_in_hook_signature

from shoal._loop.options import checked_monitor
from shoal._loop.origin import SETTINGS_FACT
from shoal._trainers.settings import check_hooks, refuse_first
from shoal.client import Json

TESTED_VERSION = "2.6.6"
_REFUSED_CALLBACKS = {
    callbacks.GradientAccumulationScheduler: "every step of a run has the same number of shards",
    callbacks.StochasticWeightAveraging: "it replaces the scheduler and adds an epoch; use WeightAveraging",
    callbacks.LearningRateFinder: "tune with another Trainer first",
    callbacks.BatchSizeFinder: "tune with another Trainer first",
    callbacks.ModelPruning: "it replaces parameters on the way, which a joiner would lack",
}
# These change the model, and are not part of the optimizer's or the scheduler's state.
_SHARED_SETTINGS = (
    "precision",
    "gradient_clip_val",
    "gradient_clip_algorithm",
    "val_check_interval",
    "check_val_every_n_epoch",
    "limit_val_batches",
)
_SHOWN_SETTINGS = ("max_epochs", "max_steps", "min_epochs", "min_steps", "limit_train_batches", *_SHARED_SETTINGS)
ONE_DEVICE = "each worker has one device; set devices=1, and start one worker for each GPU with `shoal launch`"


def check_trainer(trainer: Any) -> None:
    check_hooks(
        lightning,
        TESTED_VERSION,
        [(trainer, "fit_loop _checkpoint_connector _logger_connector _val_check_time_interval")],
    )
    loop = trainer.fit_loop
    hooks = [
        (loop, "setup_data on_run_start on_advance_start on_advance_end on_run_end on_iteration_done epoch_loop"),
        (loop.epoch_loop, "on_advance_end update_lr_schedulers _build_kwargs _results _batches_that_stepped"),
        (loop.epoch_loop.automatic_optimization, "_training_step _optimizer_step _make_zero_grad_fn optim_progress"),
        (trainer._checkpoint_connector, "resume_start"),
        (trainer._logger_connector, "on_batch_start on_batch_end update_train_step_metrics _first_loop_iter"),
    ]
    check_hooks(lightning, TESTED_VERSION, hooks)
    module = trainer.lightning_module
    strategy = trainer.strategy
    refuse_first(
        [
            (not module.automatic_optimization, "manual optimization", "write that loop with `shoal.join`"),
            (trainer.accumulate_grad_batches != 1, "accumulate_grad_batches", "multiply the strategy's shards by it"),
            (len(strategy.parallel_devices) > 1, "several devices in one process", ONE_DEVICE),
            (strategy.num_nodes > 1, "num_nodes", "run `shoal launch --join URL` on each machine"),
            (strategy._layer_sync, "sync_batchnorm", "BatchNorm sees one shard, and its statistics are averaged"),
            (
                is_param_in_hook_signature(module.training_step, "dataloader_iter", explicit=True),
                "dataloader_iter",
                "Shoal decides which worker gets which batch, so take `batch`",
            ),
            (
                trainer._val_check_time_interval is not None,
                "a val_check_interval in time",
                "the model would depend on the workers' speed; give it in steps",
            ),
            (
                trainer.reload_dataloaders_every_n_epochs,
                "reload_dataloaders_every_n_epochs",
                "a run has one training set; a sampler's set_epoch can vary the rows",
            ),
            *(
                (isinstance(callback, kind), kind.__name__, explanation)
                for callback in trainer.callbacks
                for kind, explanation in _REFUSED_CALLBACKS.items()
            ),
        ]
    )


def params(trainer: Any) -> Json:
    """Returns the trainer's main settings, and the hyperparameters of the module and the data module."""
    shown = {name: getattr(trainer, name) for name in _SHOWN_SETTINGS}
    shown.update(trainer.datamodule.hparams if trainer.datamodule else {})
    shown.update(trainer.lightning_module.hparams)
    return shown


def facts(trainer: Any) -> dict[str, str]:
    return {f"{SETTINGS_FACT}{name}": str(getattr(trainer, name)) for name in _SHARED_SETTINGS}


def validation_name(metric: str) -> str:
    return re.sub(r"^val(id(ation)?)?[_/.](?=.)", "", metric)


def monitor(trainer: Any) -> Json | None:
    """Returns the validation metric that the checkpoints or the early stopping go by."""
    for callback in (*trainer.checkpoint_callbacks, *trainer.early_stopping_callbacks):
        metric = getattr(callback, "monitor", None)
        if metric and not metric.startswith("train") and metric not in ("step", "epoch"):
            return checked_monitor((validation_name(metric), callback.mode))
    return None
