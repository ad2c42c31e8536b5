"""A workload in PyTorch, set up as a skilled user would."""

import itertools

import torch
from examples import gpt
from examples.resnet import resnet
from torch import nn

from bench.speed.workloads import GPT, LARGE, MLP, RESNET, SIDE, Workload

BATCH = MLP.batch


def build_model(workload: Workload = MLP) -> nn.Sequential:
    if workload is GPT:
        return nn.Sequential(gpt.GPT())
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise([1, *workload.conv]):
        # Pooling first gives the same values, and leaves the ReLU a quarter of them.
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(2), nn.ReLU(inplace=True)]
    if layers:
        layers = [nn.Unflatten(1, (1, SIDE, SIDE)), *layers, nn.Flatten()]
    for inputs, outputs in itertools.pairwise(workload.widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]
    model = nn.Sequential(*([nn.Unflatten(1, (1, SIDE, SIDE)), resnet()] if workload is RESNET else layers[:-1]))
    for weight in model.parameters():
        if weight.ndim == 4:
            weight.data = weight.data.to(memory_format=torch.channels_last)
    return model


def prepare(
    threads: int, workload: Workload = MLP, device: str = "cpu", is_captured: bool = False
) -> tuple[nn.Sequential, torch.optim.Optimizer, torch.Tensor, torch.Tensor]:
    """Returns the model, its optimizer and the data, all on `device`. Set `is_captured` for a CUDA graph."""
    # This must be set before any thread is started, since each thread inherits it.
    torch.set_flush_denormal(True)
    torch.set_num_threads(threads)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.manual_seed(0)
    model = build_model(workload).to(device)
    features, labels = workload.data.arrays()
    adam = torch.optim.AdamW if workload in (GPT, LARGE) else torch.optim.Adam
    optimizer = (
        torch.optim.SGD(model.parameters(), lr=workload.lr, momentum=workload.momentum, fused=True)
        if workload.momentum
        else adam(model.parameters(), lr=workload.lr, fused=True, capturable=is_captured)
    )
    return model, optimizer, torch.from_numpy(features).to(device), torch.from_numpy(labels).to(device)


def mean_loss(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """A row has one label, or one for each of its positions."""
    return nn.functional.cross_entropy(logits.flatten(0, -2), labels.flatten())
