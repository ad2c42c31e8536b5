"""Turns a library's settings into those of a run, and refuses the ones that cannot work."""

import copy
import json
import random
import re
import sys
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from shoal import _launcher_link, _local_server
from shoal._connection import MAX_ID_CHARS
from shoal._loop import Run
from shoal._loop.options import Fork, JoinOptions, checked_fork, checked_params
from shoal._loop.seeds import derive_seed, seed_all
from shoal.client import Json
from shoal.errors import Unsupported

# A longer setting, such as a vocabulary among the hyperparameters, is cut short in the run's `params`.
MAX_PARAM_CHARS = 500
# How many trainings of each name this process has finished. The next one is a new run.
finished_trainings: Counter[str | None] = Counter()


@dataclass(frozen=True)
class WorkerOptions:
    """The arguments of `shoal.join` that both integrations pass on."""

    threads: int | None
    workers: int
    listen: str
    spec: Json | None
    fork: Fork | None

    def to_join_options(self, name: str | None, seed: int, params: Mapping[str, Any], **others: Any) -> JoinOptions:
        """`name` may be any text. The run has it as its name, and the nearest valid id."""
        spec = dict(self.spec or {})
        run = None if name is None else re.sub(r"[^A-Za-z0-9._-]+", "-", name).lstrip("._-")[:MAX_ID_CHARS]
        if name is not None and run != name:
            # The checksum keeps two names apart that differ only in what an id cannot have.
            run = f"{(run or 'run')[: MAX_ID_CHARS - 9].rstrip('-')}-{zlib.crc32(name.encode()):08x}"
            spec.setdefault("name", name)
        shown = {key: _shortened(value) for key, value in checked_params(params).items()}
        threads = 1 if self.threads is None else self.threads
        suffix = f"-{finished_trainings[run] + 1}" if finished_trainings[run] else ""
        others |= {"run_suffix": suffix, "fork": None if suffix else checked_fork(self.fork), "has_fixed_length": True}
        return JoinOptions(run, seed, threads, self.workers, self.listen, spec, shown, **others)

    def note_idle_cores(self, device: torch.device) -> None:
        """Call this before entering the run, which sets the number of threads."""
        cores = torch.get_num_threads()
        is_alone = self.workers == 1 and not _launcher_link.LAUNCH and not _local_server.shared_url()
        if is_alone and device.type == "cpu" and self.threads is None and cores > 1:
            print(
                f"Each worker computes on one thread, so that the model does not depend on its machine. To use {cores} "
                f"cores, start {cores} workers with `shoal launch`, or pass threads={cores}.",
                file=sys.stderr,
            )


def _shortened(value: Any) -> Any:
    text = value if isinstance(value, str) else json.dumps(value)
    return value if len(text) <= MAX_PARAM_CHARS else f"{text[:MAX_PARAM_CHARS]}…"


def check_hooks(library: Any, tested_version: str, hooks: Iterable[tuple[Any, str]]) -> None:
    """`hooks` pairs an object or a class with the names, separated by spaces, that it must have."""
    for owner, names in hooks:
        for name in names.split():
            if not hasattr(owner, name):
                kind = owner if isinstance(owner, type) else type(owner)
                raise Unsupported(
                    f"{library.__name__} {library.__version__} has no {kind.__name__}.{name}, which Shoal needs; "
                    f"install {library.__name__}=={tested_version}, with which Shoal is tested"
                )


def refuse_first(refusals: Iterable[tuple[Any, str, str]]) -> None:
    """Each refusal has whether it applies, the setting's name, and the reason or the remedy."""
    for applies, name, explanation in refusals:
        if applies:
            raise Unsupported(f"Shoal does not support {name}: {explanation}")


def loader_arguments(loader: Any, own_init_function: Callable[..., None]) -> Json:
    """Returns the arguments of `run.steps` that load what this DataLoader does, with one of its batches as a shard.

    `own_init_function` is the library's `worker_init_fn`, which only seeds a loader's process.
    """
    if not isinstance(loader, DataLoader):
        raise Unsupported(f"the training loader is a {type(loader).__name__}, and must be a DataLoader")
    init_function = getattr(loader.worker_init_fn, "func", loader.worker_init_fn)
    # Accelerate's wrapper only moves the batches of the loader inside it.
    has_own_iteration = type(loader).__iter__ is not DataLoader.__iter__ and not hasattr(loader, "base_dataloader")
    refuse_first(
        [
            (
                has_own_iteration,
                f"a loader with an __iter__ of its own, such as this {type(loader).__name__}",
                "Shoal loads each batch from the data set, so do that work in its __getitem__ or in collate_fn",
            ),
            (
                isinstance(loader.dataset, IterableDataset),
                f"an iterable data set, such as this {type(loader.dataset).__name__}",
                "any worker must be able to load any row, so give it __len__ and __getitem__, and do not stream it",
            ),
            (loader.batch_sampler is None, "a loader with batch_size=None", "let the loader make the batches"),
            (
                loader.num_workers and init_function not in (None, own_init_function),
                "worker_init_fn",
                "Shoal seeds each batch itself, and may load one in the script's own process; delete it",
            ),
        ]
    )
    return {
        "data": loader.dataset,
        "batch_sampler": loader.batch_sampler,
        "collate_fn": with_run_seeds(loader.collate_fn),
        "num_workers": loader.num_workers,
    }


class _ReseededCollator:
    """Has a collator draw from the global generators, once seeded from their own state and the collator's seed."""

    def __init__(self, collator: Any) -> None:
        self._seed = collator.seed
        self._collator = copy.copy(collator)
        self._collator.seed = self._collator.generator = None

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_collator"), name)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        seed_all(derive_seed(self._seed, random.getrandbits(63)))
        return self._collator(*arguments, **options)


def with_run_seeds(collator: Any) -> Any:
    """A collator of transformers that is given a `seed` has its own generator, which would depend on who loads what."""
    has_own_generator = getattr(collator, "seed", None) is not None and hasattr(collator, "get_generator")
    return _ReseededCollator(collator) if has_own_generator else collator


def folder_name(run: Run) -> str:
    """Returns a name for the run's logs, which is the same in all of its workers and differs from an earlier run's."""
    return f"{run.view['id']}-{datetime.fromisoformat(run.view['created_at']):%Y%m%d-%H%M%S}"


def idle_loader_settings(loader: Any) -> list[str]:
    """Returns the loader's settings that are not at their defaults, and that Shoal's own loading has no use for."""
    defaults = {"prefetch_factor": 2, "timeout": 0, "multiprocessing_context": None, "in_order": True}
    changed = [name for name, default in defaults.items() if loader.num_workers and getattr(loader, name) != default]
    if loader.generator is not None:
        changed.append("generator, since the run's seed sets the order")
    return [f"the training loader's {name}" for name in changed]


def warn(run: Run, message: str) -> None:
    """Main adds the warning to the run, and prints it."""
    if run.is_main and not run.result:
        run._membership.warn(message)


def warn_of_idle_settings(run: Run, names: list[str]) -> None:
    if names:
        warn(run, f"under Shoal, these settings have no effect: {', '.join(names)}")
