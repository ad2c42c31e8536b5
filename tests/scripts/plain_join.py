"""`shoal.join` as a plain PyTorch loop in one process, with the arithmetic that the manual describes.

As a script it runs another script with this in place of `shoal.join`. It treats buffers as any plain loop does.
"""

import contextlib
import runpy
import sys

import torch
from torch.utils.data import default_collate

import shoal
from shoal._loop.seeds import derive_seed, seed_all


def tree_sum(terms):
    """Adds along the tree. A term is None if its shard has no gradient."""
    if len(terms) == 1:
        return terms[0]
    middle = 1 << (len(terms) - 1).bit_length() - 1
    left, right = tree_sum(terms[:middle]), tree_sum(terms[middle:])
    return right if left is None else left if right is None else left + right


class PlainStep:
    def __init__(self, run, number, shards, load):
        self.run, self.number, self.shards, self.load = run, number, shards, load
        self.passes = 0

    def __iter__(self):
        parameters = self.run.parameters()
        terms, weights, losses = [], [], []
        for index, rows in enumerate(self.shards):
            for parameter in parameters:
                parameter.grad = None
            self.weight = self.shard_loss = 0
            self.rows_of_shard = len(rows)
            if self.rows_of_shard:
                seed_all(derive_seed(self.run.seed, "load", self.number, index))
                batch = self.load(rows.tolist())
                seed_all(derive_seed(self.run.seed, "body", self.number, self.passes, index))
                yield batch
            terms.append([None if each.grad is None else each.grad.float() * self.weight for each in parameters])
            weights.append(self.weight)
            losses.append(self.shard_loss * self.weight)
        for parameter, column in zip(parameters, zip(*terms, strict=True), strict=True):
            total = tree_sum(column)
            parameter.grad = None if total is None else torch.empty_like(parameter).copy_(total / sum(weights))
        self.loss = sum(losses) / sum(weights) if sum(weights) else float("nan")
        self.passes += 1
        seed_all(derive_seed(self.run.seed, "outside", self.number, self.passes))

    def backward(self, loss, weight=None):
        self.weight = self.rows_of_shard if weight is None else float(weight)
        if self.weight:
            self.shard_loss += loss.item()
            loss.backward()

    def log(self, **_):
        pass

    log_validation = log


class PlainRun:
    is_main = True
    result = None

    def __init__(self, state, seed):
        self.state, self.seed = state, seed

    def parameters(self):
        found = [
            each for entry in self.state.values() if isinstance(entry, torch.nn.Module) for each in entry.parameters()
        ]
        groups = [group for entry in self.state.values() for group in getattr(entry, "param_groups", ())]
        return list(dict.fromkeys(found + [each for group in groups for each in group["params"]]))

    def steps(self, data, batch_size, shards, epochs=None, max_steps=None, collate_fn=None, **_):
        number = 0
        for epoch in range(epochs or (10**6 if max_steps else 1)):
            batches = torch.tensor(shoal.row_order(len(data), self.seed, epoch)).split(batch_size)
            for batch in batches:
                if number == max_steps:
                    return
                number += 1
                load = lambda rows: (collate_fn or default_collate)([data[row] for row in rows])  # noqa: E731
                step = PlainStep(self, number, batch.tensor_split(shards), load)
                step.epoch, step.ends_epoch = epoch, batch is batches[-1]
                seed_all(derive_seed(self.seed, "outside", number, 0))
                yield step

    def gather(self, data, function, batch_size=None, collate_fn=None):
        modules = [
            each for entry in self.state.values() if isinstance(entry, torch.nn.Module) for each in entry.modules()
        ]
        modes = [module.training for module in modules]
        for module in modules:
            module.training = False
        with torch.no_grad():
            results = function((collate_fn or default_collate)([data[row] for row in range(len(data))]))
        for module, mode in zip(modules, modes, strict=True):
            module.training = mode
        return results


@contextlib.contextmanager
def join(run=None, state=None, seed=0, threads=1, **_):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    yield PlainRun(state, seed)
    torch.set_num_threads(before)


if __name__ == "__main__":
    shoal.join = join
    sys.argv = sys.argv[1:]
    runpy.run_path(sys.argv[0], run_name="__main__")
