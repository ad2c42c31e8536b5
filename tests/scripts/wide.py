"""A loop on `shoal.join` whose gradient is large beside its arithmetic, so that the network limits it.

It takes its options as JSON, and prints a hash of its weights. With `ddp` it is one rank of DDP over Gloo, and prints
the seconds of each step.
"""

import hashlib
import json
import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import torch
from torch import nn

import shoal

ROWS_A_SHARD = 16
DEFAULTS = {
    # The model has 3.7 million parameters with the width 1024.
    "width": 256,
    "shards": 8,
    "steps": 40,
    # In every step that is a multiple of these, each shard calls `backward` again, or changes a gradient's `data`.
    "second_backward": None,
    "clamp": None,
    # The backward pass of this step waits at the first layer, until the file `go` exists in the folder `signals`.
    "wait": None,
    "signals": None,
    "ddp": False,
    "bf16": False,
}


def build(width):
    torch.manual_seed(0)
    layers = nn.Linear(784, 2 * width), nn.ReLU(), nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, 10)
    model = nn.Sequential(*layers)
    features = torch.randn(4096, 784)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, fused=True)
    return model, optimizer, torch.utils.data.TensorDataset(features, features[:, :10].argmax(1))


def wait_for_signal(folder):
    Path(folder, f"waiting-{os.getpid()}").touch()
    while not Path(folder, "go").exists():
        time.sleep(0.01)


def train(options):
    model, optimizer, rows = build(options.width)
    batch_size = ROWS_A_SHARD * options.shards
    with shoal.join(state={"model": model, "optimizer": optimizer}) as run:
        for step in run.steps(rows, batch_size=batch_size, shards=options.shards, max_steps=options.steps):
            for features, labels in step:
                hidden = model[0](features)
                if step.number == options.wait:
                    hidden.register_hook(lambda _: wait_for_signal(options.signals))
                step.backward(nn.functional.cross_entropy(model[1:](hidden), labels))
                if options.second_backward and step.number % options.second_backward == 0:
                    step.backward(model(features).square().mean())
                if options.clamp and step.number % options.clamp == 0:
                    model[2].weight.grad.data.clamp_(-1e-3, 1e-3)
            optimizer.step()
    print(hashlib.sha256(b"".join(each.detach().numpy().tobytes() for each in model.parameters())).hexdigest())


def train_with_ddp(options):
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook

    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo")
    model, optimizer, rows = build(options.width)
    model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    if options.bf16:
        model.register_comm_hook(None, bf16_compress_hook)
    times = []
    for _ in range(options.steps):
        started = time.perf_counter()
        features, labels = rows[torch.randint(len(rows), (ROWS_A_SHARD,))]
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(features), labels).backward()
        optimizer.step()
        times.append(time.perf_counter() - started)
    print(json.dumps(times), flush=True)
    torch.distributed.barrier()
    # Tearing Gloo down can hang.
    os._exit(0)


if __name__ == "__main__":
    given = SimpleNamespace(**DEFAULTS | json.loads(sys.argv[1]))
    (train_with_ddp if given.ddp else train)(given)
