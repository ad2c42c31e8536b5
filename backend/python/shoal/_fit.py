"""`shoal.fit`."""

import os
import random
import secrets
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from shoal import _local
from shoal._anatomy import dissect
from shoal._native import Worker
from shoal._origin import Origin, load
from shoal._rows import Rows
from shoal._session import Session
from shoal._source import Measure, Metrics, Source
from shoal.client import ENDED, Client, Json
from shoal.errors import Mismatch, RunFailed, Unsupported

# How long a script keeps its server up for others that joined by hand to fetch the model: seconds, and bytes a second.
LINGER, SLOW_LINK = 3.0, 10e6
# How the reason begins that a worker is given at the end of its run.
RUN_ENDED = "the run "


@dataclass(frozen=True)
class Result:
    run: str
    # "completed" or "stopped", or the state of a run that goes on without this worker.
    state: str
    step: int
    weights_sha256: str | None
    validation: Json | None
    reproducible: bool
    # This script supplied the model. Use it to save or report in one place only.
    created: bool


@contextmanager
def borrowed(model: nn.Module) -> Iterator[None]:
    """Puts back the modes, the thread count and the random generators that training changes."""
    modes, threads = {module: module.training for module in model.modules()}, torch.get_num_threads()
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    if not model.training:
        model.train()
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode
        torch.set_num_threads(threads)
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])


def fit(
    model: nn.Module,
    train_set: Any,
    *,
    loss: Measure,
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
    seed: int = 0,
    threads: int = 1,
    workers: int = 1,
    listen: str = "127.0.0.1:0",
    spec: Json | None = None,
) -> Result:
    """Creates the run or joins it, and works in it until it ends. `model` then holds the final weights.

    `loss(model, batch)` gives a mean over the batch's rows, or (sum, weight). `metrics` is such functions by name, or
    one that gives their results by name. `scheduler` is stepped after each optimizer step. `spec` has further keys for
    a run that this call creates. Without SHOAL_URL it serves on `listen`, and starts `workers - 1` copies of
    the script.
    """
    for name, count in {
        "batch_size": batch_size,
        "shards": shards,
        "epochs": epochs,
        "threads": threads,
        "workers": workers,
    }.items():
        if not isinstance(count, int) or count < 1:
            raise Unsupported(f"{name} must be a whole number from 1, not {count!r}")
    place, url = torch.device(device), os.environ.get("SHOAL_URL")
    if place.type != "cpu" and not (place.type == "cuda" and torch.cuda.is_available()):
        raise Unsupported(f"the device {place} is not available; Shoal trains on cpu, and on cuda where PyTorch has it")
    if autocast not in (None, torch.bfloat16):
        raise Unsupported(f"autocast={autocast!r} is not supported; torch.bfloat16 is, since it needs no loss scaling")
    if metrics and validation is None:
        raise Unsupported("metrics need a validation set")
    if workers > 1 and not url and not _local.can_start_copies():
        raise Unsupported("workers above 1 needs a script that can be started again, and not a notebook or a prompt")
    settings = {"batch_size": batch_size, "shards": shards, "epochs": epochs, "seed": seed}
    if taken := sorted((spec := dict(spec or {})).keys() & {*settings, "optimizer", "model", "id"}):
        raise Unsupported(f"spec has {taken[0]}, which fit's own arguments set")

    with ExitStack() as stack:
        stack.enter_context(borrowed(model))
        torch.set_num_threads(threads)
        anatomy = dissect(model.to(place), optimizer)
        training = Rows("train_set", train_set, collate_fn)
        held_out = None if validation is None else Rows("validation", validation, collate_fn)
        tuning = optimizer, scheduler, clip_norm
        origin = Origin(model, anatomy, (training, held_out), tuning, settings, spec.get("max_steps"))
        source = Source(model, anatomy, training, held_out, loss, metrics, place, autocast, threads)
        sizes = {min(batch_size, training.count), training.count % batch_size} - {0}
        with source.flattened():
            source.rehearse(-(-max(sizes) // shards), bool(anatomy.statistics) and min(sizes) < 2 * shards)

        named = (url and os.environ.get("SHOAL_RUN")) or run
        run, token, server = named or f"fit-{secrets.token_hex(4)}", os.environ.get("SHOAL_TOKEN", ""), None
        if not url:
            server = stack.enter_context(_local.serve(Path(".shoal", quote(run, safe="")) if named else None, listen))
            url, token = server.url, server.token
            if _local.can_start_copies():
                spec["workers"] = {"provider": _local.PROVIDER, "count": workers - 1} | spec.get("workers", {})
            print(f"Watch it at {url}/#/runs/{run}?token={quote(token, safe='')}", file=sys.stderr, flush=True)
        worker = Worker(url, token.strip(), run, os.environ.get("SHOAL_CA"))
        session = Session(stack.enter_context(Client(url, worker.token)), worker, run, origin)
        return take_part(session, spec, source, server)


def take_part(session: Session, spec: Json, source: Source, server: _local.Server | None) -> Result:
    client, run = session.client, session.run
    if session.open(spec)["state"] not in ENDED:
        try:
            with source.flattened():
                session.work(source)
        except Mismatch as mismatch:
            if server:
                mismatch.add_note(f"To start the run anew, delete {server.kept_in}.")
            raise
    if session.worker.is_launched or session.signalled == signal.SIGTERM:
        # What follows `fit` in the script is not for a copy that a provider may kill at any moment now.
        raise SystemExit(0)
    # A script that hosts its run stays for it. Any other waits only for an end that is under way.
    stays = not session.signalled and (server or session.farewell.startswith(RUN_ENDED))
    view = client.wait(run) if stays else client.run(run)
    if server and view["state"] in ENDED:
        server.kept_in = None
    if view["state"] == "failed":
        raise RunFailed(view["reason"])
    load(session.origin.anatomy, file := client.weights(run))
    if session.signalled:
        raise KeyboardInterrupt
    if server:
        by_hand = [each for each in client.items(f"runs/{run}/workers") if each["provider"] == "manual"]
        if others := sum(each["reason"].startswith(RUN_ENDED) and each["pid"] != os.getpid() for each in by_hand):
            time.sleep(LINGER + others * len(file) / SLOW_LINK)
    for warning in view["warnings"]:
        print(f"warning: {warning}", file=sys.stderr)
    keys = ("state", "step", "weights_sha256", "validation", "reproducible")
    return Result(run=run, created=session.created, **{key: view[key] for key in keys})
