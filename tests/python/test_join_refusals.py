"""What `shoal.join` refuses, by name and with nothing lost."""

import math
import re

import pytest
import torch
from torch import nn, optim
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, IterableDataset

import shoal
from harness.run import Run
from scripts.small import Model, Rows, loss

pytestmark = [pytest.mark.pytorch, pytest.mark.usefixtures("use_test_server")]


def new_state(model=None):
    model = model or Model(16)
    return {"model": model, "optimizer": optim.SGD(model.parameters(), 0.1), "progress": {"seen": 0}}


def with_buffer(buffer):
    model = Model(16)
    model.register_buffer("edges", buffer)
    return new_state(model)


def containing_itself():
    state = new_state()
    state["progress"]["self"] = state["progress"]
    return state


@pytest.mark.parametrize(
    ("state", "options", "named"),
    [
        (lambda: new_state() | {"best": 0.0}, {}, "state['best'] is a float"),
        (lambda: new_state() | {"progress": {"file": open}}, {}, "progress:.file is a builtin_function_or_method"),
        (containing_itself, {}, "contains itself"),
        (lambda: with_buffer(torch.eye(3).to_sparse()), {}, "edges is sparse"),
        (lambda: new_state() | {"optimizer": optim.LBFGS(Model(16).parameters())}, {}, "LBFGS"),
        (lambda: {"progress": {}}, {}, "no parameter"),
        (lambda: [Model(16)], {}, "must be a dict"),
        (new_state, {"params": ["lr"]}, "vars(args)"),
        (new_state, {"monitor": ("f1", "up")}, "monitor"),
        (new_state, {"monitor": ("loss", "max")}, "under another name"),
        (new_state, {"spec": {"optimizer": {}}}, "spec has optimizer"),
        (new_state, {"seed": -1}, "seed"),
    ],
)
def test_a_state_or_an_option_is_refused_before_a_run_exists(server, state, options, named):
    with pytest.raises(shoal.Unsupported, match=re.escape(named)):
        shoal.join("own", state(), **options)
    assert server.items("/runs") == []


class Stream(IterableDataset):
    def __iter__(self):
        yield 1


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"data": Stream()}, "map-style"),
        ({"data": DataLoader(Rows(9))}, "pass its data set"),
        ({"sampler": DistributedSampler(Rows(9), 2, 0)}, "leave it out"),
        ({"sampler": BatchSampler(range(9), 2, False)}, "not batches"),
        ({"batch_sampler": [[0], [1]], "batch_size": 2}, "leave out batch_size"),
        ({"batch_sampler": []}, "has no batches"),
        ({"batch_sampler": range(9)}, "lists of the rows' indices"),
        ({"batch_sampler": [[0], []]}, "an empty batch"),
        ({"batch_size": 99, "drop_last": True}, "no batch of 99"),
        ({"epochs": 0}, "epochs"),
    ],
)
def test_data_is_refused_and_the_mended_script_gets_the_run(settings, named):
    with pytest.raises(shoal.Unsupported, match=named), shoal.join("own", new_state()) as run:
        run.steps(**{"data": Rows(9)} | settings)
    with shoal.join("own", state := new_state()) as run:
        for step in run.steps(Rows(9)):
            for batch in step:
                step.backward(loss(state["model"], batch))
    assert run.result.step == 1


class Observing(Model):
    def __init__(self):
        super().__init__(16)
        self.register_buffer("peak", torch.zeros(()), persistent=False)


def leave_pass(step, state, batch):
    step.backward(loss(state["model"], batch))
    return "break"


BODIES = {
    "was left before its end": leave_pass,
    "weight is -1.0": lambda step, state, batch: step.backward(loss(state["model"], batch), -1),
    "weight is nan": lambda step, state, batch: step.backward(loss(state["model"], batch), math.nan),
    "weight is inf": lambda step, state, batch: step.backward(loss(state["model"], batch), torch.tensor(math.inf)),
    "one value": lambda step, state, batch: step.backward(state["model"](batch["features"])),
    "in place of loss.backward()": lambda step, state, batch: loss(state["model"], batch).backward(),
    "not inside it": lambda step, state, batch: state["optimizer"].step(),
    "changes peak, and its shards disagree": lambda step, state, batch: state["model"].peak.copy_(
        batch["features"].max()
    ),
    "changes head.bias in place": lambda step, state, batch: state["model"].head.bias.data.add_(1),
    "changes state['progress']": lambda step, state, batch: state["progress"].update(seen=1),
    "series 'rows' of its own": lambda step, state, batch: step.log(rows=1),
    "must be a single number": lambda step, state, batch: step.log(labels=batch["label"]),
    "one too many": lambda step, state, batch: step.log(**{f"m{index}": 0 for index in range(257)}),
    "printable characters": lambda step, state, batch: step.log(**{"x" * 201: 0}),
    "one is still open": lambda step, state, batch: step.log_validation(loss=0),
}


@pytest.mark.parametrize("named", BODIES)
def test_a_mistake_in_a_pass_is_named_and_the_mended_script_ends_with_the_right_model(server, named):
    def train(name, faulty_step):
        torch.manual_seed(0)
        with shoal.join(name, state := new_state(Observing())) as run:
            for step in run.steps(Rows(100), batch_size=20, shards=2):
                for batch in step:
                    if step.number != faulty_step:
                        step.backward(loss(state["model"], batch))
                    elif BODIES[named](step, state, batch) == "break":
                        break
                state["optimizer"].step()
        return run.result

    with pytest.raises(shoal.Unsupported, match=re.escape(named)):
        train("own", faulty_step=4)
    assert Run(server, "own").view()["step"] == 3
    resumed = train("own", None)
    assert resumed.reproducible and resumed.weights_sha256 == train("other", None).weights_sha256


def test_an_optimizer_that_is_not_in_state_is_refused_before_it_steps():
    model = Model(16)
    with pytest.raises(shoal.Unsupported, match="Adam is not in state"), shoal.join("own", {"model": model}) as run:
        for _ in run.steps(Rows(9)):
            optim.Adam(model.parameters()).step()


def test_a_run_that_diverges_fails_with_its_last_finite_weights(server):
    state = new_state()
    with pytest.raises(shoal.RunFailed, match=r"diverged.*step 3"), shoal.join("own", state) as run:
        for step in run.steps(Rows(100), batch_size=20, shards=2):
            for batch in step:
                step.backward(loss(state["model"], batch) * (math.inf if step.number == 3 else 1))
            state["optimizer"].step()
    view = Run(server, "own").view()
    assert (view["state"], view["step"]) == ("failed", 2) and "model is that of" not in view["reason"]
    assert all(parameter.isfinite().all() for parameter in state["model"].parameters())


def test_a_sparse_gradient_is_refused_by_its_parameters_name():
    model = nn.Linear(6, 3)
    with pytest.raises(shoal.Unsupported, match="weight has sparse"), shoal.join("own", new_state(model)) as run:
        for step in run.steps(Rows(9)):
            for batch in step:
                step.backward(nn.functional.embedding(batch["label"], model.weight, sparse=True).mean())
