"""A tensor's raw bytes, in row-major order, wherever the tensor is and whatever its strides."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from shoal._native import hash_bytes

# The safetensors format's name for each type that a state may hold.
DTYPE_NAMES = {
    torch.bool: "BOOL",
    torch.uint8: "U8",
    torch.int8: "I8",
    torch.int16: "I16",
    torch.uint16: "U16",
    torch.int32: "I32",
    torch.uint32: "U32",
    torch.int64: "I64",
    torch.uint64: "U64",
    torch.float8_e4m3fn: "F8_E4M3",
    torch.float8_e5m2: "F8_E5M2",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.float32: "F32",
    torch.float64: "F64",
    torch.complex64: "C64",
}
DTYPES = {name: dtype for dtype, name in DTYPE_NAMES.items()}


def is_in_host_order(tensor: Tensor) -> bool:
    """Says whether `to_bytes` returns the tensor's own memory, and not a copy."""
    return tensor.is_cpu and tensor.is_contiguous()


def to_bytes(tensor: Tensor) -> NDArray[Any]:
    values = tensor.detach().cpu().contiguous()
    return values.as_strided((values.numel(),), (1,)).view(torch.uint8).numpy()


def hash_tensor(tensor: Tensor) -> str:
    return hash_bytes(to_bytes(tensor))


def checksum(tensor: Tensor) -> str:
    """Returns a value that changes when the tensor does. Unlike `hash_tensor`, it copies nothing from a GPU."""
    if tensor.is_cpu:
        return hash_tensor(tensor)
    words = {1: torch.uint8, 2: torch.int16}.get(tensor.element_size(), torch.int32)
    return str(tensor.detach().reshape(-1).contiguous().view(words).sum().item())
