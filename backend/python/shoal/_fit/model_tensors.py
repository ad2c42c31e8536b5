"""Sorts a model's tensors by what training does to them, and refuses what Shoal could not train as PyTorch would."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.optim import Optimizer

from shoal.errors import Unsupported


@dataclass(frozen=True)
class ModelTensors:
    """A model's tensors. A tied tensor has several names in the state dict, and the first is its canonical name."""

    # Every tensor, by its canonical name.
    by_name: dict[str, Tensor]
    # The canonical name for each other name of a tied tensor.
    aliases: dict[str, str]
    # The names of the trained parameters, by the index of their group in the optimizer.
    groups: dict[int, list[str]]
    # The names of the normalization layers' `running_mean` and `running_var`.
    statistics: list[str]
    # The names of their `num_batches_tracked`.
    counters: list[str]

    @property
    def trained(self) -> list[str]:
        """The names of the trained parameters, in their order in the flat buffer."""
        return [name for names in self.groups.values() for name in names]


def classify_tensors(model: nn.Module, optimizer: Optimizer) -> ModelTensors:
    state = model.state_dict(keep_vars=True)
    # This maps each tensor's id to its canonical name.
    names: dict[int, str] = {}
    for name, tensor in state.items():
        if not isinstance(tensor, Tensor) or nn.parameter.is_lazy(tensor):
            raise Unsupported(f"{name} is not a tensor with values; a lazy module needs one forward pass first")
        names.setdefault(id(tensor), name)

    groups = {}
    for index, group in enumerate(optimizer.param_groups):
        if any(id(parameter) not in names for parameter in group["params"]):
            raise Unsupported(f"the optimizer's group {index} has a parameter that is not the model's")
        trained = [names[id(each)] for each in group["params"] if each.requires_grad and each.numel()]
        if trained:
            groups[index] = list(dict.fromkeys(trained))
    if not groups:
        raise Unsupported("the optimizer has no parameter that requires a gradient")

    statistics = []
    counters = []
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
    tensors = ModelTensors({name: state[name] for name in names.values()}, aliases, groups, statistics, counters)
    for name in tensors.trained + statistics:
        dtype = state[name].dtype
        if dtype != torch.float32:
            raise Unsupported(f"{name} is {dtype}; what is trained must be float32, with `autocast` for speed")
    return tensors
