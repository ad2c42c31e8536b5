"""A loop on `shoal.join` with one small model for each optimizer, and with faults that its options switch on.

It takes its options as JSON. It prints its result, and a hash of its whole state.
"""

import hashlib
import json
import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import torch
from torch import nn, optim
from torch.optim import lr_scheduler as schedulers

import shoal

ROWS = 203
DEFAULTS = {
    "run": "loop",
    "epochs": 5,
    "workers": 1,
    "spec": {},
    "fork": None,
    "every_optimizer": False,
    "num_workers": 0,
    "lr": 0.01,
    "width": 16,
    # The order in which the classes are numbered.
    "labels": [0, 1, 2],
    # Each of these is the step in which something happens, or a list of them.
    "disturb": [],
    "extra_pass": None,
    "raise": None,
    "break": None,
    # The script waits in this step, outside its passes, until the file `go` exists in the folder `signals`.
    "wait": None,
    "signals": None,
    # Main saves the model to this file after the block.
    "out": None,
}


def dense_optimizers():
    kinds = [kind for kind in vars(optim).values() if isinstance(kind, type) and issubclass(kind, optim.Optimizer)]
    return [kind for kind in kinds if kind not in (optim.Optimizer, optim.LBFGS, optim.SparseAdam)]


class Rows(torch.utils.data.Dataset):
    def __init__(self, count, seed):
        self.features = torch.randn(count, 6, generator=torch.Generator().manual_seed(seed))

    def __len__(self):
        return len(self.features)

    def __getitem__(self, row):
        return self.features[row] + 0.01 * torch.randn(6), self.features[row, :3].argmax()


def build_state(options):
    torch.manual_seed(0)
    kinds = dense_optimizers() if options.every_optimizer else [optim.AdamW]
    # Muon takes only matrices.
    layers = lambda: (nn.Linear(6, options.width, bias=False), nn.Tanh(), nn.Linear(options.width, 3, bias=False))  # noqa: E731
    models = nn.ModuleDict({kind.__name__: nn.Sequential(*layers()) for kind in kinds})
    optimizers = {kind.__name__: kind(models[kind.__name__].parameters(), lr=options.lr) for kind in kinds}
    if options.every_optimizer:
        models["bf16"] = nn.Sequential(*layers()).bfloat16()
        optimizers["bf16"] = optim.NAdam(models["bf16"].parameters(), lr=options.lr)
    return optimizers | {
        "model": models,
        "scheduler": schedulers.MultiStepLR(optimizers["AdamW"], [7, 30], 0.5),
        "ema": optim.swa_utils.AveragedModel(models["AdamW"]),
        "progress": {"lowest": float("inf"), "history": {}},
    }


def hash_state(state):
    def parts(value):
        if hasattr(value, "state_dict"):
            yield from parts(value.state_dict())
        elif isinstance(value, dict):
            for key in sorted(value, key=str):
                yield from parts([key, value[key]])
        elif isinstance(value, list | tuple):
            for item in value:
                yield from parts(item)
        else:
            yield repr((value.dtype, value.tolist()) if isinstance(value, torch.Tensor) else value)

    return hashlib.sha256(" ".join(parts(state)).encode()).hexdigest()


def wait_for_signal(folder):
    Path(folder, f"waiting-{os.getpid()}").touch()
    while not Path(folder, "go").exists():
        time.sleep(0.01)


def train(options):
    state = build_state(options)
    models = state["model"]
    numbering = torch.tensor(options.labels)
    held_out = Rows(50, seed=9)
    became_main = lambda: print("became main", flush=True)  # noqa: E731
    with shoal.join(
        options.run,
        state,
        workers=options.workers,
        spec=options.spec,
        params={"lr": options.lr},
        on_main=became_main,
        fork=options.fork,
    ) as run:
        for step in run.steps(
            Rows(ROWS, 0), batch_size=21, shards=4, epochs=options.epochs, num_workers=options.num_workers
        ):
            for features, labels in step:
                if step.number == getattr(options, "raise"):
                    raise KeyError("the body is <b>torn</b>")
                outputs = [model(features.to(model[0].weight.dtype)).float() for model in models.values()]
                loss = sum(nn.functional.cross_entropy(each, numbering[labels]) for each in outputs)
                step.backward(loss)
                step.log(shard_loss=loss)
            if step.number == options.extra_pass:
                for _ in step:
                    pass
            step.log(grad_norm=nn.utils.clip_grad_norm_(models.parameters(), 2.0), last_body=float(loss > -1))
            for name in models:
                state[name].step()
            state["scheduler"].step()
            state["ema"].update_parameters(models["AdamW"])
            state["progress"]["lowest"] = min(state["progress"]["lowest"], step.loss)
            if step.number in options.disturb:
                models["AdamW"][2].weight.data[0, 0] += 1
            if step.number == options.wait:
                wait_for_signal(options.signals)
            if step.ends_epoch:
                is_correct = run.gather(held_out, lambda batch: state["ema"](batch[0]).argmax(1) == numbering[batch[1]])
                state["progress"]["history"][step.epoch] = (step.number, step.loss)
                if run.is_main:
                    step.log_validation(accuracy=is_correct.float().mean())
            if step.number == getattr(options, "break"):
                break
    if run.is_main and options.out:
        torch.save(models.state_dict(), options.out)
    return (vars(run.result) if run.result else {}) | {"state_hash": hash_state(state)}


if __name__ == "__main__":
    print(json.dumps(train(SimpleNamespace(**DEFAULTS | json.loads(sys.argv[1])))))
