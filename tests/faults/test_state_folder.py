"""Files that are damaged, missing or not the server's own, and folders that cannot hold its state."""

import json
import os
import shutil
import signal
import stat
import subprocess
import threading

import pytest

from harness import scripts
from harness.data import FEATURES, blobs_csv
from harness.faults import Faults
from harness.server import Server, binary
from harness.standard import final_outcome
from harness.waiting import TIMEOUT, until

ROW = {"rows": [{f"x{column}": 1 for column in range(FEATURES)}]}


def stored_files(server):
    files = [path for folder in ("datasets", "runs") for path in (server.state / folder).rglob("*") if path.is_file()]
    return {path: path.read_bytes() for path in files}


def damage(path, how):
    if how == "remove":
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize("how", ["remove", "empty", "older"])
def test_files_that_the_database_does_not_know_stay_and_are_named(server, how):
    database = server.state / "shoal.db"
    server.stop()
    older = database.read_bytes()
    server.start()
    later = server.upload(blobs_csv(50, seed=2))
    server.train(epochs=1).finish()
    server.stop()
    before = stored_files(server)
    database.unlink()
    if how != "remove":
        database.write_bytes(older if how == "older" else b"")

    server.start()
    assert all(name in server.log() for name in (f"{later}.shoal", f"{later}.upload", "runs/1"))
    run = server.create({"dataset": server.upload(blobs_csv(60, seed=3)), "epochs": 1})
    run.finish()
    server.call("DELETE", run.path)
    assert stored_files(server.restart()).items() >= before.items()


def test_the_log_of_a_database_that_is_gone_is_kept(server):
    server.stop(signal.SIGKILL)
    log = (server.state / "shoal.db-wal").read_bytes()
    (server.state / "shoal.db").unlink()
    server.start()
    assert log and (server.state / "shoal.db-wal.kept-1").read_bytes() == log and "shoal.db-wal" in server.log()


def test_a_backup_that_is_put_back_after_a_crash_is_not_mixed_with_the_crashs_log(server, short_baseline):
    run = server.train_short(pause_at_step=5)
    run.until_state("paused")
    server.stop()
    backup = shutil.copytree(server.state, server.folder / "backup")
    server.start().train(epochs=5).finish()
    server.stop(signal.SIGKILL)
    shutil.copytree(backup, server.state, dirs_exist_ok=True)
    server.start()
    assert [each["id"] for each in server.items("/runs")] == [run.id] and "shoal.db-wal.kept-1" in server.log()
    assert final_outcome(run) == short_baseline


def test_a_database_that_is_not_one_is_refused_with_the_remedy(server):
    server.stop()
    (server.state / "shoal.db").write_bytes(b"x" * 10_000)
    with pytest.raises(AssertionError, match=r"not a database; put a backup of shoal\.db back"):
        server.start()


def test_a_folder_that_another_database_gave_to_another_run_is_neither_served_nor_removed(server):
    database = server.state / "shoal.db"
    first = server.train(epochs=1)
    first.finish()
    server.stop()
    older = database.read_bytes()
    server.start().call("DELETE", first.path)
    server.stop()
    database.unlink()
    second = server.start().create({"dataset": server.upload(blobs_csv(60)), "epochs": 1})
    second.finish()
    server.stop()
    database.write_bytes(older)
    before = stored_files(server.start())
    assert f"belongs to the run {second.id}" in server.http.get(f"{first.path}/model.safetensors").text
    server.call("DELETE", first.path)
    assert stored_files(server) == before


def test_another_programs_token_is_not_taken_for_the_servers(tmp_path):
    (tmp_path / "token").write_text("hf_mine")
    command = [binary(), "serve", "--listen", "127.0.0.1:0", "--state-dir", tmp_path]
    refusal = subprocess.run(command, env={}, capture_output=True, text=True, timeout=TIMEOUT)
    assert "Shoal did not make it" in refusal.stderr and "hf_mine" not in refusal.stdout + refusal.stderr


def test_an_older_database_loses_no_checkpoint_or_model_that_was_written_since(start_server):
    server = start_server("[checkpoints]\nkeep = 1")
    run = server.train_short(pause_at_step=10)
    run.until_state("paused")
    server.stop()
    older = (server.state / "shoal.db").read_bytes()
    server.start()
    last = run.finish()["step"]
    server.stop()
    before = stored_files(server)
    (server.state / "shoal.db").write_bytes(older)

    server.start()
    assert f"{last}.checkpoint" in server.log() and "last.safetensors" in server.log()
    run.until(lambda view: view["reason"] == "it was asked to pause at step 10", "the replay to end")
    run.advance(10)
    run.call("POST", "checkpoints")
    assert run.call("POST", "stop")["step"] == 20
    assert set(stored_files(server).values()) >= set(before.values())
    server.call("DELETE", run.path)
    assert {file for path, file in before.items() if path.name != "model.json"} <= set(stored_files(server).values())


def test_deleting_leaves_what_a_person_put_among_the_files(server):
    run = server.train(epochs=1)
    run.finish()
    notes = [server.state / "runs/1/notes.txt", server.state / f"datasets/{server.data['dataset']}.upload/source.txt"]
    for note in notes:
        note.write_text("mine")
    server.call("DELETE", run.path)
    server.call("DELETE", f"/datasets/{server.data['dataset']}")
    assert all(list(note.parent.iterdir()) == [note] and str(note) in server.log() for note in notes)


def test_what_a_crash_leaves_of_a_data_set_is_removed(server):
    server.stop()
    with server.database() as database:
        database.execute("DELETE FROM datasets WHERE id = ?", [server.data["dataset"]])
        database.execute("INSERT INTO unlisted_datasets VALUES (?)", [server.data["dataset"]])
    server.start()
    assert not list(server.state.glob(f"datasets/{server.data['dataset']}*")) and "account" not in server.log()


def test_a_folder_that_holds_other_files_keeps_them_and_shows_nothing_to_other_users(tmp_path):
    server = Server(tmp_path)
    other_files = [
        server.state / name for name in ("ballast", "datasets/mine.shoal", "runs/1/last.safetensors", "shoal.tmp/a")
    ]
    for path in other_files:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    known = set(server.state.rglob("*"))
    with server:
        server.create({"dataset": server.upload(blobs_csv(60)), "epochs": 1}).finish()
        made = [path for path in set(server.state.rglob("*")) - known if path.parent in {server.state, *known}]
        assert {"shoal.db", "shoal.db-wal"} <= {path.name for path in made}
        assert [path for path in made if stat.S_IMODE(path.stat().st_mode) & 0o077] == []
    assert [path.read_text() for path in other_files] == ["mine"] * 4


@pytest.mark.parametrize("how", ["remove", "truncate"])
@pytest.mark.parametrize("file", ["model.json", "best.safetensors"])
def test_an_ended_run_with_a_damaged_file_names_it_and_guesses_nothing(server, file, how):
    run = server.train(epochs=2)
    run.finish()
    damage(server.state / "runs/1" / file, how)
    for _ in range(2):
        for answer in (server.http.post(f"{run.path}/predict", json=ROW), server.http.get(f"{run.path}/model.zip")):
            assert answer.status_code == 409 and f"runs/1/{file}" in answer.json()["detail"]
        server.restart()
    assert run.model(at="last")


def test_a_live_run_whose_card_is_removed_predicts_the_same_and_stores_it_again(server):
    run = server.train(epochs=2, pause_at_step=20)
    run.until_state("paused")
    expected = run.call("POST", "predict", ROW)
    (server.state / "runs/1/model.json").unlink()
    assert run.call("POST", "predict", ROW) == expected
    run.call("POST", "stop")
    assert run.call("POST", "predict", ROW) == expected


def test_a_prediction_during_a_deletion_is_right_or_not_found(server):
    for _ in range(10):
        run = server.train(epochs=1)
        run.finish()
        expected = run.call("POST", "predict", ROW)
        deleting = threading.Thread(target=server.call, args=("DELETE", run.path))
        deleting.start()
        while (answer := server.http.post(f"{run.path}/predict", json=ROW)).status_code != 404:
            assert answer.json() == expected
        deleting.join()
    assert list((server.state / "runs").iterdir()) == []


@pytest.mark.parametrize("how", ["remove", "truncate"])
@pytest.mark.parametrize("file", ["model.json", "first.safetensors"])
def test_a_live_run_with_a_damaged_file_fails_alone_and_names_it(server, short_baseline, file, how):
    parent = server.train(epochs=1)
    parent.finish()
    affected = server.train_short(init={"run": parent.id}, pause_at_step=0)
    other = server.train_short(pause_at_step=5)
    server.stop()
    damage(server.state / "runs/2" / file, how)
    server.start()
    assert f"runs/2/{file}" in affected.until_state("failed")["reason"]
    assert final_outcome(other) == short_baseline


def test_a_run_whose_first_weights_are_unreadable_for_now_waits_for_them(server):
    parent = server.train(epochs=1)
    parent.finish()
    run = server.train(init={"run": parent.id}, epochs=1, pause_at_step=0)
    server.stop()
    path = server.state / "runs/2/first.safetensors"
    moved = path.rename(server.folder / "aside")
    path.mkdir()
    server.start().call("POST", f"{run.path}/resume")
    assert "first.safetensors" in run.until_state("waiting")["reason"]
    path.rmdir()
    moved.rename(path)
    run.finish()


@pytest.mark.parametrize("provider", ["thread", "process"])
@pytest.mark.parametrize("kept", [100, -200], ids=["its first page", "all but its last bytes"])
def test_a_data_set_that_is_cut_short_under_its_workers_stops_only_their_run(server, baseline, provider, kept):
    path = server.state / f"datasets/{(data := server.upload(blobs_csv(500)))}.shoal"
    run = server.train(1, provider, dataset=data, pause_at_step=5)
    other = server.train(max_steps_per_second=20)
    run.until_step(5)
    whole = path.read_bytes()
    os.truncate(path, kept % len(whole))
    run.call("POST", "resume")
    assert path.name in run.until_worker(1, "failed")["reason"] and run.view()["step"] == 5
    assert final_outcome(other) == baseline
    path.write_bytes(whole)
    assert final_outcome(run) == baseline


def test_a_run_with_a_checkpoint_no_longer_needs_its_first_weights(server):
    parent = server.train(epochs=1)
    parent.finish()
    run, baseline_run = (server.train(init={"run": parent.id}, epochs=3, pause_at_step=5) for _ in range(2))
    run.until_state("paused")
    server.stop()
    (server.state / "runs/2/first.safetensors").unlink()
    server.start()
    assert run.finish()["weights_sha256"] == baseline_run.finish()["weights_sha256"]


def test_another_runs_checkpoint_is_neither_used_nor_removed(server):
    runs = [server.train_short(model={"hidden": [width]}, pause_at_step=5) for width in (8, 9)]
    for run in runs:
        run.until_state("paused")
    server.stop()
    foreign = shutil.copy(server.state / "runs/2/5.checkpoint", server.state / "runs/1/5.checkpoint")
    server.start()
    assert "5.checkpoint: it is that of another model" in runs[0].until_state("failed")["reason"] and foreign.exists()
    runs[1].finish()


def test_a_damaged_row_affects_only_its_run(server, short_baseline):
    damaged, other = (server.train_short(pause_at_step=5) for _ in range(2))
    server.stop()
    with server.database() as database:
        database.execute("UPDATE runs SET body = ? WHERE id = ?", [json.dumps({"id": damaged.id}), damaged.id])
    server.start()
    assert damaged.id in server.log() and [run["id"] for run in server.items("/runs")] == [other.id]
    assert final_outcome(other) == short_baseline
    server.call("DELETE", damaged.path)


@pytest.mark.parametrize("statement", ["INSERT ON steps WHEN new.run", "UPDATE ON runs WHEN new.key"])
def test_an_sql_error_that_never_clears_affects_only_the_run_that_causes_it(server, baseline, statement):
    affected, other = (server.train(pause_at_step=5, max_steps_per_second=50) for _ in range(2))
    with server.database() as database:
        database.execute(f"CREATE TRIGGER fault BEFORE {statement} = 1 BEGIN SELECT RAISE(ABORT, 'a bad row'); END")
    affected.call("POST", "resume", {"until_step": 1000})
    assert final_outcome(other) == baseline
    assert "a bad row" in affected.until_state("failed")["reason"] and affected.model()
    assert server.stop() == 0


def test_a_scripts_run_has_nothing_to_checkpoint_before_its_model(server):
    run = scripts.create_external_run(server)
    assert server.http.post(f"{run.path}/checkpoints").status_code == 409
    assert server.restart().call("GET", run.path)["warnings"] == []
    assert run.call("POST", "stop")["warnings"] == []


@pytest.fixture
def server_with_faults(tmp_path):
    server = Server(tmp_path)
    faults = Faults(tmp_path / "faults", server.state)
    server.environment = faults.environment
    return server, faults


def test_a_folder_without_locks_is_refused_with_the_cause_and_the_flag(server_with_faults):
    server, faults = server_with_faults
    faults.start("no-flock")
    with pytest.raises(AssertionError, match=r"cannot lock files .* --state-dir"):
        server.start()


def test_a_folder_that_cannot_be_written_is_refused_with_the_flag(tmp_path):
    server = Server(tmp_path)
    server.state = tmp_path / "shoal.toml/state"
    with pytest.raises(AssertionError, match=r"cannot write the state folder .*Not a directory.* --state-dir"):
        server.start()


def test_a_folder_on_a_network_file_system_is_said_not_to_be_durable(server_with_faults):
    server, faults = server_with_faults
    with server:
        assert "NFS" not in server.log()
        faults.start("nfs")
        assert "is on NFS, where SQLite cannot promise" in server.restart().log()


def test_a_quota_that_runs_out_acts_as_a_full_disk(start_server, tmp_path, baseline):
    server = start_server('[checkpoints]\ninterval = "200ms"')
    ended = server.train(epochs=1)
    ended.finish()
    faults = Faults(tmp_path / "faults", server.state)
    server.environment = faults.environment
    run = server.restart().train(max_steps_per_second=10)
    run.until_step(3)
    faults.start("quota", sum(path.stat().st_size for path in server.state.glob("*") if path.is_file()))
    paused = run.until_state("paused")
    assert "free disk space is below the reserve" in paused["reason"]
    assert server.http.post("/runs", json=server.data).status_code == 507
    assert server.http.post("/datasets", files={"file": ("t.csv", blobs_csv(50))}).status_code == 507
    assert run.model() and server.http.delete(ended.path).status_code == 204

    faults.end("quota")
    run.until_step(paused["step"] + 3)
    assert final_outcome(run) == baseline
    until((server.state / "ballast").exists, "the ballast")
