"""Sorts a model's tensors by what training does to them, and refuses what Shoal could not train as PyTorch would."""

import copy
import warnings
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.optim import SGD, Adam, AdamW, Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from shoal.client import Json
from shoal.errors import Unsupported

MOST_RATES = 50_000_000


@dataclass(frozen=True)
class Anatomy:
    # Each tensor under its first name, and for each further name of a tied one, that first name.
    tensors: dict[str, Tensor]
    aliases: dict[str, str]
    # The names of what is trained, by the index of its group in the optimizer.
    groups: dict[int, list[str]]
    statistics: list[str]
    counters: list[str]

    @property
    def trained(self) -> list[str]:
        return [name for names in self.groups.values() for name in names]


def dissect(model: nn.Module, optimizer: Optimizer) -> Anatomy:
    names: dict[int, str] = {}
    state = model.state_dict(keep_vars=True)
    for name, tensor in state.items():
        if not isinstance(tensor, Tensor) or nn.parameter.is_lazy(tensor):
            raise Unsupported(f"{name} is not a tensor with values; a lazy module needs one forward pass first")
        names.setdefault(id(tensor), name)

    groups = {}
    for index, group in enumerate(optimizer.param_groups):
        if any(id(parameter) not in names for parameter in group["params"]):
            raise Unsupported(f"the optimizer's group {index} has a parameter that is not the model's")
        if members := [names[id(each)] for each in group["params"] if each.requires_grad and each.numel()]:
            groups[index] = list(dict.fromkeys(members))
    if not groups:
        raise Unsupported("the optimizer has no parameter that requires a gradient")

    statistics, counters = [], []
    for name, module in model.named_modules():
        if isinstance(module, nn.SyncBatchNorm | nn.parallel.DistributedDataParallel | nn.DataParallel):
            raise Unsupported(f"{name or 'the model'} is a {type(module).__name__}; give Shoal the plain module")
        if isinstance(module, nn.Embedding | nn.EmbeddingBag) and module.sparse:
            raise Unsupported(f"{name} has sparse gradients; use sparse=False")
        if isinstance(module, _NormBase) and module.track_running_stats and module.training:
            statistics += [names[id(module.running_mean)], names[id(module.running_var)]]
            if not isinstance(module, nn.modules.instancenorm._InstanceNorm):
                counters.append(names[id(module.num_batches_tracked)])

    aliases = {name: names[id(tensor)] for name, tensor in state.items() if names[id(tensor)] != name}
    anatomy = Anatomy({name: state[name] for name in names.values()}, aliases, groups, statistics, counters)
    for name in anatomy.trained + statistics:
        if state[name].dtype != torch.float32:
            raise Unsupported(
                f"{name} is {state[name].dtype}; what is trained must be float32, with `autocast` for speed"
            )
    return anatomy


def rule_of(optimizer: Optimizer, index: int, lr: float) -> Json:
    """A group's settings, as a spec's `optimizer`."""
    group = optimizer.param_groups[index]
    if type(optimizer) not in (SGD, Adam, AdamW):
        raise Unsupported(f"the optimizer is {type(optimizer).__name__}, and Shoal has SGD, Adam and AdamW")
    if any(optimizer.state.values()):
        raise Unsupported("the optimizer has the state of earlier steps, and Shoal starts it anew")
    for option in ("amsgrad", "maximize", "differentiable"):
        if group.get(option):
            raise Unsupported(f"the optimizer's {option}=True is not supported")
    rule = {"lr": lr, "weight_decay": float(group["weight_decay"])}
    if type(optimizer) is SGD:
        return rule | {"type": "sgd"} | {key: group[key] for key in ("momentum", "dampening", "nesterov")}
    kind = "adamw" if type(optimizer) is AdamW or group.get("decoupled_weight_decay") else "adam"
    return rule | {"type": kind, "betas": [float(beta) for beta in group["betas"]], "eps": group["eps"]}


def rates_of(optimizer: Optimizer, scheduler: LRScheduler | None, steps: int) -> Tensor:
    """(steps, groups), from a copy of the scheduler that is stepped after each. A single row without one."""
    if scheduler is None:
        return torch.tensor([[float(group["lr"]) for group in optimizer.param_groups]], dtype=torch.float64)
    kind = type(scheduler).__name__
    if isinstance(scheduler, ReduceLROnPlateau):
        raise Unsupported(f"{kind} follows a metric, and a scheduler must follow the step alone")
    if scheduler.optimizer is not optimizer:
        raise Unsupported(f"the {kind} belongs to another optimizer")
    if steps * len(optimizer.param_groups) > MOST_RATES:
        raise Unsupported(f"a scheduler may set {MOST_RATES:,} rates, and the run has {steps:,} steps")

    shared: dict[int, Any] = {id(each): each for group in optimizer.param_groups for each in group["params"]}
    scheduler = copy.deepcopy(scheduler, shared)
    groups, rates = scheduler.optimizer.param_groups, list[list[float]]()
    others = [{key: value for key, value in group.items() if key not in ("params", "lr")} for group in groups]
    with warnings.catch_warnings(action="ignore"):  # about stepping it without the optimizer
        for step in range(steps):
            if step:
                scheduler.step()
            rates.append([float(group["lr"]) for group in groups])
            for group, before in zip(groups, others, strict=True):
                if changed := [key for key, value in before.items() if group[key] != value]:
                    hint = "; give it cycle_momentum=False" if hasattr(scheduler, "cycle_momentum") else ""
                    raise Unsupported(f"{kind} changes {changed[0]}, and a scheduler may set only the rate{hint}")
    return torch.tensor(rates, dtype=torch.float64)
