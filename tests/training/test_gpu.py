"""GPU workers, on Mesa's software Vulkan driver."""

import os
import re
import signal

import pytest

from harness.server import ROOT
from harness.standard import final_outcome
from harness.waiting import until

GPU = {"provider": "process", "device": "gpu"}
FOUR_EPOCHS = {"epochs": 4}


def logs(run, worker):
    return until(lambda: "\n".join(run.items(f"workers/{worker}/logs")), "the log")


def choice(view, key):
    return next(each for each in view["choices"] if each["key"] == key)


def refusal(server, **changes):
    response = server.http.post("/runs", json=server.data | changes)
    assert response.status_code == 422, response.text
    return response.json()["detail"]


@pytest.mark.parametrize(
    "model", [{"type": "mlp", "hidden": [64], "dropout": 0.1}, {"type": "cnn", "conv": [8, 16], "hidden": [32]}]
)
def test_a_gpu_trains_on_the_digits_to_the_cpus_accuracy(server, model):
    training, validation = (
        server.upload((ROOT / f"backend/cli/data/digits-{part}.csv.gz").read_bytes(), shape="8x8")
        for part in ("training", "validation")
    )
    spec = {"dataset": training, "validation": {"dataset": validation}, "model": model, "epochs": 6}
    spec |= {"batch_size": 64, "shards": 2, "optimizer": {"type": "adam", "lr": 0.01}}
    on_gpu = server.create(spec | {"workers": GPU | {"count": 1}})
    on_cpu = server.create(spec)
    gpu, cpu = (run.finish()["best_validation"]["accuracy"] for run in (on_gpu, on_cpu))
    assert gpu > 0.9 and gpu == pytest.approx(cpu, abs=0.02)
    first_losses = [[step["loss"] for step in run.items("steps")[:10]] for run in (on_gpu, on_cpu)]
    assert first_losses[0] == pytest.approx(first_losses[1], rel=1e-3)
    assert on_gpu.workers()[0]["device"] == "gpu"


def test_the_bits_are_the_same_on_one_gpu_worker_and_on_two_through_a_kill_and_a_restart(server):
    alone = final_outcome(server.train(workers=GPU | {"count": 1}, **FOUR_EPOCHS))
    run = server.train(workers=GPU | {"count": 2}, pause_at_step=10, **FOUR_EPOCHS)
    victim = run.until_world_size(2)[0]
    run.advance(15, lambda: os.kill(victim["pid"], signal.SIGKILL))
    assert run.until_worker(3, "active")["device"] == "gpu"
    run.advance(5)
    server.stop(signal.SIGKILL)
    server.start()
    assert final_outcome(run) == alone and alone["view"]["reproducible"]


def test_a_hybrid_run_survives_the_loss_of_either_kind_and_its_shards_follow_speed(server):
    parallel = {"strategy": "hybrid_cpu_gpu", "hardware": {"cores": 2}}
    run = server.train(workers={}, parallel=parallel, epochs=100_000, max_steps_per_second=100)
    assert [worker["device"] for worker in run.until_world_size(2)] == ["cpu", "gpu"]
    # The warning of the software driver comes first if the GPU worker is the first to be ready.
    notices = run.until(lambda view: not view["reproducible"], "mixed arithmetic")["notices"]
    (mixed,) = (notice["message"] for notice in notices if notice["kind"] == "irreproducible")
    assert "arithmetic of worker" in mixed
    until(lambda: run.workers()[1]["partition"]["end"] - run.workers()[1]["partition"]["start"] < 4, "a smaller share")
    assert run.items("snapshots")[-1]["cause"] == "rebalance"

    for device, replacement in (("cpu", 3), ("gpu", 4)):
        victim = next(worker for worker in run.workers("active") if worker["device"] == device)
        os.kill(victim["pid"], signal.SIGKILL)
        assert run.until_worker(replacement, "active")["device"] == device
    run.call("DELETE", "workers/3", force="true")
    run.until_step(run.view()["step"] + 10)
    assert run.call("POST", "stop")["weights_sha256"]
    steps = [step["step"] for step in run.items("steps")]
    assert steps == list(range(1, len(steps) + 1))


def test_a_gpu_out_of_memory_fails_its_worker_and_the_run_goes_on(server, short_baseline):
    run = server.train_short(1, pause_at_step=5, parallel={"gpu": {"memory_limit_bytes": 1000}})
    run.until_state("paused")
    run.call("POST", "workers", {"device": "gpu"})
    run.until_worker(2, "failed", "of GPU memory, and parallel.gpu.memory_limit_bytes allows 1000 B")
    assert final_outcome(run) == short_baseline


def test_the_memory_limit_and_the_transfers_decide_what_the_gpu_holds_and_not_the_bits(server):
    def train(**gpu):
        run = server.train(workers=GPU | {"count": 1}, parallel={"gpu": gpu}, **FOUR_EPOCHS)
        result = final_outcome(run)
        size, data = re.search(r"holds ([\d.]+) KiB on GPU .*, (.*)", logs(run, 1)).groups()
        return result, float(size), data

    unlimited = train()
    one_transfer = train(transfers_in_flight=1)
    limited = train(memory_limit_bytes=90_000)
    assert unlimited[0] == one_transfer[0] == limited[0] and unlimited[1] > one_transfer[1] > limited[1]
    assert (unlimited[2], limited[2]) == ("with the data", "and each batch is sent to it")


def test_several_gpus_get_a_worker_each_unless_one_is_preferred(drivers, start_server):
    drivers.install({}, {})
    server = start_server()
    gpus = server.call("GET", "/hardware")["gpus"]
    assert [(gpu["index"], gpu["software"], gpu["kind"]) for gpu in gpus] == [
        (0, True, "software"),
        (1, True, "software"),
    ]

    def adapters(run, count):
        return sorted(worker["adapter"].split(",")[0] for worker in run.until_world_size(count))

    run = server.train(workers={}, parallel={"strategy": "gpu_primary"}, pause_at_step=1)
    assert adapters(run, 2) == ["GPU 0", "GPU 1"] and run.view()["reproducible"]
    run = server.train(
        workers={}, parallel={"strategy": "gpu_primary", "gpu": {"preferred_device": 1}}, pause_at_step=1
    )
    assert adapters(run, 1) == ["GPU 1"]
    server.start_worker(run, "--device", "gpu", "--gpu", "0")
    assert adapters(run, 2) == ["GPU 0", "GPU 1"]
    assert "this machine has GPU 0, llvmpipe" in refusal(
        server, workers=GPU, parallel={"gpu": {"preferred_device": "H100"}}
    )


@pytest.mark.parametrize(
    ("gpu", "why"), [({"enabled": False}, "enabled is false"), ({"min_flops": 10**9}, "min_flops")]
)
def test_a_spec_can_keep_a_run_off_the_gpu(server, gpu, why):
    assert why in refusal(server, workers=GPU, parallel={"gpu": gpu})
    run = server.train(workers={}, parallel={"strategy": "gpu_primary", "gpu": gpu}, pause_at_step=1)
    view = run.until_state("paused")
    assert why in choice(view, "workers.device")["reason"] and run.workers()[0]["device"] == "cpu"
    assert why in server.http.post(f"{run.path}/workers", json={"device": "gpu"}).json()["detail"]
    assert why in server.start_worker(run, "--device", "gpu").communicate()[0]


def test_enabled_lets_the_adaptive_strategy_choose_a_gpu(server):
    gpu = {"min_flops": 1, "preferred_device": "llvmpipe"}
    for enabled, device in ((None, "cpu"), (True, "gpu")):
        run = server.train(workers={}, parallel={"gpu": gpu | {"enabled": enabled}}, pause_at_step=1)
        assert run.until_state("paused")["spec"]["workers"]["device"] == run.workers()[0]["device"] == device


def test_a_machine_with_no_driver_trains_on_its_cpu_and_says_why(drivers, start_server, short_baseline):
    drivers.install()
    server = start_server()
    assert server.call("GET", "/hardware")["gpus"] == []
    assert "no GPU with a Vulkan or Metal driver" in refusal(server, workers=GPU)
    run = server.train_short(workers={}, parallel={"strategy": "hybrid_cpu_gpu"}, pause_at_step=1)
    assert "starts on the CPU: this machine has no GPU" in run.view()["warnings"][0]
    worker = server.start_worker(run, "--device", "gpu")
    assert "has no GPU" in worker.communicate()[0] and worker.returncode == 1
    assert final_outcome(run) == short_baseline


@pytest.mark.parametrize("servers", [0, 1])
def test_a_gpu_worker_that_never_computes_leaves_the_run_reproducible(server, short_baseline, servers):
    run = server.train_short(1, pause_at_step=5, param_servers={"count": servers})
    run.until(lambda view: view["step"] == 5, "the pause")
    worker = run.call("POST", "workers", GPU)["id"]
    run.until_world_size(2)
    run.call("DELETE", f"workers/{worker}", force=True)
    assert final_outcome(run) == short_baseline


def test_only_the_cards_that_cuda_visible_devices_grants_are_used(drivers, start_server, monkeypatch):
    # Vulkan lists these in another order than their buses', by which CUDA numbers them.
    drivers.install({"nvidia_bus": 0x3B}, {"nvidia_bus": 0x1A}, {"nvidia_bus": 0x2C}, {})
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,1")
    server = start_server()
    assert [gpu["driver"].split()[-1] for gpu in server.call("GET", "/hardware")["gpus"]] == ["bus-3b", "bus-2c"]
    run = server.train(workers={}, parallel={"strategy": "gpu_primary"}, pause_at_step=1)
    assert not run.until_state("paused")["warnings"] and len(run.workers()) == 2
    assert drivers.buses_in_use() == {0x3B, 0x2C}

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-1a1a1a1a-1a1a")
    server.start_worker(run, "--device", "gpu")
    run.until_world_size(3)
    assert drivers.buses_in_use() == {0x3B, 0x2C, 0x1A}
    for granted in ("", "3", "GPU-ffffffff"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", granted)
        printed = server.start_worker(run, "--device", "gpu").communicate()[0]
        assert f'CUDA_VISIBLE_DEVICES is "{granted}", which names none' in printed


def test_a_run_on_a_software_driver_names_the_remedy_unless_it_has_chosen_that_driver(drivers, start_server):
    drivers.install({})
    server = start_server()
    run = server.train(workers={}, parallel={"strategy": "gpu_primary"}, pause_at_step=1)
    assert "NVIDIA_DRIVER_CAPABILITIES" in run.view()["warnings"][0]
    assert len(run.until_state("paused")["warnings"]) == 1

    run = server.train(workers={"provider": "manual"}, pause_at_step=1)
    server.start_worker(run, "--device", "gpu")
    assert "only a software driver" in run.until_state("paused")["warnings"][0]

    run = server.train(workers=GPU, parallel={"gpu": {"preferred_device": "llvmpipe"}}, pause_at_step=1)
    assert not run.until_state("paused")["warnings"]
