"""The subclasses of the stock trainers. Outside `train` they behave as those do."""

import copy
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import transformers
from transformers.trainer_utils import has_length

from shoal._loop.options import Fork, check_counts
from shoal._result import Result
from shoal._trainers.settings import WorkerOptions, with_run_seeds
from shoal._trainers.trainer_step import TrainerStep
from shoal.client import Json
from shoal.transformers import _arguments
from shoal.transformers._evaluation import PredictedBatches
from shoal.transformers._loop import TrainingLoop

# The run records the first three at every step, and has its own count of epochs.
_UNCHARTED_LOGS = ("loss", "learning_rate", "grad_norm", "epoch")
_TIMINGS = ("_runtime", "_per_second", "_model_preparation_time")


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """Hugging Face's `Trainer`, whose `train` creates a Shoal run or joins it.

    The run is `args.run_name`, or else the name of `args.output_dir`. A step has `shards` batches of
    `per_device_train_batch_size` rows, or else `gradient_accumulation_steps` of them. `threads`, `workers`, `listen`,
    `spec` and `fork` are those of `shoal.join`. After `train`, `shoal_result` is what `join` has as `run.result`.
    """

    def __init__(
        self,
        model: Any = None,
        args: Any = None,
        *others: Any,
        shards: int | None = None,
        threads: int | None = None,
        workers: int = 1,
        listen: str = "127.0.0.1:0",
        spec: Json | None = None,
        fork: Fork | None = None,
        **options: Any,
    ) -> None:
        self.shoal_result: Result | None = None
        self._worker_options = WorkerOptions(threads, workers, listen, spec, fork)
        self._idle_settings: list[str] = []
        self._training_loop: TrainingLoop | None = None
        self._checkpoint_to_resume: str | bool | None = None
        self._evaluated_rows = 0
        args = transformers.TrainingArguments("tmp_trainer") if args is None else args
        _arguments.check_arguments(args)
        if shards is not None:
            check_counts(shards=shards)
            if args.gradient_accumulation_steps not in (1, shards):
                self._idle_settings.append(f"gradient_accumulation_steps, since shards={shards} takes its place")
            # The stock trainer then works out the same batch, number of steps and schedule as the run has.
            args = copy.copy(args)
            args.gradient_accumulation_steps = shards
        super().__init__(model, args, *others, **options)

    def train(
        self, resume_from_checkpoint: str | bool | None = None, trial: Any = None, *others: Any, **options: Any
    ) -> Any:
        """Only the script that creates the run reads `resume_from_checkpoint`. The others take the run's state."""
        _arguments.check_trainer(self, trial)
        self._checkpoint_to_resume = resume_from_checkpoint
        return super().train(None, None, *others, **options)

    def _inner_training_loop(self, *_: Any, ignore_keys_for_eval: list[str] | None = None, **_others: Any) -> Any:
        try:
            with mock.patch.object(self, "data_collator", with_run_seeds(self.data_collator)):
                loop = self._training_loop = TrainingLoop(self, self._checkpoint_to_resume, ignore_keys_for_eval)
                output = loop.train(self._worker_options, self._idle_settings)
        finally:
            self._training_loop = None
        self.shoal_result = loop.run.result
        return output

    @property
    def _current_step(self) -> TrainerStep | None:
        return self._training_loop.step if self._training_loop else None

    def log(self, logs: dict[str, float], *others: Any, **options: Any) -> None:
        super().log(logs, *others, **options)
        if (step := self._current_step) and not step.is_in_pass:
            is_charted = (name for name in logs if name not in _UNCHARTED_LOGS and not name.startswith("eval_"))
            step.chart({name: logs[name] for name in is_charted})

    def _evaluate(self, *arguments: Any, **options: Any) -> dict[str, float]:
        self._evaluated_rows = 0
        metrics: dict[str, float] = super()._evaluate(*arguments, **options)
        if step := self._current_step:
            named = {_arguments.validation_name(name): value for name, value in metrics.items() if name != "epoch"}
            is_charted = (name for name in named if name == step.monitor or not name.endswith(_TIMINGS))
            step.chart_validation({name: named[name] for name in is_charted}, self._evaluated_rows)
        return metrics

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        loss_only = self.args.prediction_loss_only if prediction_loss_only is None else prediction_loss_only
        with self._shared_predictions(dataloader, loss_only, ignore_keys) as batches:
            output = super().evaluation_loop(batches, description, loss_only, ignore_keys, metric_key_prefix)
        self._evaluated_rows += output.num_samples or 0
        if self._training_loop and self._current_step:
            self._training_loop.follow_main()
        return output

    @contextmanager
    def _shared_predictions(self, loader: Any, loss_only: bool, ignore_keys: list[str] | None) -> Iterator[Any]:
        """Yields the loader for the stock loop, whose `prediction_step` meanwhile returns what any worker computed."""
        step = self._current_step
        shards = self.args.gradient_accumulation_steps
        if not step or shards == 1 or not has_length(loader):
            yield loader
            return
        prediction_step = functools.partial(self.prediction_step, self.model, ignore_keys=ignore_keys)
        preprocess = self.preprocess_logits_for_metrics

        def predict(inputs: Any) -> tuple[Any, Any, Any]:
            loss, logits, labels = prediction_step(inputs, loss_only)
            return loss, preprocess(logits, labels) if preprocess and logits is not None else logits, labels

        batches = PredictedBatches(loader, predict, step, shards, self.args.device)
        with (
            mock.patch.object(self, "prediction_step", lambda *_, **_options: batches.prediction),
            mock.patch.object(self, "preprocess_logits_for_metrics", None),
        ):
            yield batches

    def _save_checkpoint(self, *arguments: Any, **options: Any) -> None:
        # The stock method has every process write its generators' state, into a folder that it takes to be shared.
        if self.args.should_save:
            super()._save_checkpoint(*arguments, **options)

    def _load_best_model(self) -> None:
        """The model has the run's best weights already, unless a resumed checkpoint's best has never been beaten."""
        if not self._training_loop or (self.state.best_global_step or 0) <= self._initial_global_step:
            super()._load_best_model()


class Seq2SeqTrainer(Trainer, transformers.Seq2SeqTrainer):  # type: ignore[misc]
    """Hugging Face's `Seq2SeqTrainer`, with the arguments and the behaviour of `shoal.transformers.Trainer`."""
