"""Warns of mistakes that are common in a ported script, and that train a worse model without any error."""

import os
from collections.abc import Mapping

from torch.amp import GradScaler
from torch.nn.modules.batchnorm import _BatchNorm

from shoal._loop.membership import Membership
from shoal._loop.schedule import Schedule
from shoal._loop.state import TrainingState
from shoal._native import MAX_METRIC_NAME_CHARS, MAX_METRICS

# BatchNorm's statistics are too noisy on shards of fewer rows than this.
MIN_BATCH_NORM_ROWS = 8
# A rate that falls to this share of its peak, within this share of the run, is probably scheduled in epochs.
COLLAPSED_RATE = 0.01
EARLY_SHARE = 0.1


class Adviser:
    """Main speaks for the group, so each warning is given once."""

    def __init__(self, membership: Membership, schedule: Schedule, monitor: str | None) -> None:
        self._membership = membership
        self._schedule = schedule
        self.monitor = monitor
        self._peak_lr = 0.0
        self._given: set[str] = set()

    def _warn(self, kind: str, message: str) -> None:
        if kind not in self._given and self._membership.is_main:
            self._given.add(kind)
            self._membership.warn(message)

    def check_state(self, state: TrainingState) -> None:
        rows = self._schedule.step_rows(1) // self._schedule.shards
        has_batch_norm = any(isinstance(module, _BatchNorm) and module.training for _, module in state.submodules())
        if has_batch_norm and rows < MIN_BATCH_NORM_ROWS:
            problem = f"BatchNorm sees one shard at a time, and some have only {max(rows, 1)} rows"
            self._warn("batch norm", f"{problem}, which costs accuracy; use fewer shards or a larger batch_size")
        # A scheduler may be wrapped, so it is known only by its method.
        others = state.others.values()
        has_scheduler = any(hasattr(entry, "step") and not isinstance(entry, GradScaler) for entry in others)
        for name, optimizer in state.optimizers.items():
            if "initial_lr" in optimizer.param_groups[0] and not has_scheduler:
                problem = f"{name} has a scheduler that is not in state, so a joiner would start it anew"
                self._warn("scheduler", f"{problem}; add it to state")
        if os.environ.get("SHOAL_DEVICE") == "gpu" and state.device().type == "cpu":
            self._membership.warn("a worker was granted a GPU (SHOAL_DEVICE), and its script left the model on the CPU")

    def handle_step(self, step: int, lr: float, validation: Mapping[str, float]) -> None:
        self._peak_lr = max(self._peak_lr, lr)
        total = self._schedule.total_steps
        if lr < COLLAPSED_RATE * self._peak_lr and step <= EARLY_SHARE * total:
            problem = f"the learning rate has fallen from {self._peak_lr:.3g} to {lr:.3g} by step {step} of {total}"
            remedy = f"if its scheduler counts epochs, multiply its lengths by {self._schedule.epoch_steps}"
            self._warn("rate", f"{problem}; {remedy}, or step it only when an epoch ends")
        if validation and self.monitor and self.monitor not in validation:
            self._warn("monitor", f"monitor is {self.monitor!r}, and the validation of step {step} has no such metric")

    def handle_uncharted_metric(self, name: str) -> None:
        limits = f"{MAX_METRICS} names, each of up to {MAX_METRIC_NAME_CHARS} printable characters"
        self._warn("uncharted", f"the dashboard leaves out {name[:50]!r} and any like it, since a run may log {limits}")

    def handle_zero_weights(self, step: int) -> None:
        self._warn("zero weights", f"every shard of step {step} had the weight 0, so it gave no gradient")

    def handle_cleared_gradients(self, step: int) -> None:
        problem = f"an optimizer had no gradients left in step {step}, so it trained nothing"
        self._warn("cleared", f"{problem}; delete the zero_grad() between the pass and its step()")
