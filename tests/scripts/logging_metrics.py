"""Trains an MLP of some width in blocks of steps that log 50 metrics or none, and prints the time of their steps."""

import json
import sys
import time

import torch

import shoal

BLOCK = 50
width = int(sys.argv[1])
model = torch.nn.Sequential(torch.nn.Linear(784, width), torch.nn.ReLU(), torch.nn.Linear(width, 10))
optimizer = torch.optim.Adam(model.parameters())
data = torch.utils.data.TensorDataset(torch.randn(128 * BLOCK, 784), torch.randint(10, (128 * BLOCK,)))
metrics = {f"group/metric{index}": index / 7 for index in range(50)}
times = {"plain": [], "logging": []}

with shoal.join("logging", {"model": model, "optimizer": optimizer}) as run:
    started = time.perf_counter()
    for number, step in enumerate(run.steps(data, batch_size=128, epochs=40), 1):
        for inputs, labels in step:
            step.backward(torch.nn.functional.cross_entropy(model(inputs), labels))
        optimizer.step()
        is_logging = (number - 1) // BLOCK % 2
        if is_logging:
            step.log(**metrics)
        if number % BLOCK == 0:
            times["logging" if is_logging else "plain"].append((time.perf_counter() - started) / BLOCK)
            started = time.perf_counter()
print(json.dumps(times))
