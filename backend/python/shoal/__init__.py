"""Elastic training of PyTorch models with `fit`, and a `Client` for a Shoal server."""

import importlib
from typing import TYPE_CHECKING, Any

from shoal._native import __version__, row_order
from shoal.errors import Mismatch, Refused, RunFailed, Unsupported

if TYPE_CHECKING:
    from shoal._fit import Result, fit
    from shoal.client import Client

__all__ = ["Client", "Mismatch", "Refused", "Result", "RunFailed", "Unsupported", "__version__", "fit", "row_order"]

# Imported when first used, so that the command and the client need no PyTorch.
_MODULES = {"fit": "_fit", "Result": "_fit", "Client": "client"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'shoal' has no attribute {name!r}")
    return getattr(importlib.import_module(f"shoal.{_MODULES[name]}"), name)
