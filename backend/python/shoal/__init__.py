"""Elastic training of PyTorch models with `join` and `fit`, and a `Client` for a Shoal server.

`client` and `errors` are the public modules, and `_native` is the Rust extension. To follow a training script, start at
`_loop/run.py`. `_fit` is a ready-made loop on that. The modules beside this file do not need PyTorch: `_connection`
finds or starts a server, `_session` makes a script's requests to it, and `_launch` is `shoal launch`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from shoal import _local_server  # noqa: F401 (records the working directory before a script changes it)
from shoal._native import __version__, row_order
from shoal.errors import Mismatch, Refused, RunFailed, Unsupported

if TYPE_CHECKING:
    from shoal._fit import fit
    from shoal._loop import Run, Step, join
    from shoal._result import Result
    from shoal.client import Client

__all__ = [
    "Client",
    "Mismatch",
    "Refused",
    "Result",
    "Run",
    "RunFailed",
    "Step",
    "Unsupported",
    "__version__",
    "fit",
    "join",
    "row_order",
]

# These names are imported on first use, so that the command and the client work without PyTorch.
_LAZY_MODULES = {
    "join": "_loop",
    "Run": "_loop",
    "Step": "_loop",
    "fit": "_fit",
    "Result": "_result",
    "Client": "client",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'shoal' has no attribute {name!r}")
    return getattr(importlib.import_module(f"shoal.{_LAZY_MODULES[name]}"), name)
