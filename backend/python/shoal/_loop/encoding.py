"""Turns plain Python values into JSON and named tensors, and back. Decoding runs no code that the data names.

Every JSON object is a tag with one key, so that tuples, integer keys and infinities come back as they were.
"""

import base64
import json
import math
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from shoal._loop.tensors import DTYPE_NAMES, DTYPES
from shoal.errors import Unsupported

MAX_DEPTH = 64
_SEQUENCES = {"tuple": tuple, "size": torch.Size, "set": set, "frozenset": frozenset}
_SEQUENCE_TAGS: dict[type, str] = {kind: tag for tag, kind in _SEQUENCES.items()}
_MAPPING_TAGS: dict[type, str] = {dict: "dict", OrderedDict: "ordered", Counter: "counter", defaultdict: "default"}
# A `defaultdict` can be stored if it makes its values with one of these.
_FACTORIES = {kind.__name__: kind for kind in (int, float, list, dict, set)}


class Encoder:
    """Collects the tensors of the values that it encodes. `path` says where a value is, and names its tensors."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}

    def encode(self, value: Any, path: str, depth: int = 0) -> Any:
        kind = type(value)
        if value is None or kind is int or kind is str or kind is bool:
            return value
        if kind is float:
            return value if math.isfinite(value) else {"float": repr(value)}
        if kind is Tensor or isinstance(value, Tensor):
            return {"tensor": self._add_tensor(value, path)}
        if depth == MAX_DEPTH:
            raise Unsupported(f"{path[:100]} is nested more than {MAX_DEPTH} deep, or contains itself")
        if kind in _MAPPING_TAGS:
            return self._encode_mapping(value, path, depth + 1)
        if kind is list or kind is deque or kind in _SEQUENCE_TAGS:
            ordered = sorted(value, key=repr) if kind is set or kind is frozenset else value
            items = [self.encode(item, f"{path}.{index}", depth + 1) for index, item in enumerate(ordered)]
            if kind is deque:
                return {"deque": [items, value.maxlen]}
            return items if kind is list else {_SEQUENCE_TAGS[kind]: items}
        if kind is bytes:
            return {"bytes": base64.b64encode(value).decode()}
        if kind is torch.dtype and value in DTYPE_NAMES:
            return {"dtype": DTYPE_NAMES[value]}
        if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biuf":
            name = self._add_tensor(torch.from_numpy(np.array(value)), path)
            return {"array" if kind is np.ndarray else "scalar": name}
        raise Unsupported(
            f"{path} is a {kind.__name__}, which cannot be stored; use tensors, numbers, strings, and lists, tuples, "
            "sets and dicts of them, or give the object an entry of its own, with state_dict and load_state_dict"
        )

    def _encode_mapping(self, value: Any, path: str, depth: int) -> Any:
        items = [
            [self.encode(key, path, depth), self.encode(item, f"{path}.{key}", depth)] for key, item in value.items()
        ]
        if type(value) is not defaultdict:
            return {_MAPPING_TAGS[type(value)]: items}
        factory = value.default_factory
        if factory is None or factory not in _FACTORIES.values():
            raise Unsupported(f"{path} is a defaultdict with a factory of its own, which cannot be stored; use a dict")
        return {"default": [factory.__name__, items]}

    def _add_tensor(self, tensor: Tensor, name: str) -> str:
        if nn.parameter.is_lazy(tensor) or tensor.is_meta:
            raise Unsupported(f"{name} is not a tensor with values; a lazy module needs one forward pass first")
        if tensor.layout != torch.strided:
            raise Unsupported(f"{name} is sparse, which cannot be stored; if it is constant, make it a plain attribute")
        if tensor.dtype not in DTYPE_NAMES or type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
            raise Unsupported(f"{name} is a {type(tensor).__name__} of {tensor.dtype}, which cannot be stored")
        # The keys "a.b" and "a", with "b" inside it, have the same path.
        while name in self.tensors:
            name += "'"
        self.tensors[name] = tensor
        return name


def decode(value: Any, tensors: Mapping[str, Tensor]) -> Any:
    if isinstance(value, list):
        return [decode(item, tensors) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    match tag:
        case "tensor":
            return tensors[content]
        case "float":
            return float(content)
        case "dict":
            return dict(decode(content, tensors))
        case "ordered":
            return OrderedDict(decode(content, tensors))
        case "counter":
            return Counter(dict(decode(content, tensors)))
        case "default":
            return defaultdict(_FACTORIES[content[0]], decode(content[1], tensors))
        case "deque":
            return deque(decode(content[0], tensors), content[1])
        case "bytes":
            return base64.b64decode(content)
        case "dtype":
            return DTYPES[content]
        case "array":
            return tensors[content].numpy()
        case "scalar":
            return tensors[content].numpy()[()]
    return _SEQUENCES[tag](decode(content, tensors))


def pack(value: Any, path: str) -> bytes:
    """Returns the value and a copy of its tensors as one string of bytes."""
    encoder = Encoder()
    structure = json.dumps(encoder.encode(value, path)).encode()
    tensors = {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in encoder.tensors.items()
    }
    return len(structure).to_bytes(8) + structure + safetensors.torch.save(tensors)


def unpack(packed: bytes) -> Any:
    """Returns what `pack` was given, with its tensors on the CPU."""
    end = 8 + int.from_bytes(packed[:8])
    return decode(json.loads(packed[8:end]), safetensors.torch.load(packed[end:]))


def pack_as_text(value: Any, path: str) -> str:
    return base64.b64encode(pack(value, path)).decode()


def unpack_text(text: str) -> Any:
    return unpack(base64.b64decode(text))
