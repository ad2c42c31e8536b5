"""A workload's PyTorch model under `shoal.fit`, with one shard for each of some workers."""

import argparse

from torch import nn
from torch.utils.data import TensorDataset

import shoal
from bench.speed.workloads import WORKLOADS
from bench.torch_peer import prepare


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("shards", type=int)
    options = parser.parse_args()
    workload = WORKLOADS[options.workload]
    model, optimizer, features, labels = prepare(1, workload)
    shoal.fit(
        model,
        TensorDataset(features, labels),
        loss=lambda model, batch: nn.functional.cross_entropy(model(batch[0]), batch[1]),
        optimizer=optimizer,
        batch_size=workload.batch,
        shards=options.shards,
        epochs=1000,
    )


if __name__ == "__main__":
    main()
