"""One GPU worker against PyTorch on the same GPU, in f32 without TF32. It runs only when it is named."""

import shutil
from contextlib import ExitStack
from functools import partial

from bench.speed import tables
from bench.speed.context import Context
from bench.speed.meter import SpeedMeter
from bench.speed.peers.process import start_peer
from bench.speed.workloads import CNN, GPT, MLP, RESNET, WIDE, Workload
from harness import scripts

ON_GPU = {"workers": {"count": 1, "device": "gpu"}}
SHOAL = "Shoal"
JOIN = "`shoal.join`"
EAGER = "PyTorch"
GRAPHS = "PyTorch, CUDA graphs"


def torch_device() -> str:
    """Without an NVIDIA card PyTorch computes on the CPU, which only shows that the benchmark works."""
    return "cuda" if shutil.which("nvidia-smi") else "cpu"


def script_speed(meter: SpeedMeter, workload: Workload) -> float:
    run = scripts.create_external_run(meter.server)
    scripts.start_script(run, "-m", "bench.join_script", workload.name, "1", "--device", torch_device())
    with meter.deleted_afterwards(run):
        return meter.steady_speed(run)


def run(context: Context) -> None:
    ratios = []
    device = torch_device()
    with context.serve() as meter:
        for gpu in meter.server.call("GET", "/hardware")["gpus"]:
            print(f"GPU {gpu['index']}: {gpu['name']}, {gpu['kind']}, {gpu['driver']}.")
        print(f"PyTorch's device is {device}.\n", flush=True)
        for workload in context.selected(MLP, WIDE, CNN, RESNET, GPT):
            if workload in (RESNET, GPT):
                name, speed, peers = JOIN, partial(script_speed, meter, workload), [EAGER]
            else:
                name, speed = SHOAL, partial(meter.speed, workload, ON_GPU)
                peers = [EAGER, GRAPHS] if device == "cuda" else [EAGER]
            peers = peers if context.options.peers else []
            contenders = {name: speed}
            with ExitStack() as stack:
                for peer_name in peers:
                    arguments = [workload.name, "--device", device, *(["--graphs"] if peer_name == GRAPHS else [])]
                    peer = stack.enter_context(
                        start_peer("with_cuda", [arguments], context.options.cpus, workload.batch)
                    )
                    contenders[peer_name] = partial(peer.speed, context.options.seconds)
                results = context.alternate(contenders)
            tables.speeds(workload, results)
            ratios += [tables.ratio(f"`{workload.name}`", results, name, peer_name) for peer_name in peers]
    tables.ratios(ratios)
