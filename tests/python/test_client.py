"""The parts of the Python package that need no PyTorch."""

import hashlib
import subprocess
import sys

import pytest

import shoal
from harness.data import blobs_csv
from harness.listeners import free_address
from harness.server import binary
from harness.standard import SPEC
from harness.waiting import until


def test_the_client_uploads_controls_and_streams_a_run(server, baseline, tmp_path):
    (tmp_path / "blobs.csv").write_bytes(blobs_csv(500))
    with shoal.Client(server.url, server.token) as client:
        data = client.upload(tmp_path / "blobs.csv", target="y")
        run = client.create(**SPEC | server.data | {"dataset": data["id"]}, workers={"count": 1}, pause_at_step=5)["id"]
        until(lambda: client.run(run)["state"] == "paused", "the pause")
        client.scale(run, 2)
        added = client.add_worker(run, provider="process")
        until(lambda: client.run(run)["world_size"] == 3, "three workers")
        client.resume(run, until_step=9)
        until(lambda: client.wait(run, 0.01)["step"] == 9, "step 9")
        client.remove_worker(run, added["id"], force=True)
        client.resume(run)
        events = list(client.stream(run, types=["step", "state"]))
        view = client.wait(run)
        steps = [step["step"] for step in client.items(f"runs/{run}/steps", limit=300)]
        assert [event["step"] for event in events if event["type"] == "step"] == steps == list(range(1, 1041))
        assert (
            hashlib.sha256(client.weights(run)).hexdigest()
            == view["weights_sha256"]
            == baseline["view"]["weights_sha256"]
        )

        other = client.create(**SPEC | server.data, max_steps_per_second=1)["id"]
        client.pause(other)
        client.stop(other)
        assert client.wait(other)["state"] == "stopped"


def test_the_client_names_the_cause_of_an_error(server):
    with shoal.Client(server.url, server.token) as client:
        with pytest.raises(shoal.Refused, match="epoks") as refusal:
            client.create(**server.data, epoks=3)
        assert refusal.value.status == 422
        with pytest.raises(shoal.Refused, match="absent") as refusal:
            next(client.stream("absent"))
        assert refusal.value.status == 404
    with (
        shoal.Client(f"http://{free_address()}", "any") as client,
        pytest.raises(ConnectionError, match="cannot reach"),
    ):
        client.run("any")


@pytest.mark.parametrize("token", ["the\nsecret", "the-secret\u00e9"])
def test_a_token_that_cannot_be_sent_is_refused_without_being_shown(server, token):
    with pytest.raises(ValueError, match="printable ASCII") as refusal, shoal.Client(server.url, token) as client:
        client.run("any")
    assert "secret" not in repr(refusal.value)


def test_the_package_carries_the_command_which_can_start_itself(tmp_path):
    command = [sys.executable, "-m", "shoal"]
    versions = {subprocess.check_output([*each, "--version"], text=True) for each in (command, [binary()])}
    assert versions == {f"shoal {shoal.__version__}\n"}
    (tmp_path / "data.csv").write_bytes(blobs_csv(200))
    (tmp_path / "spec.json").write_text('{"epochs": 2, "workers": {"count": 2, "provider": "process"}}')
    train = ["train", "data.csv", "--spec", "spec.json", "--out", "model", "--listen", "127.0.0.1:0"]
    subprocess.run([*command, *train], cwd=tmp_path, check=True)
    assert (tmp_path / "model/model.safetensors").exists()
    assert subprocess.run([*command, "inspect", "absent.csv"], cwd=tmp_path).returncode == 1
