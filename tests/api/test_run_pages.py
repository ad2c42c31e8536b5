"""What a run's page and the lists ask of the server: notices, reports, machines, searches, exports and previews."""

import base64
import csv
import io
import signal
import subprocess
from datetime import datetime

import numpy as np
import pytest
from PIL import Image

from harness.config import providers_config
from harness.data import blobs_csv
from harness.standard import TRAINING_CSV
from harness.waiting import until

# This stands in for NVIDIA's management library. Its second card has the UUID of the software Vulkan driver's.
FAKE_NVML = """
#include <stdio.h>
int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *card) { *card = index + 1; return 0; }
int nvmlDeviceGetUUID(long card, char *text, unsigned size) {
    snprintf(text, size, "GPU-%s", card == 1 ? "00" : UUID);
    return 0;
}
int nvmlDeviceGetUtilizationRates(long card, unsigned *rates) { rates[0] = 25 * card; return 0; }
int nvmlDeviceGetMemoryInfo_v2(long card, unsigned long long *memory) { memory[4] = 1000 * card; return 0; }
"""


def kinds(run):
    view = run.view()
    assert view["warnings"] == [notice["message"] for notice in view["notices"]]
    return [notice["kind"] for notice in view["notices"]]


def test_a_notice_ends_when_it_stops_being_true(start_server):
    server = start_server(providers_config(broken={"type": "ray", "address": "http://127.0.0.1:9"}))
    run = server.train(3, shards=2, pause_at_step=1, parallel={"fault_tolerance": {"retries": 0}})
    until(lambda: kinds(run) == ["idle_spares"], "the spares")
    run.call("PUT", "scale", {"workers": 2})
    until(lambda: kinds(run) == [], "the end of the spares")
    run.call("POST", "workers", {"provider": "broken"})
    until(lambda: kinds(run) == ["launches_failed"], "giving up")
    run.call("PUT", "scale", {"workers": 2})
    until(lambda: kinds(run) == [], "the end of that")
    run.call("PUT", "scale", {"workers": 4})
    until(lambda: kinds(run) == ["idle_spares"], "the spares")
    run.call("POST", "stop")
    assert kinds(run) == [] and len(run.items("events", types="warning")) == 3


def test_a_new_run_warns_of_validating_on_its_training_data_and_of_a_warm_up_that_never_ends(server):
    same = server.train(1, max_steps=1, validation={"dataset": server.upload(TRAINING_CSV)})
    assert kinds(same) == ["validates_on_training_data"]
    optimizer = {"schedule": {"type": "warmup", "warmup_steps": 11}}
    assert "only 10" in server.train(1, max_steps=10, optimizer=optimizer).view()["warnings"][0]
    assert kinds(server.train(1, max_steps=11, optimizer=optimizer)) == []


def test_a_crash_shows_as_a_rewind_or_as_the_step_that_the_model_is_at(server):
    rewound = server.train(1, reproducible=False, max_steps_per_second=50)
    replayed = server.train(1, "manual", max_steps_per_second=50)
    worker = server.start_worker(replayed, "--reconnect", "0s")
    for run in (rewound, replayed):
        until(lambda run=run: len(run.items("steps")) > 5, "some stored steps")
    server.stop(signal.SIGKILL)
    worker.wait()
    server.start()
    assert "rewound" in kinds(rewound) and rewound.view()["model_step"] is None
    assert replayed.until(lambda view: view["model_step"] == 0, "the model's step")["step"] > 5
    server.start_worker(replayed)
    replayed.until(lambda view: view["model_step"] is None, "the end of the replay")


def test_a_report_divides_the_runs_whole_life(server):
    run = server.train(1, "manual", max_steps=40, max_steps_per_second=20, pause_at_step=20)

    def until_counted(name):
        until(lambda: run.call("GET", "report")["time"][name] > 0.3, name)

    until_counted("queued_seconds")
    worker = server.start_worker(run)
    run.until_step(20)
    until_counted("paused_seconds")
    worker.kill()
    run.until_world_size(0)
    run.call("POST", "resume")
    until_counted("stalled_seconds")
    server.start_worker(run)
    view = run.finish()
    server.restart()
    report = run.call("GET", "report")
    life = (datetime.fromisoformat(view["finished_at"]) - datetime.fromisoformat(view["created_at"])).total_seconds()
    time = report["time"]
    assert sum(time.values()) == pytest.approx(life, rel=0.05) and min(time.values()) >= 0
    running = [time[f"{name}_seconds"] for name in ("computing", "transferring", "idle")]
    assert sum(running) == pytest.approx(view["training_seconds"]) and min(running) > 0
    assert (report["changes"], report["unmeasured_changes"]) == (2, 0)
    assert report["churn_seconds"] == max(cost["cost_ms"] or 0 for cost in run.items("costs")) / 1000 > 0.2


@pytest.mark.parametrize("provider", ["thread", "process"])
def test_a_workers_machine_is_sampled_and_outlasts_folding(start_server, provider):
    server = start_server('[timeouts]\nheartbeat = "200ms"\n[history]\nkeep_statistics = 1')
    run = server.train(
        1, provider, max_steps_per_second=20, parallel={"optimization": {"monitoring_interval_seconds": 0.1}}
    )
    until(lambda: sum("machine" in sample for sample in run.items("workers/1/stats")) > 3, "some samples")
    run.call("POST", "stop")
    until(lambda: len(run.items("workers/1/stats")) <= 2, "the folding")
    machine = run.workers()[0]["machine"]
    cpu, memory, gpu = (
        run.call("GET", "series", worker=1, metric=name)["items"] for name in ("cpu_load", "memory_bytes", "gpu_load")
    )
    assert cpu and all(0 <= each["min"] <= each["max"] <= 1 for each in cpu) and gpu == []
    assert 0 < memory[0]["min"] < machine["memory_total_bytes"] and machine["gpu_load"] is None


def test_a_gpu_worker_reports_its_own_card(server, tmp_path):
    # Mesa gives its software driver the UUID `mesaVERSION`, padded with zeros.
    (adapter,) = server.call("GET", "/hardware")["gpus"]
    uuid = f"mesa{adapter['driver'].split('Mesa ')[1].split()[0]}".encode()[:15].ljust(16, b"\0").hex()
    compile_library = [
        "cc",
        "-shared",
        "-fPIC",
        f'-DUUID="{uuid}"',
        "-x",
        "c",
        "-o",
        tmp_path / "libnvidia-ml.so.1",
        "-",
    ]
    subprocess.run(compile_library, input=FAKE_NVML, text=True, check=True)
    run = server.train(1, "manual", pause_at_step=1)
    server.start_worker(run, "--device", "gpu", prefix=["env", f"LD_LIBRARY_PATH={tmp_path}"])
    run.until_step(1)
    machine = until(lambda: (found := run.workers()[0]["machine"]) and found["gpu_load"] and found, "the GPU's load")
    assert (machine["gpu_load"], machine["gpu_memory_bytes"]) == (0.5, 2000)


def test_runs_are_searched_sorted_and_paged_by_the_server(server):
    other = server.http.post("/datasets", files={"file": ("Churn.csv", blobs_csv(99))}).json()["id"]
    runs = [
        server.train(1, id="a2c4e", name="Sweep 1", tags=["v1"], max_steps=60),
        server.train(1, id="b", name="sweep 2", tags=["v10"], max_steps=1),
        server.train(1, id="c", dataset=other, validation=None, model={"type": "linear"}, max_steps=1),
    ]
    scores = [run.finish()["best_validation"] for run in runs]
    server.train(1, id="d", init={"run": "b"}, pause_at_step=0).until_state("paused")

    def ids(**query):
        return [run["id"] for run in server.items("/runs", **query)]

    searches = {
        "sweep 2": ["b"],
        "v1": ["a2c4e"],
        "churn": ["c"],
        "linear": ["c"],
        other: ["c"],
        "a2c4": ["a2c4e"],
        "a2": [],
    }
    assert {text: ids(search=text) for text in searches} == searches and ids(init="b") == ["d"]
    assert scores[0]["accuracy"] > scores[1]["accuracy"]
    assert ids(sort="score", order="newest", limit=1) == ["a2c4e", "b", "d", "c"]
    seconds = {run["id"]: run["training_seconds"] for run in server.items("/runs")}
    shortest = sorted(seconds, key=seconds.get)
    assert ids(sort="shortest", limit=1) == shortest and ids(sort="longest", limit=3) == shortest[::-1]
    assert ids(ended=False) == ["d"] and ids(ended=True, order="newest", limit=2) == ["c", "b", "a2c4e"]
    assert server.call("GET", "/runs", search="sweep", limit=1)["total"] == 2
    server.call("DELETE", "/runs/c")
    assert ids(order="newest", limit=2) == ["d", "b", "a2c4e"]
    assert server.http.get("/runs", params={"search": "a " * 17}).status_code == 422


def test_the_export_has_every_validation_even_of_folded_steps(start_server):
    run = start_server("[history]\nkeep_steps = 1\n[checkpoints]\nkeep = 1").train(1, epochs=100, pause_at_step=1200)
    run.until_state("paused")
    run.call("POST", "checkpoints")
    run.call("POST", "stop")
    text = run.server.http.get(f"{run.path}/history.csv", params={"validations": True}).text
    rows = list(csv.DictReader(io.StringIO(text)))
    exported = [(int(row["step"]), float(row["validation.accuracy"])) for row in rows if row["validation.loss"]]
    assert exported == [(each["step"], each["accuracy"]) for each in run.items("validations")]
    assert [int(row["step"]) for row in rows if row["loss"]] == list(range(1025, 1201)) and None not in rows[0].values()


def test_many_classes_get_their_worst_pairs_in_place_of_a_matrix(server):
    table = "a,y\n" + "".join(f"{row % 7},c{row % 150}\n" for row in range(900))
    data = {"dataset": server.upload(table.encode()), "validation": {"dataset": server.upload(table.encode())}}
    run = server.train(1, max_steps=5, **data)
    figures = run.finish()["validation"]
    predicted = [
        row["prediction"] for row in run.call("POST", "predict", {"rows": [{"a": a} for a in range(7)]})["rows"]
    ]
    pairs = figures["confused_pairs"]
    assert "confusion" not in figures and len(pairs) == 50 and pairs == sorted(pairs, key=lambda pair: -pair["rows"])
    for pair in pairs:
        rows = [
            row for row in range(900) if (f"c{row % 150}", predicted[row % 7]) == (pair["actual"], pair["predicted"])
        ]
        assert len(rows) == pair["rows"] and pair["actual"] != pair["predicted"]


def test_an_image_sets_preview_has_pictures_and_a_table_has_none(server):
    images = np.random.default_rng(0).integers(0, 256, (32, 5, 7, 3), dtype=np.uint8)
    files = [io.BytesIO(), io.BytesIO()]
    for file, array in zip(files, (images, np.arange(32) % 3), strict=True):
        np.save(file, array)
    dataset = server.upload(*(file.getvalue() for file in files))
    pictures = server.call("GET", f"/datasets/{dataset}/images")["items"]
    decoded = [np.array(Image.open(io.BytesIO(base64.b64decode(each["png"])))) for each in pictures]
    assert np.array_equal(decoded, images[::2]) and [each["label"] for each in pictures[:3]] == ["0", "2", "1"]
    assert server.call("GET", f"/datasets/{server.data['dataset']}/images")["items"] == []


def test_a_data_set_has_a_label_and_the_size_of_its_upload(server):
    path = f"/datasets/{server.data['dataset']}"
    assert server.call("PATCH", path, {"label": "<b>mine"})["upload_bytes"] == len(TRAINING_CSV)
    assert server.restart().items("/datasets")[0]["label"] == "<b>mine"
    assert [server.http.patch(path, json=body).status_code for body in ({}, {"label": "x" * 201})] == [422, 422]
    assert server.call("PATCH", path, {"label": None})["label"] is None


def test_a_kept_column_may_have_a_comma_or_an_outputs_name(server):
    run = server.train(1, max_steps=1)
    run.finish()
    header, row = TRAINING_CSV.splitlines()[:2]
    file = b'"Name, full",prediction,' + header + b"\nAda,old," + row
    answer = server.http.post(
        f"{run.path}/predict", files={"file": file}, data={"keep": '["Name, full", "prediction"]'}
    )
    (found,) = csv.DictReader(io.StringIO(answer.text))
    assert (found["Name, full"], found["prediction (kept)"]) == ("Ada", "old") and found["prediction"] in "012"
