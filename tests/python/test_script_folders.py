"""What `shoal.fit` removes from the folder of its own server, and what it leaves."""

import contextlib
import json
import re
import sys

import pytest

import shoal
from harness.data import blobs_csv
from harness.scripts import SMALL, start_locally
from harness.standard import StandardServer
from harness.waiting import TIMEOUT, until

pytestmark = pytest.mark.pytorch
TOKEN = "chosen-by-the-user"


@contextlib.contextmanager
def script(folder, token=TOKEN, **changes):
    options = json.dumps({"run": "mine", "epochs": 1} | changes)
    with start_locally(folder, sys.executable, SMALL, options, SHOAL_TOKEN=token) as process:
        try:
            yield process
        finally:
            process.kill()


def run_script(folder, status=0, **changes):
    with script(folder, **changes) as process:
        printed = process.communicate(timeout=TIMEOUT)[0]
    assert process.returncode == status, printed
    return printed


@contextlib.contextmanager
def paused_script(folder):
    """Yields a client of the script's server, and a function that lets the script end and returns its output."""
    with script(folder, spec={"pause_at_step": 2}) as process:
        first_line = process.stdout.readline()
        with shoal.Client(re.search(r"http://\S+", first_line)[0], TOKEN) as client:

            def finish():
                client.resume("mine")
                printed = first_line + process.communicate(timeout=TIMEOUT)[0]
                assert process.returncode == 0, printed
                return printed

            until(lambda: any(run["step"] == 2 for run in client.items("runs")), "the pause")
            yield client, finish


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_files_that_the_script_did_not_make_stay_and_are_named(tmp_path):
    with paused_script(tmp_path) as (client, finish):
        client.request("POST", "runs/mine/checkpoints")
        for name in ("notes.txt", "runs/1/plot.png"):
            (tmp_path / ".shoal/mine" / name).write_text("mine")
        assert not any(TOKEN.encode() in contents for contents in files_in(tmp_path).values())
        printed = finish()
    assert files_in(tmp_path / ".shoal/mine") == {"notes.txt": b"mine", "runs/1/plot.png": b"mine"}
    assert "notes.txt, runs/1/plot.png" in printed and TOKEN not in printed


def test_a_data_set_that_was_uploaded_to_the_scripts_server_stays(tmp_path):
    (tmp_path / "blobs.csv").write_bytes(blobs_csv(50))
    with paused_script(tmp_path) as (client, finish):
        dataset = client.upload(tmp_path / "blobs.csv")["id"]
        assert dataset in finish()
    assert {"shoal.db", f"datasets/{dataset}.shoal"} <= files_in(tmp_path / ".shoal/mine").keys()


def test_another_servers_state_folder_is_refused_and_left_as_it_was(tmp_path):
    with StandardServer(tmp_path / ".shoal") as server:
        pass
    before = files_in(server.state)
    assert "which no script put there" in run_script(tmp_path, 1, run=server.state.name)
    assert files_in(server.state) == before


def test_a_second_start_of_a_running_script_changes_nothing(tmp_path):
    with paused_script(tmp_path) as (_, finish):
        config = (tmp_path / ".shoal/mine/script.toml").read_text()
        assert "set SHOAL_URL" in run_script(tmp_path, 1, lr=0.5)
        assert (tmp_path / ".shoal/mine/script.toml").read_text() == config
        assert "completed" in finish()
    assert list(tmp_path.iterdir()) == []


def test_a_failed_runs_weights_replace_no_file(tmp_path):
    (tmp_path / ".shoal").mkdir()
    (tmp_path / ".shoal/mine.safetensors").write_text("an earlier run's")
    assert "mine.2.safetensors" in run_script(tmp_path, 1, raises=shoal.row_order(203, 0, 0)[-1])
    kept = files_in(tmp_path / ".shoal")
    assert {name for name in kept if "/" not in name} == {"mine.safetensors", "mine.2.safetensors"}
    assert kept["mine.safetensors"] == b"an earlier run's" and "mine/shoal.db" in kept
