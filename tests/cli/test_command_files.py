"""Which files the commands delete and overwrite, which run's model they save, and which disks they work on."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness.commands import ANY_PORT, ENV, TRAIN, contents, enforce_permissions, paused_training, run, without_flock
from harness.data import blobs_csv, customers
from harness.faults import Faults
from harness.server import Server, binary
from harness.waiting import TIMEOUT, until

MODEL = {"model.json", "model.safetensors"}
OUT = Path("model")
COMMAND = [*TRAIN, "--spec", "spec.json", "--out", "model"]
LOCAL = [*COMMAND, *ANY_PORT]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sales.csv").write_bytes(customers(200))
    write_spec()


def write_spec(**keys):
    Path("spec.json").write_text(json.dumps({"epochs": 2} | keys))


def resume_and_wait(training, http, path):
    """Resumes a paused `train`, waits for it to exit, and returns its standard error."""
    http.post(f"{path}/resume").raise_for_status()
    return training.communicate(timeout=TIMEOUT)[1]


@pytest.mark.parametrize("is_serving", [True, False])
def test_a_servers_state_folder_in_out_is_left_alone(tmp_path, is_serving):
    server = Server(tmp_path / "server")
    server.state = tmp_path / "model" / ".shoal"
    with server:
        dataset = server.upload(blobs_csv(30))
        if not is_serving:
            server.stop()
        assert "model/.shoal holds files that are not an unfinished run" in run(*LOCAL, code=1).stderr
        if not is_serving:
            server.start()
        assert [each["id"] for each in server.items("/datasets")] == [dataset]
        run(*LOCAL, "--state-dir", "elsewhere")
        assert server.http.get(f"/datasets/{dataset}/preview").status_code == 200


def test_the_same_command_twice_at_once_is_refused_and_the_first_goes_on():
    command = [*LOCAL, "--join-file", "join.json"]
    write_spec(pause_at_step=3, workers={"provider": "thread"})
    with paused_training(*command) as (first, http, path):
        ticket = Path("join.json").read_text()
        assert "another `shoal train` is using model/.shoal" in run(*command, code=1).stderr
        assert Path("join.json").read_text() == ticket
        resume_and_wait(first, http, path)
        assert first.returncode == 0
    assert {path.name for path in OUT.iterdir()} == MODEL and not Path("join.json").exists()


@pytest.mark.parametrize("addition", ["file", "data set"])
def test_what_others_add_to_the_state_folder_stays_and_is_named(tmp_path, addition):
    write_spec(pause_at_step=3)
    with paused_training(*LOCAL) as (training, http, path):
        if addition == "file":
            (OUT / ".shoal" / "notes.txt").write_text("mine")
        else:
            dataset = http.post("/datasets", files={"file": blobs_csv(30)}).json()["id"]
        assert "model/.shoal stays" in (errors := resume_and_wait(training, http, path)) and training.returncode == 0
    assert "already holds" in run(*LOCAL).stdout
    if addition == "file":
        assert "notes.txt" in errors and contents(OUT).keys() == MODEL | {".shoal/notes.txt"}
        return
    server = Server(tmp_path / "server")
    server.state = tmp_path / "model" / ".shoal"
    with server:
        assert server.http.get(f"/datasets/{dataset}/preview").status_code == 200


def test_a_model_that_appears_during_training_is_not_replaced_and_the_run_is_kept():
    write_spec(pause_at_step=3)
    with paused_training(*LOCAL) as (training, http, path):
        (OUT / "model.safetensors").write_text("mine")
        assert (
            "model.safetensors is not this run's" in resume_and_wait(training, http, path) and training.returncode == 1
        )
    assert (OUT / "model.safetensors").rename("mine").read_text() == "mine"
    assert "rows; the target" not in run(*LOCAL).stderr
    assert {path.name for path in OUT.iterdir()} == MODEL


def test_a_join_file_replaces_and_removes_only_its_own():
    before = Path("sales.csv").read_bytes()
    write_spec(workers={"provider": "thread"})
    assert "sales.csv exists and is not a join file" in run(*LOCAL, "--join-file", "sales.csv", code=1).stderr
    assert Path("sales.csv").read_bytes() == before and not OUT.exists()

    write_spec(workers={"provider": "thread"}, pause_at_step=3)
    with paused_training(*LOCAL, "--join-file", "join.json") as (training, http, path):
        other = [*TRAIN, *ANY_PORT, "--out", "other", "--join-file", "join.json"]
        assert "join.json is the join file of the run" in run(*other, code=1).stderr
        Path("join.json").write_text("mine")
        resume_and_wait(training, http, path)
    assert Path("join.json").read_text() == "mine"


def test_a_finished_run_with_an_id_is_not_reused_for_a_different_file():
    write_spec(id="churn")
    run(*LOCAL)
    model = contents(OUT)
    assert model.keys() == MODEL and json.loads(model["model.json"])["run"] == "churn"
    assert "already holds" in run(*LOCAL).stdout and "p_stays" in run("predict", "model", "sales.csv").stdout
    Path("sales.csv").write_bytes(customers(200, seed=1))
    assert "holds a different run's model" in run(*LOCAL, code=1).stderr
    assert contents(OUT) == model


@pytest.mark.parametrize("marker", ["the fingerprint", "only the id"])
def test_an_unfinished_run_with_an_id_resumes_only_on_its_own_files(marker):
    write_spec(id="churn", pause_at_step=3)
    with paused_training(*LOCAL) as (training, _, _):
        training.terminate()
        training.wait(TIMEOUT)
    if marker == "only the id":
        (OUT / ".shoal" / "unfinished-run").write_text("churn")
    Path("sales.csv").write_bytes(customers(200, seed=1))
    assert "different run" in run(*LOCAL, code=1).stderr
    Path("sales.csv").write_bytes(customers(200))
    assert "Resuming at step 3" in run(*LOCAL, "--workers", "2").stderr
    assert {path.name for path in OUT.iterdir()} == MODEL


def test_a_servers_run_with_the_specs_id_is_followed_only_for_the_same_files_and_spec(server):
    Path("held.csv").write_bytes(customers(50, seed=2))
    command = [*TRAIN, "--spec", "spec.json", "--validation", "held.csv", "--server", server.url, "--out"]
    write_spec(id="churn", pause_at_step=3)
    with paused_training(*command, "model") as (training, _, _):
        training.send_signal(signal.SIGINT)
        training.wait(TIMEOUT)
    datasets = server.items("/datasets")
    assert "Resuming at step 3" in run(*command, "model", "--workers", "2").stderr
    run(*command, "again")
    assert contents(OUT) == contents(Path("again"))

    assert "it has another spec" in run(*command, "other", "--seed", "1", code=1).stderr
    for name in ("held.csv", "sales.csv"):
        original = Path(name).read_bytes()
        Path(name).write_bytes(customers(200, seed=1))
        assert "it has other data" in run(*command, "other", code=1).stderr
        Path(name).write_bytes(original)
    assert not Path("other").exists() and server.items("/datasets") == datasets


def test_a_disk_with_no_locks_takes_the_model_with_state_dir_or_a_server(server, tmp_path):
    (tmp_path / "shared").mkdir()
    env = without_flock(tmp_path / "shared")
    command = [*TRAIN, "--spec", "spec.json", "--out"]
    refusal = run(*command, "shared/here", *ANY_PORT, code=1, env=env).stderr
    assert "cannot lock files" in refusal and "--state-dir" in refusal and not Path("shared/here").exists()
    run(*command, "shared/here", *ANY_PORT, "--state-dir", "local", env=env)
    run(*command, "shared/there", "--server", server.url, env=env)
    assert contents(Path("shared/here")) == contents(Path("shared/there")) and not Path("local").exists()
    assert contents(Path("shared/here")).keys() == MODEL


def test_train_warns_that_its_state_is_on_a_network_file_system(tmp_path):
    faults = Faults(tmp_path / "faults", OUT)
    faults.start("nfs")
    warnings = run(*LOCAL, env=ENV | faults.environment).stderr
    assert "is on NFS" in warnings and "--state-dir" in warnings


def test_state_dir_resumes_a_run_and_keeps_its_other_files():
    Path("local").mkdir()
    Path("local/token").write_text("mine")
    write_spec(pause_at_step=3)
    with paused_training(*LOCAL, "--state-dir", "local") as (_, http, path):
        until(lambda: http.get(f"{path}/checkpoints").json()["items"], "a checkpoint")
    assert "Resuming at step 3" in run(*LOCAL, "--state-dir", "local").stderr
    assert contents(OUT).keys() == MODEL and [path.name for path in Path("local").iterdir()] == ["token"]


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        (["serve", *ANY_PORT], "--state-dir"),
        (["demo", *ANY_PORT], "--state-dir"),
        (["worker", "--join-file", "join.json", "--reconnect", "1s"], "--cache-dir"),
        ([*TRAIN, *ANY_PORT, "--out", "home/model"], "--out"),
        ([*TRAIN, *ANY_PORT, "--out", "home"], "--out"),
        ([*LOCAL, "--state-dir", "home/state"], "--state-dir"),
    ],
)
def test_a_read_only_home_is_named_with_the_flag_that_moves_the_folder(tmp_path, command, flag):
    (tmp_path / "home").mkdir(mode=0o555)
    env = {key: value for key, value in ENV.items() if not key.startswith("XDG_")} | {"HOME": str(tmp_path / "home")}
    refusal = run(*command, code=1, env=env, preexec_fn=enforce_permissions).stderr
    assert "Permission denied" in refusal and "home" in refusal and flag in refusal


def test_train_holds_neither_its_upload_nor_its_model_in_memory(server):
    def peak_bytes(out):
        # A child's peak starts at its parent's size, so a small program has to start it.
        command = [binary(), "train", "data", "--spec", "spec.json", "--server", server.url, "--out", out]
        script = "import os, sys; _, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)"
        report = subprocess.check_output(
            [sys.executable, "-S", "-c", f"{script}; print(status, usage.ru_maxrss)", *command], env=ENV, text=True
        )
        status, kibibytes = report.splitlines()[-1].split()
        assert status == "0"
        return 1024 * int(kibibytes)

    Path("data").mkdir()
    Path("data/blobs.csv").write_bytes(blobs_csv(40))
    write_spec(epochs=1)
    small = peak_bytes("small")
    Path("data/.padding").write_bytes(bytes(40 << 20))
    write_spec(max_steps=1, model={"type": "mlp", "hidden": [3200, 3200]}, optimizer={"type": "sgd", "lr": 0.001})
    assert peak_bytes("large") < small + (15 << 20) and Path("large/model.safetensors").stat().st_size > 39 << 20
