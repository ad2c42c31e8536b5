"""PyTorch on a CUDA device that holds the data, eager or as a captured graph."""

import argparse
from collections.abc import Callable

import torch

from bench.speed.peers.process import serve_requests
from bench.speed.workloads import WORKLOADS
from bench.torch_peer import mean_loss, prepare


def captured(step: Callable[[], None]) -> Callable[[], None]:
    """Captures `step` as a CUDA graph. The warm-up steps run on a stream of their own, as PyTorch's notes ask."""
    side = torch.cuda.Stream()  # type: ignore[no-untyped-call]
    graph = torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--graphs", action="store_true")
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    workload = WORKLOADS[options.workload]

    torch.backends.cudnn.benchmark = True
    model, optimizer, features, labels = prepare(1, workload, options.device, options.graphs)

    def eager() -> None:
        rows = torch.randint(len(features), (workload.batch,), device=options.device)
        optimizer.zero_grad()
        torch.autograd.backward(mean_loss(model(features[rows]), labels[rows]))
        optimizer.step()

    step = captured(eager) if options.graphs else eager

    def train(steps: int) -> int:
        for _ in range(steps):
            step()
        torch.get_device_module(options.device).synchronize()
        return steps * workload.batch

    serve_requests(train)


if __name__ == "__main__":
    main()
