"""What is particular to Kubernetes, on a real API server under the manifests' own role. See also `test_engines.py`."""

import json
import os
import signal
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from harness import commands
from harness.config import providers_config
from harness.engines import isolated
from harness.kubernetes import NAMESPACE, PODS, Kubernetes
from harness.server import TOKEN, Server
from harness.standard import final_outcome
from harness.waiting import until

pytestmark = pytest.mark.cluster
# A pool gives up at its first failed launch, so a replacement shows that the launch before it has not counted as one.
NO_RETRIES = {"fault_tolerance": {"retries": 0}}


@pytest.fixture(scope="module")
def cluster():
    with isolated(), tempfile.TemporaryDirectory() as folder, Kubernetes(Path(folder)).running() as cluster:
        yield cluster


def pod_of(cluster, role):
    def find():
        return next((pod for pod, text in cluster.live_jobs().items() if text.startswith(f"{role} of")), None)

    return until(find, f"the pod of {role}")


def until_no_pod(cluster):
    until(lambda: not cluster.pods(), "no pod to be left", 0.1)


def test_a_run_grows_shrinks_loses_pods_outlives_its_server_and_leaves_no_pod(cluster, start_server, baseline):
    server = start_server(providers_config(pool=cluster.table))
    run = server.train(1, "pool", id="A_long.Name-" * 5, pause_at_step=10)
    run.until_step(10)
    run.call("PUT", "scale", {"workers": 3})
    run.until_world_size(3)
    assert TOKEN not in json.dumps(cluster.pods())

    run.advance(50, lambda: cluster.evict(pod_of(cluster, "worker-1")))
    assert run.until_worker(1, "removed")["departure"] == "drained"
    run.until_worker(4, "active")
    # The pod's node is lost, and with it the process and the pod's record.
    run.advance(50, lambda: cluster.call("DELETE", f"{PODS}/{pod_of(cluster, 'worker-2')}?gracePeriodSeconds=0"))
    run.until_worker(5, "active")
    run.call("PUT", "scale", {"workers": 2})
    until(lambda: len(cluster.pods()) == 2, "two pods", 0.1)

    earlier = cluster.live_jobs().keys()
    run.advance(20)
    server.stop(signal.SIGKILL)
    server.start()
    run.until_world_size(2)
    until(lambda: not earlier & cluster.live_jobs().keys(), "the earlier server's pods to be deleted", 0.1)
    server.stop()
    until_no_pod(cluster)
    server.start()
    assert final_outcome(run) == baseline and not run.view()["warnings"]
    until_no_pod(cluster)


def test_a_pod_has_its_requests_and_the_template(cluster, start_server):
    template = cluster.table["template"]["spec"]
    container = template["containers"][0] | {
        "env": [{"name": "MODE", "value": "fast"}],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        "resources": {"requests": {"ephemeral-storage": "1Gi"}},
    }
    spec = {"nodeSelector": {"spot": "true"}, "tolerations": [{"key": "spot", "operator": "Exists"}]}
    spec |= {"containers": [container], "volumes": [{"name": "data", "emptyDir": {}}]}
    template = {"metadata": {"labels": {"team": "vision"}}, "spec": template | spec}
    table = cluster.table | {"cpus": 3, "gpus": 2, "memory": "4GiB", "template": template}
    run = start_server(providers_config(pool=table)).train(1, pause_at_step=1)
    run.call("POST", "workers", {"provider": "pool", "device": "gpu"})
    run.until_worker(2, "pending", "Unschedulable: 0/1 nodes are available")

    (pod,) = cluster.pods()
    (container,) = pod["spec"]["containers"]
    amounts = {"cpu": "3", "memory": "4294967296", "ephemeral-storage": "1Gi", "nvidia.com/gpu": "2"}
    assert container["resources"] == {"requests": amounts, "limits": {"memory": "4294967296", "nvidia.com/gpu": "2"}}
    assert (container["image"], container["command"]) == ("shoal:latest", ["shoal", "worker"])
    assert container["env"][0]["name"] == "MODE" and container["volumeMounts"] == [
        {"name": "data", "mountPath": "/data"}
    ]
    assert pod["metadata"]["labels"]["team"] == "vision" and pod["spec"]["tolerations"][0]["key"] == "spot"
    run.call("POST", "stop")
    until_no_pod(cluster)


def test_a_pod_that_is_taken_away_before_it_starts_is_no_failed_launch_and_one_that_fails_is(cluster, start_server):
    failing = cluster.table | {"command": ["sh", "-c", "echo no such file >&2; exit 3"]}
    server = start_server(providers_config(pulling=cluster.table | {"image": "missing"}, failing=failing))
    run = server.train(1, pause_at_step=1, parallel=NO_RETRIES)
    run.call("POST", "workers", {"provider": "pulling"})
    for worker in (2, 3):
        run.until_worker(worker, "pending", "ErrImagePull: no such image")
        cluster.evict(pod_of(cluster, f"worker-{worker}"))
    run.until_worker(4, "pending", "ErrImagePull")
    assert not run.view()["warnings"]
    run.call("POST", "workers", {"provider": "failing"})
    run.until_worker(5, "failed", "exited with 3 (Error: no such file)")
    run.until(lambda view: "no such file" in " ".join(view["warnings"]), "the pool to give up")
    run.call("POST", "stop")
    until_no_pod(cluster)


@pytest.fixture
def overloaded_url():
    class Overloaded(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(503)

    with ThreadingHTTPServer(("127.0.0.1", 0), Overloaded) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("cause", ["down", "overloaded", "forbidden", "quota", "template", "no kubectl"])
def test_a_cluster_that_refuses_a_pod_gives_its_reason_and_the_run_goes_on(
    cluster, start_server, baseline, monkeypatch, overloaded_url, cause
):
    table = cluster.table
    if cause == "down":
        monkeypatch.setenv("KUBECONFIG", str(cluster.write_config("down", "token", "https://127.0.0.1:1")))
    elif cause == "overloaded":
        monkeypatch.setenv("KUBECONFIG", str(cluster.write_config("overloaded", "token", overloaded_url)))
    elif cause == "forbidden":
        table = table | {"namespace": "default"}
    elif cause == "template":
        table = table | {"template": {"spec": {"toleration": []}}}
    elif cause == "no kubectl":
        monkeypatch.setenv("PATH", "")
    else:
        quotas = f"/api/v1/namespaces/{NAMESPACE}/resourcequotas"
        cluster.call("POST", quotas, {"metadata": {"name": "few"}, "spec": {"hard": {"pods": "0"}}})
        cluster.call("PATCH", f"{quotas}/few/status", {"status": {"hard": {"pods": "0"}, "used": {"pods": "0"}}})
    try:
        run = start_server(providers_config(pool=table)).train(1, pause_at_step=5, parallel=NO_RETRIES)
        run.call("POST", "workers", {"provider": "pool"})
        words = {
            "down": "refused",
            "overloaded": "currently unable to handle the request",
            "forbidden": "is forbidden",
            "quota": "exceeded quota: few",
            "no kubectl": "cannot run kubectl",
        }
        state = "pending" if cause in ("down", "overloaded", "quota") else "failed"
        run.until_worker(2, state, words.get(cause, 'unknown field "spec.toleration"'))
        if cause == "quota":
            cluster.call("PATCH", f"{quotas}/few/status", {"status": {"hard": {"pods": "1"}}})
            run.until_worker(2, "active")
        assert final_outcome(run) == baseline
        until_no_pod(cluster)
    finally:
        if cause == "quota":
            cluster.call("DELETE", f"{quotas}/few")


def test_neither_a_restored_backup_nor_a_copy_deletes_its_originals_pods(cluster, start_server, tmp_path):
    config = providers_config(pool=cluster.table | {"image": "missing"})
    server = start_server(config)
    run = server.train(1, pause_at_step=5)
    run.call("POST", "workers", {"provider": "pool"})
    own = pod_of(cluster, "worker-2")
    run.until_state("paused")
    commands.run("backup", str(tmp_path / "backup"), "--server", server.url)
    commands.run("restore", str(tmp_path / "backup"), "--state-dir", str(tmp_path / "restored/state"))
    os.mkdir(tmp_path / "copied")
    server.process.send_signal(signal.SIGSTOP)
    subprocess.run(["cp", "-a", server.state, tmp_path / "copied/state"], check=True)
    server.process.send_signal(signal.SIGCONT)

    for name in ("restored", "copied"):
        with Server(tmp_path / name, config) as other:
            until(
                lambda: any(
                    "ErrImagePull" in (each["reason"] or "") for each in other.items(f"/runs/{run.id}/workers")[2:]
                ),
                "its own pod",
            )
            assert (other.state / "identity").read_text() != (server.state / "identity").read_text()
            other.call("POST", f"/runs/{run.id}/stop")
            until(lambda: list(cluster.live_jobs()) == [own], "only the original's pod", 0.1)
    run.call("POST", "stop")
    until_no_pod(cluster)
