"""`shoal.fit` in this process, compared with plain PyTorch."""

import copy
import hashlib
import math
import re
import signal

import pytest
import torch
from safetensors.torch import load
from torch import nn, optim
from torch.optim import lr_scheduler as schedulers
from torch.utils.checkpoint import checkpoint

import shoal
from harness.run import Run
from scripts.small import ROWS, Rows, accuracy, arguments, loss

pytestmark = [pytest.mark.pytorch, pytest.mark.usefixtures("use_test_server")]


def batches(kwargs):
    rows = kwargs["train_set"]
    size = kwargs["batch_size"]
    for epoch in range(kwargs["epochs"]):
        order = shoal.row_order(len(rows), 0, epoch)
        for start in range(0, len(order), size):
            yield [rows[row] for row in order[start : start + size]]


def plain_loop(kwargs):
    model = kwargs["model"]
    optimizer = kwargs["optimizer"]
    for rows in batches(kwargs):
        optimizer.zero_grad()
        figure = kwargs["loss"](model, torch.utils.data.default_collate(rows))
        (figure[0] / figure[1] if isinstance(figure, tuple) else figure).backward()
        if "clip_norm" in kwargs:
            nn.utils.clip_grad_norm_(model.parameters(), kwargs["clip_norm"])
        optimizer.step()
        if "scheduler" in kwargs:
            kwargs["scheduler"].step()


def weighted(model, batch):
    weights = (batch["label"] + 1.0) ** 2
    losses = nn.functional.cross_entropy(model(batch["features"]), batch["label"], reduction="none")
    return (losses * weights).sum(), weights.sum()


def in_groups(model):
    weights = [each for each in model.parameters() if each.ndim > 1]
    biases = [each for each in model.parameters() if each.ndim == 1]
    optimizer = optim.AdamW([{"params": weights}, {"params": biases, "lr": 0.02, "weight_decay": 0}], 0.005)
    return {"optimizer": optimizer, "scheduler": schedulers.CosineAnnealingLR(optimizer, 50), "clip_norm": 0.3}


def scheduled_by(kind, *options):
    def recipe(model):
        optimizer = optim.SGD(model.parameters(), 0.05, 0.9)
        return {"optimizer": optimizer, "scheduler": kind(optimizer, *options)}

    return recipe


def optimized_by(kind, **options):
    return lambda model: {"optimizer": kind(model.parameters(), **options)}


def with_state(model):
    optimizer = optim.SGD(model.parameters(), 0.05, 0.9)
    model.head.weight.grad = torch.ones_like(model.head.weight)
    optimizer.step()
    return {"optimizer": optimizer}


def with_two_optimizers(model):
    matrices, vectors = ([each for each in model.parameters() if each.ndim == ndim] for ndim in (2, 1))
    return {"optimizer": [optim.Muon(matrices, 0.005), optim.SGD(vectors, 0.05)]}


def with_reentrant_checkpointing(_):
    def checkpointed(model, batch):
        features = batch["features"].clone().requires_grad_()
        return nn.functional.cross_entropy(checkpoint(model, features, use_reentrant=True), batch["label"])

    return {"loss": checkpointed}


def tied_by_storage(model):
    model.tied.weight = nn.Parameter(model.first.weight.t())
    return {"optimizer": optim.SGD(model.parameters(), 0.05)}


def transposed(model):
    model.head.weight.data = model.head.weight.data.T.contiguous().T
    return {}


RECIPES = {
    "strides": transposed,
    "momentum": lambda _: {},
    "nesterov": lambda model: {"optimizer": optim.SGD(model.parameters(), 0.05, 0.9, nesterov=True)},
    "dampening": lambda model: {"optimizer": optim.SGD(model.parameters(), 0.05, 0.9, dampening=0.5)},
    "adam": lambda model: {"optimizer": optim.Adam(model.parameters(), 0.003, (0.8, 0.9), weight_decay=0.1)},
    "groups": in_groups,
    "weighted": lambda _: {"loss": weighted},
    "empty shards": lambda _: {"shards": 32},
    "head alone": lambda model: {"optimizer": optim.SGD(model.head.parameters(), 0.1)},
    "Adadelta": optimized_by(optim.Adadelta),
    "RMSprop": optimized_by(optim.RMSprop, lr=0.002),
    "RAdam": optimized_by(optim.RAdam, lr=0.01),
    "Adafactor": optimized_by(optim.Adafactor),
    "amsgrad": optimized_by(optim.Adam, amsgrad=True),
    "an optimizer with state": with_state,
    "OneCycleLR": scheduled_by(schedulers.OneCycleLR, 0.1, 50),
    "a rate that ends just below zero": scheduled_by(schedulers.LinearLR, 1.0, 0.0, 49),
    "reentrant checkpointing": with_reentrant_checkpointing,
    "tied by storage": tied_by_storage,
}


@pytest.mark.parametrize("recipe", RECIPES)
def test_fifty_steps_match_a_plain_loop(server, recipe):
    ours, theirs = ((kwargs := arguments()) | RECIPES[recipe](kwargs["model"]) for _ in range(2))
    first = copy.deepcopy(ours["model"].state_dict())
    result = shoal.fit(**ours)
    plain_loop(theirs)

    assert (result.state, result.step, result.reproducible, result.is_main) == ("completed", 50, True, True)
    trained = ours["model"].state_dict()
    torch.testing.assert_close(trained, theirs["model"].state_dict(), rtol=0, atol=1e-4)
    assert (trained["head.weight"] - first["head.weight"]).abs().max() > 0.01
    assert all(torch.equal(trained[name], first[name]) for name in ("frozen.weight", "unused.weight"))
    assert ours["model"].tied.weight.data_ptr() == ours["model"].first.weight.data_ptr()

    held_out = torch.utils.data.default_collate([ours["validation"][row] for row in range(50)])
    assert result.validation["metrics"]["accuracy"] == pytest.approx(accuracy(ours["model"], held_out).item())
    assert server.call("GET", f"/runs/{result.run}")["samples_seen"] == 5 * ROWS


@pytest.mark.parametrize("recipe", ["Muon beside SGD", "bf16 weights"])
def test_what_rounds_coarsely_trains_too(recipe):
    kwargs = arguments()
    if recipe == "bf16 weights":
        kwargs["model"].bfloat16().register_forward_pre_hook(lambda _, inputs: inputs[0].bfloat16())
    else:
        kwargs |= with_two_optimizers(kwargs["model"])
    assert shoal.fit(**kwargs).validation["metrics"]["accuracy"] > 0.6


def test_an_optimizers_hook_runs_and_the_optimizer_is_left_as_it_was():
    def with_ema():
        kwargs = scheduled(schedulers.StepLR, 10)
        ema = optim.swa_utils.AveragedModel(kwargs["model"])
        kwargs["optimizer"].register_step_post_hook(lambda *_: ema.update_parameters(kwargs["model"]))
        return kwargs, ema

    (ours, our_ema), (theirs, their_ema) = with_ema(), with_ema()
    before = copy.deepcopy([ours[key].state_dict() for key in ("optimizer", "scheduler")])
    shoal.fit(**ours)
    plain_loop(theirs)
    torch.testing.assert_close(our_ema.state_dict(), their_ema.state_dict(), rtol=0, atol=1e-4)
    assert our_ema.n_averaged == 50 and [ours[key].state_dict() for key in ("optimizer", "scheduler")] == before


def test_a_plateau_scheduler_follows_the_validations(server):
    result = shoal.fit(**scheduled(schedulers.ReduceLROnPlateau, patience=0, threshold=0.99, factor=0.5))
    rates = [step["lr"] for step in Run(server, result.run).items("steps")[::10]]
    assert rates == pytest.approx([0.05, 0.05, 0.025, 0.0125, 0.00625])


def test_a_validation_that_is_not_finite_is_shown_as_null_and_the_run_goes_on(server):
    def undefined_on_some_rows(model, batch):
        return loss(model, batch) * (math.nan if not model.training and len(batch["label"]) < 6 else 1)

    result = shoal.fit(**arguments(loss=undefined_on_some_rows, metrics={"ratio": undefined_on_some_rows}))
    assert (result.state, result.validation["loss"], result.validation["metrics"]) == (
        "completed",
        None,
        {"ratio": None},
    )


def test_early_stopping_does_not_depend_on_the_scale_of_the_loss():
    def steps_taken(scale):
        kwargs = arguments(epochs=8, metrics=None, loss=lambda model, batch: loss(model, batch) * scale)
        kwargs["optimizer"] = optim.SGD(kwargs["model"].parameters(), 0.05 / scale)
        return shoal.fit(**kwargs, spec={"early_stopping": {"patience": 2}}).step

    assert steps_taken(2.0**-20) == steps_taken(1) == 80


def test_a_scripts_max_steps_holds_in_a_run_that_the_api_made(server):
    server.create({"id": "made", "model": {"type": "external"}})
    assert shoal.fit(**arguments(), run="made", spec={"max_steps": 5}).step == 5


def test_the_downloaded_weights_are_the_models_own_state_dict(server):
    result = shoal.fit(**(kwargs := arguments()), run="resnet-1")
    file = server.http.get("/runs/resnet-1/model.safetensors").content
    assert hashlib.sha256(file).hexdigest() == result.weights_sha256
    torch.testing.assert_close(load(file), dict(kwargs["model"].state_dict()), rtol=0, atol=0)

    again = shoal.fit(**(late := arguments()), run="resnet-1")
    assert (again.weights_sha256, again.is_main) == (result.weights_sha256, False)
    torch.testing.assert_close(late["model"].state_dict(), kwargs["model"].state_dict(), rtol=0, atol=0)
    with pytest.raises(shoal.Mismatch, match=r"(?s)0\.5.*choose another `run`"):
        shoal.fit(**arguments(lr=0.5), run="resnet-1")


def test_early_stopping_ends_the_run_and_the_best_weights_can_be_kept(server, monkeypatch):
    monkeypatch.setenv("SHOAL_URL", f"{server.url}/api/v1/")
    result = shoal.fit(**(kwargs := arguments(epochs=500)), keep="best", spec={"early_stopping": {"patience": 2}})
    best = Run(server, result.run).model(at="best")
    assert result.step < 5000 and hashlib.sha256(best).hexdigest() != result.weights_sha256
    torch.testing.assert_close(load(best), dict(kwargs["model"].state_dict()), rtol=0, atol=0)


def test_a_mistake_in_a_metric_is_raised_before_a_run_exists(server):
    with pytest.raises(KeyError, match="labl"):
        shoal.fit(**arguments(metrics={"typo": lambda _, batch: batch["labl"]}))
    assert server.items("/runs") == []


@pytest.fixture
def no_server_folder(monkeypatch, tmp_path):
    monkeypatch.delenv("SHOAL_URL")
    (folder := tmp_path / "script").mkdir()
    monkeypatch.chdir(folder)
    return folder


def test_a_local_run_that_fails_late_leaves_its_weights_and_goes_on_once_it_is_mended(no_server_folder):
    kwargs = arguments(raises=shoal.row_order(ROWS, 0, 0)[-1])
    first = copy.deepcopy(kwargs["model"].head.weight)
    with pytest.raises(shoal.RunFailed, match=r"(?s)torn.*late\.safetensors"):
        shoal.fit(**kwargs, run="late")
    rescued = load((no_server_folder / ".shoal/late.safetensors").read_bytes())["head.weight"]
    assert torch.equal(rescued, kwargs["model"].head.weight) and not torch.equal(rescued, first)
    assert shoal.fit(**arguments(), run="late").weights_sha256 == shoal.fit(**arguments()).weights_sha256
    with pytest.raises(shoal.Unsupported, match="first `fit`"):
        shoal.fit(**arguments(), workers=2)


@pytest.mark.parametrize("name", ["my run", "..", "../up"])
def test_a_name_that_is_refused_leaves_nothing_behind(no_server_folder, name):
    with pytest.raises(ValueError, match="run"):
        shoal.fit(**arguments(), run=name)
    assert list(no_server_folder.iterdir()) == []


def partly_training():
    kwargs = arguments()
    kwargs["model"].eval().head.train()
    return kwargs


def with_model(*layers, **changes):
    torch.manual_seed(0)
    model = nn.Sequential(*copy.deepcopy(layers))
    return arguments(model=model, optimizer=optim.SGD(model.parameters(), 0.05)) | changes


@pytest.mark.parametrize("momentum", [0.1, None])
def test_running_statistics_are_the_mean_of_the_shards(momentum):
    kwargs = with_model(nn.BatchNorm1d(6, momentum=momentum), nn.Linear(6, 3), train_set=Rows(200), batch_size=20)
    expected = copy.deepcopy(kwargs["model"][0])
    shoal.fit(**kwargs)
    for rows in batches(kwargs):
        shards = [copy.deepcopy(expected) for _ in range(4)]
        for norm, features in zip(shards, torch.stack([row["features"] for row in rows]).chunk(4), strict=True):
            norm(features)
        for name, buffer in expected.named_buffers():
            buffer.copy_(torch.stack([norm.get_buffer(name).double() for norm in shards]).mean(0))
    torch.testing.assert_close(dict(kwargs["model"][0].named_buffers()), dict(expected.named_buffers()))


def test_dropout_follows_the_seed_and_the_callers_generator_is_left_alone():
    layers = (nn.Linear(6, 16), nn.Dropout(0.5), nn.Linear(16, 3))
    hashes = []
    for noise, seed in ((1, 0), (2, 0), (1, 1)):
        kwargs = with_model(*layers)
        state = torch.manual_seed(noise).get_state()
        hashes.append(shoal.fit(**kwargs, seed=seed).weights_sha256)
        assert torch.equal(torch.get_rng_state(), state) and kwargs["model"].training
    assert hashes[0] == hashes[1] != hashes[2]


def test_autocast_and_threads_hold_while_the_loss_runs(server):
    seen = set()

    def recording_loss(model, batch):
        seen.add((model(batch["features"]).dtype, torch.get_num_threads()))
        return loss(model, batch)

    result = shoal.fit(**arguments(loss=recording_loss), autocast=torch.bfloat16, threads=2, device="cpu")
    assert seen == {(torch.bfloat16, 2)} and result.validation["metrics"]["accuracy"] > 0.5


@pytest.mark.parametrize("cause", ["restart", "stop"])
def test_nothing_touches_the_model_during_a_pass_that_outlives_its_membership(server, cause):
    run = Run(server, "slow")
    calls = []
    active_calls = []

    def interrupting_loss(model, batch):
        calls.append(len(active_calls))
        active_calls.append(None)
        if len(calls) == 30 and cause == "stop":
            run.call("POST", "stop")
        elif len(calls) == 30:
            server.stop(signal.SIGKILL)
            server.start()
        active_calls.pop()
        return loss(model, batch)

    result = shoal.fit(**arguments(loss=interrupting_loss), run="slow")
    assert not any(calls) and not active_calls and len(calls) >= 30
    assert result.state == ("stopped" if cause == "stop" else "completed")
    if cause == "restart":
        assert result.weights_sha256 == shoal.fit(**arguments()).weights_sha256


def scheduled(kind, *options, **keywords):
    kwargs = arguments()
    return kwargs | {"scheduler": kind(kwargs["optimizer"], *options, **keywords)}


@pytest.mark.parametrize(
    ("kwargs", "named"),
    [
        (lambda: arguments(optimizer=arguments()["optimizer"]), "not the model's"),
        (lambda: scheduled(schedulers.ReduceLROnPlateau) | {"validation": None, "metrics": None}, "ReduceLROnPlateau"),
        (lambda: arguments(scheduler=object()), "scheduler is a object"),
        (lambda: arguments(clip_norm=0.0), "pass None"),
        (lambda: arguments(loss=lambda *each: (loss(*each), accuracy(*each))), "put an accuracy in `metrics`"),
        (lambda: arguments(loss=lambda *each: (loss(*each), -1)), "the weight -1"),
        (lambda: with_model(nn.Linear(6, 3).double()), "0.weight is torch.float64"),
        (lambda: with_model(nn.SyncBatchNorm(6)), "SyncBatchNorm"),
        (lambda: with_model(nn.Embedding(6, 3, sparse=True)), "sparse"),
        (lambda: with_model(nn.LazyLinear(3)), "lazy"),
        (lambda: with_model(nn.BatchNorm1d(6), shards=16), "a single row"),
        (lambda: arguments(train_set=iter([])), "map-style"),
        (lambda: arguments(train_set=[]), "no rows"),
        (lambda: arguments(loss=lambda model, batch: model(batch["features"])), "loss must give a mean"),
        (lambda: arguments(autocast=torch.float16), "float16"),
        (lambda: arguments(device="meta"), "device meta"),
        (lambda: arguments(validation=None), "metrics need"),
        (partly_training, "call its train()"),
        (lambda: arguments(loss=lambda *kwargs: loss(*kwargs).detach()), "no gradient"),
        (lambda: arguments(loss=nn.CrossEntropyLoss()), "(model, batch)"),
        (lambda: arguments(metrics=[accuracy]), "a dict"),
        (lambda: arguments(keep="first"), "'first'"),
        (lambda: arguments(batch_size=0), "batch_size"),
        (lambda: arguments(spec={"epochs": 2}), "epochs"),
    ],
)
def test_what_is_not_supported_is_refused_by_name_before_a_run_exists(server, kwargs, named):
    with pytest.raises(shoal.Unsupported, match=re.escape(named)):
        shoal.fit(**kwargs())
    assert server.items("/runs") == []


def test_a_spec_that_cannot_go_with_the_script_is_refused_by_its_key(server):
    with pytest.raises(shoal.Refused, match=r"sync\.type"):
        shoal.fit(**arguments(), spec={"sync": {"type": "async"}})
    server.create({"id": "fixed", "model": {"type": "external"}, "batch_size": 64})
    with pytest.raises(shoal.Refused, match="the run's spec has 64, and the script 21"):
        shoal.fit(**arguments(), run="fixed")
    with pytest.raises(shoal.Mismatch, match="Shoal's own models"):
        shoal.fit(**arguments(), run=server.train(epochs=1).id)
