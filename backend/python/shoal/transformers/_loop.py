"""One call of `Trainer.train`. It calls the stock trainer's methods and callbacks in the stock loop's order."""

import functools
import inspect
import math
import os
import sys
from typing import Any

import torch
from accelerate import PartialState
from torch.optim.lr_scheduler import LambdaLR, ReduceLROnPlateau
from transformers.integrations import TensorBoardCallback
from transformers.optimization import GreedyLR
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, get_last_checkpoint, seed_worker

from shoal._loop import Run
from shoal._loop.state import TrainingState
from shoal._trainers import settings
from shoal._trainers.catching_up import keeping_counts, keeping_settings
from shoal._trainers.trainer_step import TrainerStep
from shoal.errors import Unsupported
from shoal.transformers import _arguments
from shoal.transformers._records import Records

IGNORED_LABEL = -100


class TrainingLoop:
    def __init__(self, trainer: Any, checkpoint: str | bool | None, ignore_keys_for_eval: list[str] | None) -> None:
        self._trainer = trainer
        self._checkpoint = checkpoint
        self._ignore_keys = ignore_keys_for_eval
        # The step that the trainer is in.
        self.step: TrainerStep | None = None
        self._has_begun = False
        self._has_been_main = False

        args = trainer.args
        trainer.accelerator.free_memory()
        loader = self._loader = trainer.get_train_dataloader()
        self._loading = settings.loader_arguments(loader, seed_worker)
        self._idle_settings = _arguments.idle_arguments(args) + settings.idle_loader_settings(loader)
        self._epochs, self._epoch_steps, _, self._samples, _, self._epoch_batches, self._max_steps = (
            trainer.set_initial_training_values(args, loader)
        )
        trainer._init_training_state(self._max_steps, self._epoch_steps, self._epochs, None, None)
        self._model, _ = trainer._prepare_for_training(self._max_steps, loader, None)
        if isinstance(trainer.lr_scheduler, LambdaLR):
            # A plain function has another state than a partial one, and a fork may change from one to the other.
            functions = trainer.lr_scheduler.lr_lambdas
            functions[:] = [functools.partial(each) if inspect.isfunction(each) else each for each in functions]
        self._records = Records(trainer)
        entries = {"model": trainer.model, "optimizer": trainer.optimizer.optimizer, "scheduler": trainer.lr_scheduler}
        if trainer.accelerator.scaler:
            entries["scaler"] = trainer.accelerator.scaler
        self._state = TrainingState()
        self._state.define(entries, self._records)

    def train(self, worker_options: settings.WorkerOptions, idle_settings: list[str]) -> Any:
        """Returns the stock trainer's `TrainOutput`."""
        trainer = self._trainer
        args = trainer.args
        options = worker_options.to_join_options(
            _arguments.run_name(args),
            args.seed,
            args.to_dict(),
            monitor=_arguments.monitor(args),
            keep="best" if args.load_best_model_at_end else "last",
            facts=_arguments.facts(args),
            load_first_state=self._load_checkpoint,
        )
        worker_options.note_idle_cores(args.device)
        self.run = Run(self._state, options)
        with self.run:
            steps = self.run.steps(
                **self._loading,
                shards=args.gradient_accumulation_steps,
                epochs=self._epochs,
                max_steps=self._max_steps,
                device=args.device,
            )
            settings.warn_of_idle_settings(self.run, idle_settings + self._idle_settings)
            if self._checkpoint and self.run.view["total_steps"] is not None:
                print("The run exists, so it goes on from its own state, not resume_from_checkpoint.", file=sys.stderr)
            self._name_tensorboard_folder()
            self.follow_main()
            self._notify("on_train_begin")
            self._has_begun = True
            previous = None
            for step in steps:
                self.step = TrainerStep(step)
                self._take_step(self.step, is_first=previous != step.number - 1)
                previous = step.number
                if trainer.control.should_training_stop and not step.is_last:
                    break
            self.step = None
        assert self.run.result
        settings.finished_trainings[options.run] += 1
        trainer.state.global_step = self.run.result.step
        self.follow_main()
        self._find_best_checkpoint()
        return trainer._finalize_training(None, self._samples, self._records.start_time)

    def _notify(self, event: str) -> None:
        trainer = self._trainer
        trainer.control = getattr(trainer.callback_handler, event)(trainer.args, trainer.state, trainer.control)

    def _name_tensorboard_folder(self) -> None:
        """Each main would name a folder after its own clock and host, and so start a curve of its own."""
        for callback in self._trainer.callback_handler.callbacks:
            if isinstance(callback, TensorBoardCallback) and callback.logging_dir is None:
                callback.logging_dir = os.path.join(
                    self._trainer.args.output_dir, "runs", settings.folder_name(self.run)
                )

    def _load_checkpoint(self) -> int:
        """Loads `resume_from_checkpoint`, and returns its step."""
        trainer = self._trainer
        if not self._checkpoint:
            return 0
        folder = get_last_checkpoint(trainer.args.output_dir) if self._checkpoint is True else self._checkpoint
        if folder is None:
            raise ValueError(f"resume_from_checkpoint is True, and {trainer.args.output_dir} has no checkpoint")
        trainer._load_from_checkpoint(folder)
        trainer._init_training_state(self._max_steps, self._epoch_steps, self._epochs, folder, None)
        # Other workers do not read the checkpoint, so all take the intervals of evaluations from the arguments.
        trainer.state.compute_steps(trainer.args, self._max_steps)
        trainer._load_optimizer_and_scheduler(folder)
        trainer._load_scaler(folder)
        self._records.reset()
        return int(trainer.state.global_step)

    def follow_main(self) -> None:
        """Makes main, and no other worker, the process 0 of transformers and Accelerate."""
        trainer = self._trainer
        is_main = self.run.is_main
        for state in (PartialState(), trainer.accelerator.state):
            state.process_index = state.local_process_index = 0 if is_main else 1
        trainer.state.is_world_process_zero = trainer.state.is_local_process_zero = is_main
        if is_main and not self._has_been_main:
            self._has_been_main = True
            if self._has_begun:
                self._begin_as_main()

    def _begin_as_main(self) -> None:
        """Progress bars and reporters open their outputs when training begins, and only in process 0."""
        trainer = self._trainer
        callbacks = trainer.callback_handler.callbacks
        for callback in callbacks:
            if getattr(callback, "_initialized", False):
                callback._initialized = False
        os.makedirs(trainer.args.output_dir, exist_ok=True)
        should_stop = trainer.control.should_training_stop
        with keeping_counts(callbacks), keeping_settings(self._state):
            self._notify("on_train_begin")
        trainer.control.should_training_stop = should_stop

    def _find_best_checkpoint(self) -> None:
        """Another main may have written the best checkpoint, which this worker then sees only in a shared folder."""
        state = self._trainer.state
        folder = os.path.join(self._trainer.args.output_dir, f"{PREFIX_CHECKPOINT_DIR}-{state.best_global_step}")
        if os.path.isdir(folder):
            state.best_model_checkpoint = folder

    def _take_step(self, step: TrainerStep, is_first: bool) -> None:
        """`is_first` says that this worker did not take the step before."""
        trainer = self._trainer
        self.follow_main()
        is_at_start = trainer.state.global_step == trainer._initial_global_step
        if is_at_start and trainer.args.eval_on_start:
            trainer.evaluate(ignore_keys=self._ignore_keys)
        if step.index == 0 or is_at_start:
            self._notify("on_epoch_begin")
        elif is_first:
            with keeping_settings(self._state):
                self._notify("on_epoch_begin")
        if (step.index == 0 or is_first) and hasattr(self._loader, "set_epoch"):
            self._loader.set_epoch(step.epoch)
        self._notify("on_step_begin")
        self._compute_gradient(step)
        grad_norm, rate = self._update()
        step.chart({"grad_norm": grad_norm, "lr": rate})

        trainer.state.global_step = step.number
        batches = min((step.index + 1) * trainer.args.gradient_accumulation_steps, self._epoch_batches)
        trainer.state.epoch = step.epoch + batches / self._epoch_batches
        self._end("on_step_end", step, grad_norm, rate)
        if step.ends_epoch or step.is_last or trainer.control.should_training_stop:
            self._end("on_epoch_end", step, grad_norm, rate)
        elif trainer.control.should_epoch_stop:
            raise Unsupported("a callback has set should_epoch_stop, and a run cannot skip the rest of an epoch")

    def _end(self, event: str, step: TrainerStep, grad_norm: Any, rate: float) -> None:
        trainer = self._trainer
        self.follow_main()
        self._notify(event)
        trainer._maybe_log_save_evaluate(
            trainer._tr_loss,
            grad_norm,
            self._model,
            None,
            step.epoch,
            self._ignore_keys,
            self._records.start_time,
            rate,
        )

    def _compute_gradient(self, step: TrainerStep) -> None:
        trainer = self._trainer
        scaler = trainer.accelerator.scaler
        # A schedule-free optimizer changes the weights when it leaves eval mode, which must not be inside the pass.
        trainer.optimizer.train()
        trainer.accelerator.gradient_state._set_sync_gradients(True)
        trainer.current_gradient_accumulation_steps = 1
        for inputs in step:
            items = trainer._get_num_items_in_batch([inputs], trainer.args.device)
            weight = float(self._count_labels(inputs, step.shard_rows) if items is None else items)
            with step.own_backward(weight):
                loss = trainer.training_step(self._model, inputs, items)
            step.backward(scaler.scale(loss) if scaler else loss, weight)
            step.report([float(trainer.floating_point_ops(inputs)), self._count_input_tokens(inputs)])
        for flos, tokens in step.reports:
            trainer.state.total_flos += flos
            trainer.state.num_input_tokens_seen += tokens
        for _ in step.reports[1:]:
            self._notify("on_substep_end")
        if math.isfinite(step.loss):
            trainer._tr_loss += step.loss

    def _count_labels(self, inputs: Any, rows: int) -> int:
        """Returns what a loss is a mean over, if the model does not take that number from the trainer."""
        labels = inputs.get("labels")
        if not isinstance(labels, torch.Tensor) or labels.is_floating_point():
            return rows
        model = self._trainer.model
        predicts_next = hasattr(model, "can_generate") and model.can_generate() and not model.config.is_encoder_decoder
        return int((labels[..., 1:] if predicts_next and labels.ndim > 1 else labels).ne(IGNORED_LABEL).sum())

    def _count_input_tokens(self, inputs: Any) -> int:
        state = self._trainer.state
        before = state.num_input_tokens_seen
        self._trainer._track_num_input_tokens(inputs)
        counted = state.num_input_tokens_seen - before
        state.num_input_tokens_seen = before
        return int(counted)

    def _update(self) -> tuple[Any, float]:
        """Steps the optimizer and the scheduler. Returns the gradient's norm, and the rate that was used."""
        trainer = self._trainer
        grad_norm = trainer._clip_grad_norm(self._model) if trainer.args.max_grad_norm > 0 else None
        grad_norm = trainer._get_grad_norm(self._model, grad_norm=grad_norm)
        self._notify("on_pre_optimizer_step")
        trainer.optimizer.step()
        self._notify("on_optimizer_step")
        rate = trainer._get_learning_rate()
        follows_evaluations = isinstance(trainer.lr_scheduler, ReduceLROnPlateau | GreedyLR)
        if not (follows_evaluations or trainer.accelerator.optimizer_step_was_skipped):
            trainer.lr_scheduler.step()
        self._model.zero_grad()
        return grad_norm, rate
