"""What the commands print, and what they do when their terminal or their reader goes away."""

import fcntl
import os
import pty
import re
import signal
import termios
from pathlib import Path

import pytest

from harness.commands import ANY_PORT, ENV, TRAIN, run, started
from harness.data import customers
from harness.waiting import TIMEOUT, until

# Nothing in this token needs escaping, so a link would show it as it is.
SECRET = "a-given-secret"
LOCAL = [*TRAIN, *ANY_PORT, "--spec", "spec.json", "--out", "model"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sales.csv").write_bytes(customers(200))
    Path("spec.json").write_text('{"epochs": 2}')


@pytest.fixture
def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    yield writing
    os.close(writing)


@pytest.mark.parametrize("command", ["train", "demo", "serve"])
@pytest.mark.parametrize("token", [SECRET, ""])
def test_a_link_has_the_token_only_if_it_was_not_given(command, token):
    arguments = LOCAL if command == "train" else [command, *ANY_PORT, "--state-dir", "state"]
    log = Path("log")
    with log.open("w") as out, started(*arguments, env=ENV | {"SHOAL_TOKEN": token}, stdout=out, stderr=out) as process:
        until(lambda: re.search(r"http://\S+\n", log.read_text()), "the link")
        process.terminate()
        process.wait(TIMEOUT)
    assert SECRET not in log.read_text() and ("token=" in log.read_text()) == (not token)


def test_a_token_in_an_address_is_not_repeated(server):
    link = f"{server.url}/#token={SECRET}"
    assert SECRET not in run("worker", "--help", env=ENV | {"SHOAL_URL": link}).stdout
    assert SECRET not in run("worker", "--run", "r", "--join", link.removeprefix("http://"), code=2).stderr
    assert SECRET not in run("serve", "--public-url", link, code=2).stderr
    url = server.url.replace("//", f"//user:{SECRET}@")
    assert SECRET not in run(*TRAIN, "--spec", "spec.json", "--out", "model", "--server", url).stderr


def test_a_server_checkpoints_on_sighup(server):
    training = server.train(1, max_steps_per_second=20)
    step = training.until_step(5)["step"]
    assert server.stop(signal.SIGHUP) == 0
    server.start()
    assert training.items("checkpoints")[-1]["step"] >= step


def test_a_worker_and_a_parameter_server_exit_cleanly_on_sighup(server):
    training = server.train(1, "manual", param_servers={"count": 1, "provider": "manual"}, max_steps_per_second=20)
    param_server = server.start_param_server(training)
    worker = server.start_worker(training)
    training.until_step(2)
    for process in (worker, param_server):
        process.send_signal(signal.SIGHUP)
        assert "leaving" in process.communicate(timeout=TIMEOUT)[0] and process.returncode == 0


def test_a_server_under_nohup_ignores_sighup():
    def nohup():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    with started("serve", *ANY_PORT, "--state-dir", "state", preexec_fn=nohup) as server:
        assert "serving at" in server.stdout.readline()
        ignored = re.search(r"SigIgn:\s*(\w+)", Path(f"/proc/{server.pid}/status").read_text())[1]
        assert int(ignored, 16) >> (signal.SIGHUP - 1) & 1


@pytest.mark.parametrize("is_controlling", [True, False])
def test_a_closed_terminal_stops_train_only_by_its_sighup_and_loses_no_step(is_controlling):
    def take_controlling_terminal():
        fcntl.ioctl(2, termios.TIOCSCTTY, 0)

    Path("spec.json").write_text(f'{{"epochs": {100 if is_controlling else 8}, "max_steps_per_second": 10}}')
    terminal, screen = pty.openpty()
    options = {"stdout": screen, "stderr": screen, "env": ENV | {"TERM": "xterm"}, "start_new_session": True}
    with started(*LOCAL, preexec_fn=take_controlling_terminal if is_controlling else None, **options) as training:
        os.close(screen)
        shown = ""
        while not (seen := re.search(r"%, ETA .* step ([1-9]\d*)", shown)):
            shown += os.read(terminal, 4096).decode(errors="replace")
        os.close(terminal)
        assert training.wait(TIMEOUT) == (1 if is_controlling else 0)
    if is_controlling:
        checkpoints = Path("model/.shoal/runs").rglob("*.checkpoint")
        assert max(int(path.stem) for path in checkpoints) >= int(seen[1])
    else:
        assert Path("model/model.json").exists()


def test_training_goes_on_with_no_reader(closed_pipe):
    with started(*LOCAL, stdout=closed_pipe, stderr=closed_pipe) as training:
        assert training.wait(TIMEOUT) == 0
    assert Path("model/model.json").exists()
    with started("train", "nothing.csv", "--out", "other", stderr=closed_pipe) as refused:
        assert refused.wait(TIMEOUT) == 1


@pytest.mark.parametrize("command", ["serve", "demo"])
def test_a_server_with_no_reader_serves_until_it_is_stopped(closed_pipe, command):
    with started(command, *ANY_PORT, "--state-dir", "state", stdout=closed_pipe, stderr=closed_pipe) as server:
        until(Path("state/shoal.db").exists, "the start")
        server.terminate()
        assert server.wait(TIMEOUT) == 0


def test_a_closed_output_pipe_is_no_error_and_a_full_disk_is_one(closed_pipe):
    # The heading alone is longer than the CSV writer's buffer.
    rows = [f"{row % 7},{'x' * 900}{row % 20}" for row in range(100)]
    Path("long.csv").write_text("\n".join(["a,y", *rows]))
    run("train", "long.csv", *ANY_PORT, "--spec", "spec.json", "--out", "model")
    uses = [["predict", "model", "long.csv"], ["evaluate", "model", "long.csv"], ["inspect", "long.csv"]]
    for command in [*uses, ["completions", "bash"]]:
        with started(*command, stdout=closed_pipe) as process:
            assert (process.communicate(timeout=TIMEOUT)[1], process.returncode) == ("", 0)
        with open("/dev/full", "w") as full, started(*command, stdout=full) as process:
            assert "No space left" in process.communicate(timeout=TIMEOUT)[1] and process.returncode == 1
