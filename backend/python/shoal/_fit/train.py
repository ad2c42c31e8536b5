"""The `fit` function: it checks its arguments, joins the run, and loads the result into the model."""

import os
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from shoal import _local_server
from shoal._batches import BatchLoader
from shoal._connection import connect
from shoal._fit.gradient_source import GradientSource, MetricFn, Metrics
from shoal._fit.initial_state import InitialState, InitialStateExchange, load_weights
from shoal._fit.model_tensors import classify_tensors
from shoal._result import Result, collect_result
from shoal._session import Session
from shoal.client import Json
from shoal.errors import Mismatch, Unsupported


def fit(
    model: nn.Module,
    train_set: Any,
    *,
    loss: MetricFn,
    optimizer: Optimizer,
    scheduler: LRScheduler | None = None,
    clip_norm: float | None = None,
    batch_size: int = 128,
    shards: int = 8,
    epochs: int = 3,
    validation: Any = None,
    metrics: Metrics | None = None,
    collate_fn: Callable[[list[Any]], Any] | None = None,
    device: str | torch.device = "cpu",
    autocast: torch.dtype | None = None,
    run: str | None = None,
    keep: Literal["last", "best"] = "last",
    seed: int = 0,
    threads: int = 1,
    workers: int = 1,
    listen: str = "127.0.0.1:0",
    spec: Json | None = None,
) -> Result:
    """Creates the run or joins it, and works in it until it ends. `model` then holds the final weights.

    `loss(model, batch)` returns a mean over the batch's rows, or a pair (sum, weight). `metrics` is a dict of such
    functions, or one function that returns a dict of their results. `scheduler` is stepped after each optimizer step.
    `spec` has further keys for a run that this call creates. Without SHOAL_URL, the call starts a server on `listen`,
    and `workers - 1` copies of the script.
    """
    settings = {"batch_size": batch_size, "shards": shards, "epochs": epochs}
    _check_counts(settings | {"threads": threads, "workers": workers})
    device = torch.device(device)
    _check_device(device, autocast)
    _check_loss_and_metrics(loss, metrics, keep, has_validation=validation is not None)
    url = os.environ.get("SHOAL_URL")
    can_start_copies = _local_server.can_start_copies()
    if workers > 1 and not url and not can_start_copies:
        raise Unsupported("workers above 1 starts the script again, so it is for the first `fit` of a script's file")
    settings["seed"] = seed
    spec = dict(spec or {})
    if reserved := sorted(spec.keys() & {*settings, "optimizer", "model", "id"}):
        raise Unsupported(f"spec has {reserved[0]}, which fit's own arguments set")

    with _training_mode(model):
        torch.set_num_threads(threads)
        tensors = classify_tensors(model.to(device), optimizer)
        train_loader = BatchLoader("train_set", train_set, collate_fn)
        validation_loader = None if validation is None else BatchLoader("validation", validation, collate_fn)
        initial_state = InitialState(
            model,
            tensors,
            training=train_loader,
            validation=validation_loader,
            optimizer=optimizer,
            scheduler=scheduler,
            clip_norm=clip_norm,
            settings=settings,
            max_steps=spec.get("max_steps"),
        )
        source = GradientSource(
            model, tensors, train_loader, validation_loader, loss, metrics, device, autocast, threads
        )
        # An epoch has full batches, and perhaps a short one at its end.
        batch_sizes = {min(batch_size, train_loader.row_count), train_loader.row_count % batch_size} - {0}
        largest_shard = -(-max(batch_sizes) // shards)
        with source.flattened():
            source.dry_run(largest_shard, check_single_row=bool(tensors.statistics) and min(batch_sizes) < 2 * shards)

        if validation_loader:
            spec.setdefault("validation", {})
        if not url and can_start_copies:
            spec["workers"] = {"provider": _local_server.PROVIDER, "count": workers - 1} | spec.get("workers", {})
        with (
            connect(url, run, listen=listen, workers=workers, can_start_copies=can_start_copies) as session,
            closing(InitialStateExchange(session, initial_state)) as exchange,
        ):
            _work_in_run(session, spec, exchange, source)
            return collect_result(session, keep, partial(load_weights, tensors))


def _check_counts(counts: dict[str, int]) -> None:
    for name, count in counts.items():
        if not isinstance(count, int) or count < 1:
            raise Unsupported(f"{name} must be a whole number from 1, not {count!r}")


def _check_device(device: torch.device, autocast: torch.dtype | None) -> None:
    if device.type != "cpu" and not (device.type == "cuda" and torch.cuda.is_available()):
        remedy = "Shoal trains on cpu, and on cuda where PyTorch has it"
        raise Unsupported(f"the device {device} is not available; {remedy}")
    if autocast not in (None, torch.bfloat16):
        raise Unsupported(f"autocast={autocast!r} is not supported; torch.bfloat16 is, since it needs no loss scaling")


def _check_loss_and_metrics(loss: MetricFn, metrics: Metrics | None, keep: str, has_validation: bool) -> None:
    if isinstance(loss, nn.modules.loss._Loss):
        raise Unsupported("loss takes (model, batch), as in lambda model, batch: criterion(model(batch[0]), batch[1])")
    if not (metrics is None or callable(metrics) or isinstance(metrics, Mapping)):
        raise Unsupported("metrics must be a dict of functions, or a function that gives a dict")
    if keep not in ("last", "best"):
        raise Unsupported(f"keep must be 'last' or 'best', not {keep!r}")
    if (metrics or keep == "best") and not has_validation:
        raise Unsupported("metrics need a validation set, and so does keep='best'")


@contextmanager
def _training_mode(model: nn.Module) -> Iterator[None]:
    """Puts the model in training mode. Afterwards it restores the modes, the thread count and the random generators."""
    modes = {module: module.training for module in model.modules()}
    threads = torch.get_num_threads()
    python_rng_state = random.getstate()
    numpy_rng_state = np.random.get_state()
    torch_rng_state = torch.get_rng_state()
    if not model.training:
        if any(modes.values()):
            raise Unsupported("only parts of the model are in training mode; call its train(), then eval() on the rest")
        model.train()
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode
        torch.set_num_threads(threads)
        random.setstate(python_rng_state)
        np.random.set_state(numpy_rng_state)
        torch.set_rng_state(torch_rng_state)


def _work_in_run(session: Session, spec: Json, exchange: InitialStateExchange, source: GradientSource) -> None:
    """Creates or finds the run, and computes its shards until the worker leaves."""
    try:
        view = session.open(spec)
        exchange.offer(view)
        session.make_resumable(view)
        if session.had_already_ended:
            return
        source.load_initial_state = exchange.load
        with source.flattened():
            try:
                session.work(source, on_gpu=source.device.type != "cpu")
            except RuntimeError as error:
                raise exchange.mismatch or error from None
    except Mismatch as mismatch:
        server = session.local_server
        mismatch.add_note(f"To start anew, delete {server.folder.path}." if server else session.restart_hint)
        raise
