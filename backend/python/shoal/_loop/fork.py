"""A script in a fork, which may have another length than its parent, and other settings for its optimizers."""

import copy
import inspect
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from torch.optim import RMSprop
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from shoal._loop.origin import NOT_SETTINGS, TRAINED_FACT, group_fact, has_setting, settings_facts, trained_fact
from shoal._loop.schedule import Schedule
from shoal._loop.state import TrainingState
from shoal._session import Session
from shoal.client import ENDED, Json
from shoal.errors import SettingChanged


def set_length(schedule: Schedule, session: Session, view: Json, is_fixed: bool) -> None:
    """Gives the script's schedule the length that the fork was asked for. A trainer's length `is_fixed`."""
    own_steps = schedule.total_steps
    schedule.set_length(session.spec_epochs or schedule.epochs, session.spec_max_steps or schedule.max_steps)
    asked = f"The run was forked to end at step {schedule.total_steps}, and the script ends at step {own_steps}"
    if schedule.total_steps != own_steps:
        if is_fixed:
            raise SettingChanged(f"{asked}. A trainer plans its own length, so set the same in the script")
        print(f"{asked}. It goes by the run.", file=sys.stderr)
    point = view["forked_from"]
    if schedule.total_steps <= point["step"] and view["state"] not in ENDED:
        raise SettingChanged(
            f"the fork goes on from step {point['step']} of {point['run']}, and epochs={schedule.epochs} with "
            f"max_steps={schedule.max_steps} leaves it no step to take; give the script a greater length"
        )


class ForkSettings:
    """The script's own settings of its optimizers, schedulers and frozen parameters.

    Make this before the run's state is loaded.
    """

    def __init__(self, state: TrainingState, origins_settings: dict[str, str], first_step: int) -> None:
        self._state = state
        self._origins_settings = origins_settings
        self._first_step = first_step
        self._settings = settings_facts(state) | trained_fact(
            each.requires_grad for each in state.parameters().values()
        )
        self._groups = {
            name: [_copy_settings(group) for group in optimizer.param_groups]
            for name, optimizer in state.optimizers.items()
        }
        self._schedulers = {
            name: (entry, copy.deepcopy(entry.state_dict()))
            for name, entry in state.entries.items()
            if hasattr(entry, "optimizer") and name not in state.optimizers and name not in state.modules
        }

    def before_step(self, number: int) -> None:
        """Puts the script's settings in force at the fork's first step. Later, it checks that they are in force."""
        in_force = self._state.forks_settings or self._origins_settings
        is_changed = any(in_force.get(fact) != value for fact, value in self._settings.items())
        if is_changed and number != self._first_step:
            raise SettingChanged(
                "the script's optimizer, scheduler or frozen parameters are not those that its run took its first step "
                "with; to change them, fork the run again"
            )
        if number != self._first_step:
            return
        schedulers = [scheduler for scheduler, _ in self._schedulers.values()]
        # A LambdaLR's function is not in the state, and may span the fork's length, so its rate is worked out again.
        has_inner_function = any(isinstance(part, LambdaLR) for each in schedulers for part in _inner_schedulers(each))
        with warnings.catch_warnings(action="ignore"):
            if is_changed or has_inner_function:
                self._check_schedulers()
                self._check_optimizers()
                self._apply_to_optimizers(in_force)
                self._repeat_schedules()
                self._apply_to_parameters(in_force)
                self._state.forks_settings = self._settings
            for scheduler in schedulers:
                if isinstance(scheduler, LambdaLR):
                    scheduler.last_epoch -= 1
                    scheduler._step_count -= 1
                    scheduler.step()

    def _groups_with_settings(self, name: str) -> Iterator[tuple[Json, Json]]:
        return zip(self._state.optimizers[name].param_groups, self._groups[name], strict=False)

    def _apply_to_optimizers(self, in_force: dict[str, str]) -> None:
        """A setting that is the parent's too keeps the value that it has come to, such as a decayed rate.

        That is not so under a schedule that is repeated from its start.
        """
        schedulers = (scheduler for scheduler, _ in self._schedulers.values())
        scheduled = {id(scheduler.optimizer) for scheduler in schedulers if not _follows_metric(scheduler)}
        for name, optimizer in self._state.optimizers.items():
            for index, (group, settings) in enumerate(self._groups_with_settings(name)):
                parents = "" if id(optimizer) in scheduled else in_force.get(group_fact(name, index), "")
                changed = {key: value for key, value in settings.items() if not has_setting(parents, key, value)}
                group.update(_copy_settings(changed))

    def _repeat_schedules(self) -> None:
        """Brings each scheduler from its start to where the parent's was, so the rate is that of the new schedule."""
        for scheduler, first_state in self._schedulers.values():
            reached = _steps_taken(scheduler)
            scheduler.load_state_dict(copy.deepcopy(first_state))
            if not _follows_metric(scheduler):
                for _ in range(reached - _steps_taken(scheduler)):
                    scheduler.step()

    def _apply_to_parameters(self, in_force: dict[str, str]) -> None:
        digits = zip(self._settings[TRAINED_FACT], in_force.get(TRAINED_FACT, ""), strict=False)
        for parameter, (own, parents) in zip(self._state.parameters().values(), digits, strict=False):
            if own != parents:
                parameter.requires_grad_(own == "1")

    def _check_optimizers(self) -> None:
        for name, optimizer in self._state.optimizers.items():
            needs_state = ("amsgrad", "centered", *(["momentum"] if isinstance(optimizer, RMSprop) else []))
            for group, settings in self._groups_with_settings(name):
                for key in needs_state:
                    if settings.get(key) and not group.get(key):
                        raise SettingChanged(
                            f"the fork turns on {key} in state[{name!r}], and its checkpoint lacks the state that this "
                            "needs; keep the parent's setting"
                        )

    def _check_schedulers(self) -> None:
        optimizers = set()
        for name, (scheduler, _) in self._schedulers.items():
            counts_steps = any(hasattr(each, "last_epoch") for each in (scheduler, *_inner_schedulers(scheduler)))
            if not (isinstance(scheduler, LRScheduler) and counts_steps) or id(scheduler.optimizer) in optimizers:
                raise SettingChanged(
                    f"the fork has other settings than its parent, and Shoal cannot bring state[{name!r}] to the "
                    "checkpoint's step with those; keep the parent's, or use one LRScheduler for each optimizer"
                )
            optimizers.add(id(scheduler.optimizer))


def _inner_schedulers(scheduler: Any) -> Iterator[Any]:
    """Yields all that a SequentialLR or a ChainedScheduler is made of."""
    for inner in getattr(scheduler, "_schedulers", ()):
        yield inner
        yield from _inner_schedulers(inner)


def _steps_taken(scheduler: Any) -> int:
    """A ChainedScheduler has no count of its own."""
    return int(scheduler.last_epoch) if hasattr(scheduler, "last_epoch") else _steps_taken(scheduler._schedulers[0])


def _follows_metric(scheduler: Any) -> bool:
    return "metrics" in inspect.signature(scheduler.step).parameters


def _copy_settings(group: dict[str, Any]) -> dict[str, Any]:
    return copy.deepcopy({key: value for key, value in group.items() if key not in NOT_SETTINGS})
