"""`shoal backup` of a server whose runs are training, and `shoal restore`."""

import json
import os
import shutil
import tarfile

import pytest

from harness import commands, scripts
from harness.data import blobs_csv
from harness.run import Run
from harness.server import Server
from harness.standard import final_outcome
from harness.team import bearer, create_token
from harness.waiting import until
from stored.make import describe_state

# Checkpoints come and go all the time, so that files are removed while a backup is taken.
CHURN = '[checkpoints]\ninterval = "100ms"\nkeep = 1'


def back_up(server, path, **options):
    return commands.run("backup", str(path), "--server", server.url, **options)


def restore(path, folder, code=0):
    return commands.run("restore", str(path), "--state-dir", str(folder), code=code)


def test_every_run_of_a_backup_taken_during_training_ends_with_its_calm_hash(start_server, baseline, tmp_path):
    server = start_server(CHURN)
    ended = server.train()
    ended.finish()
    member = bearer(create_token(server, "ada"))
    paused = server.train(pause_at_step=30)
    paused.until_state("paused")
    training = [server.train(2, provider, max_steps_per_second=40) for provider in ("thread", "process")]
    for run in training:
        run.until_step(10)
    for index in range(3):
        summary = json.loads(
            commands.run("backup", str(tmp_path / f"{index}.tar"), "--server", server.url, "--json").stdout
        )
    assert all("paused" not in [each["state"] for each in run.items("events", types="state")] for run in training)
    with tarfile.open(tmp_path / "2.tar") as archive:
        assert len(archive.getnames()) == summary["files"] + 1 and "token" not in archive.getnames()
    assert [path.name for path in server.state.glob("shoal.tmp/*") if path.is_dir()] == []

    for index in (0, 2):
        restore(tmp_path / f"{index}.tar", tmp_path / f"elsewhere{index}/state")
        with Server(tmp_path / f"elsewhere{index}") as restored:
            assert restored.http.get("/session", headers=member).json()["name"] == "ada"
            assert [run["state"] == "completed" for run in restored.items("/runs")] == [True, False, False, False]
            for run in (ended, paused, *training):
                assert final_outcome(Run(restored, run.id)) == baseline
                assert not Run(restored, run.id).view()["warnings"]
            assert "does not account" not in restored.log()
            assert (restored.state / "identity").read_text() != (server.state / "identity").read_text()
            assert restored.state.stat().st_mode & 0o777 == 0o700
    assert all(final_outcome(run) == baseline for run in training)


def test_a_restored_server_reports_all_that_the_original_did(server, tmp_path):
    server.train_short().finish()
    expected = describe_state(server)
    (tmp_path / "empty").mkdir()
    back_up(server, tmp_path / "empty")
    restore(tmp_path / "empty", tmp_path / "elsewhere/state")
    with Server(tmp_path / "elsewhere") as restored:
        assert describe_state(restored) == expected
        restored.call("POST", f"/datasets/{server.data['dataset']}/reread", {"ignore": ["x1"]})
    assert server.items("/audit")[-1]["action"] == "backup"


@pytest.mark.pytorch
def test_a_scripts_run_goes_on_from_a_backup(start_server, tmp_path):
    server = start_server(CHURN)
    run = scripts.create_external_run(server, max_steps_per_second=10)
    script = scripts.start_script(run, scripts.LOOP, "{}")
    run.until_step(8)
    back_up(server, tmp_path / "backup")
    restore(tmp_path / "backup", tmp_path / "elsewhere/state")
    with Server(tmp_path / "elsewhere", '[timeouts]\nheartbeat = "200ms"\neviction = "3s"') as restored:
        copy = Run(restored, run.id)
        assert 0 < copy.view()["step"] < 50
        other = scripts.start_script(copy, scripts.LOOP, "{}")
        assert copy.finish()["weights_sha256"] == run.finish()["weights_sha256"]
        hashes = {scripts.last_json_line(scripts.wait_for_output(each))["state_hash"] for each in (script, other)}
        assert len(hashes) == 1


def test_a_damaged_backup_or_a_destination_in_use_is_refused_with_nothing_written(server, tmp_path):
    server.upload(blobs_csv(100))
    work = tmp_path / "work"
    (work / "used").mkdir(parents=True)
    (work / "used/notes.txt").write_text("mine")
    back_up(server, work / "backup")
    whole = (work / "backup").read_bytes()
    middle = len(whole) // 2
    flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
    damaged = {"half": whole[:middle], "almost": whole[:-1], "flipped": flipped, "empty": b"", "other": b"text\n" * 500}
    for name, contents in damaged.items():
        (work / name).write_bytes(contents)
    before = commands.contents(work), sorted(work.iterdir())

    for name in damaged:
        words = "not a backup" if name in ("empty", "other") else "truncated or damaged"
        assert words in restore(work / name, work / "new/state", code=1).stderr
    assert "is not empty" in restore(work / "backup", work / "used", code=1).stderr
    for destination in ("used", "backup"):
        assert "so it stays" in back_up(server, work / destination, code=1).stderr
    member = commands.ENV | {"SHOAL_TOKEN": create_token(server, "ada")}
    back_up(server, work / "forbidden", code=1, env=member)
    assert (commands.contents(work), sorted(work.iterdir())) == before


def test_a_backup_is_restored_from_standard_input_and_one_that_was_unpacked_is_refused_as_that(server, tmp_path):
    back_up(server, tmp_path / "backup")
    with (tmp_path / "backup").open("rb") as backup:
        commands.run("restore", "-", "--state-dir", str(tmp_path / "piped"), stdin=backup)
    assert (tmp_path / "piped/shoal.db").exists()

    shutil.unpack_archive(tmp_path / "backup", tmp_path / "unpacked", "tar", filter="data")
    repacked = shutil.make_archive(tmp_path / "repacked", "tar", tmp_path / "unpacked")
    assert "an unpacked one" in restore(tmp_path / "unpacked", tmp_path / "new", code=1).stderr
    assert "repack" in restore(repacked, tmp_path / "new", code=1).stderr


def test_a_restore_that_is_interrupted_leaves_nothing(server, tmp_path):
    server.train(epochs=1).finish()
    back_up(server, tmp_path / "backup")
    os.mkfifo(tmp_path / "pipe")
    arguments = ("restore", str(tmp_path / "pipe"), "--state-dir", str(tmp_path / "new"))
    with commands.started(*arguments) as process, (tmp_path / "pipe").open("wb", buffering=0) as pipe:
        pipe.write((tmp_path / "backup").read_bytes()[:20_000])
        until(lambda: list(tmp_path.glob("new/*/shoal.db")), "the first file")
        process.terminate()
        assert process.wait() == 1
    assert not (tmp_path / "new").exists()
