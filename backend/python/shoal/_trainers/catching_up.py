"""Contexts in which a worker calls hooks that the others do not call, and that must therefore leave no trace."""

import contextlib
import copy
from collections import deque
from collections.abc import Iterable, Iterator

from shoal._loop.encoding import pack, unpack
from shoal._loop.environment import keeping_generators
from shoal._loop.state import TrainingState

_COUNTING_TYPES = (int, float, list, dict, set, deque)


@contextlib.contextmanager
def keeping_settings(state: TrainingState) -> Iterator[None]:
    """Puts back the records, the optimizers' settings, the schedulers and the generators, but no weights."""
    assert state.records
    records = pack(state.records.state_dict(), "the trainer's state")
    groups = [(group, dict(group)) for each in state.optimizers.values() for group in each.param_groups]
    others = state.others.values()
    saved = [(entry, copy.deepcopy(entry.state_dict())) for entry in others]
    with keeping_generators():
        yield
    state.records.load_state_dict(unpack(records))
    for group, settings in groups:
        group.update(settings)
    for entry, values in saved:
        entry.load_state_dict(values)


@contextlib.contextmanager
def keeping_counts(callbacks: Iterable[object]) -> Iterator[None]:
    """Puts back the public numbers and collections of these objects. A file that a hook has opened stays open."""
    saved = [
        (callback, name, copy.copy(value))
        for callback in callbacks
        for name, value in vars(callback).items()
        if type(value) in _COUNTING_TYPES and not name.startswith("_")
    ]
    yield
    for callback, name, value in saved:
        setattr(callback, name, value)
