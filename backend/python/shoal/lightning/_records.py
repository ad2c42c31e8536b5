"""The trainer's own bookkeeping, which a joiner takes over from main. The loops' counters follow from the step."""

import os
from typing import Any

from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.utilities import move_data_to_device

from shoal.client import Json
from shoal.lightning._shard_metrics import find_metrics, get_state, log_result, set_state

_LOG_OPTIONS = ("fx", "name", "prog_bar", "logger", "on_step", "on_epoch", "metric_attribute")
_RESULT_FIELDS = ("value", "cumulated_batch_size", "_forward_cache", "_update_count", "has_reset")
_METRIC_TABLES = ("_callback_metrics", "_logged_metrics", "_progress_bar_metrics")


class Records:
    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer

    def state_dict(self) -> Json:
        trainer = self._trainer
        module = trainer.lightning_module
        names = {id(parameter): name for name, parameter in module.named_parameters()}
        groups = trainer.optimizers[0].param_groups
        return {
            "groups": [[names.get(id(parameter)) for parameter in group["params"]] for group in groups],
            "callbacks": {callback.state_key: callback.state_dict() for callback in trainer.callbacks},
            "datamodule": trainer.datamodule.state_dict() if trainer.datamodule else {},
            "should_stop": bool(trainer.should_stop),
            "tables": {name: dict(getattr(trainer._logger_connector, name)) for name in _METRIC_TABLES},
            "torchmetrics": {name: get_state(metric) for name, metric in find_metrics(module).items()},
            "results": [_describe_result(result) for result in trainer.fit_loop.epoch_loop._results.values()],
        }

    def load_state_dict(self, records: Json) -> None:
        trainer = self._trainer
        module = trainer.lightning_module
        self._add_groups(records["groups"])
        for callback in trainer.callbacks:
            if state := records["callbacks"].get(callback.state_key):
                if isinstance(callback, ModelCheckpoint):
                    state = _relocated(state, callback.dirpath)
                elif isinstance(callback, EarlyStopping):
                    state["patience"] = callback.patience
                callback.load_state_dict(state)
        if records["datamodule"]:
            trainer.datamodule.load_state_dict(records["datamodule"])
        trainer.should_stop = records["should_stop"]
        vars(trainer._logger_connector).update(move_data_to_device(records["tables"], module.device))
        metrics = find_metrics(module)
        for name, state in records["torchmetrics"].items():
            set_state(metrics[name], state)

        results = trainer.fit_loop.epoch_loop._results
        results.clear()
        for options, fields in move_data_to_device(records["results"], module.device):
            log_result(
                trainer, options, fields["value"] if "value" in fields else metrics[options["metric_attribute"]], 1
            )
            vars(results[f"{options['fx']}.{options['name']}"]).update(fields)

    def _add_groups(self, groups: list[list[str]]) -> None:
        """A fine-tuning callback may have added groups to the optimizer. Their settings come with its state."""
        optimizer = self._trainer.optimizers[0]
        for names in groups[len(optimizer.param_groups) :]:
            optimizer.add_param_group({"params": list(map(self._trainer.lightning_module.get_parameter, names))})


def _describe_result(result: Any) -> tuple[Json, Json]:
    """Returns the options with which a name is logged, and what has been added up under it in this epoch."""
    options = {name: getattr(result.meta, name) for name in _LOG_OPTIONS} | {
        "reduce_fx": result.meta.reduce_fx.__name__
    }
    fields = {name: getattr(result, name) for name in _RESULT_FIELDS if hasattr(result, name)}
    if not result.is_tensor:
        del fields["value"]
    return options, fields


def _relocated(state: Json, folder: str) -> Json:
    """Returns a ModelCheckpoint's state with this worker's own folder in place of main's."""

    def move(path: str) -> str:
        return path and os.path.join(folder, os.path.relpath(path, state["dirpath"]))

    paths = {name: move(state[name]) for name in ("best_model_path", "kth_best_model_path", "last_model_path")}
    scores = {move(path): score for path, score in state["best_k_models"].items()}
    return state | paths | {"dirpath": folder, "best_k_models": scores}
