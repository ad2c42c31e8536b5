"""JAX: a jitted step with donated state, or a jitted `lax.scan` over many steps."""

import argparse
import itertools
import math
from typing import Any

import jax
import numpy as np
import optax

from bench.speed.peers.process import serve_requests, shuffled
from bench.speed.workloads import SIDE, WORKLOADS, Workload

SCANNED_STEPS = 16
# A pytree of arrays has no more exact type.
Tree = Any


def initial_layers(workload: Workload) -> Tree:
    """Returns each layer's weights and bias, drawn as PyTorch draws them."""
    rng = np.random.default_rng(0)
    layers = []
    for depth, (_, inputs, outputs) in enumerate(workload.products):
        shape = (3, 3, inputs // 9, outputs) if depth < len(workload.conv) else (inputs, outputs)
        drawn = (rng.uniform(-1, 1, size) / math.sqrt(inputs) for size in (shape, (outputs,)))
        layers.append([jax.numpy.asarray(values, np.float32) for values in drawn])
    return layers


def logits(workload: Workload, layers: Tree, values: Tree) -> Tree:
    convolutions = layers[: len(workload.conv)]
    *hidden, last = layers[len(workload.conv) :]
    if convolutions:
        values = values.reshape(-1, SIDE, SIDE, 1)
    for kernel, bias in convolutions:
        values = jax.lax.conv_general_dilated(values, kernel, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))
        rows, height, width, channels = values.shape
        # Pooling first gives the same values, and leaves the bias and the ReLU a quarter of them.
        values = jax.nn.relu(values.reshape(rows, height // 2, 2, width // 2, 2, channels).max(axis=(2, 4)) + bias)
    values = values.reshape(workload.batch, -1)
    for weights, bias in hidden:
        values = jax.nn.relu(values @ weights + bias)
    return values @ last[0] + last[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--scan", action="store_true")
    options = parser.parse_args()
    workload = WORKLOADS[options.workload]
    optimizer = optax.sgd(workload.lr, workload.momentum) if workload.momentum else optax.adam(workload.lr)

    def loss(layers: Tree, features: Tree, labels: Tree) -> Tree:
        return optax.softmax_cross_entropy_with_integer_labels(logits(workload, layers, features), labels).mean()

    def one_step(state: Tree, data: Tree, rows: Tree) -> Tree:
        layers, optimizer_state = state
        updates, optimizer_state = optimizer.update(
            jax.grad(loss)(layers, *(array[rows] for array in data)), optimizer_state
        )
        return optax.apply_updates(layers, updates), optimizer_state

    def many_steps(state: Tree, data: Tree, batches: Tree) -> Tree:
        return jax.lax.scan(lambda state, rows: (one_step(state, data, rows), None), state, batches)[0]

    layers = initial_layers(workload)
    data = jax.device_put(workload.data.arrays())
    state = (layers, optimizer.init(layers))
    batches = shuffled(len(data[0]), workload.batch)
    advance = jax.jit(many_steps if options.scan else one_step, donate_argnums=0)
    steps_per_call = SCANNED_STEPS if options.scan else 1

    def train(steps: int) -> int:
        nonlocal state
        calls = math.ceil(steps / steps_per_call)
        for _ in range(calls):
            rows = np.stack(list(itertools.islice(batches, steps_per_call))) if options.scan else next(batches)
            state = advance(state, data, rows.astype(np.int32))
        jax.block_until_ready(state)
        return calls * steps_per_call * workload.batch

    serve_requests(train)


if __name__ == "__main__":
    main()
