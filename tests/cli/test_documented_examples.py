"""The manual's examples, run as they are written, and the demo."""

import json
import os
import re
import subprocess
import sys

import httpx
import pytest
from safetensors.numpy import load_file

from harness.data import customers
from harness.server import ROOT, binary


def example(language, marker, page="README.md"):
    """Returns the page's first code block in this language that contains `marker`."""
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    return next(block for block in blocks if marker in block)


def test_the_curl_and_websocket_examples_work(server, tmp_path):
    def run(*command, script):
        script = script.replace("127.0.0.1:7420", server.address)
        return subprocess.check_output([*command, "-c", script], env=server.env, cwd=tmp_path, text=True)

    (tmp_path / "backend").symlink_to(ROOT / "backend")
    assert '"state":"completed"' in run("bash", "-e", script=example("sh", "curl"))
    assert load_file(tmp_path / "model.safetensors")["0.weight"].shape[0] == 128

    events = [json.loads(line) for line in run(sys.executable, script=example("python", "websockets")).splitlines()]
    assert max(event.get("world_size", 0) for event in events) == 3 and events[-1]["state"] == "completed"


def test_the_train_and_predict_example_works(tmp_path):
    (tmp_path / "sales.csv").write_bytes(customers(300))
    (tmp_path / "new.csv").write_bytes(customers(5, seed=1))
    env = os.environ | {"PATH": f"{binary().parent}:{os.environ['PATH']}"}
    output = subprocess.check_output(["bash", "-ec", example("sh", "shoal train")], env=env, cwd=tmp_path, text=True)
    assert output.splitlines()[-6] == "customer id,prediction,p_leaves,p_stays"


@pytest.mark.parametrize(
    "marker", ["shoal.Client", *(pytest.param(each, marks=pytest.mark.pytorch) for each in ("shoal.join", "shoal.fit"))]
)
def test_the_python_examples_work(server, tmp_path, marker):
    (tmp_path / "sales.csv").write_bytes(customers(300))
    command = [sys.executable, "-c", example("python", marker, "docs/python.md")]
    output = subprocess.check_output(command, env=server.env | {"SHOAL_URL": server.url}, cwd=tmp_path, text=True)
    assert output.splitlines()[-1].startswith("completed") and server.items("/runs")[0]["loss"] < 0.7
    assert len(output.splitlines()) == (6 if marker == "shoal.Client" else 1)


def test_the_demo_lasts_three_minutes_learns_and_resumes_after_a_restart(tmp_path):
    links = []
    for last in (False, True):
        command = [binary(), "demo", "--listen", "127.0.0.1:0", "--state-dir", tmp_path]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=tmp_path) as demo:
            try:
                url, path, token = re.search(r"(http://\S+)/#(\S+)\?token=(\S+)", demo.stdout.readline()).groups()
                links.append(path)
                with httpx.Client(base_url=f"{url}/api/v1", headers={"Authorization": f"Bearer {token}"}) as http:
                    run = http.get(path).json()
                    assert run["total_steps"] / run["max_steps_per_second"] == 180
                    assert sum(dataset["rows"] for dataset in http.get("/datasets").json()["items"]) == 1797
                    if last:
                        http.put(f"{path}/pace", json={"max_steps_per_second": None})
                        assert http.get(path, params={"wait": 90}, timeout=100).json()["validation"]["accuracy"] > 0.9
                        means = [each["mean"] for each in http.get(f"{path}/series?points=18").json()["items"]]
                        assert means == sorted(means, reverse=True)
            finally:
                demo.terminate()
    assert links[0] == links[1]
