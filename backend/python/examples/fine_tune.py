"""Fine-tunes DistilBERT to tell Python's documentation from its code. It needs `pip install transformers`."""

import argparse
import inspect
from pydoc_data.topics import topics
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import shoal

NAME = "distilbert/distilbert-base-uncased"


def labelled_lines(text: str, label: int, count: int) -> list[tuple[str, int]]:
    return [(line.strip(), label) for line in text.splitlines() if len(line.strip()) > 30][:count]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="fine-tuned")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    code = "\n".join(line for line in inspect.getsource(argparse).splitlines() if "(" in line and "=" in line)
    rows = labelled_lines(topics["execmodel"] + topics["objects"] + topics["types"], 0, 200) + labelled_lines(
        code, 1, 200
    )

    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    model = AutoModelForSequenceClassification.from_pretrained(NAME)

    def collate(batch: list[tuple[str, int]]) -> dict[str, Any]:
        texts, labels = zip(*batch, strict=True)
        encoded = tokenizer(list(texts), padding=True, truncation=True, max_length=32, return_tensors="pt")
        return {
            "input_ids": encoded.input_ids,
            "attention_mask": encoded.attention_mask,
            "labels": torch.tensor(labels),
        }

    result = shoal.fit(
        model,
        [row for index, row in enumerate(rows) if index % 10],
        loss=lambda model, batch: model(**batch).loss,
        optimizer=torch.optim.AdamW(model.parameters(), lr=5e-5),
        clip_norm=1.0,
        batch_size=10,
        shards=2,
        epochs=1,
        validation=rows[::10],
        metrics={"accuracy": lambda model, batch: (model(**batch).logits.argmax(1) == batch["labels"]).float().mean()},
        collate_fn=collate,
        workers=options.workers,
        run="fine-tune",
    )
    if result.is_main:
        model.save_pretrained(options.out)
        tokenizer.save_pretrained(options.out)
    print(result.state, result.weights_sha256, result.validation)


if __name__ == "__main__":
    main()
