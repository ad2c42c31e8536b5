"""The `fit` function."""

import contextlib
import copy
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal, TypeVar

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from shoal._fit import checks
from shoal._fit.figures import FigureFn, Metrics, Objective, mean_over_batches
from shoal._loop import Run, Step
from shoal._loop.environment import training_environment
from shoal._loop.loading import BatchSource, Collate
from shoal._loop.options import Fork, JoinOptions, check_counts, checked_device, checked_fork
from shoal._loop.schedule import Schedule
from shoal._loop.state import TrainingState, optimized_parameters
from shoal._result import Result
from shoal.client import Json
from shoal.errors import Unsupported

T = TypeVar("T")


def fit(
    model: nn.Module,
    train_set: Any,
    *,
    loss: FigureFn,
    optimizer: Optimizer | Sequence[Optimizer],
    scheduler: Any = None,
    clip_norm: float | None = None,
    batch_size: int = 128,
    shards: int = 8,
    epochs: int = 3,
    validation: Any = None,
    metrics: Metrics | None = None,
    collate_fn: Collate | None = None,
    device: str | torch.device | None = None,
    autocast: torch.dtype | None = None,
    run: str | None = None,
    fork: Fork | None = None,
    keep: Literal["last", "best"] = "last",
    seed: int = 0,
    threads: int = 1,
    workers: int = 1,
    listen: str = "127.0.0.1:0",
    spec: Json | None = None,
) -> Result:
    """Creates the run or joins it, and works in it until it ends. `model` then holds the final weights.

    `loss(model, batch)` returns a mean over the batch's rows, or a pair (sum, weight). `metrics` is a dict of such
    functions, or one function that returns a dict of their results. `scheduler` is stepped after each optimizer step.
    `spec` has further keys for a run that this call creates. Without SHOAL_URL, the call starts a server on `listen`,
    and `workers - 1` copies of the script.
    """
    check_counts(batch_size=batch_size, shards=shards, epochs=epochs)
    device = checked_device(device or ("cuda" if os.environ.get("SHOAL_DEVICE") == "gpu" else "cpu"))
    objective = Objective(model, loss, metrics, device, autocast)
    optimizers = list(optimizer) if isinstance(optimizer, Sequence) else [optimizer]
    checks.check_objective(objective, keep, has_validation=validation is not None)
    options = JoinOptions(
        run, seed, threads, workers, listen, dict(spec or {}), keep=keep, fork=checked_fork(fork), repeats_shards=True
    )
    checks.check_optimizers(model.to(device), optimizers, scheduler, clip_norm, has_validation=validation is not None)
    training = BatchSource("train_set", train_set, collate_fn)
    held_out = None if validation is None else BatchSource("validation", validation, collate_fn)
    entries = {"model": model} | {f"optimizer{index or ''}": each for index, each in enumerate(optimizers)}
    state = TrainingState(entries | ({"scheduler": scheduler} if scheduler else {}))

    with training_environment(threads), _training_mode(model), _restored_afterwards(optimizers, scheduler):
        schedule = Schedule(
            training.row_count, batch_size=batch_size, shards=shards, seed=seed, drop_last=False, sampler=None
        )
        checks.dry_run(objective, state, training, held_out, schedule)
        options.facts = {"clip_norm": str(clip_norm)} | (held_out.facts("the validation set") if held_out else {})
        options.validation_rows = held_out.row_count if held_out else 0
        if held_out:
            options.spec.setdefault("validation", {})
        trained = [parameter for each in optimizers for parameter in optimized_parameters(each)]

        with Run(state, options) as joined:
            every_steps = (joined.view["spec"]["validation"] or {}).get("every_steps")
            settings: Json = {"batch_size": batch_size, "shards": shards, "epochs": epochs}
            for step in joined.steps(train_set, **settings, collate_fn=collate_fn, device=device):
                for batch in step:
                    _twice(partial(_backward, step, objective, batch), between=step._progress.restart_shard)
                if clip_norm:
                    nn.utils.clip_grad_norm_(trained, clip_norm)
                for each in optimizers:
                    each.step()
                figures = {}
                if held_out and (step.is_last or (step.number % every_steps == 0 if every_steps else step.ends_epoch)):
                    figures = _validate(joined, objective, held_out, -(-batch_size // shards))
                    step.log_validation(**figures)
                if scheduler:
                    _step_scheduler(scheduler, step, figures)
    assert joined.result
    return joined.result


def _twice(function: Callable[[], T], between: Callable[[], None] = lambda: None) -> T:
    """Calls a function once more if it raises, since a worker that is alone has no other to try its shard."""
    try:
        return function()
    except Unsupported:
        raise
    except Exception:
        between()
    return function()


def _backward(step: Step, objective: Objective, batch: Any) -> None:
    step.backward(*objective.mean_loss(batch))


def _validate(run: Run, objective: Objective, data: BatchSource, batch_size: int) -> dict[str, float]:
    rows = run.gather(data.dataset, lambda batch: _twice(partial(objective.validate, batch)), batch_size, data.collate)
    return {name: mean_over_batches(each, batch_size, data.row_count) for name, each in rows.items()}


def _step_scheduler(scheduler: Any, step: Step, validation: dict[str, float]) -> None:
    if isinstance(scheduler, ReduceLROnPlateau):
        if validation:
            scheduler.step(
                validation.get("accuracy", -validation["loss"]) if scheduler.mode == "max" else validation["loss"]
            )
    elif hasattr(scheduler, "step_update"):
        # A scheduler of timm's counts either steps or epochs, and ignores the other call.
        scheduler.step_update(step.number)
        if step.ends_epoch:
            scheduler.step(step.epoch + 1, validation.get("accuracy", validation.get("loss")))
    else:
        scheduler.step()


@contextlib.contextmanager
def _training_mode(model: nn.Module) -> Iterator[None]:
    """Puts the model in training mode. Afterwards it restores the modes, and drops the gradients."""
    modes = {module: module.training for module in model.modules()}
    if not model.training:
        if any(modes.values()):
            raise Unsupported("only parts of the model are in training mode; call its train(), then eval() on the rest")
        model.train()
    try:
        yield
    finally:
        model.zero_grad()
        for module, mode in modes.items():
            module.training = mode


@contextlib.contextmanager
def _restored_afterwards(optimizers: Sequence[Optimizer], scheduler: Any) -> Iterator[None]:
    """Leaves the caller's optimizers and scheduler as they were, so that they can be given to another run."""
    owners = [*optimizers, *([scheduler] if scheduler else [])]
    saved = [copy.deepcopy(owner.state_dict()) for owner in owners]
    try:
        yield
    finally:
        for owner, state in zip(owners, saved, strict=True):
            owner.load_state_dict(state)
