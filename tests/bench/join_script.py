"""A workload's PyTorch model in a loop on `shoal.join`."""

import argparse

from torch.utils.data import TensorDataset

import shoal
from bench.speed.workloads import WORKLOADS
from bench.torch_peer import mean_loss, prepare


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("shards", type=int)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    workload = WORKLOADS[options.workload]
    model, optimizer, features, labels = prepare(options.threads, workload, options.device)
    data = TensorDataset(features, labels)
    with shoal.join(state={"model": model, "optimizer": optimizer}, threads=options.threads) as run:
        for step in run.steps(data, batch_size=workload.batch, shards=options.shards, epochs=1000):
            for inputs, targets in step:
                step.backward(mean_loss(model(inputs), targets))
            optimizer.step()


if __name__ == "__main__":
    main()
