"""A run's origin: the first script's state, and a manifest of its training, as one safetensors file.

Every later script compares its own *facts* with the manifest's. Those map a phrase to a value, for everything that must
be the same in all of a run's scripts. They are stored with the run, so their wording must not change.
"""

import itertools
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from shoal._loop import format_1
from shoal._loop.loading import BatchSource
from shoal._loop.membership import Membership
from shoal._loop.options import JoinOptions
from shoal._loop.schedule import Schedule
from shoal._loop.state import Snapshot, TrainingState
from shoal._loop.tensors import DTYPE_NAMES, to_bytes
from shoal._session import Session
from shoal.client import ENDED, Json
from shoal.errors import Mismatch, SettingChanged

MANIFEST_FORMAT = 2
MANIFEST_KEY = "shoal_manifest"
MAX_DIFFERENCES_SHOWN = 3
MAX_VALUE_SHOWN = 300
UPLOAD_CHUNK_BYTES = 1 << 20
# Only main uploads an origin, and the other scripts look for it this often.
ORIGIN_POLL_SECONDS = 0.1
# The facts that start with this are about settings that the run keeps in its state.
SETTINGS_FACT = "the settings of "
NOT_SETTINGS = ("params", "param_names")
# The private keys of a scheduler's state that have settings, such as the schedulers that it is made of.
PRIVATE_SETTINGS = ("_schedulers", "_milestones", "_schedule_phases")
# Only a fork compares this fact, which has a digit for each parameter.
TRAINED_FACT = "the parameters that require a gradient"


def supply_or_check(
    session: Session,
    membership: Membership,
    state: TrainingState,
    options: JoinOptions,
    source: BatchSource,
    schedule: Schedule,
) -> dict[str, str]:
    """Gives the run its origin if this script is the first. Raises a Mismatch if the script differs from the run.

    Returns the origin's facts about settings, which a fork compares later.
    """
    settings = {"batch_size": schedule.batch_size, "shards": schedule.shards, "seed": schedule.seed}
    facts = state_facts(state) | {key: str(value) for key, value in settings.items()}
    facts |= source.facts("the training set") | schedule.facts() | options.facts
    while (view := session.client.run(session.run))["total_steps"] is None:
        if session.had_already_ended or membership.departure:
            return {}
        if membership.is_main:
            manifest = {
                "settings": settings | {"epochs": schedule.epochs, "max_steps": schedule.max_steps},
                "rows": schedule.epoch_rows,
                "validation_rows": options.validation_rows,
                "monitor": options.monitor,
                "params": options.params,
                "facts": facts,
                "first_state_step": options.load_first_state(),
            }
            _upload(session, state, manifest)
        else:
            membership.poll(ORIGIN_POLL_SECONDS)
    manifest = json.loads(session.read_origin_header()["__metadata__"][MANIFEST_KEY])
    # A worker that has missed a script's first training has other settings in the second.
    _check_facts(view, manifest, state, facts, compares_settings=not options.run_suffix and not view["forked_from"])
    _check_length(view, schedule)
    facts = {fact: value for fact, value in manifest.get("facts", {}).items() if fact.startswith(SETTINGS_FACT)}
    if "flags" in manifest:
        facts |= trained_fact(json.loads(manifest["flags"])["requires_grad"])
    return facts


def trained_fact(requires_grad: Iterable[bool]) -> dict[str, str]:
    return {TRAINED_FACT: "".join(str(int(each)) for each in requires_grad)}


def _check_length(view: Json, schedule: Schedule) -> None:
    """A script may go on with a run for another length, but only while no other script trains it."""
    ours = f"epochs={schedule.epochs} and max_steps={schedule.max_steps}"
    theirs = f"epochs={view['spec']['epochs']} and max_steps={view['spec']['max_steps']}"
    if ours != theirs and view["state"] in ENDED:
        raise SettingChanged(f"the script has {ours}, and its run has ended with {theirs}")
    if ours != theirs and view["world_size"]:
        raise SettingChanged(
            f"the script has {ours}, and its run {theirs}; to change them, stop all of its scripts first"
        )


def state_facts(state: TrainingState) -> dict[str, str]:
    facts = {f"the entry {name} of state": type(entry).__name__ for name, entry in state.entries.items()}
    for prefix, module in state.submodules():
        facts[f"the module {prefix.rstrip('.:') or 'itself'}"] = type(module).__name__
    for name, parameter in state.parameters().items():
        facts[f"the tensor {name}"] = f"{parameter.dtype} {list(parameter.shape)}"
    return facts | settings_facts(state)


def settings_facts(state: TrainingState) -> dict[str, str]:
    facts = {}
    for name, optimizer in state.optimizers.items():
        for index, group in enumerate(optimizer.param_groups):
            settings = {key: value for key, value in group.items() if key not in NOT_SETTINGS}
            facts[group_fact(name, index)] = f"{settings} on {len(group['params'])}"
    for name, scheduler in state.schedulers().items():
        plain = _plain_settings(scheduler.state_dict())
        if isinstance(plain, dict):
            numbers = {key: value for key, value in plain.items() if isinstance(value, int | float | Counter)}
            facts[f"{SETTINGS_FACT}{name}"] = str(numbers)
            facts |= {f"{SETTINGS_FACT}{name}.{key}": str(value) for key, value in plain.items() if key not in numbers}
    return facts


def group_fact(optimizer: str, index: int) -> str:
    return f"{SETTINGS_FACT}{optimizer}'s group {index}"


def has_setting(groups_fact: str, key: str, value: Any) -> bool:
    """Returns whether the group that a fact describes has this value."""
    return any(f"{key!r}: {value!r}{end}" in groups_fact for end in ",}")


def _plain_settings(value: Any) -> Any:
    """Returns the numbers and the text in a scheduler's state. Other values may differ between processes."""
    if isinstance(value, int | float | str | Counter):
        return value
    if isinstance(value, list | tuple):
        return [_plain_settings(item) for item in value]
    if isinstance(value, dict):
        public = (key for key in sorted(value, key=str) if not str(key).startswith("_") or key in PRIVATE_SETTINGS)
        return {key: _plain_settings(value[key]) for key in public}
    return None


def _upload(session: Session, state: TrainingState, manifest: Json) -> None:
    """Offers the state to the run, straight from its tensors. `manifest` has all that is not about the state."""
    snapshot = state.capture()
    first_names: dict[object, str] = {}
    aliases = {}
    for name, tensor in snapshot.tensors.items():
        first = first_names.setdefault((tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()), name)
        if first != name:
            aliases[name] = first
    manifest = manifest | {
        "format": MANIFEST_FORMAT,
        "values": snapshot.values,
        "flags": state.flags(snapshot),
        "weights": sorted(snapshot.weights),
        "aliases": aliases,
        "parameters": sum(each.numel() for each in state.parameters().values() if each.requires_grad),
    }
    # The largest types come first, so that every tensor is aligned.
    names = sorted(first_names.values(), key=lambda name: -snapshot.tensors[name].element_size())
    header = _header(snapshot, names, manifest)
    size = len(header) + sum(snapshot.tensors[name].nbytes for name in names)
    session.upload_origin(itertools.chain([header], _chunks(snapshot, names)), size)


def _header(snapshot: Snapshot, names: list[str], manifest: Json) -> bytes:
    header: Json = {"__metadata__": {MANIFEST_KEY: json.dumps(manifest)}}
    offset = 0
    for name in names:
        tensor = snapshot.tensors[name]
        offsets = [offset, offset + tensor.nbytes]
        header[name] = {"dtype": DTYPE_NAMES[tensor.dtype], "shape": list(tensor.shape), "data_offsets": offsets}
        offset += tensor.nbytes
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def _chunks(snapshot: Snapshot, names: list[str]) -> Iterator[bytes]:
    for name in names:
        values = to_bytes(snapshot.tensors[name])
        for start in range(0, len(values), UPLOAD_CHUNK_BYTES):
            yield values[start : start + UPLOAD_CHUNK_BYTES].tobytes()


def _check_facts(
    view: Json, manifest: Json, state: TrainingState, ours: dict[str, str], compares_settings: bool
) -> None:
    """Raises a Mismatch that names the first few facts in which this script differs from the run."""
    theirs = manifest.get("facts", {})
    different = [fact for fact in theirs | ours if ours.get(fact) != theirs.get(fact)]
    compared_settings = theirs if compares_settings else {}
    different = [fact for fact in different if fact in compared_settings or not fact.startswith(SETTINGS_FACT)]
    if manifest["format"] == 1:
        format_1.check_optimizer(state, manifest)
        different = [fact for fact in different if fact in ours and fact in theirs]
    if not different:
        return
    shown = [
        f"{fact} {_shown(ours, fact)} here, and {_shown(theirs, fact).partition(' ')[2]} in the run"
        for fact in different[:MAX_DIFFERENCES_SHOWN]
    ]
    more = f"; and {len(different) - len(shown)} more" if len(different) > len(shown) else ""
    message = f"the script differs from its run: {'; '.join(shown)}{more}"
    if all(fact.startswith(SETTINGS_FACT) for fact in different):
        advice = "to change one on the way, fork the run, or set it in the loop"
        raise SettingChanged(f"{message}. A run keeps these in its state; {advice}")
    if point := view["forked_from"]:
        raise Mismatch(f"{message}. A fork has these from {point['run']}, and cannot change them")
    raise Mismatch(f"{message}. Anything random, such as a split, must have the same seed in every worker")


def _shown(facts: dict[str, str], fact: str) -> str:
    verb = "are" if fact.startswith(SETTINGS_FACT) else "is"
    return f"{verb} {facts.get(fact, 'absent')[:MAX_VALUE_SHOWN]}"
