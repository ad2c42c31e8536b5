"""Translates a PyTorch optimizer and its scheduler into the settings and learning rates that the server applies."""

import copy
import warnings
from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from shoal.client import Json
from shoal.errors import Unsupported

MAX_SCHEDULED_RATES = 50_000_000


def group_spec(optimizer: Optimizer, index: int, lr: float) -> Json:
    """Returns the settings of one parameter group, in the form of a spec's `optimizer`."""
    group = optimizer.param_groups[index]
    if type(optimizer) not in (SGD, Adam, AdamW):
        raise Unsupported(f"the optimizer is {type(optimizer).__name__}, and Shoal has SGD, Adam and AdamW")
    if any(optimizer.state.values()):
        raise Unsupported("the optimizer has the state of earlier steps, and Shoal starts it anew")
    for option in ("amsgrad", "maximize", "differentiable"):
        if group.get(option):
            raise Unsupported(f"the optimizer's {option}=True is not supported")
    spec = {"lr": lr, "weight_decay": float(group["weight_decay"])}
    if type(optimizer) is SGD:
        return spec | {"type": "sgd"} | {key: group[key] for key in ("momentum", "dampening", "nesterov")}
    kind = "adamw" if type(optimizer) is AdamW or group.get("decoupled_weight_decay") else "adam"
    return spec | {"type": kind, "betas": [float(beta) for beta in group["betas"]], "eps": group["eps"]}


def learning_rates(optimizer: Optimizer, scheduler: LRScheduler | None, steps: int) -> Tensor:
    """Returns the rates with the shape (steps, groups), by stepping a copy of the scheduler.

    Without a scheduler the rates are constant, and the result has a single row.
    """
    if scheduler is None:
        return torch.tensor([[float(group["lr"]) for group in optimizer.param_groups]], dtype=torch.float64)
    kind = type(scheduler).__name__
    if isinstance(scheduler, ReduceLROnPlateau):
        raise Unsupported(f"{kind} follows a metric, and a scheduler must follow the step alone")
    if scheduler.optimizer is not optimizer:
        raise Unsupported(f"the {kind} belongs to another optimizer")
    if steps * len(optimizer.param_groups) > MAX_SCHEDULED_RATES:
        raise Unsupported(f"a scheduler may set {MAX_SCHEDULED_RATES:,} rates, and the run has {steps:,} steps")

    # With the parameters in its memo, deepcopy shares them and does not copy them.
    memo: dict[int, Any] = {id(each): each for group in optimizer.param_groups for each in group["params"]}
    scheduler = copy.deepcopy(scheduler, memo)
    groups = scheduler.optimizer.param_groups
    fixed_settings = [{key: value for key, value in group.items() if key not in ("params", "lr")} for group in groups]
    rates: list[list[float]] = []
    # PyTorch warns when a scheduler steps although its optimizer has not.
    with warnings.catch_warnings(action="ignore"):
        for step in range(steps):
            if step:
                scheduler.step()
            rates.append([float(group["lr"]) for group in groups])
            for group, settings in zip(groups, fixed_settings, strict=True):
                if changed := [key for key, value in settings.items() if group[key] != value]:
                    hint = "; give it cycle_momentum=False" if hasattr(scheduler, "cycle_momentum") else ""
                    raise Unsupported(f"{kind} changes {changed[0]}, and a scheduler may set only the rate{hint}")
    return torch.tensor(rates, dtype=torch.float64)
