"""`shoal.join` in this process, compared with a plain PyTorch loop."""

import copy
import csv
import io
import math
import sqlite3
import time
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load
from torch import nn, optim
from torch.utils.checkpoint import checkpoint
from torch.utils.data import RandomSampler, TensorDataset, WeightedRandomSampler, default_collate

import shoal
from harness.run import Run
from scripts import plain_join
from scripts.small import Model, Rows, loss

pytestmark = [pytest.mark.pytorch, pytest.mark.usefixtures("use_test_server")]
SETTINGS = {"batch_size": 21, "shards": 4, "epochs": 2}


def new_state(model=None, **more):
    torch.manual_seed(0)
    model = model() if model else Model(16)
    return {"model": model, "optimizer": optim.AdamW(model.parameters(), 0.01)} | more


def train(join, state, body=None, data=None, after=None, **settings):
    with join("own", state) as run:
        for step in run.steps(data or Rows(100), **SETTINGS | settings):
            for batch in step:
                body(step, state, batch) if body else step.backward(loss(state["model"], batch))
            after(step, state) if after else state["optimizer"].step()
    return run


class Checkpointed(Model):
    def forward(self, features):
        return checkpoint(super().forward, features.clone().requires_grad_(), use_reentrant=True)


class TiedByStorage(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder, self.head = nn.Linear(6, 4), nn.Linear(4, 6), nn.Linear(6, 3)
        self.decoder.weight = nn.Parameter(self.encoder.weight.t())

    def forward(self, features):
        return self.head(self.decoder(self.encoder(features).tanh()))


def with_clamping_hook():
    model = Model(16)
    model.head.weight.register_hook(lambda gradient: gradient.clamp(-0.05, 0.05))
    return model


def in_bf16(step, state, batch):
    step.backward(loss(state["model"], batch | {"features": batch["features"].bfloat16()}))


def by_tokens(step, state, batch):
    """Some shards have no label that counts, so their mean is NaN."""
    labels = batch["label"].where(batch["features"][:, 5] > 0.8, -100)
    step.backward(loss(state["model"], batch | {"label": labels}), weight=(labels >= 0).sum())


def in_two_calls(step, state, batch):
    step.backward(loss(state["model"], batch))
    step.backward(state["model"](batch["features"]).square().mean() / 10)


def only_some_shards(step, state, batch):
    if batch["label"][0]:
        step.backward(loss(state["model"], batch))


def scaled(step, state, batch):
    with torch.autocast("cpu", torch.float16):
        step.backward(state["scaler"].scale(loss(state["model"], batch)))


def scaler_step(step, state):
    state["scaler"].step(state["optimizer"])
    state["scaler"].update()


RECIPES = {
    "tied, frozen and unused": lambda: (new_state(), {}),
    "empty shards": lambda: (new_state(), {"shards": 19}),
    "dropout": lambda: (new_state(lambda: nn.Sequential(nn.Linear(6, 9), nn.Dropout(), nn.Linear(9, 3))), {}),
    "bf16 weights": lambda: (new_state(lambda: Model(16).bfloat16()), {"body": in_bf16}),
    "activation checkpointing": lambda: (new_state(lambda: Checkpointed(16)), {}),
    "tied by storage": lambda: (new_state(TiedByStorage), {}),
    "a gradient hook": lambda: (new_state(with_clamping_hook), {}),
    "token weights": lambda: (new_state(), {"body": by_tokens}),
    "two calls of backward": lambda: (new_state(), {"body": in_two_calls}),
    "shards without backward": lambda: (new_state(), {"body": only_some_shards}),
    # The first steps overflow.
    "a GradScaler": lambda: (
        new_state(scaler=torch.amp.GradScaler("cpu", 2.0**21)),
        {"body": scaled, "after": scaler_step},
    ),
}


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_model_is_a_plain_loops_bit_for_bit(server, recipe):
    (ours, settings), (theirs, _), (first, _) = (RECIPES[recipe]() for _ in range(3))
    run = train(shoal.join, ours, **settings)
    train(plain_join.join, theirs, **settings)

    trained = dict(ours["model"].state_dict())
    torch.testing.assert_close(trained, dict(theirs["model"].state_dict()), rtol=0, atol=0)
    assert any(not torch.equal(tensor, trained[name]) for name, tensor in first["model"].state_dict().items())
    torch.testing.assert_close(load(Run(server, "own").model()), trained, rtol=0, atol=0)
    assert (run.is_main, run.result.state, run.result.step, run.result.reproducible) == (True, "completed", 10, True)
    assert all(step["loss"] < 5 for step in Run(server, "own").items("steps"))
    assert "scaler" not in ours or ours["scaler"].get_scale() < 2.0**21


def test_a_compiled_model_keeps_its_kernels_after_a_shorter_shard():
    shapes = []

    def recording_backend(graph, inputs):
        shapes.append([type(each) for each in inputs])
        return graph

    train(
        shoal.join,
        new_state(lambda: torch.compile(nn.Sequential(nn.Linear(6, 3), nn.Tanh()), backend=recording_backend)),
    )
    assert len(shapes) == 3 and not any(torch.SymInt in kinds for kinds in shapes)
    assert torch._dynamo.config.automatic_dynamic_shapes


class Tracking(nn.Linear):
    def __init__(self, persistent=True):
        super().__init__(6, 3)
        self.register_buffer("mean", torch.zeros(6), persistent)

    def forward(self, features):
        self.mean = 0.9 * self.mean + 0.1 * features.mean(0)
        return super().forward(features)


@pytest.mark.parametrize("persistent", [True, False])
def test_a_buffer_is_averaged_when_the_script_asks_for_that(persistent):
    state = new_state(lambda: Tracking(persistent))
    data = Rows(100)
    train(lambda *arguments: shoal.join(*arguments, average_buffers=["m*"]), state, data=data, epochs=1)
    expected = torch.zeros(6)
    for rows in torch.tensor(shoal.row_order(100, 0, 0)).split(21):
        expected = 0.9 * expected + 0.1 * data.features[rows].mean(0)
    torch.testing.assert_close(state["model"].mean, expected)


class Renormed(nn.Linear):
    def forward(self, features):
        self.weight.data = torch.renorm(self.weight.data, 2, 0, 0.5)
        return super().forward(features)


@pytest.mark.parametrize(
    "layer", [lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(6, 3)), lambda: Renormed(6, 3)]
)
def test_a_change_on_which_all_shards_agree_is_made_once_a_pass(layer):
    ours, theirs = new_state(layer), new_state(layer)
    train(shoal.join, ours)
    train(plain_join.join, theirs, shards=1)
    torch.testing.assert_close(ours["model"].state_dict(), theirs["model"].state_dict(), rtol=0, atol=1e-5)


def test_logs_reach_the_history_the_series_and_the_view(server, tmp_path):
    state = new_state()
    params = {"lr": 0.01, "out": tmp_path, "hf_token": "hf_secret", "max_tokens": 5, "limit": math.inf}
    with shoal.join("own", state, params=params, monitor="f1") as run:
        for step in run.steps(Rows(100), batch_size=2, shards=2, epochs=2):
            for batch in step:
                step.backward(loss(state["model"], batch))
                step.log(**{"train/<b>first</b>": batch["features"][0, 0]})
            state["optimizer"].step()
            step.log(number=step.number, gap=math.nan if step.number == 2 else 1)
            if step.number % 25 == 0:
                step.log_validation(f1=1 - abs(step.number - 50) / 100, loss=math.nan)
            if step.number == 50:
                best = copy.deepcopy(dict(state["model"].state_dict()))

    own = Run(server, "own")
    view = own.view()
    assert view["params"] == params | {"out": str(tmp_path), "hf_token": "…", "limit": "Infinity"}
    assert sorted(view["metrics"]) == ["gap", "number", "train/<b>first</b>"]
    second = own.items("steps")[1]
    first_features = Rows(100).features[shoal.row_order(100, 0, 0)[2:4], 0].mean().item()
    assert second["metrics"] == {"number": 2, "gap": None, "train/<b>first</b>": pytest.approx(first_features)}
    assert second["lr"] == 0.01 and own.items("events", types="step")[1]["metrics"] == second["metrics"]

    exported = list(csv.DictReader(io.StringIO(server.http.get(f"{own.path}/history.csv").text)))[1]
    assert (exported["metrics.number"], exported["metrics.gap"]) == ("2", "")
    assert float(exported["metrics.train/<b>first</b>"]) == pytest.approx(first_features)

    def series(metric, points):
        return [
            (each["step"], each["min"], each["max"])
            for each in own.call("GET", "series", metric=metric, points=points)["items"]
        ]

    assert series("number", 1) == [(100, 1, 100)] and series("number", 100)[6] == (7, 7, 7)
    assert len(series("gap", 100)) == 99 and series("validation.loss", 100) == []
    assert series("validation.f1", 100) == [(25, 0.75, 0.75), (50, 1, 1), (75, 0.75, 0.75), (100, 0.5, 0.5)]
    assert server.http.get("/runs/own/series", params={"metric": "numbr"}).status_code == 400
    assert (view["best_validation"]["step"], view["validation"]["loss"]) == (50, None)
    torch.testing.assert_close(load(own.model(at="best")), best, rtol=0, atol=0)


@pytest.mark.parametrize(("after_training", "steps"), [(True, 3), (False, 2)])
def test_a_break_completes_the_run_with_the_model_of_that_moment(server, after_training, steps):
    state = new_state()
    with shoal.join("own", state) as run:
        for step in run.steps(Rows(100), **SETTINGS):
            if step.number == 3 and not after_training:
                break
            for batch in step:
                step.backward(loss(state["model"], batch))
            state["optimizer"].step()
            if step.number == 3:
                break
        trained = copy.deepcopy(dict(state["model"].state_dict()))
        if run.is_main:
            state["model"].head.reset_parameters()
    assert (run.result.state, run.result.step, run.is_main) == ("completed", steps, True)
    torch.testing.assert_close(load(Run(server, "own").model()), trained, rtol=0, atol=0)


def test_gather_joins_every_kind_of_result_in_order_inside_and_outside_a_step():
    state = new_state(lambda: nn.Sequential(nn.Dropout(), nn.Linear(6, 3)))
    data = TensorDataset(torch.arange(37.0)[:, None].expand(37, 6))

    def describe(batch):
        assert not torch.is_grad_enabled() and not state["model"][0].training
        rows = batch[0][:, 0]
        return {"rows": rows, "pair": (rows.long(), [f"row {row:.0f}" for row in rows]), "size": len(rows)}

    def check(results):
        assert results["rows"].tolist() == results["pair"][0].tolist() == list(range(37))
        assert results["pair"][1][36] == "row 36" and results["size"].tolist() == [5] * 7 + [2]
        assert state["model"][0].training

    with shoal.join("own", state) as run:
        check(run.gather(data, describe, batch_size=5))
        for step in run.steps(Rows(100), **SETTINGS, max_steps=2):
            check(run.gather(data, describe, batch_size=5))
            for batch in step:
                step.backward(loss(state["model"], batch))
        check(run.gather(data, describe, batch_size=5))


class Augmented(Rows):
    def __getitem__(self, row):
        return super().__getitem__(row) | {"features": self.features[row] + torch.randn(6), "row": row}


@pytest.mark.parametrize("has_sampler", [False, True])
def test_loading_processes_change_no_bit_and_both_passes_see_the_same_batch(has_sampler):
    seen = {}
    for num_workers in (0, 2):
        state = new_state()
        sampler = WeightedRandomSampler([1] * 50 + [0] * 50, 70, generator=torch.Generator()) if has_sampler else None
        batches = seen[num_workers] = []
        with shoal.join(f"with-{num_workers}", state) as run:
            for step in run.steps(Augmented(100), **SETTINGS, num_workers=num_workers, sampler=sampler, drop_last=True):
                for _ in range(2):
                    batches.append([])
                    for batch in step:
                        batches[-1] += zip(batch["row"].tolist(), batch["features"].tolist(), strict=True)
                        step.backward(loss(state["model"], batch))
                        batch["features"].zero_()
    assert seen[0] == seen[2] and seen[0][::2] == seen[0][1::2]
    assert [len(batch) for batch in seen[0]] == [21] * (12 if has_sampler else 16)
    rows = [[row for row, _ in batch] for batch in seen[0][::2]]
    assert (
        max(map(max, rows)) < 50 and rows[0] != rows[3] if has_sampler else rows[0] == shoal.row_order(100, 0, 0)[:21]
    )


def test_rows_may_keep_their_order_or_come_from_an_endless_sampler():
    def first_rows(name, **settings):
        seen = []
        with shoal.join(name, state := new_state()) as run:
            for step in run.steps(Augmented(10), batch_size=4, shards=2, max_steps=4, **settings):
                for batch in step:
                    step.backward(loss(state["model"], batch))
                    step.log(row=batch["row"].float().mean())
                seen.append((step.index, step.metrics["row"]))
        return seen

    assert first_rows("ordered", shuffle=False) == [(0, 1.5), (1, 5.5), (2, 8.5), (0, 1.5)]
    endless = RandomSampler(range(10), replacement=True, num_samples=10**10)
    assert [index for index, _ in first_rows("endless", sampler=endless)] == [0, 1, 2, 3]


def test_a_later_join_of_a_process_waits_for_no_other_worker(monkeypatch, in_tmp_path):
    monkeypatch.delenv("SHOAL_URL")
    for _ in range(2):
        assert train(shoal.join, new_state()).view["spec"]["workers"]["count"] == 0


class InDatabase(Rows):
    """Its connection works only on the thread that made it, and it times out for a while when told to."""

    def __init__(self):
        super().__init__(100)
        self.database = sqlite3.connect(":memory:")
        self.failing_until = 0

    def __getitem__(self, row):
        if time.monotonic() < self.failing_until:
            raise TimeoutError
        return super().__getitem__(self.database.execute("SELECT ?", (row,)).fetchone()[0])


def test_rows_are_loaded_on_the_scripts_thread_and_a_passing_failure_costs_nothing():
    data = InDatabase()

    def after(step, state):
        state["optimizer"].step()
        data.failing_until = time.monotonic() + 0.3 * (step.number == 4)

    ours, theirs = new_state(), new_state()
    train(shoal.join, ours, data=data, after=after)
    train(plain_join.join, theirs)
    torch.testing.assert_close(ours["model"].state_dict(), theirs["model"].state_dict(), rtol=0, atol=0)


def test_after_an_exception_the_run_goes_on_from_its_last_step_and_may_be_made_longer(server):
    def failing(step, state, batch):
        step.backward(loss(state["model"], batch))
        assert step.number < 7

    steps = []

    def counting(step, state):
        steps.append(step.number)
        state["optimizer"].step()

    with pytest.raises(AssertionError):
        train(shoal.join, new_state(), failing)
    assert "AssertionError" in Run(server, "own").until_worker(1, "failed")["reason"]
    lower_rate = new_state()
    lower_rate["optimizer"].param_groups[0]["lr"] = 0.001
    with pytest.raises(shoal.Unsupported, match=r"'lr': 0\.001.*set it in the loop"):
        train(shoal.join, lower_rate)

    ours, theirs = new_state(), new_state()
    train(shoal.join, ours, after=counting, epochs=3)
    train(plain_join.join, theirs, epochs=3)
    assert steps == list(range(7, 16)) and Run(server, "own").finish()["reproducible"]
    torch.testing.assert_close(ours["model"].state_dict(), theirs["model"].state_dict(), rtol=0, atol=0)
    with pytest.raises(shoal.Unsupported, match="epochs=4"):
        train(shoal.join, new_state(), epochs=4)


def test_common_mistakes_get_a_warning(server):
    state = new_state(lambda: nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 3)))
    scheduler = optim.lr_scheduler.CosineAnnealingLR(state["optimizer"], 5)

    def after(step, state):
        if step.number == 9:
            state["optimizer"].zero_grad()
        state["optimizer"].step()
        scheduler.step()

    train(shoal.join, state, after=after, batch_size=20, epochs=20)
    warnings = " ".join(Run(server, "own").view()["warnings"])
    assert "only 5 rows" in warnings and "multiply its lengths by 5" in warnings and "is not in state" in warnings
    assert "no gradients left in step 9" in warnings


@pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a CUDA device")
def test_on_a_gpu_the_model_is_a_plain_loops_and_the_generator_is_put_back():
    def on_gpu(step, state, batch):
        step.backward(loss(state["model"], {key: value.cuda() for key, value in batch.items()}))

    ours, theirs = (new_state(lambda: Model(16).cuda()) for _ in range(2))
    generator = torch.cuda.get_rng_state()
    train(shoal.join, ours, device="cuda")
    assert torch.equal(torch.cuda.get_rng_state(), generator)
    train(plain_join.join, theirs, on_gpu)
    torch.testing.assert_close(ours["model"].state_dict(), theirs["model"].state_dict())


class Scaled(Rows):
    scale = 1

    def __getitem__(self, row):
        item = super().__getitem__(row)
        return item | {"features": item["features"] * self.scale}


def as_object(rows):
    return SimpleNamespace(**default_collate(rows))


@pytest.mark.parametrize(
    ("changes_in", "collate"), [(None, None), (0, None), (2, None), (None, as_object), (1, as_object)]
)
def test_a_data_set_that_changes_with_the_epoch_trains_alike_with_and_without_loader_processes(
    changes_in, collate, capfd
):
    def weights(num_workers):
        state, data = new_state(), Scaled(100)
        with shoal.join(f"with-{num_workers}", state) as run:
            for step in run.steps(data, **SETTINGS | {"epochs": 3}, num_workers=num_workers, collate_fn=collate):
                if step.epoch == changes_in:
                    data.scale = 2
                for batch in step:
                    step.backward(loss(state["model"], vars(batch) if collate else batch))
                state["optimizer"].step()
        return run.result.weights_sha256

    assert weights(2) == weights(0)
    assert ("now loads its rows itself" in capfd.readouterr().err) == (changes_in is not None)
