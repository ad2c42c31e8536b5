"""A real `kube-apiserver` and `etcd`, with Shoal's manifests applied, and `kubelet.py` in place of the nodes."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import Any

import httpx

from harness.engines import Engine
from harness.run import Json
from harness.server import ROOT, binary
from harness.waiting import until

TOOLS = ROOT / "target/kubernetes/bin"
MANIFESTS = ROOT / "backend/cli/packaging/kubernetes.yaml"
ADDRESS = "https://127.0.0.1:6443"
NAMESPACE = "lab"
ADMIN_TOKEN = "the-clusters-admin"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"


def admin_client() -> httpx.Client:
    headers = {"Authorization": f"Bearer {ADMIN_TOKEN}"}
    return httpx.Client(base_url=ADDRESS, headers=headers, verify=False, trust_env=False, timeout=30)


class Kubernetes(Engine):
    """Once it runs, this process has the environment in which `kubectl` acts as the manifests' service account."""

    def start(self) -> None:
        self.api = admin_client()
        self._start_control_plane()
        self.kubectl("create", "namespace", NAMESPACE)
        self.kubectl("label", "namespace", NAMESPACE, "pod-security.kubernetes.io/enforce=restricted")
        # No controller runs, so nothing else would make this.
        self.kubectl("create", "serviceaccount", "default")
        self.kubectl("apply", "--warnings-as-errors", "--filename", str(MANIFESTS))
        config = self.kubectl("get", "configmap", "shoal", r"--output=jsonpath={.data.shoal\.toml}")
        self.table = tomllib.loads(config)["providers"]["pool"] | {"poll": "300ms"}
        del self.table["url"]
        path = f"{TOOLS}:{os.environ['PATH']}"
        own_config = self.write_config("shoal", self.kubectl("create", "token", "shoal", "--duration=2h").strip())
        os.environ.update(KUBECONFIG=str(own_config), KUBECACHEDIR=str(self.folder / "cache"), PATH=path)
        node = {"PYTHONPATH": str(ROOT / "tests"), "PATH": f"{binary().parent}:{path}"}
        self.start_daemon("kubelet", sys.executable, "-m", "harness.kubelet", self.folder, **node)

    def _start_control_plane(self) -> None:
        key = self.folder / "accounts.key"
        subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
        (self.folder / "tokens.csv").write_text(f"{ADMIN_TOKEN},admin,1,system:masters\n")
        self.start_daemon("etcd", TOOLS / "etcd", f"--data-dir={self.folder / 'etcd'}")
        self.start_daemon(
            "apiserver",
            TOOLS / "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--cert-dir={self.folder}",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
        )

        def is_ready() -> bool:
            try:
                return self.api.get("/readyz").is_success
            except httpx.TransportError:
                return False

        until(is_ready, "the API server", 0.2)
        self._admin_config = self.write_config("admin", ADMIN_TOKEN)

    def write_config(self, name: str, token: str, address: str = ADDRESS) -> Path:
        cluster = {"server": address, "certificate-authority": str(self.folder / "apiserver.crt")}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": name, "namespace": NAMESPACE}}],
            "current-context": "test",
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(json.dumps(config))
        return path

    def kubectl(self, *arguments: str) -> str:
        """Runs it as the cluster's admin."""
        flags = [f"--kubeconfig={self._admin_config}", f"--cache-dir={self.folder / 'cache'}"]
        done = subprocess.run([TOOLS / "kubectl", *flags, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def call(self, method: str, path: str, body: Json | None = None) -> Any:
        headers = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        response = self.api.request(method, path, json=body, headers=headers)
        assert response.is_success, response.text
        return response.json()

    def pods(self) -> list[Json]:
        return list(self.call("GET", PODS)["items"])

    def live_jobs(self) -> dict[str, str]:
        """A pod that has ended counts too, since Shoal must delete it."""
        descriptions = (pod["metadata"] for pod in self.pods())
        return {each["name"]: each["annotations"]["kubernetes.io/description"] for each in descriptions}

    def kill(self, job: str) -> None:
        self.call("DELETE", f"{PODS}/{job}")

    def evict(self, job: str) -> None:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": job}}
        self.call("POST", f"{PODS}/{job}/eviction", eviction)
