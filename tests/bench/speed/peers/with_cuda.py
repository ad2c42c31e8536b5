"""PyTorch on a CUDA device that holds the data, eager or as a captured graph."""

import argparse
from collections.abc import Callable

import torch
from torch import nn

from bench.speed.peers.process import serve_requests
from bench.speed.workloads import WORKLOADS
from bench.torch_peer import build_model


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
    parser.add_argument("--update", action="store_true", help="run the optimizer too")
    options = parser.parse_args()
    workload = WORKLOADS[options.workload]

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    model = build_model(workload).cuda()
    features, labels = (torch.from_numpy(array).cuda() for array in workload.data.arrays())
    optimizer = (
        torch.optim.SGD(model.parameters(), lr=workload.lr, momentum=workload.momentum, fused=True)
        if workload.momentum
        else torch.optim.Adam(model.parameters(), lr=workload.lr, fused=True, capturable=options.graphs)
    )

    def eager() -> None:
        rows = torch.randint(len(features), (workload.batch,), device="cuda")
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(model(features[rows]), labels[rows]))
        if options.update:
            optimizer.step()

    step = captured(eager) if options.graphs else eager

    def train(steps: int) -> int:
        for _ in range(steps):
            step()
        torch.cuda.synchronize()
        return steps * workload.batch

    serve_requests(train)


if __name__ == "__main__":
    main()
