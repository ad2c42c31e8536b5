"""What `fit` refuses before a run exists: arguments that it cannot honour, and what shows only in a pass."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from shoal._fit.figures import Objective, to_float
from shoal._loop.gather import evaluating
from shoal._loop.loading import BatchSource, to_device
from shoal._loop.pass_guard import GuardSettings, PassGuard
from shoal._loop.schedule import Schedule
from shoal._loop.state import TrainingState, optimized_parameters
from shoal.errors import Unsupported

# A true sum and its weight grow by this factor when a batch's rows are repeated as often.
REPEATS = 4


def check_objective(objective: Objective, keep: str, has_validation: bool) -> None:
    if objective.autocast not in (None, torch.bfloat16):
        remedy = "torch.bfloat16 is, and `shoal.join` takes a GradScaler"
        raise Unsupported(f"autocast={objective.autocast!r} is not supported; {remedy}")
    if isinstance(objective.loss, nn.modules.loss._Loss):
        raise Unsupported("loss takes (model, batch), as in lambda model, batch: criterion(model(batch[0]), batch[1])")
    if not (objective.metrics is None or callable(objective.metrics) or isinstance(objective.metrics, Mapping)):
        raise Unsupported("metrics must be a dict of functions, or a function that gives a dict")
    if keep not in ("last", "best"):
        raise Unsupported(f"keep must be 'last' or 'best', not {keep!r}")
    if (objective.metrics or keep == "best") and not has_validation:
        raise Unsupported("metrics need a validation set, and so does keep='best'")


def check_optimizers(
    model: nn.Module, optimizers: Sequence[Any], scheduler: Any, clip_norm: float | None, has_validation: bool
) -> None:
    own = set(map(id, model.parameters()))
    for optimizer in optimizers:
        if not isinstance(optimizer, Optimizer):
            raise Unsupported(f"optimizer is a {type(optimizer).__name__}, and must be an Optimizer or a list of them")
        if not own.issuperset(map(id, optimized_parameters(optimizer))):
            raise Unsupported("the optimizer has a parameter that is not the model's")
    if clip_norm is not None and not 0 < clip_norm < math.inf:
        raise Unsupported(f"clip_norm is {clip_norm}, and must be above 0; pass None for no clipping")
    if scheduler is None:
        return
    kind = type(scheduler).__name__
    if not (isinstance(scheduler, LRScheduler | ReduceLROnPlateau) or hasattr(scheduler, "step_update")):
        raise Unsupported(f"scheduler is a {kind}, and must be one of PyTorch's or timm's; `shoal.join` takes any")
    if not any(scheduler.optimizer is optimizer for optimizer in optimizers):
        raise Unsupported(f"the {kind} belongs to another optimizer")
    if isinstance(scheduler, ReduceLROnPlateau) and not has_validation:
        raise Unsupported(f"{kind} follows the validation, so it needs a validation set")


def dry_run(
    objective: Objective,
    state: TrainingState,
    training: BatchSource,
    validation: BatchSource | None,
    schedule: Schedule,
) -> None:
    """Computes a few shards, and leaves the state as it was.

    Errors of the loss itself are ignored. The run raises them again, and can tell whether every worker has them.
    """
    shard_rows = schedule.shard_size(1, 0)
    last_batch = schedule.step_rows(schedule.epoch_steps)
    has_batch_norm = any(isinstance(module, nn.modules.batchnorm._BatchNorm) for _, module in state.submodules())

    def compute(rows: list[int]) -> tuple[float, float | None]:
        with _undone(state):
            loss, weight = objective.mean_loss(to_device(training.load_once(rows, 0), objective.device))
            if weight is not None and not 0 <= weight < math.inf:
                raise Unsupported(f"loss gives the weight {weight}, which must be finite and at least 0")
            if weight != 0 and not loss.requires_grad:
                raise Unsupported("the loss has no gradient for any parameter of the optimizer")
        return to_float(loss), weight

    try:
        _, weight = compute(list(range(shard_rows)))
        # An accuracy is at most 1, or 100 as a percentage.
        if weight is not None and weight <= 100:
            rows = list(range(min(2, training.row_count)))
            _check_weight_adds_up(compute(rows)[1], compute(rows * REPEATS)[1], weight)
        if has_batch_norm and min(last_batch, schedule.batch_size) < 2 * schedule.shards:
            compute([0])
    except Unsupported:
        raise
    except Exception as error:
        # PyTorch raises a plain ValueError for this, so only its text identifies it.
        if "more than 1 value per channel" in str(error):
            why = "BatchNorm sees one shard at a time, and a shard of some batch would have a single row"
            raise Unsupported(f"{why}; change batch_size or shards") from error
        return
    if validation:
        # A mistake in a metric would otherwise show only after an epoch.
        batch = to_device(validation.load(list(range(min(shard_rows, validation.row_count))), 0), objective.device)
        with _undone(state), evaluating(state):
            objective.validate(batch)


def _check_weight_adds_up(once: float | None, repeated: float | None, of_shard: float) -> None:
    looks_like_a_mean = bool(once and repeated and repeated < once * REPEATS / 2) or (0 < of_shard < 1 and not once)
    if looks_like_a_mean:
        raise Unsupported(
            "loss gives a pair whose second value does not grow with the batch, so it is no (sum, weight); "
            "return the loss alone, and put an accuracy in `metrics`"
        )


@contextlib.contextmanager
def _undone(state: TrainingState) -> Iterator[None]:
    guard = PassGuard(state, state.parameters(), GuardSettings(()), is_careful=True)
    try:
        yield
        guard.end_shard()
    finally:
        guard.restore()
