"""A script in a fork, which may have another length than its parent, and other settings for its optimizers."""

import copy
import inspect
import sys
import warnings
from typing import Any

from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from shoal._loop.origin import NOT_SETTINGS, settings_facts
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
    """The script's own settings of its optimizers and schedulers. Make this before the run's state is loaded."""

    def __init__(self, state: TrainingState, origins_settings: dict[str, str], first_step: int) -> None:
        self._state = state
        self._origins_settings = origins_settings
        self._first_step = first_step
        self._settings = settings_facts(state)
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
        is_changed = self._settings != (self._state.forks_settings or self._origins_settings)
        if is_changed and number != self._first_step:
            raise SettingChanged(
                "the script's optimizer or scheduler has other settings than its run took its first step with; to "
                "change them, fork the run again"
            )
        if number != self._first_step:
            return
        with warnings.catch_warnings(action="ignore"):
            if is_changed:
                self._apply()
            for scheduler, _ in self._schedulers.values():
                # Its function is not in the state, and may span the fork's length, so its rate is worked out again.
                if isinstance(scheduler, LambdaLR):
                    scheduler.last_epoch -= 1
                    scheduler._step_count -= 1
                    scheduler.step()

    def _apply(self) -> None:
        """Brings each scheduler from its start to where the parent's was, so the rate is that of the new schedule."""
        self._check_schedulers()
        for name, groups in self._groups.items():
            for group, settings in zip(self._state.optimizers[name].param_groups, groups, strict=False):
                group.update(_copy_settings(settings))
        for scheduler, first_state in self._schedulers.values():
            reached = scheduler.last_epoch
            scheduler.load_state_dict(copy.deepcopy(first_state))
            # One that follows a metric starts anew.
            if "metrics" not in inspect.signature(scheduler.step).parameters:
                for _ in range(reached - scheduler.last_epoch):
                    scheduler.step()
        self._state.forks_settings = self._settings

    def _check_schedulers(self) -> None:
        optimizers = set()
        for name, (scheduler, _) in self._schedulers.items():
            is_countable = isinstance(scheduler, LRScheduler) and hasattr(scheduler, "last_epoch")
            if not is_countable or id(scheduler.optimizer) in optimizers:
                raise SettingChanged(
                    f"the fork has other settings than its parent, and Shoal cannot bring state[{name!r}] to the "
                    "checkpoint's step with those; keep the parent's, or use one LRScheduler for each optimizer"
                )
            optimizers.add(id(scheduler.optimizer))


def _copy_settings(group: dict[str, Any]) -> dict[str, Any]:
    return copy.deepcopy({key: value for key, value in group.items() if key not in NOT_SETTINGS})
