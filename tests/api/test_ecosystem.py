"""Third-party programs against the server: Schemathesis, Prometheus and nginx."""

import contextlib
import os
import re
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from websockets.sync.client import connect

from harness.data import blobs_csv
from harness.listeners import certificate, free_address
from harness.server import ROOT
from harness.standard import SPEC
from harness.waiting import until

pytestmark = pytest.mark.ecosystem


def documented_example(language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs/operations.md").read_text(), re.DOTALL)[1]


@contextlib.contextmanager
def listening(address, *command):
    def is_up():
        with contextlib.suppress(OSError), socket.create_connection(address.split(":")):
            return True

    with subprocess.Popen(command) as process:
        try:
            until(is_up, f"{command[0]} to listen")
            yield
        finally:
            process.terminate()


@pytest.mark.parametrize("pause", [None, 30], ids=["ended", "live"])
def test_schemathesis_finds_no_server_error_and_no_breach_of_the_schema(server, tmp_path, pause):
    run = server.train(epochs=3, pause_at_step=pause, workers={"count": 2, "max": 4}, param_servers={"count": 1})
    run.until_step(30)
    known = f'[parameters]\nid = "{run.id}"\nworker = 1\nserver = 1\nwait = 0\n'
    known += f'[[operations]]\ninclude-path-regex = "^/datasets/"\nparameters = {{ id = "{server.data["dataset"]}" }}\n'
    (tmp_path / "schemathesis.toml").write_text(known)
    command = [Path(sys.executable).with_name("schemathesis"), "run", ROOT / "frontend/openapi.json"]
    command += ["--url", f"{server.url}/api/v1", "-H", f"Authorization: Bearer {server.token}", "--seed", "1"]
    command += ["--max-examples", "25", "--phases", "coverage,fuzzing", "--suppress-health-check", "all", "--checks"]
    command += ["not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"]
    # These would end the run that the rest are tried on.
    command += [f"--exclude-operation-id={name}" for name in ("delete_run", "delete_dataset", "stop", "resume")]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:]


def test_promtool_accepts_the_metrics_and_prometheus_scrapes_them(server, tmp_path):
    run = server.train(pause_at_step=20)
    address = free_address()
    run.until_state("paused")
    subprocess.run(["promtool", "check", "metrics"], input=server.http.get(f"{server.url}/metrics").content, check=True)
    config = (
        documented_example("yaml")
        .replace("127.0.0.1:7420", server.address)
        .replace("READ_TOKEN", server.call("GET", "/session")["read_token"])
    )
    (tmp_path / "prometheus.yml").write_text(f"global: {{scrape_interval: 1s}}\n{config}")
    flags = [
        f"--config.file={tmp_path}/prometheus.yml",
        f"--storage.tsdb.path={tmp_path}/tsdb",
        f"--web.listen-address={address}",
    ]

    def scraped():
        answer = httpx.get(f"http://{address}/api/v1/query?query=shoal_run_steps_total", trust_env=False)
        return answer.is_success and answer.json()["data"]["result"]

    with listening(address, "prometheus", *flags):
        (sample,) = until(scraped, "a scrape", every=0.3)
    assert (sample["metric"]["run"], sample["value"][1]) == (run.id, "20")


def test_behind_nginx_the_page_a_large_upload_an_idle_stream_and_the_copied_command_work(start_server, tmp_path):
    server = start_server('[timeouts]\nping = "300ms"')
    address = free_address()
    chain, key = certificate(tmp_path, "proxy")
    public = f"https://{address}/shoal"
    trust = ssl.create_default_context(cafile=chain)
    server.stop()
    server.flags = ["--public-url", public]
    server.start()
    # Five seconds stand in for the hour after which nginx drops a silent stream.
    location = re.sub(r"proxy_read_timeout \w+", "proxy_read_timeout 5s", documented_example("nginx")).replace(
        "127.0.0.1:7420", server.address
    )
    folders = "".join(
        f"{kind}_temp_path {tmp_path}/{kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    site = f"server {{ listen {address} ssl; ssl_certificate {chain}; ssl_certificate_key {key}; {location} }}"
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {tmp_path}/pid; events {{}} http {{ access_log off; {folders} {site} }}"
    )
    headers = server.headers | {"Origin": f"https://{address}"}
    with (
        listening(address, "/usr/sbin/nginx", "-e", "stderr", "-c", tmp_path / "nginx.conf"),
        httpx.Client(base_url=f"{public}/", headers=headers, verify=trust, trust_env=False, timeout=90) as http,
    ):
        assert http.get(re.search(r'src="([^"]+\.js)"', http.get("").text)[1]).is_success
        header, rows = blobs_csv(1000).split(b"\n", 1)
        upload = http.post(
            "api/v1/datasets", files={"file": header + b"\n" + rows * 400}, headers={"Prefer": "respond-async"}
        )
        assert (
            until(lambda: http.get(f"https://{address}{upload.headers['location']}").json().get("rows"), "rows")
            == 400_000
        )

        run = server.create(SPEC | server.data | {"workers": {"count": 1, "provider": "manual"}, "epochs": 2})
        url = f"wss://{address}/shoal/api/v1{run.path}/stream"
        with connect(url, ssl=trust, additional_headers=headers, proxy=None, ping_interval=None) as stream:
            with pytest.raises(TimeoutError):
                stream.recv(timeout=7)
            command = http.post(f"api/v1{run.path}/ticket").json()["command"]
            env = {"PATH": f"{server.program.parent}:{os.environ['PATH']}", "HOME": tmp_path}
            subprocess.run(["sh", "-c", f"{command} --ca {chain}"], env=env, check=True)
            assert '"completed"' in list(stream)[-1]
