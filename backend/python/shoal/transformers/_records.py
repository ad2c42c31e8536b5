"""The trainer's own bookkeeping, which a joiner takes over from main."""

import json
import time
from typing import Any

import torch
from transformers.trainer_callback import ExportableState

from shoal.client import Json
from shoal.errors import Mismatch

# The other fields of `TrainerState` follow from the arguments, or are about this worker and its files.
_STATE_FIELDS = ("epoch", "global_step", "num_input_tokens_seen", "total_flos", "best_metric", "best_global_step")
_TRAINER_FIELDS = (
    "_total_loss_scalar",
    "_globalstep_last_logged",
    "_initial_global_step",
    "_initial_num_input_tokens_seen",
)


class Records:
    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self.reset()

    def reset(self) -> None:
        """Starts counting from the trainer's state, as the stock loop does."""
        trainer = self._trainer
        self.start_time = time.time()
        trainer._tr_loss = torch.tensor(0.0, device=trainer.args.device)
        trainer._total_loss_scalar = 0.0
        trainer._initial_global_step = trainer._globalstep_last_logged = trainer.state.global_step
        trainer._initial_num_input_tokens_seen = trainer.state.num_input_tokens_seen

    def _stateful_callbacks(self) -> list[Any]:
        return [each for each in self._trainer.callback_handler.callbacks if isinstance(each, ExportableState)]

    def state_dict(self) -> Json:
        trainer = self._trainer
        return {
            "state": {name: getattr(trainer.state, name) for name in _STATE_FIELDS},
            "trainer": {name: getattr(trainer, name) for name in _TRAINER_FIELDS},
            "log_history": json.dumps(trainer.state.log_history, default=str),
            "unlogged_loss": trainer._tr_loss.item(),
            "start_time": self.start_time,
            "callbacks": [(type(each).__name__, each.state()) for each in self._stateful_callbacks()],
        }

    def load_state_dict(self, records: Json) -> None:
        trainer = self._trainer
        vars(trainer.state).update(records["state"], log_history=json.loads(records["log_history"]))
        vars(trainer).update(records["trainer"])
        trainer._tr_loss.fill_(records["unlogged_loss"])
        self.start_time = records["start_time"]
        callbacks = self._stateful_callbacks()
        ours, theirs = [type(each).__name__ for each in callbacks], [name for name, _ in records["callbacks"]]
        if ours != theirs:
            raise Mismatch(
                f"the script differs from its run: it has the stateful callbacks {ours}, and the run {theirs}"
            )
        for callback, (_, state) in zip(callbacks, records["callbacks"], strict=True):
            for name, value in state.get("attributes", {}).items():
                setattr(callback, name, value)
