"""Gives every worker the metrics of the whole batch, although `training_step` has seen only some of its shards.

During a pass, calls of `self.log` are noted, and each shard starts with empty torchmetrics. After the pass, every
worker combines all shards' notes and states in the shards' order, so the values do not depend on who computed what.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from lightning.pytorch.utilities import move_data_to_device
from torchmetrics import Metric
from torchmetrics.wrappers import Running

from shoal._loop.encoding import pack_as_text, unpack_text
from shoal.client import Json
from shoal.errors import Unsupported

# A metric's number of updates, and the value of each of its states.
MetricState = tuple[int, dict[str, Any]]


def find_metrics(module: Any) -> dict[str, Any]:
    return {name: each for name, each in module.named_modules() if isinstance(each, Metric)}


def get_state(metric: Any) -> MetricState:
    return metric._update_count, metric.metric_state


def set_state(metric: Any, state: MetricState) -> None:
    metric._update_count, values = state
    metric._computed = None
    vars(metric).update(move_data_to_device(values, metric.device))


def _clear(metric: Any) -> None:
    """Unlike `reset`, this leaves the lists that `get_state` has returned as they are."""
    defaults = metric._defaults.items()
    set_state(metric, (0, {name: [] if isinstance(each, list) else each.clone() for name, each in defaults}))


def log_result(trainer: Any, options: Json, value: Any, batch_size: int) -> None:
    """Logs a value in the training loop, as `self.log` does with these options."""
    results = trainer.fit_loop.epoch_loop._results
    results.log(**options, value=value, batch_size=batch_size, sync_dist_fn=trainer.strategy.reduce)


class ShardMetrics:
    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._metrics = find_metrics(trainer.lightning_module)
        self._logged: list[tuple[Json, float | None, int | None]] = []
        # The names of the metrics whose `compute` a shard has called.
        self.computed_in_pass: set[str] = set()

    @contextlib.contextmanager
    def collecting(self) -> Iterator[None]:
        """Run the pass in this context, and call `take_report` after each shard."""
        results = self._trainer.fit_loop.epoch_loop._results
        accumulated = [(metric, get_state(metric)) for metric in self._metrics.values()]
        for metric in self._metrics.values():
            _clear(metric)
        windows = {name: each._num_vals_seen for name, each in self._metrics.items() if isinstance(each, Running)}
        results.log = self._note
        try:
            yield
        finally:
            del results.log
            for metric, state in accumulated:
                set_state(metric, state)
        for name, updates in windows.items():
            if self._metrics[name]._num_vals_seen != updates:
                raise Unsupported(
                    f"the {type(self._metrics[name]).__name__} {name} is updated in training_step, and its window "
                    "would have only this worker's shards; update it in on_train_batch_end, from outputs['loss']"
                )

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _note(self, fx: str, name: str, value: Any, *, batch_size: int | None, reduce_fx: Any, **options: Any) -> None:
        reduction = (reduce_fx if isinstance(reduce_fx, str) else getattr(reduce_fx, "__name__", "")).lower()
        kept = ("prog_bar", "logger", "on_step", "on_epoch", "metric_attribute")
        noted = {"fx": fx, "name": name, "reduce_fx": reduction} | {key: options[key] for key in kept}
        if isinstance(value, Metric):
            # A metric has a value for the batch only if the script has called it, and not just updated it.
            value = value._forward_cache if noted["on_step"] else None
        self._logged.append((noted, float(value.detach()) if isinstance(value, torch.Tensor) else None, batch_size))

    def take_report(self, rows: int) -> Json:
        updated = {name: metric for name, metric in self._metrics.items() if metric._update_count}
        report: Json = {"logged": [(options, value, size or rows) for options, value, size in self._logged]}
        if updated:
            report["metrics"] = pack_as_text({name: get_state(each) for name, each in updated.items()}, "a metric")
        self._logged = []
        self.computed_in_pass |= {name for name, metric in updated.items() if metric._computed is not None}
        for name, metric in updated.items():
            _check_mergeable(name, metric)
            _clear(metric)
        return report

    def apply(self, reports: list[Json]) -> None:
        by_name: dict[tuple[str, str], tuple[Json, list[tuple[float, int]]]] = {}
        for report in reports:
            for name, state in unpack_text(report["metrics"]).items() if "metrics" in report else ():
                _merge(self._metrics[name], state)
            for options, value, size in report["logged"]:
                _, values = by_name.setdefault((options["fx"], options["name"]), (options, []))
                if value is not None:
                    values.append((value, size))
        module = self._trainer.lightning_module
        for options, values in by_name.values():
            value = torch.tensor(_reduce(options["reduce_fx"], values), device=module.device) if values else None
            if options["metric_attribute"] in self._metrics:
                metric = self._metrics[options["metric_attribute"]]
                metric._forward_cache = value
                value = metric
            log_result(self._trainer, options, value, sum(size for _, size in values))


def _check_mergeable(name: str, metric: Any) -> None:
    for key, reduction in metric._reductions.items():
        if reduction is None and not isinstance(metric._defaults[key], list):
            raise Unsupported(
                f"the {type(metric).__name__} {name} is updated in training_step, and the shards' values of its state "
                f"{key!r} cannot be combined; compute it in validation_step, or give that state a dist_reduce_fx"
            )


def _merge(metric: Any, state: MetricState) -> None:
    count, earlier = get_state(metric)
    set_state(metric, (count + state[0], state[1]))
    metric._reduce_states(earlier)


def _reduce(reduction: str, values: list[tuple[float, int]]) -> float:
    if reduction in ("sum", "min", "max"):
        return float({"sum": sum, "min": min, "max": max}[reduction](value for value, _ in values))  # type: ignore[operator]
    return sum(value * size for value, size in values) / sum(size for _, size in values)
