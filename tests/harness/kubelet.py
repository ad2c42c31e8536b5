"""Stands in for Kubernetes' scheduler and kubelet. It runs each pod's command as a process, and reports its status.

A pod with a `nodeSelector` fits no node, and one whose image is `missing` never gets that image.
"""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

from harness.kubernetes import PODS, admin_client
from harness.run import Json

POLL_SECONDS = 0.05


def expand(text: str, variables: dict[str, str]) -> str:
    """Replaces `$(NAME)` and `$$` as a kubelet does."""
    return re.sub(r"\$\$|\$\((.*?)\)", lambda found: variables.get(found[1], found[0]) if found[1] else "$", text)


class Kubelet:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._api = admin_client()
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._terminated_at: dict[str, float] = {}

    def sync(self) -> None:
        pods = {pod["metadata"]["name"]: pod for pod in self._api.get(PODS).json()["items"]}
        for name in self._processes.keys() - pods.keys():
            self._processes[name].kill()
            self._processes.pop(name).wait()
        for name, pod in pods.items():
            if "deletionTimestamp" in pod["metadata"]:
                self._stop(name, pod)
            elif pod["spec"].get("nodeSelector"):
                cause = {"reason": "Unschedulable", "message": "0/1 nodes are available: 1 didn't match the selector."}
                self._set_status(pod, {"conditions": [{"type": "PodScheduled", "status": "False"} | cause]})
            elif "nodeName" not in pod["spec"]:
                binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": "stand-in"}}
                self._api.post(f"{PODS}/{name}/binding", json=binding)
            elif pod["spec"]["containers"][0]["image"] == "missing":
                self._report(pod, "Pending", {"waiting": {"reason": "ErrImagePull", "message": "no such image"}})
            elif name not in self._processes:
                self._start(name, pod)
            elif pod["status"]["phase"] == "Running":
                self._report_exit(name, pod)

    def _start(self, name: str, pod: Json) -> None:
        (container,) = pod["spec"]["containers"]
        variables: dict[str, str] = {}
        for variable in container["env"]:
            variables[variable["name"]] = expand(variable["value"], variables)
        command = [expand(each, variables) for each in container["command"]]
        home = self._folder / name
        home.mkdir()
        with (home / "log").open("w") as log:
            environment = {"PATH": os.environ["PATH"], "HOME": str(home)} | variables
            self._processes[name] = subprocess.Popen(command, cwd=home, env=environment, stdout=log, stderr=log)
        self._report(pod, "Running", {"running": {}})

    def _report_exit(self, name: str, pod: Json) -> None:
        if (code := self._processes[name].poll()) is None:
            return
        termination = {"exitCode": code if code >= 0 else 128 - code, "reason": "Error" if code else "Completed"}
        if code:
            termination["message"] = (self._folder / name / "log").read_text()[-2048:]
        self._report(pod, "Failed" if code else "Succeeded", {"running": None, "terminated": termination})

    def _stop(self, name: str, pod: Json) -> None:
        process = self._processes.get(name)
        if process and process.poll() is None:
            if name not in self._terminated_at:
                self._terminated_at[name] = time.monotonic()
                process.terminate()
            elif time.monotonic() > self._terminated_at[name] + pod["metadata"]["deletionGracePeriodSeconds"]:
                process.kill()
            return
        if process:
            self._report_exit(name, pod)
        self._api.delete(f"{PODS}/{name}", params={"gracePeriodSeconds": 0})

    def _report(self, pod: Json, phase: str, state: Json) -> None:
        (container,) = pod["spec"]["containers"]
        status = {"name": container["name"], "image": container["image"], "state": state}
        self._set_status(pod, {"phase": phase, "containerStatuses": [status]})

    def _set_status(self, pod: Json, status: Json) -> None:
        headers = {"Content-Type": "application/merge-patch+json"}
        self._api.patch(f"{PODS}/{pod['metadata']['name']}/status", json={"status": status}, headers=headers)


if __name__ == "__main__":
    kubelet = Kubelet(Path(sys.argv[1]))
    while True:
        kubelet.sync()
        time.sleep(POLL_SECONDS)
