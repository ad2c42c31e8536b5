"""Runs that go on from another run's checkpoint."""

import functools
import json
import signal

import pytest

from harness import commands, scripts
from harness.data import blobs_csv
from harness.run import Run
from harness.standard import ROWS
from harness.team import bearer, create_token

EPOCH_STEPS = 13


def fork(parent, **changes):
    response = parent.server.http.post(f"{parent.path}/fork", json=changes)
    assert response.status_code == 201, response.text
    return Run(parent.server, response.json()["id"])


def outcome(run):
    view = run.finish()
    return {
        "view": {key: view[key] for key in ("weights_sha256", "reproducible", "best_validation", "samples_seen")},
        "steps": [(step["step"], step["loss"], step["lr"], step["rows"]) for step in run.items("steps")],
        "validations": [(each["step"], each["loss"]) for each in run.items("validations")],
        "chart": [(each["step"], each["mean"]) for each in run.call("GET", "series", points=2)["items"]],
    }


@pytest.mark.parametrize(
    "spec",
    [
        {},
        {"validation": {"fraction": 0.3}, "model": {"hidden": [9], "dropout": 0.2}, "class_weights": "balanced"},
        {"optimizer": {"type": "sgd", "momentum": 0.9, "schedule": {"type": "step", "step_size": 20}}},
    ],
    ids=["standard", "split", "scheduled"],
)
def test_three_epochs_forked_to_seven_are_seven_epochs_even_once_the_parent_is_deleted(server, spec):
    parent = server.train(epochs=3, **spec)
    last = parent.finish()["step"]
    assert parent.items("checkpoints")[-1]["step"] == last
    child = fork(parent, epochs=7, pause_at_step=last + 5, workers={"count": 3})
    assert child.view()["forked_from"] == {"run": parent.id, "step": last, "epoch": 3, "offset": 0}
    server.call("DELETE", parent.path)
    child.until_state("paused")
    server.stop(signal.SIGKILL)
    server.start()
    assert outcome(child) == outcome(server.train(epochs=7, **spec))


@pytest.mark.parametrize("end", [4, 9, 16, 19])
def test_a_validation_that_only_ended_the_parent_counts_neither_for_the_best_weights_nor_against_patience(server, end):
    spec = {"epochs": 4, "optimizer": {"lr": 0.5}, "validation": {"every_steps": 10}, "early_stopping": {"patience": 2}}
    parent = server.train(max_steps=end, **spec)
    assert parent.finish()["validation"]["step"] == end
    child, whole = fork(parent, max_steps=None), server.train(**spec)
    assert outcome(child) == outcome(whole) and child.model() == whole.model()


def test_a_live_run_is_forked_at_any_kept_step_with_other_settings_and_goes_on_undisturbed(server):
    parent = server.train(epochs=3, pause_at_step=5, name="first")
    for steps in (0, 12):
        parent.advance(steps)
        parent.call("POST", "checkpoints")
    same, slower = fork(parent, step=5), fork(parent, optimizer={"lr": 0.0001}, batch_size=100, name="slower")
    expected = outcome(server.train(epochs=3))
    assert outcome(same) == expected == outcome(parent)

    steps = outcome(slower)["steps"]
    assert steps[:17] == expected["steps"][:17]
    assert [(lr, rows) for _, _, lr, rows in steps[17:]] == [(0.0001, rows) for rows in (100, 100, 100, 44, *[100] * 5)]
    assert (slower.view()["name"], slower.view()["samples_seen"], same.view()["name"]) == ("slower", 3 * ROWS, "first")
    grandchild = fork(slower, epochs=4, workers={"count": 1})
    assert outcome(grandchild)["steps"][: len(steps)] == steps
    report = grandchild.call("GET", "report")
    assert (report["changes"], report["time"]["stalled_seconds"]) == (0, 0)


def test_a_long_history_is_copied_with_its_folded_steps(start_server):
    server = start_server("[history]\nkeep_steps = 1024\n[checkpoints]\nkeep = 1")
    spec = {"batch_size": 1, "shards": 1, "model": {"type": "linear"}, "validation": None}
    parent = server.train(1, epochs=11, **spec)
    parent.until_state("completed")
    child = fork(parent, epochs=12)
    child.until_state("completed")
    assert child.items("steps")[0]["step"] > 4096
    charts = [run.call("GET", "series", to=5120, points=5)["items"] for run in (parent, child)]
    assert charts[0] == charts[1] and len(charts[0]) == 5


def test_a_fork_that_does_not_fit_its_checkpoint_is_refused_with_the_key_and_makes_nothing(server):
    parent = server.train(epochs=3, max_steps=20)
    parent.finish()
    longer = {"max_steps": None}
    for key, changes in [
        ("model", longer | {"model": {"type": "linear"}}),
        ("optimizer", longer | {"optimizer": {"type": "sgd"}}),
        ("optimizer.lr", longer | {"optimizer": {"lr": -1}}),
        ("dataset", longer | {"dataset": server.upload(blobs_csv(50))}),
        ("validation", longer | {"validation": {"dataset": None, "fraction": 0.5}}),
        ("seed", longer | {"seed": 1}),
        ("step", longer | {"step": 7}),
        ("epochs", longer | {"epochs": 1}),
        ("max_steps", {"epochs": 9}),
        ("workers.provider", longer | {"workers": {"provider": "nobody"}}),
    ]:
        refusal = server.http.post(f"{parent.path}/fork", json=changes)
        assert (refusal.status_code, refusal.json()["field"]) == (422, key), refusal.text
    unstarted = server.train(pause_at_step=0)
    assert "has no checkpoint" in server.http.post(f"{unstarted.path}/fork").json()["detail"]
    assert len(server.items("/runs")) == 2 and len(list(server.state.glob("runs/*"))) == 2


def test_a_member_forks_anothers_run_once_for_each_id_and_without_its_priority(server):
    parent = server.train(epochs=1, priority=5)
    parent.finish()
    member = bearer(create_token(server, "ada"))
    answers = [
        server.http.post(f"{parent.path}/fork", json={"id": "b", "epochs": n}, headers=member) for n in (2, 2, 3)
    ]
    assert [answer.status_code for answer in answers] == [201, 200, 409]
    assert (answers[0].json()["owner"], answers[0].json()["priority"]) == ("ada", 0)
    printed = commands.run("fork", "b", "--set", "epochs=3", "--set", "id=c", "--server", server.url).stdout
    assert printed == "c\n" and Run(server, "c").finish()["step"] == 3 * EPOCH_STEPS


def test_the_command_changes_an_optimizers_type_and_keeps_its_other_keys(server):
    parent = server.train(epochs=1, optimizer={"type": "adam", "lr": 0.05})
    parent.finish()
    settings = ("--set", "epochs=2", "--set", "optimizer.type=adamw")
    printed = commands.run("fork", parent.id, *settings, "--server", server.url).stdout
    optimizer = Run(server, printed.strip()).finish()["spec"]["optimizer"]
    assert (optimizer["type"], optimizer["lr"]) == ("adamw", 0.05)


def test_a_checkpoint_is_downloaded_as_it_is_stored_and_a_stopped_run_has_one_of_its_last_step(server):
    run = server.train(max_steps_per_second=50)
    run.until_step(3)
    step = run.call("POST", "stop")["step"]
    (stored,) = server.state.glob(f"runs/*/{step}.checkpoint")
    assert server.http.get(f"{run.path}/checkpoints/{step}").content == stored.read_bytes()
    assert server.http.get(f"{run.path}/checkpoints/{step + 1}").status_code == 404


def test_a_fork_whose_only_checkpoint_is_damaged_fails_and_does_not_start_anew(server):
    parent = server.train(epochs=1)
    parent.finish()
    child = fork(parent, epochs=2, pause_at_step=EPOCH_STEPS)
    server.stop()
    (server.state / f"runs/2/{EPOCH_STEPS}.checkpoint").write_bytes(b"damaged")
    server.start()
    assert "checksum" in child.until_state("failed")["reason"]


@pytest.mark.pytorch
def test_a_scripts_three_epochs_forked_to_seven_are_seven_epochs(server):
    def start(run_id, **options):
        return scripts.start_script(Run(server, run_id), scripts.LOOP, json.dumps(options))

    def state_hash(script):
        return scripts.last_json_line(scripts.wait_for_output(script))["state_hash"]

    whole, short, stopped = start("whole", epochs=7), start("short", epochs=3), start("stopped", **{"break": 24})
    expected = state_hash(whole)
    assert state_hash(short) != expected != state_hash(stopped)
    # The first fork is the script's own. The second is asked for its epochs, which then count in place of the script's.
    asked = fork(Run(server, "stopped"), epochs=7)
    named, started = start("named", epochs=7, fork="short"), start(asked.id)
    assert state_hash(named) == expected == state_hash(started)
    for run in (Run(server, "named"), asked):
        assert outcome(run) == outcome(Run(server, "whole"))
    assert "is not a fork of short" in scripts.wait_for_output(start("whole", fork="short"), 1)


class LinearDecay:
    def __init__(self, steps):
        self.steps = steps

    def __call__(self, step):
        return 1 - step / self.steps


class Wrapper:
    """Like Accelerate's wrapper of a scheduler."""

    def __init__(self, scheduler):
        self.scheduler = scheduler
        self.step, self.state_dict = scheduler.step, scheduler.state_dict
        self.load_state_dict = scheduler.load_state_dict


def train_in_process(run, epochs, schedule=None, lr=0.1, fork=None, frozen=(), kind="AdamW", **settings):
    """Returns the learning rate of each step that this call takes. Without a schedule, each epoch halves the rate."""
    import torch

    import shoal

    torch.manual_seed(0)
    model = torch.nn.Linear(1, 1)
    for name in frozen:
        model.get_parameter(name).requires_grad_(False)
    optimizer = getattr(torch.optim, kind)(model.parameters(), lr, **settings)
    schedulers = torch.optim.lr_scheduler
    steps = 2 * epochs
    warm_up = functools.partial(schedulers.LinearLR, optimizer, 0.1, total_iters=2)
    cosine = functools.partial(schedulers.CosineAnnealingLR, optimizer, steps)
    linear = functools.partial(schedulers.LambdaLR, optimizer, lambda step: 1 - step / steps)
    made = {
        None: list,
        "cosine": lambda: [cosine()],
        "cycle": lambda: [schedulers.OneCycleLR(optimizer, lr, total_steps=steps)],
        "linear": lambda: [linear()],
        "steps": lambda: [schedulers.StepLR(optimizer, 4)],
        "warm cosine": lambda: [schedulers.SequentialLR(optimizer, [warm_up(), cosine()], [2])],
        "warm linear": lambda: [schedulers.SequentialLR(optimizer, [warm_up(), linear()], [2])],
        "chained": lambda: [schedulers.ChainedScheduler([warm_up(), cosine()])],
        "object": lambda: [schedulers.LambdaLR(optimizer, LinearDecay(steps))],
        "wrapped": lambda: [Wrapper(cosine())],
        "two": lambda: [warm_up(), schedulers.StepLR(optimizer, 4)],
    }[schedule]()
    state = {"model": model, "optimizer": optimizer} | {f"scheduler{index}": each for index, each in enumerate(made)}
    rates = []
    with shoal.join(run, state, fork=fork) as joined:
        for step in joined.steps(torch.ones(8, 1), batch_size=4, shards=2, epochs=epochs):
            for batch in step:
                step.backward(model(batch).mean())
            rates.append(optimizer.param_groups[0]["lr"])
            optimizer.step()
            for scheduler in made:
                scheduler.step()
            if step.ends_epoch and not made:
                optimizer.param_groups[0]["lr"] /= 2
    return rates


@pytest.mark.pytorch
@pytest.mark.usefixtures("use_test_server")
@pytest.mark.parametrize(
    "schedule", ["cosine", "cycle", "linear", "steps", "warm cosine", "warm linear", "chained", "object", "wrapped"]
)
def test_a_scripts_fork_follows_its_own_schedule_from_the_checkpoints_step(schedule):
    train_in_process("first", 3, schedule)
    assert train_in_process("longer", 5, schedule, fork="first") == train_in_process("five", 5, schedule)[6:]
    slower = train_in_process("slower", 5, schedule, 0.01, fork="first")
    assert slower == train_in_process("slow", 5, schedule, 0.01)[6:]
    # This one goes back to the settings of the first.
    assert train_in_process("back", 7, schedule, fork="slower") == train_in_process("seven", 7, schedule)[10:]


@pytest.mark.pytorch
@pytest.mark.usefixtures("use_test_server")
def test_a_scripts_fork_that_cannot_go_on_is_refused_and_the_mended_script_gets_it(server):
    import shoal

    train_in_process("first", 3, "two")
    for epochs, lr, parent, words in [
        (5, 0.1, "missing", "which this server lacks"),
        (3, 0.1, "first", "no step to take"),
        (5, 0.2, "first", "cannot bring state"),
    ]:
        with pytest.raises(shoal.Unsupported, match=words):
            train_in_process("longer", epochs, "two", lr, fork=parent)
    assert len(train_in_process("longer", 5, "two", fork="first")) == 4
    with pytest.raises(shoal.Mismatch, match="from step 6 of first, and not from step 2"):
        train_in_process("longer", 5, "two", fork=("first", 2))


@pytest.mark.pytorch
@pytest.mark.usefixtures("use_test_server")
def test_a_scripts_fork_changes_only_the_settings_that_differ_from_its_parents(server):
    from safetensors.torch import load

    def moved(run, parent):
        before, after = (load(server.http.get(f"/runs/{each}/model.safetensors").content) for each in (parent, run))
        return [name for name in sorted(before) if not before[name].equal(after[name])]

    train_in_process("first", 3, frozen=["bias"])
    assert train_in_process("decayed", 4, fork="first", frozen=["bias"], weight_decay=0.5) == [0.1 / 8] * 2
    assert moved("decayed", "first") == ["weight"]
    assert train_in_process("swapped", 4, lr=0.3, fork="first", frozen=["weight"]) == [0.3] * 2
    assert moved("swapped", "first") == ["bias"]
    assert train_in_process("thawed", 5, lr=0.3, fork="swapped") == [0.15] * 2
    assert moved("thawed", "swapped") == ["bias", "weight"]


@pytest.mark.pytorch
@pytest.mark.usefixtures("use_test_server")
@pytest.mark.parametrize(("kind", "key"), [("AdamW", "amsgrad"), ("RMSprop", "centered"), ("RMSprop", "momentum")])
def test_a_scripts_fork_is_refused_a_setting_whose_state_its_checkpoint_lacks(kind, key):
    import shoal

    train_in_process("first", 1, kind=kind)
    with pytest.raises(shoal.Unsupported, match=f"turns on {key}"):
        train_in_process("second", 2, fork="first", kind=kind, **{key: True})
