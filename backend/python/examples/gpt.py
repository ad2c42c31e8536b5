"""A small GPT that learns the next byte of each line of a text: by default, Python's own help topics."""

import argparse
import math
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
from torch import Tensor, nn

import shoal

VOCABULARY = 256
CONTEXT = 64
WIDTH = 64
# `cross_entropy` ignores targets with this value.
PADDING = -100


class GPT(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Embedding(CONTEXT, WIDTH)
        layers = (nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, batch_first=True, norm_first=True) for _ in range(2))
        self.layers = nn.ModuleList(layers)
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.head.weight = self.tokens.weight
        for embedding in (self.tokens, self.positions):
            nn.init.normal_(embedding.weight, std=0.05)

    def forward(self, tokens: Tensor) -> Tensor:
        states = self.tokens(tokens) + self.positions.weight[: tokens.shape[1]]
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1], device=tokens.device)
        for layer in self.layers:
            states = layer(states, mask, is_causal=True)
        logits: Tensor = self.head(self.norm(states))
        return logits


def collate(lines: list[bytes]) -> dict[str, Tensor]:
    padded = nn.utils.rnn.pad_sequence([torch.tensor(list(line)) for line in lines], True, PADDING)
    return {"inputs": padded[:, :-1].clamp(min=0), "targets": padded[:, 1:]}


def loss_and_tokens(model: nn.Module, batch: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    """Returns the mean loss over the batch's tokens, and their number."""
    targets = batch["targets"].flatten()
    return nn.functional.cross_entropy(model(batch["inputs"]).flatten(0, 1), targets), (targets != PADDING).sum()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path)
    parser.add_argument("--rows", type=int, help="use only this many lines")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("gpt.pt"))
    options = parser.parse_args()
    text = options.text.read_bytes() if options.text else "".join(topics.values()).encode()
    lines = [line.strip()[: CONTEXT + 1] for line in text.splitlines() if len(line.strip()) > 1][: options.rows]

    torch.manual_seed(0)
    model = GPT()
    validation_rows = len(lines) // 10
    decayed = [parameter for parameter in model.parameters() if parameter.ndim > 1]
    others = [parameter for parameter in model.parameters() if parameter.ndim == 1]
    groups: list[dict[str, Any]] = [{"params": decayed}, {"params": others, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, lr=0.005)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, start_factor=0.1, total_iters=20)

    with shoal.join(
        "gpt", {"model": model, "optimizer": optimizer, "scheduler": scheduler}, params=vars(options)
    ) as run:
        for step in run.steps(
            lines[validation_rows:], batch_size=32, shards=4, epochs=options.epochs, collate_fn=collate
        ):
            for batch in step:
                loss, tokens = loss_and_tokens(model, batch)
                # With this weight every token counts alike, whatever the length of its line.
                step.backward(loss, weight=tokens)
            step.log(grad_norm=nn.utils.clip_grad_norm_(model.parameters(), 1.0))
            optimizer.step()
            scheduler.step()
            if step.ends_epoch:
                losses, counts = run.gather(
                    lines[:validation_rows], partial(loss_and_tokens, model), collate_fn=collate
                )
                mean = float((losses * counts).sum() / counts.sum())
                step.log_validation(loss=mean, perplexity=math.exp(mean))
    if run.is_main:
        torch.save(model.state_dict(), options.out)
    print(run.result)


if __name__ == "__main__":
    main()
