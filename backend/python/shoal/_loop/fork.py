"""A script in a fork, which may have another length than its parent, and other settings for its optimizers."""

import bisect
import copy
import inspect
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from torch.optim import RMSprop
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, SequentialLR

from shoal._loop.origin import (
    NOT_SETTINGS,
    SETTINGS_FACT,
    TRAINED_FACT,
    group_fact,
    has_setting,
    settings_facts,
    trained_fact,
)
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

    def __init__(
        self, state: TrainingState, trainers_facts: dict[str, str], origins_settings: dict[str, str], first_step: int
    ) -> None:
        self._state = state
        self._origins_settings = origins_settings
        self._first_step = first_step
        requires_grad = (each.requires_grad for each in state.parameters().values())
        self._settings = settings_facts(state) | trained_fact(requires_grad)
        # A trainer's settings are not in the state, so they need only stay the same for the rest of the fork.
        trainers_settings = {fact: value for fact, value in trainers_facts.items() if fact.startswith(SETTINGS_FACT)}
        self._all_settings = trainers_settings | self._settings
        self._groups = {
            name: [_copy_settings(group) for group in optimizer.param_groups]
            for name, optimizer in state.optimizers.items()
        }
        self._schedulers = {name: (each, copy.deepcopy(each.state_dict())) for name, each in state.schedulers().items()}

    def before_step(self, number: int) -> None:
        """Puts the script's settings in force at the fork's first step. Later, it checks that they are in force."""
        in_force = self._state.forks_settings or self._origins_settings
        changed = [fact for fact, value in self._all_settings.items() if in_force.get(fact, value) != value]
        if number != self._first_step:
            if changed:
                raise SettingChanged(
                    f"{changed[0]} are not those that the run took its first step with; to change them, fork it again"
                )
            return
        with warnings.catch_warnings(action="ignore"):
            if any(fact in self._settings for fact in changed):
                self._check_schedulers()
                self._check_optimizers()
                self._apply_to_optimizers(in_force)
                self._repeat_schedules()
                self._apply_to_parameters(in_force)
            for scheduler, _ in self._schedulers.values():
                _refresh_function(scheduler)
        self._state.forks_settings = self._all_settings

    def _groups_with_settings(self, name: str) -> Iterator[tuple[Json, Json]]:
        return zip(self._state.optimizers[name].param_groups, self._groups[name], strict=False)

    def _apply_to_optimizers(self, in_force: dict[str, str]) -> None:
        """A setting that is the parent's too keeps the value that it has come to, such as a decayed rate.

        That is not so under a schedule that is repeated from its start.
        """
        schedulers = (scheduler for scheduler, _ in self._schedulers.values())
        scheduled = {id(scheduler.optimizer.param_groups) for scheduler in schedulers if not _follows_metric(scheduler)}
        for name, optimizer in self._state.optimizers.items():
            # An optimizer's wrapper has the same groups.
            is_scheduled = id(optimizer.param_groups) in scheduled
            for index, (group, settings) in enumerate(self._groups_with_settings(name)):
                parents = "" if is_scheduled else in_force.get(group_fact(name, index), "")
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
            counts_steps = hasattr(scheduler, "last_epoch") or hasattr(scheduler, "_schedulers")
            if not (isinstance(scheduler, LRScheduler) and counts_steps) or id(scheduler.optimizer) in optimizers:
                raise SettingChanged(
                    f"the fork has other settings than its parent, and Shoal cannot bring state[{name!r}] to the "
                    "checkpoint's step with those; keep the parent's, or use one LRScheduler for each optimizer"
                )
            optimizers.add(id(scheduler.optimizer))


def _refresh_function(scheduler: Any) -> None:
    """A LambdaLR's function is not in the state, and may span the fork's length, so its rate is worked out again."""
    if isinstance(scheduler, SequentialLR):
        _refresh_function(scheduler._schedulers[bisect.bisect_right(scheduler._milestones, scheduler.last_epoch)])
    elif isinstance(scheduler, LambdaLR):
        scheduler.last_epoch -= 1
        scheduler._step_count -= 1
        scheduler.step()


def _steps_taken(scheduler: Any) -> int:
    """A ChainedScheduler has no count of its own."""
    return int(scheduler.last_epoch) if hasattr(scheduler, "last_epoch") else _steps_taken(scheduler._schedulers[0])


def _follows_metric(scheduler: Any) -> bool:
    return "metrics" in inspect.signature(scheduler.step).parameters


def _copy_settings(group: dict[str, Any]) -> dict[str, Any]:
    return copy.deepcopy({key: value for key, value in group.items() if key not in NOT_SETTINGS})
