"""A whole PyTorch script: from Fashion-MNIST's files to a saved `mlp` of a given accuracy. Prints the epochs it took.

Its start and its memory are measured, so it imports nothing of the project's, and keeps the pixels as bytes.
"""

import argparse
import gzip
import itertools
from pathlib import Path

import torch
from torch import nn


def read(path: Path, header: int) -> torch.Tensor:
    with gzip.open(path) as file:
        file.seek(header)
        values = bytearray()
        while chunk := file.read(1 << 20):
            values += chunk
    return torch.frombuffer(values, dtype=torch.uint8)


def split(folder: Path, name: str) -> tuple[torch.Tensor, torch.Tensor]:
    images = read(folder / f"{name}-images-idx3-ubyte.gz", 16)
    labels = read(folder / f"{name}-labels-idx1-ubyte.gz", 8)
    return images.view(len(labels), -1), labels.long()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--accuracy", type=float, required=True)
    for name in ("--seed", "--threads", "--batch", "--most-epochs"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--widths", type=int, nargs="+", required=True)
    options = parser.parse_args()
    torch.set_flush_denormal(True)
    torch.set_num_threads(options.threads)
    torch.manual_seed(options.seed)

    images, labels = split(options.folder, "train")
    test_images, test_labels = split(options.folder, "t10k")
    layers = [layer for pair in itertools.pairwise(options.widths) for layer in (nn.Linear(*pair), nn.ReLU(True))]
    model = nn.Sequential(*layers[:-1])
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for epoch in range(1, options.most_epochs + 1):
        for rows in torch.split(torch.randperm(len(images)), options.batch):
            optimizer.zero_grad()
            logits = model(images.index_select(0, rows).float().div_(255))
            torch.autograd.backward(nn.functional.cross_entropy(logits, labels.index_select(0, rows)))
            optimizer.step()
        with torch.inference_mode():
            answers = torch.cat([model(part.float().div_(255)).argmax(1) for part in torch.split(test_images, 1000)])
        if int((answers == test_labels).sum()) / len(test_labels) >= options.accuracy:
            torch.save(model.state_dict(), options.out)
            print(epoch)
            return
    raise SystemExit(f"no accuracy of {options.accuracy} in {options.most_epochs} epochs")


if __name__ == "__main__":
    main()
