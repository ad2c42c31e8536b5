"""PyTorch's speed on the `mlp` workload, tuned as a skilled user would. Prints samples a second."""

import itertools
import sys
import time

import torch
from torch import nn

from harness.data import fashion_arrays

BATCH = 128


def build_model() -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise([784, 256, 128, 100, 10]):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def prepare(threads: int) -> tuple[nn.Sequential, torch.optim.Adam, torch.Tensor, torch.Tensor]:
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    model, (images, labels) = build_model(), fashion_arrays("train")
    return model, torch.optim.Adam(model.parameters(), fused=True), torch.from_numpy(images), torch.from_numpy(labels)


def samples_per_second(threads: int, epochs: int) -> float:
    model, optimizer, images, labels = prepare(threads)

    def epoch() -> None:
        for rows in torch.split(torch.randperm(len(images)), BATCH):
            optimizer.zero_grad()
            torch.autograd.backward(nn.functional.cross_entropy(model(images.index_select(0, rows)), labels[rows]))
            optimizer.step()

    epoch()
    started = time.perf_counter()
    for _ in range(epochs):
        epoch()
    return epochs * len(images) / (time.perf_counter() - started)


if __name__ == "__main__":
    print(samples_per_second(threads=int(sys.argv[1]), epochs=int(sys.argv[2])))
