"""Fine-tunes DistilBERT with LoRA to tell Python's documentation from its code. It needs transformers and peft."""

import argparse
import inspect
from pydoc_data.topics import topics
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import shoal


def labelled_lines(text: str, label: int, count: int) -> list[tuple[str, int]]:
    return [(line.strip(), label) for line in text.splitlines() if len(line.strip()) > 30][:count]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="fine-tuned")
    parser.add_argument("--model", default="distilbert/distilbert-base-uncased")
    parser.add_argument("--epochs", type=int, default=1)
    options = parser.parse_args()
    code = "\n".join(line for line in inspect.getsource(argparse).splitlines() if "(" in line and "=" in line)
    prose = topics["execmodel"] + topics["objects"] + topics["types"]
    rows = labelled_lines(prose, 0, 200) + labelled_lines(code, 1, 200)
    training = [row for index, row in enumerate(rows) if index % 10]

    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    lora = LoraConfig(task_type="SEQ_CLS", r=8, lora_dropout=0.1, target_modules=["q_lin", "v_lin"])
    model = get_peft_model(AutoModelForSequenceClassification.from_pretrained(options.model), lora).train()
    optimizer = torch.optim.AdamW([parameter for parameter in model.parameters() if parameter.requires_grad], lr=1e-3)

    def collate(batch: list[tuple[str, int]]) -> dict[str, Any]:
        texts, labels = zip(*batch, strict=True)
        encoded = tokenizer(list(texts), padding=True, truncation=True, max_length=32, return_tensors="pt")
        return {
            "input_ids": encoded.input_ids,
            "attention_mask": encoded.attention_mask,
            "labels": torch.tensor(labels),
        }

    def is_correct(batch: dict[str, Any]) -> Any:
        return model(**batch).logits.argmax(1) == batch["labels"]

    # A joiner has the frozen weights already, so only the adapters and their optimizer's state are sent to it.
    with shoal.join("lora", {"model": model, "optimizer": optimizer}, params=vars(options)) as run:
        for step in run.steps(training, batch_size=12, shards=3, epochs=options.epochs, collate_fn=collate):
            for batch in step:
                step.backward(model(**batch).loss)
            optimizer.step()
            if step.ends_epoch:
                step.log_validation(accuracy=run.gather(rows[::10], is_correct, collate_fn=collate).float().mean())
    if run.is_main:
        model.save_pretrained(options.out)
        tokenizer.save_pretrained(options.out)
    print(run.result)


if __name__ == "__main__":
    main()
