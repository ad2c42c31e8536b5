"""A small ResNet with an EMA and `OneCycleLR`, on the files that Debian's dataset-fashion-mnist installs."""

import argparse
import gzip
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import Dataset

import shoal


class Images(Dataset[tuple[Tensor, Tensor]]):
    def __init__(self, folder: Path, split: str, rows: int | None) -> None:
        def read(kind: str, header_bytes: int) -> Tensor:
            data = gzip.decompress((folder / f"{split}-{kind}-ubyte.gz").read_bytes())
            return torch.from_numpy(np.frombuffer(data, np.uint8, offset=header_bytes).copy())

        self.images = read("images-idx3", 16).view(-1, 1, 28, 28)
        self.labels = read("labels-idx1", 8)[:rows].long()
        self.is_augmented = split == "train"

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[Tensor, Tensor]:
        image = self.images[row] / 255
        # Shoal seeds each shard, so the same rows are flipped whoever computes them.
        return image.flip(2) if self.is_augmented and torch.rand(()) < 0.5 else image, self.labels[row]


def convolution(inputs: int, outputs: int, stride: int = 1, size: int = 3) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(convolution(inputs, outputs, stride), nn.ReLU(), convolution(outputs, outputs))
        self.shortcut = nn.Identity() if inputs == outputs else convolution(inputs, outputs, stride, size=1)

    def forward(self, images: Tensor) -> Tensor:
        return torch.relu(self.body(images) + self.shortcut(images))


def resnet() -> nn.Module:
    blocks = Block(16, 16, 1), Block(16, 32, 2), Block(32, 64, 2)
    return nn.Sequential(
        convolution(1, 16), nn.ReLU(), *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--rows", type=int, help="use only this many rows of each split")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--num-workers", type=int, default=0, help="the number of processes that load rows")
    parser.add_argument("--out", type=Path, default=Path("resnet.pt"))
    options = parser.parse_args()

    torch.manual_seed(0)
    model = resnet()
    ema = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.9), use_buffers=True)  # type: ignore[no-untyped-call]
    training = Images(options.data, "train", options.rows)
    validation = Images(options.data, "t10k", options.rows)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=5e-4, nesterov=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 0.2, total_steps=options.epochs * -(-len(training) // 128)
    )

    state = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "ema": ema}
    with shoal.join("resnet", state, params=vars(options)) as run:
        for step in run.steps(
            training, batch_size=128, shards=4, epochs=options.epochs, num_workers=options.num_workers
        ):
            for images, labels in step:
                logits = model(images)
                step.backward(nn.functional.cross_entropy(logits, labels))
                step.log(accuracy=(logits.argmax(1) == labels).float().mean())
            optimizer.step()
            scheduler.step()
            ema.update_parameters(model)
            if step.ends_epoch:
                predicted = run.gather(validation, lambda batch: ema(batch[0]).argmax(1), batch_size=128)
                step.log_validation(accuracy=(predicted == validation.labels).float().mean())
    if run.is_main:
        torch.save(ema.module.state_dict(), options.out)
    print(run.result)


if __name__ == "__main__":
    main()
