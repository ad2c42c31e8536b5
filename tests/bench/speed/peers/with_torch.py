"""PyTorch: eager, compiled, or as one rank of DistributedDataParallel over gloo."""

import argparse
import itertools
from collections.abc import Callable

import torch
from torch import distributed, nn

from bench.speed.peers.process import serve_requests, shuffled
from bench.speed.workloads import WORKLOADS
from bench.torch_peer import mean_loss, prepare


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--accumulate", type=int, default=1, help="the number of parts that a batch is computed in")
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--rank", type=int, default=0)
    parser.add_argument("--rendezvous", help="a file that the ranks share")
    options = parser.parse_args()
    workload = WORKLOADS[options.workload]

    model: nn.Module
    model, optimizer, features, labels = prepare(options.threads, workload)
    if options.rendezvous:
        distributed.init_process_group(
            "gloo", init_method=f"file://{options.rendezvous}", rank=options.rank, world_size=options.ranks
        )
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True, static_graph=True)

    def eager(rows: torch.Tensor) -> torch.Tensor:
        return mean_loss(model(features.index_select(0, rows)), labels.index_select(0, rows))

    loss: Callable[[torch.Tensor], torch.Tensor] = eager
    if options.compile:
        loss = torch.compile(eager, dynamic=False, options={"cpp_wrapper": True})
    batches = shuffled(len(features), workload.batch)

    def train(steps: int) -> int:
        for rows in itertools.islice(batches, steps):
            optimizer.zero_grad()
            own_rows = torch.from_numpy(rows[options.rank :: options.ranks])
            if options.accumulate == 1:
                torch.autograd.backward(loss(own_rows))
            else:
                for part in own_rows.chunk(options.accumulate):
                    torch.autograd.backward(loss(part) / options.accumulate)
            optimizer.step()
        return steps * workload.batch

    serve_requests(train)


if __name__ == "__main__":
    main()
