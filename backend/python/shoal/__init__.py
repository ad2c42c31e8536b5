"""Elastic training of PyTorch models with `fit`, and a `Client` for a Shoal server."""

import importlib
from typing import TYPE_CHECKING, Any

from shoal import _local  # noqa: F401 (notes the working directory before a script changes it)
from shoal._native import __version__, row_order
from shoal.errors import Mismatch, Refused, RunFailed, Unsupported

if TYPE_CHECKING:
    from shoal._ending import Result
    from shoal._fit import fit
    from shoal.client import Client

__all__ = ["Client", "Mismatch", "Refused", "Result", "RunFailed", "Unsupported", "__version__", "fit", "row_order"]

# Imported when first used, so that the command and the client need no PyTorch.
_MODULES = {"fit": "_fit", "Result": "_ending", "Client": "client"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'shoal' has no attribute {name!r}")
    return getattr(importlib.import_module(f"shoal.{_MODULES[name]}"), name)
