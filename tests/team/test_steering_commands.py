"""The commands that list, steer and follow a server's runs."""

import json
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import commands
from harness.data import blobs_csv
from harness.run import Run
from harness.team import bearer, create_token
from harness.waiting import TIMEOUT

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture
def environment(server):
    return commands.ENV | {"SHOAL_URL": server.url}


@pytest.fixture
def shoal(environment):
    def run(*arguments, code=0, **variables):
        done = commands.run(*arguments, code=code, env=environment | variables)
        return done.stdout.strip() if code == 0 else done.stderr

    return run


def test_a_sweep_is_a_shell_loop_and_stores_its_upload_once(server, shoal):
    Path("data.csv").write_bytes(blobs_csv(200))
    Path("test.csv").write_bytes(blobs_csv(50, seed=1))
    train = [
        "train",
        "data.csv",
        "--validation",
        "test.csv",
        "--detach",
        "--set",
        'tags=["sweep"]',
        "--set",
        "epochs=3",
    ]
    rates = ["0.000001", "0.01", "0.001"]
    with ThreadPoolExecutor() as pool:
        ids = list(pool.map(lambda lr: shoal(*train, "--set", f"optimizer.lr={lr}", "--set", f"name={lr}"), rates))
    assert [line.split()[:2] for line in shoal("wait", *ids).splitlines()] == [[run, "completed"] for run in ids]
    assert len(server.items("/datasets")) == 2 + 2
    assert shoal(*train, "--set", "optimizer.lr=0.01", "--set", "name=0.01") == ids[1]

    server.train(1, max_steps=1).finish()
    listed = json.loads(shoal("runs", "--tag", "sweep", "--sort", "validation-loss", "--json"))["items"]
    assert [run["spec"]["optimizer"]["lr"] for run in listed] == [0.01, 0.001, 0.000001]
    assert listed[0] == server.call("GET", f"/runs/{ids[1]}") == json.loads(shoal("status", ids[1], "--json"))
    header, *rows = shoal("runs", "--tag", "sweep", "--sort", "name").splitlines()
    assert [row[header.index("NAME") :] for row in rows] == sorted(rates)

    Path("data.csv").write_bytes(blobs_csv(201))
    shoal(*train)
    assert len(server.items("/datasets")) == 2 + 4


def test_colleagues_who_give_the_same_command_get_runs_of_their_own_and_a_repeat_changes_nothing(
    server, shoal, environment
):
    Path("data.csv").write_bytes(blobs_csv(200))
    train = [
        "train",
        "data.csv",
        "--detach",
        "--set",
        "pause_at_step=1",
        "--set",
        "priority=0",
        "--set",
        "optimizer.lr=.01",
    ]
    ada, bo = (create_token(server, name) for name in ("ada", "bo"))
    ids = [shoal(*train, SHOAL_TOKEN=token) for token in (ada, bo)]
    assert [(run["id"], run["owner"]) for run in server.items("/runs")] == [(ids[0], "ada"), (ids[1], "bo")]
    shoal("priority", ids[0], "5")
    before = Run(server, ids[0]).until_state("paused")
    assert shoal(*train, SHOAL_TOKEN=ada) == ids[0] and Run(server, ids[0]).view() == before
    for changes, warnings in [([], ["priority"]), (["--set", "workers.provider=shared"], ["priority", "workers"])]:
        printed = commands.run(*train, *changes, env=environment | {"SHOAL_TOKEN": ada}).stderr
        assert re.findall(r"warning: its (\w+)", printed) == warnings
    assert 'belongs to "ada"' in shoal(*train, "--set", f"id={ids[0]}", code=1)


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["--set", "optimizer.rate=1"], 1, "optimizer.rate"),
        (["--set", "seed=1", "--set", "seed.low=2"], 1, "`seed` has no keys"),
        (["--set", "epochs"], 2, "KEY=VALUE"),
        (["--out", "model"], 2, "--out"),
    ],
)
def test_a_bad_detached_run_is_refused_before_its_upload(server, shoal, arguments, code, cause):
    Path("data.csv").write_bytes(blobs_csv(20))
    assert cause in shoal("train", "data.csv", "--detach", *arguments, code=code)
    assert len(server.items("/datasets")) == 2


def test_a_run_is_steered_and_its_name_stays_text(server, shoal):
    run = server.train(1, id="mine", name="a\x1b[2J\tb\nc\u202e", max_steps_per_second=5)
    shoal("scale", "mine", "3")
    run.until_world_size(3)
    assert shoal("pause", "mine").startswith("mine paused at step")
    shoal("priority", "mine", "-2")
    status = shoal("status", "mine")
    assert re.search(r"^Priority: +-2$", status, re.MULTILINE) and status.count("active") == 3
    assert re.search(r"^mine +server +-2 +paused +3 +3 +1$", shoal("queue"), re.MULTILINE)
    for text in (status, shoal("runs", "--state", "paused")):
        assert r"a\u{1b}[2J\tb\nc\u{202e}" in text
    assert json.loads(shoal("resume", "mine", "--json"))["state"] == "running"
    assert shoal("stop", "mine").startswith("mine stopped") and shoal("wait", "mine")
    assert "has ended" in shoal("pause", "mine", code=1) and "no run other" in shoal("wait", "mine", "other", code=1)


def test_waiting_and_watching_outlast_a_restart_and_report_a_failure(server, shoal, environment):
    run = server.train(1, id="good", pause_at_step=5)
    server.train(1, id="bad", optimizer={"type": "sgd", "lr": 1e30})
    with (
        commands.started("wait", "bad", "good", env=environment) as waiting,
        commands.started("watch", "good", "--json", env=environment) as watching,
    ):
        assert waiting.stdout.readline().startswith("bad failed")
        next(line for line in watching.stdout if json.loads(line)["state"] == "paused")
        server.stop(signal.SIGKILL)
        server.start()
        run.finish()
        assert json.loads(watching.stdout.readlines()[-1])["state"] == "completed" and watching.wait(TIMEOUT) == 0
        assert waiting.stdout.read().startswith("good completed") and waiting.wait(TIMEOUT) == 1
    assert "failed" in shoal("watch", "bad", code=1)


def test_logs_are_printed_once_and_followed_to_the_end(server, shoal, environment):
    run = server.train(1, "process", id="mine", pause_at_step=5)
    run.until_state("paused")
    with commands.started("logs", "mine", "-f", env=environment) as following:
        followed = [following.stdout.readline()]
        run.call("POST", "workers")
        run.until_world_size(2)
        run.finish()
        followed += following.stdout.readlines()
        assert following.wait(TIMEOUT) == 0
    for worker in ("1", "2"):
        stored = run.call("GET", f"workers/{worker}/logs")["items"]
        own = [line.removeprefix(f"[{worker}] ").rstrip("\n") for line in followed if line.startswith(f"[{worker}] ")]
        assert own and own == stored[: len(own)] and shoal("logs", "mine", worker).splitlines()[: len(own)] == own
    assert "no worker 9" in shoal("logs", "mine", "9", code=1)


def test_tokens_are_made_listed_revoked_and_audited(server, shoal):
    name = "Ada L/+%"
    token = shoal("token", "create", name, "--role", "member", "--expires", "30days")
    session = server.http.get("/session", headers=bearer(token)).json()
    assert (session["access"], session["name"]) == ("member", name)
    assert re.search(
        rf"^{re.escape(name)} +member +\S+ +{session['expires'][:19]}Z$", shoal("token", "list"), re.MULTILINE
    )
    assert "needs an admin's token" in shoal("token", "list", code=1, SHOAL_TOKEN=token)
    assert "1000years" in shoal("token", "create", "a", "--role", "viewer", "--expires", "584543years", code=2)
    shoal("token", "revoke", name)
    assert "revoked" in shoal("runs", code=1, SHOAL_TOKEN=token)
    assert [line.split()[2] for line in shoal("audit", "--limit", "2").splitlines()[1:]] == [
        "create_token",
        "revoke_token",
    ]
