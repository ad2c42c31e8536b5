"""One call of `Trainer.fit`. It calls the parts of Lightning's loops in their own order, for the run's steps.

The stock loops cannot be used whole, since a joiner enters them at any step, and a step has several batches.
"""

import math
from collections import OrderedDict
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.trainer import call
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves
from torchmetrics import MetricCollection

from shoal._loop import Run
from shoal._loop.origin import state_facts
from shoal._loop.schedule import MAX_EPOCHS
from shoal._loop.state import TrainingState
from shoal._trainers import settings
from shoal._trainers.catching_up import keeping_counts, keeping_settings
from shoal._trainers.trainer_step import TrainerStep
from shoal.client import Json
from shoal.errors import Unsupported
from shoal.lightning import _settings
from shoal.lightning._loader import StepLoader
from shoal.lightning._outputs import Outputs
from shoal.lightning._records import Records
from shoal.lightning._shard_metrics import ShardMetrics


class FitLoop:
    """Call `enter`, `define_state` once the optimizer exists, `train`, `leave`, and last `finish`."""

    def __init__(self, trainer: Any, name: str | None, seed: int, worker_options: settings.WorkerOptions) -> None:
        self._trainer = trainer
        self._loop = trainer.fit_loop
        self._epoch_loop = trainer.fit_loop.epoch_loop
        self._state = TrainingState()
        self._options = worker_options.to_join_options(
            name,
            seed,
            _settings.params(trainer),
            monitor=_settings.monitor(trainer),
            facts=_settings.facts(trainer),
            device=trainer.strategy.root_device,
            load_first_state=self._checkpoint_step,
        )
        worker_options.note_idle_cores(trainer.strategy.root_device)
        self.run = Run(self._state, self._options)
        # The step that the trainer is in.
        self.step: TrainerStep | None = None
        self._has_begun = False

    def enter(self) -> None:
        self.run.__enter__()
        self.outputs = Outputs(self._trainer, self.run)

    def define_state(self) -> None:
        """Call this before a checkpoint's optimizer is loaded, since a joiner need not have that checkpoint."""
        trainer = self._trainer
        module = trainer.lightning_module
        entries = {"model": module, "optimizer": trainer.optimizers[0]}
        entries |= {f"scheduler{index}": each.scheduler for index, each in enumerate(trainer.lr_scheduler_configs)}
        if scaler := getattr(trainer.precision_plugin, "scaler", None):
            entries["scaler"] = scaler
        own_modules = set(module.modules())
        for callback in trainer.callbacks:
            # A callback may keep a model of its own, such as the average of the weights.
            others = {name: each for name, each in vars(callback).items() if isinstance(each, nn.Module)}
            entries |= {
                f"{callback.state_key}.{name}": each for name, each in others.items() if each not in own_modules
            }
        for collection in own_modules:
            # The metrics of a group would share one state, and each one's is set separately.
            if isinstance(collection, MetricCollection):
                collection._enable_compute_groups = collection._groups_checked = False
                collection._init_compute_groups()
        self._state.define(entries, Records(trainer))
        self._options.facts |= state_facts(self._state)
        self._metrics = ShardMetrics(trainer)

    def train(self) -> None:
        trainer = self._trainer
        loop = self._loop
        loop.setup_data()
        if loop._combined_loader is None or 0 in (loop.max_batches, trainer.max_epochs, trainer.max_steps):
            raise Unsupported("fit has no step to take, so there is nothing for a run to train")
        loader = trainer.train_dataloader
        if not isinstance(loader, StepLoader):
            raise Unsupported("Shoal does not support several training loaders: join their data sets into one")
        loop.reset()
        for each in (loop, self._epoch_loop, self._epoch_loop.val_loop):
            each.on_iteration_done()
        self._follow_main()
        steps = self.run.steps(
            **loader.step_arguments(loop.max_batches),
            epochs=MAX_EPOCHS if trainer.max_epochs == -1 else trainer.max_epochs,
            max_steps=None if trainer.max_steps == -1 else trainer.max_steps,
        )
        settings.warn_of_idle_settings(self.run, settings.idle_loader_settings(loader))
        self._follow_main()
        loop.on_run_start()
        self._has_begun = True
        self._previews_batch = is_overridden("on_train_batch_start", trainer.lightning_module, LightningModule) or any(
            is_overridden("on_train_batch_start", callback, Callback) for callback in trainer.callbacks
        )
        previous = None
        for step in steps:
            self.step = TrainerStep(step)
            is_done = self._take_step(self.step, is_first=previous != step.number - 1)
            previous = step.number
            if is_done and not step.is_last:
                break
        self.step = None

    def leave(self, error: BaseException | None) -> None:
        self.step = None
        self.run.__exit__(None, error, None)

    def finish(self) -> None:
        assert self.run.result
        settings.finished_trainings[self._options.run] += 1
        if self._trainer.global_step != self.run.result.step:
            self._set_counters(self.run.result.step)
        self._follow_main()
        self._loop.on_run_end()

    def _checkpoint_step(self) -> int:
        """Returns the step of the checkpoint that Lightning has loaded, or 0."""
        step = int(self._trainer.global_step)
        epoch = self._loop.epoch_progress.current.ready
        if step and -(-step // self._loop.max_batches) != epoch:
            raise Unsupported(
                f"the checkpoint is from step {step} in epoch {epoch - 1}, and an epoch now has "
                f"{self._loop.max_batches} steps; set shards to the number of batches that each of its steps had"
            )
        return step

    def _follow_main(self) -> None:
        if not self.outputs.follow_main() or self.outputs.has_been_main:
            return
        if not self._has_begun:
            self.outputs.begin_as_main(is_training=False)
            return
        with keeping_counts([*self._trainer.callbacks, self._trainer.lightning_module]), keeping_settings(self._state):
            self.outputs.begin_as_main(is_training=True)
        self.outputs.forget_missing_checkpoints()

    def _set_counters(self, steps_done: int) -> None:
        epochs, steps_in_epoch = divmod(steps_done, self._loop.max_batches)
        self._loop.epoch_progress.reset()
        self._loop.epoch_progress.increment_by(epochs)
        optimizer = self._epoch_loop.automatic_optimization.optim_progress.optimizer
        for progress in (self._epoch_loop.batch_progress, optimizer.step, optimizer.zero_grad):
            progress.reset()
            progress.total.increment_by(steps_done)
            progress.current.increment_by(steps_in_epoch)
        self._epoch_loop._batches_that_stepped = steps_done

    def _take_step(self, step: TrainerStep, is_first: bool) -> bool:
        """Returns whether `fit` is done. `is_first` says that this worker did not take the step before."""
        trainer = self._trainer
        self._follow_main()
        if is_first and trainer.is_global_zero:
            self.outputs.forget_missing_checkpoints()
        if (point := self.run.view["forked_from"]) and step.number == point["step"] + 1:
            # The parent may have stopped early.
            trainer.should_stop = False
        if step.index == 0 or is_first:
            self._begin_epoch(step)
        self._train_batch(step)
        self._follow_main()
        self._epoch_loop.on_advance_end(None)
        if not self._epoch_loop.done:
            return False
        self._follow_main()
        self._loop.on_advance_end()
        logged = trainer._logger_connector._logged_metrics
        results = self._epoch_loop._results.values()
        names = (result.meta.forked_name(on_step=False) for result in results if result.meta.on_epoch)
        step.chart({name: logged[name] for name in names if name in logged})
        return bool(self._loop.done)

    def _begin_epoch(self, step: TrainerStep) -> None:
        self._set_counters(step.number - 1)
        if step.index == 0:
            self._epoch_loop.reset()
            self._loop.on_advance_start()
            return
        with keeping_settings(self._state):
            self._loop.on_advance_start()
        # At an epoch's first batch, Lightning would clear the sums that this worker has taken over.
        self._trainer._logger_connector._first_loop_iter = False

    def _train_batch(self, step: TrainerStep) -> None:
        """This does what the stock `_TrainingEpochLoop.advance` does."""
        trainer = self._trainer
        epoch_loop = self._epoch_loop
        progress = epoch_loop.batch_progress
        progress.is_last_batch = step.ends_epoch
        progress.increment_ready()
        trainer._logger_connector.on_batch_start(None)
        trainer._results.batch_size = step.rows
        if self._previews_batch:
            self._notify_batch_start(step)
        progress.increment_started()

        outputs: Json = {}
        last_batch = None

        def compute_gradient() -> Tensor | None:
            nonlocal outputs, last_batch
            outputs, last_batch = self._compute_gradient(step)
            return outputs.get("loss")

        with trainer.profiler.profile("run_training_batch"):
            epoch_loop.automatic_optimization._optimizer_step(step.index, compute_gradient)
        progress.increment_processed()
        epoch_loop.update_lr_schedulers("step", update_plateau_schedulers=False)
        if step.ends_epoch:
            epoch_loop.update_lr_schedulers("epoch", update_plateau_schedulers=False)

        self._follow_main()
        call._call_callback_hooks(trainer, "on_train_batch_end", outputs, last_batch, step.index)
        call._call_lightning_module_hook(trainer, "on_train_batch_end", outputs, last_batch, step.index)
        trainer._logger_connector.on_batch_end()
        progress.increment_completed()
        trainer._logger_connector.update_train_step_metrics()
        step.chart(trainer._logger_connector.metrics["log"])

    def _to_device(self, batch: Any) -> Any:
        trainer = self._trainer
        batch = trainer.precision_plugin.convert_input(batch)
        batch = trainer.lightning_module._on_before_batch_transfer(batch, dataloader_idx=0)
        return call._call_strategy_hook(trainer, "batch_to_device", batch, dataloader_idx=0)

    def _notify_batch_start(self, step: TrainerStep) -> None:
        with step.previewing() as loaded:
            batch = self._to_device(loaded)
        before = [(leaf, getattr(leaf, "_version", 0)) for leaf in tree_leaves(batch)]
        call._call_callback_hooks(self._trainer, "on_train_batch_start", batch, step.index)
        if call._call_lightning_module_hook(self._trainer, "on_train_batch_start", batch, step.index) == -1:
            raise Unsupported("on_train_batch_start has returned -1, and a run cannot skip the rest of an epoch")
        after = [(id(leaf), getattr(leaf, "_version", 0)) for leaf in tree_leaves(batch)]
        if after != [(id(leaf), version) for leaf, version in before]:
            raise Unsupported(
                "on_train_batch_start changes its batch, which is a copy of only one shard; change it in "
                "on_after_batch_transfer, which is called for each"
            )

    @torch.enable_grad()
    def _compute_gradient(self, step: TrainerStep) -> tuple[Json, Any]:
        """Returns the outputs and the batch of this worker's last shard. The outputs' loss is the whole batch's."""
        trainer = self._trainer
        optimization = self._epoch_loop.automatic_optimization
        optimizer = trainer.optimizers[0]
        optimization._make_zero_grad_fn(step.index, optimizer)()
        should_stop = trainer.should_stop
        known_names = set(self._metrics.computed_in_pass)
        with self._metrics.collecting():
            for loaded in step:
                batch = self._to_device(loaded)
                result = optimization._training_step(self._epoch_loop._build_kwargs(OrderedDict(), batch, step.index))
                if result.closure_loss is not None:
                    with step.own_backward(step.shard_rows):
                        scaled_loss = call._call_strategy_hook(trainer, "backward", result.closure_loss, optimizer)
                    step.backward(scaled_loss)
                step.report(self._metrics.take_report(step.shard_rows) | {"should_stop": bool(trainer.should_stop)})
                trainer.should_stop = should_stop
        self._metrics.apply(step.reports)
        for name in sorted(self._metrics.computed_in_pass - known_names):
            problem = f"{name}.compute() in training_step sees only one shard, and not the epoch so far"
            settings.warn(self.run, f"{problem}; log the metric itself, or compute it in on_train_batch_end")
        trainer.should_stop = any(report["should_stop"] for report in step.reports)
        if math.isnan(step.loss) and all(each.grad is None for each in trainer.lightning_module.parameters()):
            return {}, batch
        return result.extra | {"loss": torch.tensor(step.loss, device=trainer.strategy.root_device)}, batch

    def chart_validation(self) -> None:
        """Call this before the validation loop clears its results."""
        trainer = self._trainer
        if not self.step or trainer.sanity_checking:
            return
        results = [result for result in trainer._results.values() if result.meta.on_epoch and not result.has_reset]
        names = [trainer._results._forked_name(result, on_step=False)[0] for result in results]
        logged = trainer.callback_metrics
        rows = max((int(getattr(result, "cumulated_batch_size", 0)) for result in results), default=0)
        metrics = {_settings.validation_name(name): logged[name] for name in names if name in logged}
        self.step.chart_validation(metrics, rows)
