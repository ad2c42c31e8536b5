"""Loads the state of a run whose optimizer ran on the server, as `fit` had it with checkpoints of format 1.

The server converts those files to the model's tensors, and one tensor for each parameter and vector of the optimizer.
"""

import warnings
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.optim import SGD, Adam, AdamW
from torch.optim.lr_scheduler import LRScheduler

from shoal._loop.state import TrainingState
from shoal.client import Json
from shoal.errors import Mismatch

ENTRY = "format_1"
# The key in PyTorch's state of each of the server's vectors, in their order.
_STATE_KEYS = {SGD: ["momentum_buffer"], Adam: ["exp_avg", "exp_avg_sq"], AdamW: ["exp_avg", "exp_avg_sq"]}


def is_format_1(index: Json) -> bool:
    return list(index["values"]) == [ENTRY]


def check_optimizer(state: TrainingState, manifest: Json) -> None:
    """Raises a Mismatch unless the script has the one optimizer that the run began with."""
    expected = manifest["groups"][0]["optimizer"]["type"]
    kinds = [type(optimizer) for optimizer in state.optimizers.values()]
    if kinds not in ([[SGD]] if expected == "sgd" else [[Adam], [AdamW]]):
        raise Mismatch(f"the script differs from its run, whose optimizer is {expected}")


def restore(state: TrainingState, index: Json, tensors: Mapping[str, Tensor]) -> None:
    """The model's own tensors have been received in place. This must be the first state that the script loads."""
    step = int(index["values"][ENTRY])
    (optimizer,) = state.optimizers.values()
    keys = _STATE_KEYS[type(optimizer)]
    for name, parameter in state.parameters().items():
        if f"{ENTRY}:0:{name}" in tensors:
            vectors = {key: tensors[f"{ENTRY}:{number}:{name}"] for number, key in enumerate(keys)}
            counter = {} if type(optimizer) is SGD else {"step": torch.tensor(float(step))}
            optimizer.state[parameter] = counter | {
                key: torch.empty_like(parameter).copy_(vector) for key, vector in vectors.items()
            }
    # This moves each counter to the device that the optimizer wants it on.
    optimizer.load_state_dict(optimizer.state_dict())
    for scheduler in state.entries.values():
        if isinstance(scheduler, LRScheduler):
            # PyTorch warns when a scheduler steps although its optimizer has not.
            with warnings.catch_warnings(action="ignore"):
                for _ in range(step - scheduler.last_epoch):
                    scheduler.step()
