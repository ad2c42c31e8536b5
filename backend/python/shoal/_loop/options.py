"""Checks the arguments of `join`, `steps` and `fit`, before a run exists."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from shoal import _local_server
from shoal.client import Json
from shoal.errors import Unsupported

# The keys of a spec that the script's own arguments and objects set.
RESERVED_SPEC_KEYS = {"batch_size", "shards", "epochs", "seed", "optimizer", "model", "id"}
# A metric is better when it is lower if one of the words of its name matches this.
LOWER_IS_BETTER = re.compile(r".*loss|err|error|ppl|perplexity|nll|bpc|r?mse|mae|mape|wer|cer|fid")
# Anyone who can read a run can read its `params`, so those with such a name are masked.
SECRET_NAME = re.compile(
    r"(^|[_.-])(secret|password|passwd|(api|access|secret)_?key|(hf|hub|auth|api|access)_token)$|^token$"
)

Monitor = str | tuple[str, str]
Fork = str | tuple[str, int]


@dataclass
class JoinOptions:
    run: str | None
    seed: int
    threads: int
    workers: int
    listen: str
    spec: Json
    params: Json = field(default_factory=dict)
    # This is in the form of the manifest's `monitor`.
    monitor: Json | None = None
    on_main: Callable[[], object] | None = None
    average_buffers: tuple[str, ...] = ()
    # The run to go on from, and the step of its checkpoint unless that is the newest.
    fork: tuple[str, int | None] | None = None
    # Whether the script cannot take another number of steps than it has asked for.
    has_fixed_length: bool = False
    # This tells a trainer's later trainings from its first, which have the same name.
    run_suffix: str = ""
    # Whether the model ends with the "last" or the "best" weights.
    keep: str = "last"
    # Further things that must be the same in all of a run's scripts, as `origin.py` describes.
    facts: dict[str, str] = field(default_factory=dict)
    # The device that the script trains on, if its state is defined only after it has entered the run.
    device: torch.device | None = None
    # This is called in the script that supplies the run's first state. It may load a checkpoint, and returns its step.
    load_first_state: Callable[[], int] = lambda: 0
    # `fit` sets these two. A script's own loop has no validation set that Shoal knows, and cannot repeat a shard.
    validation_rows: int | None = None
    repeats_shards: bool = False
    can_start_copies: bool = field(init=False, default_factory=_local_server.can_start_copies)

    def __post_init__(self) -> None:
        check_counts(threads=self.threads, workers=self.workers)
        if not isinstance(self.seed, int) or not 0 <= self.seed < 2**64:
            raise Unsupported(f"seed must be a whole number from 0, not {self.seed!r}")
        if reserved := sorted(self.spec.keys() & RESERVED_SPEC_KEYS):
            raise Unsupported(f"spec has {reserved[0]}, which the script's own arguments set")
        if self.fork and not _local_server.shared_url():
            raise Unsupported(f"fork needs the server that has the run {self.fork[0]}; name it in SHOAL_URL")
        if self.workers > 1 and not _local_server.shared_url() and not self.can_start_copies:
            raise Unsupported(
                "workers above 1 starts the script again, so it is for the first `fit` or `join` of a script's file"
            )


def check_counts(minimum: int = 1, /, **counts: object) -> None:
    for name, count in counts.items():
        if not isinstance(count, int) or count < minimum:
            raise Unsupported(f"{name} must be a whole number from {minimum}, not {count!r}")


def checked_device(device: str | torch.device) -> torch.device:
    device = torch.device(device)
    if device.type == "cuda" and torch.cuda.is_available():
        # Without an index, it would be whichever GPU is current when a batch is moved.
        return torch.device("cuda", torch.cuda.current_device()) if device.index is None else device
    if device.type != "cpu":
        raise Unsupported(
            f"the device {device} is not available; Shoal trains on cpu, and on cuda where PyTorch has it"
        )
    return device


def checked_monitor(monitor: Monitor | None) -> Json | None:
    match monitor:
        case None:
            return None
        case str():
            is_lower_better = any(map(LOWER_IS_BETTER.fullmatch, re.split(r"[^a-z]+", monitor.lower())))
            return {"metric": monitor, "higher_is_better": not is_lower_better}
        case ("loss", "max"):
            raise Unsupported("a lower `loss` is always the better one; log the metric to monitor under another name")
        case (str() as metric, "min" | "max" as mode):
            return {"metric": metric, "higher_is_better": mode == "max"}
    raise Unsupported(f'monitor must be the name of a metric, or a pair such as ("f1", "max"), not {monitor!r}')


def checked_fork(fork: Fork | None) -> tuple[str, int | None] | None:
    match fork:
        case None:
            return None
        case str():
            return fork, None
        case (str() as run, int() as step):
            return run, step
    raise Unsupported(f'fork must be the id of a run, or a pair such as ("first", 500), not {fork!r}')


def checked_params(params: Mapping[str, Any] | None) -> Json:
    """Returns the settings as JSON. A value that JSON lacks, such as a path, is shown as its text."""
    if not isinstance(params, Mapping | None):
        raise Unsupported(f"params is a {type(params).__name__}, and must be a dict, such as vars(args)")
    return dict(json.loads(json.dumps(_masked(params or {}), default=str), parse_constant=str))


def _masked(value: Any, name: str = "") -> Any:
    if isinstance(value, Mapping):
        return {str(key): _masked(item, str(key)) for key, item in value.items()}
    return "…" if value and isinstance(value, str) and SECRET_NAME.search(name.lower()) else value
