"""Elastic training of PyTorch models with `fit`, and a `Client` for a Shoal server.

`client` and `errors` are the public modules, and `_native` is the Rust extension. To follow a training script, start
at `_fit/train.py`. The modules beside this file are those that do not depend on how the script computes its gradients:
`_connection` finds or starts a server, `_session` takes part in a run, `_batches` loads rows, and `_result` collects
the final weights.
"""

import importlib
from typing import TYPE_CHECKING, Any

from shoal import _local_server  # noqa: F401 (records the working directory before a script changes it)
from shoal._native import __version__, row_order
from shoal.errors import Mismatch, Refused, RunFailed, Unsupported

if TYPE_CHECKING:
    from shoal._fit import fit
    from shoal._result import Result
    from shoal.client import Client

__all__ = ["Client", "Mismatch", "Refused", "Result", "RunFailed", "Unsupported", "__version__", "fit", "row_order"]

# These names are imported on first use, so that the command and the client work without PyTorch.
_LAZY_MODULES = {"fit": "_fit", "Result": "_result", "Client": "client"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'shoal' has no attribute {name!r}")
    return getattr(importlib.import_module(f"shoal.{_LAZY_MODULES[name]}"), name)
