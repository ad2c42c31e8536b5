"""Reads `TrainingArguments`: what Shoal refuses, what has no effect, and what they say about the run."""

import dataclasses
from pathlib import Path
from typing import Any

import transformers

from shoal._loop.options import checked_monitor
from shoal._loop.origin import SETTINGS_FACT
from shoal._trainers.settings import check_hooks, refuse_first
from shoal.client import Json

TESTED_VERSION = "5.27.1"
_HOOKS = """
    _inner_training_loop _init_training_state _prepare_for_training _maybe_log_save_evaluate _finalize_training
    _evaluate _save_checkpoint _load_best_model _load_from_checkpoint _load_optimizer_and_scheduler _load_scaler
    _get_num_items_in_batch _track_num_input_tokens _clip_grad_norm _get_grad_norm _get_learning_rate
    set_initial_training_values evaluation_loop
"""
# These tune DDP, or choose among its ranks.
_IDLE_ARGUMENTS = """
    ddp_find_unused_parameters ddp_bucket_cap_mb ddp_broadcast_buffers ddp_static_graph ddp_backend ddp_timeout
    average_tokens_across_devices save_on_each_node log_on_each_node ignore_data_skip
"""
# These change the model, and are not part of the optimizer's or the scheduler's state.
_SHARED_ARGUMENTS = """
    lr_scheduler_type lr_scheduler_kwargs warmup_steps max_grad_norm label_smoothing_factor bf16 fp16
    eval_strategy eval_steps eval_delay
"""
ONE_GPU = "each worker holds the whole model on one device; start one for each GPU with `shoal launch`"


def check_arguments(args: Any) -> None:
    """Call this before the stock trainer acts on the arguments."""
    check_hooks(transformers, TESTED_VERSION, [(transformers.Trainer, _HOOKS)])
    optimizer = args.optim.value
    refuse_first(
        [
            (args.deepspeed or args.deepspeed_plugin, "DeepSpeed", ONE_GPU),
            (args.fsdp, "FSDP", ONE_GPU),
            (args.parallelism_config, "parallelism_config", ONE_GPU),
            (args.n_gpu > 1, "several GPUs in one process", ONE_GPU),
            (args.world_size > 1, "torchrun or `accelerate launch`", "start the workers with `shoal launch`"),
            (args.auto_find_batch_size, "auto_find_batch_size", "all workers must cut a batch into the same shards"),
            (
                "lomo" in optimizer or optimizer.endswith("layerwise"),
                f"optim={optimizer!r}",
                "it changes the weights during the backward pass, before the shards' gradients are added",
            ),
            (args.enable_jit_checkpoint, "enable_jit_checkpoint", "on SIGTERM a worker hands its state over itself"),
        ]
    )


def check_trainer(trainer: Any, trial: Any) -> None:
    """Refuses what shows only once the trainer has its model and its accelerator."""
    refuse_first(
        [
            (trainer.is_deepspeed_enabled, "DeepSpeed", ONE_GPU),
            (trainer.is_fsdp_enabled, "FSDP", ONE_GPU),
            (trainer.is_model_parallel, "a device_map over several devices", ONE_GPU),
            (trainer.is_distributed_loading_by_transformers, "distributed_config", ONE_GPU),
            (trial is not None, "hyperparameter_search", "start a run for each trial, each with its own run_name"),
        ]
    )


def idle_arguments(args: Any) -> list[str]:
    """Returns the arguments that are not at their defaults, and have no effect."""
    defaults = {field.name: field.default for field in dataclasses.fields(args)}
    idle = [name for name in _IDLE_ARGUMENTS.split() if name in defaults and getattr(args, name) != defaults[name]]
    config = args.accelerator_config
    return idle + [
        f"accelerator_config.{name}" for name in ("split_batches", "dispatch_batches") if getattr(config, name)
    ]


def run_name(args: Any) -> str:
    return str(args.run_name or Path(args.output_dir).resolve().name)


def facts(args: Any) -> dict[str, str]:
    values = args.to_dict()
    return {f"{SETTINGS_FACT}{name}": str(values[name]) for name in _SHARED_ARGUMENTS.split()}


def validation_name(metric: str) -> str:
    return metric.removeprefix("eval_")


def monitor(args: Any) -> Json | None:
    if args.metric_for_best_model is None:
        return None
    return checked_monitor((validation_name(args.metric_for_best_model), "max" if args.greater_is_better else "min"))
