"""Workers and parameter servers on real Ray, Slurm, Spark and Kubernetes."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import pytest

from harness import scripts
from harness.config import providers_config
from harness.data import blobs_csv
from harness.engines import Ray, Slurm, Spark, isolated
from harness.kubernetes import Kubernetes
from harness.server import ROOT, TOKEN, binary
from harness.standard import SPEC, final_outcome
from harness.team import until_shares
from harness.waiting import until

pytestmark = pytest.mark.cluster
ENGINES = {"ray": Ray, "slurm": Slurm, "spark": Spark, "kubernetes": Kubernetes}
# A shell, Slurm or a format string would each misread some of this, if it were not quoted.
ODD_TEXT = 'it\'s "a" $(touch pwned) `touch pwned` ${HOME} $$ $(SHOAL_RUN) %j; \\ é'
every_engine = pytest.mark.parametrize("kind", ENGINES)


@pytest.fixture(scope="module")
def engines():
    """A function that returns an engine by its name, and starts it on first use."""
    started = {}
    with isolated(), contextlib.ExitStack() as stack:

        def get(kind):
            if kind not in started:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
                started[kind] = stack.enter_context(ENGINES[kind](folder).running())
            return started[kind]

        yield get


def job_of(engine, role):
    return next(job for job, description in engine.live_jobs().items() if description.startswith(f"{role} of"))


def until_none_live(engine):
    until(lambda: not engine.live_jobs(), "the engine to list no live job", 0.2)


@every_engine
def test_a_run_grows_loses_a_worker_and_shrinks_and_ends_with_the_local_result(engines, start_server, baseline, kind):
    engine = engines(kind)
    run = start_server(providers_config(pool=engine.table)).train(1, "pool", pause_at_step=20)
    run.until_world_size(1)
    run.until_step(20)
    run.call("PUT", "scale", {"workers": 3})
    run.until_world_size(3)
    run.advance(100, lambda: engine.kill(job_of(engine, "worker-2")))
    run.until_worker(4, "active")
    reasons = {"ray": "STOPPED", "slurm": "was cancelled", "spark": "cancelled", "kubernetes": "was deleted"}
    until(lambda: reasons[kind] in run.workers()[1]["reason"], "the engine's reason")
    run.advance(20)
    assert all(worker["provider"] == "pool" for worker in run.workers()) and len(run.workers("active")) == 3
    run.call("PUT", "scale", {"workers": 1})
    until(lambda: len(engine.live_jobs()) == 1, "one job", 0.2)
    assert final_outcome(run) == baseline
    until_none_live(engine)


@every_engine
def test_shell_metacharacters_are_not_interpreted_and_a_job_gets_only_a_ticket_that_works_once(
    engines, start_server, baseline, tmp_path, kind
):
    engine = engines(kind)
    seen = tmp_path / "seen"
    script = 'printf %s "$1" > "$2"; env > "$2.env"; exec "$0" worker'
    table = engine.table | {"command": ["sh", "-c", script, str(binary()), ODD_TEXT, str(seen)], "memory": "512MiB"}
    server = start_server(providers_config(**{ODD_TEXT: table}))
    run = server.train(1, ODD_TEXT, name=ODD_TEXT, pause_at_step=5, param_servers={"count": 1, "provider": ODD_TEXT})
    run.until_step(5)
    assert seen.read_text() == ODD_TEXT
    assert sorted(engine.live_jobs().values()) == [f"param-server-1 of {ODD_TEXT}", f"worker-1 of {ODD_TEXT}"]

    environment = seen.with_suffix(".env").read_text()
    ticket = re.search(r"^SHOAL_TOKEN=(launch\.\w+)$", environment, re.MULTILINE)[1]
    assert TOKEN not in environment and f"SHOAL_RUN={run.id}\n" in environment
    for method, route in (("POST", "/admission"), ("GET", "/link"), ("GET", "")):
        answer = server.http.request(method, run.path + route, headers={"Authorization": f"Bearer {ticket}"})
        assert answer.status_code == 401
    if kind == "ray":
        jobs = [job for job in engine.jobs() if job["status"] == "RUNNING"]
        assert TOKEN not in json.dumps(jobs) and not any("launch." in job["entrypoint"] for job in jobs)
    assert final_outcome(run) == baseline
    until_none_live(engine)


@pytest.mark.parametrize(
    ("kind", "changes", "state", "reason"),
    [
        ("ray", {"address": "http://127.0.0.1:9"}, "failed", "cannot reach Ray at http://127.0.0.1:9"),
        ("ray", {"token_file": "/dev/null"}, "failed", "Ray refused"),
        ("ray", {"program": "/no/shoal"}, "failed", "/no/shoal"),
        ("slurm", {"options": ["--hold"]}, "pending", "PENDING: JobHeldUser"),
        ("slurm", {"options": ["--hold"], "queue_timeout": "1s"}, "failed", "(queue_timeout)"),
        ("slurm", {"partition": ODD_TEXT}, "failed", "Invalid partition"),
        ("slurm", {"memory": "1TiB"}, "failed", "Memory specification can not be satisfied"),
        ("slurm", {"program": "/no/shoal"}, "failed", "could not run its command"),
        ("spark", {"master": "spark://127.0.0.1:9"}, "pending", "connecting to spark://127.0.0.1:9"),
        ("spark", {"cpus": 64}, "pending", "no executor"),
        ("spark", {"memory": "1MiB"}, "failed", "memory"),
        ("spark", {"python": "/no/python"}, "failed", "/no/python"),
    ],
)
def test_an_engine_that_is_down_full_or_refusing_shows_why(
    engines, start_server, baseline, kind, changes, state, reason
):
    engine = engines(kind)
    run = start_server(providers_config(pool=engine.table | changes)).train(1, pause_at_step=5)
    run.until_step(5)
    run.call("POST", "workers", {"provider": "pool"})
    run.until_worker(2, state, reason)
    assert final_outcome(run) == baseline
    until_none_live(engine)


@pytest.mark.parametrize(
    ("options", "environment"),
    [
        (["--export=NONE"], {}),
        (["--export", "HOME", "--wait-all-nodes=1"], {}),
        ([], {"SQUEUE_PARTITION": "urgent", "SQUEUE_NAMES": "mine", "SCANCEL_PARTITION": "urgent"}),
        ([], {"SBATCH_WAIT": "1", "SBATCH_ARRAY_INX": "1-2"}),
    ],
    ids=["no export", "a narrow export", "filters", "sbatch's defaults"],
)
def test_slurm_jobs_join_and_are_cancelled_whatever_is_exported(
    engines, start_server, monkeypatch, options, environment
):
    slurm = engines("slurm")
    table = slurm.table | {"options": options}
    with monkeypatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        server = start_server(providers_config(pool=table, idle=table | {"command": ["sleep", "600"]}))
    run = server.train(1, "pool", pause_at_step=1)
    assert until(lambda: run.workers("active") + run.workers("failed"), "the launch")[0]["state"] == "active"
    run.call("POST", "workers", {"provider": "idle"})
    run.until_worker(2, "pending", "has started its job")
    assert len(slurm.live_jobs()) == 2 and "launch." not in slurm.call("scontrol", "--details", "show", "job")
    run.call("DELETE", "workers/2", force=True)
    run.call("POST", "stop")
    until_none_live(slurm)


def test_a_spark_task_that_starts_at_once_gets_its_ticket_before_any_heartbeat(engines, start_server):
    # A local master has its executor from the start, as a cluster does that has just run a job.
    table = engines("spark").table | {"master": "local[2]"}
    conf = '\nconf = {"spark.executor.heartbeatInterval" = "1000s", "spark.network.timeout" = "2000s"}'
    run = start_server(providers_config(pool=table) + conf).train(1, "pool", pause_at_step=1)
    for _ in range(3):
        run.until_world_size(1)
        extra = run.call("POST", "workers")["id"]
        run.until_worker(extra, "active")
        run.call("DELETE", f"workers/{extra}")


def test_failed_launches_back_off_and_then_stop_with_the_cause(engines, start_server, monkeypatch, tmp_path):
    (tmp_path / "down.conf").write_text((engines("slurm").folder / "slurm.conf").read_text() + "\nSlurmctldPort=9\n")
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "down.conf"))
    run = start_server(providers_config(pool=engines("slurm").table)).train(
        1, "pool", parallel={"fault_tolerance": {"retries": 1}}
    )
    reason = run.until(lambda view: "2 times in a row" in view["reason"], "giving up")["reason"]
    assert "Unable to contact slurm controller" in reason and len(run.workers("failed")) == 2


def test_one_run_trains_on_a_thread_on_ray_and_on_slurm(engines, start_server, baseline):
    ray = engines("ray")
    slurm = engines("slurm")
    run = start_server(providers_config(ray=ray.table, slurm=slurm.table)).train(1, pause_at_step=1)
    for name in ("ray", "slurm"):
        run.call("POST", "workers", {"provider": name})
    run.until_world_size(3)
    assert final_outcome(run) == baseline
    worked = [worker["provider"] for worker in run.workers() if worker["stats"]["samples_processed"]]
    assert worked == ["thread", "ray", "slurm"]


@pytest.mark.parametrize("kind", ["ray", "slurm"])
def test_requests_for_cpus_gpus_and_memory_reach_the_engine(engines, start_server, kind):
    engine = engines(kind)
    run = start_server(providers_config(pool=engine.table | {"cpus": 3, "memory": "300MiB"})).train(
        1, "pool", pause_at_step=1
    )
    for _ in range(2):
        run.call("POST", "workers", {"provider": "pool", "device": "gpu"} if len(run.workers()) == 1 else {})
        run.until_world_size(2)
    assert [(worker["threads"], worker["device"]) for worker in run.workers("active")] == [(3, "cpu"), (1, "gpu")]
    # The first two have all six CPUs.
    run.until_worker(3, "pending", {"ray": "waiting for resources", "slurm": "PENDING: Resources"}[kind])
    if kind == "slurm":
        asked = Slurm.call("squeue", "--noheader", "--format=%c %m %b", "--job", job_of(engine, "worker-2"))
        assert asked == "3 300M gres:gpu:1"
    run.call("DELETE", "workers/2")
    run.until_worker(3, "active")
    run.call("POST", "stop")
    until_none_live(engine)


@every_engine
def test_a_restarted_server_leaves_no_job_from_before_the_restart(engines, start_server, baseline, kind):
    engine = engines(kind)
    server = start_server(providers_config(pool=engine.table, idle=engine.table | {"command": ["sleep", "600"]}))
    run = server.train(1, pause_at_step=5)
    run.until_step(5)
    # This job never joins, so nothing but the engine can end it.
    run.call("POST", "workers", {"provider": "idle"})
    run.until_worker(2, "pending", "has started its job")
    idle_job = job_of(engine, "worker-2")
    server.stop(signal.SIGKILL)
    server.config = providers_config(idle=engine.table)
    if kind == "spark":
        until_none_live(engine)
    server.start()
    run.until_world_size(2)
    until(lambda: list(engine.live_jobs().values()) == [f"worker-3 of {run.id}"], f"the end of {idle_job}", 0.2)
    assert final_outcome(run) == baseline
    until_none_live(engine)


@pytest.mark.pytorch
def test_scripts_share_rays_slots_and_an_urgent_one_takes_its_share_and_gives_it_back(engines, start_server):
    engine = engines("ray")
    command = [sys.executable, str(scripts.LOOP), "{}"]
    server = start_server(providers_config(pool=engine.table | {"command": command, "slots": 4}))
    calm = scripts.create_external_run(server)
    scripts.start_script(calm, scripts.LOOP, "{}")

    def train(run_id, **changes):
        workers = {"count": 4, "provider": "pool"}
        return scripts.create_external_run(server, id=run_id, workers=workers, max_steps_per_second=0.2, **changes)

    first = train("first")
    until_shares(server, first=4)
    second = train("second")
    until_shares(server, first=2, second=2)
    urgent = train("urgent", priority=1)
    until_shares(server, urgent=2, first=1, second=1)
    expected = calm.finish()["weights_sha256"]
    assert urgent.finish()["weights_sha256"] == expected
    until_shares(server, first=2, second=2)
    assert not first.workers("failed") and not second.workers("failed")
    assert [run.finish()["weights_sha256"] for run in (first, second)] == [expected] * 2
    until_none_live(engine)


def test_a_job_in_a_full_ray_does_not_time_out_and_its_ticket_is_not_yet_valid(engines, start_server, baseline):
    engine = engines("ray")
    blocker = {
        "submission_id": "blocker",
        "entrypoint": "sleep 600",
        "entrypoint_num_cpus": 6,
        "metadata": {"description": ""},
    }
    httpx.post(f"{Ray.address}/api/jobs/", json=blocker, headers=Ray.headers).raise_for_status()
    until(lambda: any(job["status"] == "RUNNING" for job in engine.jobs()), "Ray to be full", 0.2)
    server = start_server('[timeouts]\nheartbeat = "100ms"\nlaunch = "2s"\n' + providers_config(pool=engine.table))
    run = server.train(1, max_steps_per_second=10)
    run.until_step(1)
    run.call("POST", "workers", {"provider": "pool"})
    run.until_worker(2, "pending", "waiting for resources")
    run.until_step(run.view()["step"] + 30)
    ticket = next(job for job in engine.jobs() if job["status"] == "PENDING")["runtime_env"]["env_vars"]["SHOAL_TOKEN"]
    answer = httpx.post(f"{server.url}/api/v1{run.path}/admission", headers={"Authorization": f"Bearer {ticket}"})
    assert answer.status_code == 409 and run.workers()[1]["state"] == "pending"
    assert final_outcome(run) == baseline
    assert "blocker" in engine.live_jobs()
    engine.kill("blocker")
    until_none_live(engine)


def test_slurm_workers_drain_before_their_limit_and_come_back_after_a_preemption(engines, start_server, baseline):
    slurm = engines("slurm")
    run = start_server(providers_config(pool=slurm.table)).train(1, "pool", max_steps_per_second=10)
    run.until_world_size(1)
    slurm.call("scontrol", "update", f"JobId={job_of(slurm, 'worker-1')}", "TimeLimit=1")
    run.until_worker(1, "removed", "near its time limit")
    run.until_worker(2, "active")

    urgent = slurm.call("sbatch", "--parsable", "-p", "urgent", "-c", "6", "-o", "/dev/null", "--wrap", "sleep 600")
    until(lambda: "was preempted (PREEMPTED)" in (run.workers()[1]["reason"] or ""), "the preemption")
    run.until_worker(3, "pending", "PENDING")
    slurm.kill(urgent)
    assert final_outcome(run) == baseline
    until_none_live(slurm)


def test_the_manuals_sbatch_script_trains_and_resumes_when_it_is_requeued(engines, tmp_path, monkeypatch):
    slurm = engines("slurm")
    manual = (ROOT / "docs/clusters.md").read_text()
    (tmp_path / "train.sbatch").write_text(re.search(r"```sh\n(#!/bin/bash.*?)```", manual, re.DOTALL)[1])
    (tmp_path / "data.csv").write_bytes(blobs_csv(500))
    (tmp_path / "spec.json").write_text(json.dumps(SPEC | {"max_steps_per_second": 100}))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{binary().parent}:{os.environ['PATH']}")
    monkeypatch.setenv("SHOAL_TOKEN", TOKEN)

    def view():
        with contextlib.suppress(OSError, httpx.HTTPError):
            file = json.loads((tmp_path / "join.json").read_text())
            return httpx.get(
                f"{file['url']}/api/v1/runs/{file['run']}", headers={"Authorization": f"Bearer {TOKEN}"}
            ).json()
        return {}

    job = slurm.call("sbatch", "--parsable", "train.sbatch")
    until(lambda: (now := view()).get("step", 0) > 50 and now["world_size"] == 4, "training on four workers")
    slurm.call("scontrol", "requeue", job)
    until(lambda: slurm.call("squeue", "--noheader", "--format=%T", "--job", job) == "PENDING", "the requeue")
    # Slurm would hold a requeued job for two minutes. It may refuse a start in the very second of the requeue.
    slurm.call("scontrol", "update", f"JobId={job}", "StartTime=now+2")
    until_none_live(slurm)
    assert int(re.search(r"Resuming at step (\d+)", (tmp_path / f"slurm-{job}.out").read_text())[1]) > 50

    (tmp_path / "spec.json").write_text(json.dumps(SPEC))
    subprocess.run(["shoal", "train", "data.csv", "--spec", "spec.json", "--out", "local"], check=True)
    assert (tmp_path / "model/model.safetensors").read_bytes() == (tmp_path / "local/model.safetensors").read_bytes()


def test_a_parquet_folder_that_spark_wrote_trains_on_spark(engines, start_server, tmp_path):
    engine = engines("spark")
    (tmp_path / "blobs.csv").write_bytes(blobs_csv(600))
    script = """from pyspark.sql import SparkSession
spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false").getOrCreate()
spark.read.csv("blobs.csv", header=True, inferSchema=True).repartition(3).write.parquet("blobs")"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    server = start_server(providers_config(pool=engine.table))
    (tmp_path / "spec.json").write_text(json.dumps({"epochs": 10, "workers": {"count": 2, "provider": "pool"}}))
    command = [binary(), "train", "blobs", "--server", server.url, "--spec", "spec.json", "--out", "model"]
    subprocess.run(command, cwd=tmp_path, env=server.env, check=True)
    assert server.items("/datasets")[-1]["rows"] == 600
    assert server.items("/runs")[0]["best_validation"]["accuracy"] > 0.7
