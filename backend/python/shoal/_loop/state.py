"""The script's `state`: everything that a replica must hold to go on with the run."""

import json
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.optim import LBFGS, Optimizer

from shoal._loop.encoding import Encoder, decode, pack_as_text, unpack_text
from shoal.client import Json
from shoal.errors import Mismatch, Unsupported

# The entry whose `state_dict` is the run's `model.safetensors`.
MODEL_ENTRY = "model"
_WRAPPERS = (nn.SyncBatchNorm, nn.parallel.DistributedDataParallel, nn.DataParallel)


@dataclass(frozen=True)
class Snapshot:
    """A state as tensors and JSON. The tensors are the live ones, so it holds only until the script goes on."""

    # The JSON of each entry, in which names stand for tensors.
    values: dict[str, str]
    # These are in the order of their names.
    tensors: dict[str, Tensor]
    # The names of the tensors that belong in the run's `model.safetensors`.
    weights: frozenset[str]


class Stateful(Protocol):
    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> None: ...


class TrainingState:
    def __init__(self, entries: Mapping[str, Any] | None = None) -> None:
        """Without `entries`, call `define` before the run's steps."""
        if entries is not None:
            self.define(entries)

    def define(self, entries: Mapping[str, Any], records: Stateful | None = None) -> None:
        """A joiner takes over `records` too, but replicas do not compare them, so they may hold times and paths."""
        _check_entries(entries)
        self.entries = dict(entries)
        self.records = records
        # The facts about the settings that a fork has put in force. Without them, those of the run's origin are.
        self.forks_settings: dict[str, str] | None = None
        self.modules = {name: entry for name, entry in entries.items() if isinstance(entry, nn.Module)}
        self.optimizers = {name: entry for name, entry in entries.items() if hasattr(entry, "param_groups")}
        # The entries that are neither, such as schedulers and dicts of plain values.
        self.others = {name: entry for name, entry in entries.items() if name not in self.modules | self.optimizers}
        scalers = [entry for entry in entries.values() if isinstance(entry, torch.amp.GradScaler)]
        self.scaler = next((scaler for scaler in scalers if scaler.is_enabled()), None)
        self._exported = [MODEL_ENTRY] if MODEL_ENTRY in self.modules else list(self.modules)
        self.capture()
        self._check_modules()

    def prefix(self, entry: str) -> str:
        """Returns what the names of a module's tensors start with. One exported module keeps its own names."""
        if entry not in self._exported:
            return f"{entry}:"
        return "" if len(self._exported) == 1 else f"{entry}."

    def schedulers(self) -> dict[str, Any]:
        """Returns the entries that steer an optimizer, each without a wrapper such as Accelerate's."""
        unwrapped = ((name, getattr(entry, "scheduler", entry)) for name, entry in self.others.items())
        return {name: each for name, each in unwrapped if hasattr(each, "optimizer") and hasattr(each, "state_dict")}

    def submodules(self) -> Iterator[tuple[str, nn.Module]]:
        """Yields every module, with what the names of its own tensors start with."""
        for entry, root in self.modules.items():
            prefix = self.prefix(entry)
            for name, module in root.named_modules():
                yield f"{prefix}{name}." if name else prefix, module

    def parameters(self) -> dict[str, Tensor]:
        """Returns each parameter once, under its first name."""
        named = {}
        for prefix, module in self.submodules():
            for name, parameter in module._parameters.items():
                if parameter is not None and id(parameter) not in named:
                    named[id(parameter)] = (prefix + name, parameter)
        return dict(named.values()) | self._parameters_outside_modules(named.keys())

    def _parameters_outside_modules(self, known: Set[int]) -> dict[str, Any]:
        found: dict[int, tuple[str, Tensor]] = {}
        for entry, optimizer in self.optimizers.items():
            for index, parameter in enumerate(optimized_parameters(optimizer)):
                if id(parameter) not in known:
                    found.setdefault(id(parameter), (f"{entry}:parameter.{index}", parameter))
        return dict(found.values())

    def device(self) -> torch.device:
        """Returns the GPU that the parameters are on, or else the CPU."""
        return next((each.device for each in self.parameters().values() if not each.is_cpu), torch.device("cpu"))

    def capture(self) -> Snapshot:
        encoder = Encoder()
        values = {}
        weights: set[str] = set()
        for name, entry in self.entries.items():
            if name not in self.modules:
                values[name] = json.dumps(_encode_entry(encoder, name, entry))
                continue
            prefix = self.prefix(name)
            known = len(encoder.tensors)
            stored = {key: encoder.encode(value, prefix + key) for key, value in entry.state_dict().items()}
            if name in self._exported:
                weights.update(list(encoder.tensors)[known:])
            others = {key: encoder.encode(value, prefix + key) for key, value in _non_persistent_buffers(entry)}
            values[name] = json.dumps([stored, others])
        if self.optimizers:
            in_modules = {id(each) for module in self.modules.values() for each in module.parameters()}
            for name, parameter in self._parameters_outside_modules(in_modules).items():
                encoder.encode(parameter, name)
        return Snapshot(values, dict(sorted(encoder.tensors.items())), frozenset(weights))

    def capture_plain_values(self) -> dict[str, Any]:
        """Returns the values of the entries other than modules and optimizers, which is quick."""
        encoder = Encoder()
        return {name: _encode_entry(encoder, name, entry) for name, entry in self.others.items()}

    def flags(self, snapshot: Snapshot) -> str:
        """Returns what a joiner takes over, and replicas do not compare."""
        tensors = snapshot.tensors.items()
        flags: Json = {
            "training": [module.training for _, module in self.submodules()],
            "requires_grad": [parameter.requires_grad for parameter in self.parameters().values()],
            "strides": {name: tensor.stride() for name, tensor in tensors if not tensor.is_contiguous()},
            "on_gpu": [name for name, tensor in tensors if not tensor.is_cpu],
        }
        if self.forks_settings:
            flags["settings"] = self.forks_settings
        if self.records:
            flags["records"] = pack_as_text(self.records.state_dict(), "the trainer's state")
        return json.dumps(flags, separators=(",", ":"))

    def restore(self, values: Mapping[str, str], flags: Json, tensors: Mapping[str, Tensor]) -> None:
        """Loads a state. Those of `tensors` that are not this state's own live ones become part of it."""
        self.restore_records(flags)
        self.forks_settings = flags.get("settings")
        for name, entry in self.entries.items():
            value = json.loads(values[name])
            try:
                if name in self.modules:
                    stored, others = ({key: decode(item, tensors) for key, item in part.items()} for part in value)
                    _restore_module(entry, stored, others)
                elif isinstance(entry, Tensor):
                    entry.detach().copy_(decode(value, tensors))
                elif not hasattr(entry, "state_dict"):
                    entry.clear()
                    entry.update(decode(value, tensors))
                else:
                    _restore_object(entry, decode(value, tensors))
            except (KeyError, RuntimeError, ValueError) as error:
                raise Mismatch(
                    f"the script differs from its run, whose state[{name!r}] it cannot load: {error}"
                ) from error
        for (_, module), training in zip(self.submodules(), flags["training"], strict=False):
            module.training = training
        for parameter, requires_grad in zip(self.parameters().values(), flags["requires_grad"], strict=False):
            parameter.requires_grad_(requires_grad)

    def restore_records(self, flags: Json) -> None:
        if self.records:
            self.records.load_state_dict(unpack_text(flags["records"]))

    def _check_modules(self) -> None:
        for prefix, module in self.submodules():
            name = prefix.rstrip(".:") or "the model"
            if isinstance(module, _WRAPPERS):
                raise Unsupported(f"{name} is a {type(module).__name__}; give Shoal the plain module")
            if isinstance(module, nn.Embedding | nn.EmbeddingBag) and module.sparse:
                raise Unsupported(f"{name} has sparse gradients; use sparse=False")
        trained = {name: each for name, each in self.parameters().items() if each.requires_grad}
        if not trained and not any(map(optimized_parameters, self.optimizers.values())):
            raise Unsupported("state has no parameter to train; it needs the model and its optimizer")
        for name, parameter in trained.items():
            if not (parameter.is_cpu or parameter.is_cuda):
                raise Unsupported(f"{name} is on {parameter.device}, and Shoal trains on cpu and cuda; move the model")
            if parameter.dtype not in (torch.float32, torch.bfloat16, torch.float16):
                raise Unsupported(f"{name} is {parameter.dtype}, and gradients are summed as float32; call .float()")


def optimized_parameters(optimizer: Any) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _check_entries(entries: Mapping[str, Any]) -> None:
    if not isinstance(entries, Mapping) or not all(isinstance(name, str) for name in entries):
        raise Unsupported(
            'state must be a dict with names as its keys, such as {"model": model, "optimizer": optimizer}'
        )
    for name, entry in entries.items():
        has_methods = hasattr(entry, "state_dict") and hasattr(entry, "load_state_dict")
        if not (has_methods or isinstance(entry, dict | Tensor)):
            raise Unsupported(
                f"state[{name!r}] is a {type(entry).__name__}, and must have state_dict and load_state_dict, or be a "
                'dict; put plain values in a dict of their own, as in {"progress": {"best": 0.0}}'
            )
        if isinstance(entry, LBFGS):
            raise Unsupported(f"state[{name!r}] is an LBFGS, which needs a closure; use an optimizer that takes none")


def _encode_entry(encoder: Encoder, name: str, entry: Any) -> Any:
    if not hasattr(entry, "state_dict"):
        return encoder.encode(entry, f"{name}:")
    state = entry.state_dict()
    if type(state) is dict:
        # A scheduler's keys are in the order in which its attributes were first set, which loading does not restore.
        state = dict(sorted(state.items(), key=lambda item: str(item[0])))
    return encoder.encode(state, f"{name}:")


def _non_persistent_buffers(root: nn.Module) -> Iterator[tuple[str, Tensor | None]]:
    for prefix, module in root.named_modules():
        for name in sorted(module._non_persistent_buffers_set):
            yield f"{prefix}.{name}" if prefix else name, module._buffers.get(name)


def _restore_module(root: nn.Module, stored: dict[str, Any], non_persistent: dict[str, Any]) -> None:
    # A buffer may have been given another shape since the script started, which `load_state_dict` would refuse.
    for prefix, module in root.named_modules():
        for name, live in module._buffers.items():
            key = f"{prefix}.{name}" if prefix else name
            buffer = non_persistent.get(key, stored.get(key, live))
            if buffer is None or live is None or (buffer.shape, buffer.dtype) != (live.shape, live.dtype):
                module._buffers[name] = buffer
    with_versions: Any = OrderedDict(stored)
    with_versions._metadata = getattr(root.state_dict(), "_metadata", None)
    root.load_state_dict(with_versions)


def _restore_object(entry: Any, state: Any) -> None:
    entry.load_state_dict(state)
    if not isinstance(entry, Optimizer) or not isinstance(state.get("state"), dict):
        return
    # `load_state_dict` casts an optimizer's state to its parameter's type.
    for index, parameter in enumerate(optimized_parameters(entry)):
        for key, stored in state["state"].get(index, {}).items():
            loaded = entry.state[parameter].get(key)
            if isinstance(stored, Tensor) and isinstance(loaded, Tensor) and loaded.dtype != stored.dtype:
                entry.state[parameter][key] = stored.to(loaded.device)
