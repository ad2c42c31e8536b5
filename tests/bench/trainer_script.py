"""Trains one workload under a library's trainer, with Shoal or without, and prints the median time of its later steps.

Every step has four batches. The stock trainers accumulate them, and DDP divides them among its processes.
"""

import itertools
import statistics
import sys
import time
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

BATCHES = 4
# The number of steps of each workload, of which the first third is not timed.
WORKLOADS = {"gpt": 18, "lora": 12, "cnn": 36, "mlp": 300}
step_ends: list[float] = []


def train_language_model(workload: str, uses_shoal: bool, workers: int) -> bool:
    """`gpt` has 5 million parameters. `lora` trains adapters on a model of DistilGPT2's width and depth."""
    import peft
    import transformers

    from shoal.transformers import Trainer

    class Timer(transformers.TrainerCallback):  # type: ignore[misc]
        def on_step_end(self, *_: Any, **_others: Any) -> None:
            step_ends.append(time.perf_counter())

    width, layers, rows = (256, 4, 4) if workload == "gpt" else (768, 6, 1)
    config = transformers.GPT2Config(vocab_size=8192, n_embd=width, n_layer=layers, n_head=width // 64)
    model = transformers.GPT2LMHeadModel(config)
    if workload == "lora":
        model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out=True))
    args = transformers.TrainingArguments(
        "out",
        per_device_train_batch_size=rows,
        gradient_accumulation_steps=BATCHES if uses_shoal else BATCHES // workers,
        max_steps=WORKLOADS[workload],
        save_strategy="no",
        use_cpu=True,
        ddp_find_unused_parameters=None if uses_shoal else False,
    )
    texts = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(8192, (1000, 64))]
    options: dict[str, Any] = {"spec": {"workers": {"min": workers}}} if uses_shoal else {}
    trainer_class = Trainer if uses_shoal else transformers.Trainer
    trainer = trainer_class(model, args, train_dataset=texts, callbacks=[Timer()], **options)
    trainer.train()
    return bool(trainer.is_world_process_zero())


def classifier(workload: str) -> nn.Module:
    if workload == "mlp":
        return nn.Sequential(nn.Flatten(), nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise((1, 32, 64, 128)):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(128 * 9, 10))


def train_classifier(workload: str, uses_shoal: bool, workers: int) -> bool:
    import lightning

    from shoal.lightning import ShoalStrategy

    class Module(lightning.LightningModule):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.layers = classifier(workload)

        def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
            loss = nn.functional.cross_entropy(self.layers(batch[0]), batch[1])
            self.log("train_loss", loss, prog_bar=True)
            return loss

        def on_before_optimizer_step(self, _optimizer: Any) -> None:
            step_ends.append(time.perf_counter())

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.AdamW(self.parameters())

    options: dict[str, Any] = {"devices": workers, "accumulate_grad_batches": BATCHES // workers}
    if uses_shoal:
        options = {"strategy": ShoalStrategy(shards=BATCHES, spec={"workers": {"min": workers}})}
    trainer = lightning.Trainer(max_steps=WORKLOADS[workload], accelerator="cpu", **options)
    images = TensorDataset(torch.randn(40_000, 1, 28, 28), torch.randint(10, (40_000,)))
    trainer.fit(Module(), DataLoader(images, 32, shuffle=True))
    return bool(trainer.is_global_zero)


def main(workload: str, mode: str, workers: str) -> None:
    torch.manual_seed(0)
    train = train_language_model if workload in ("gpt", "lora") else train_classifier
    if train(workload, mode == "shoal", int(workers)):
        timed = step_ends[len(step_ends) // 3 :]
        print(f"\nseconds a step: {statistics.median(after - before for before, after in itertools.pairwise(timed))}")


if __name__ == "__main__":
    main(*sys.argv[1:])
