"""Trains a tiny language model on texts of uneven length with Hugging Face's Trainer, and prints what came out.

As a script it takes its options as JSON.
"""

import hashlib
import json
import sys

import torch
import transformers
from transformers import TrainingArguments

VOCABULARY = 40


def texts(count, seed):
    generator = torch.Generator().manual_seed(seed)
    starts = torch.randint(VOCABULARY, (count,), generator=generator).tolist()
    lengths = torch.randint(3, 24, (count,), generator=generator).tolist()
    return [{"input_ids": (start + 3 * torch.arange(n)) % VOCABULARY} for start, n in zip(starts, lengths, strict=True)]


def collate(rows):
    labels = torch.nn.utils.rnn.pad_sequence([row["input_ids"] for row in rows], batch_first=True, padding_value=-100)
    return {"input_ids": labels.clamp(min=0), "attention_mask": (labels >= 0).long(), "labels": labels}


def language_model(dropout=0.0):
    torch.manual_seed(0)
    dropouts = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), dropout)
    sizes = {"vocab_size": VOCABULARY, "n_positions": 32, "n_embd": 16, "n_layer": 1, "n_head": 2}
    config = transformers.GPT2Config(**sizes, **dropouts, bos_token_id=0, eos_token_id=0)
    return transformers.GPT2LMHeadModel(config)


def accuracy(prediction):
    guesses, labels = prediction.predictions[:, :-1], prediction.label_ids[:, 1:]
    return {"accuracy": (guesses == labels)[labels >= 0].mean()}


def build(trainer_class, folder, model=None, trainer_options=None, **arguments):
    defaults = {"per_device_train_batch_size": 4, "per_device_eval_batch_size": 3, "learning_rate": 0.01}
    defaults |= {"num_train_epochs": 2, "save_strategy": "no", "disable_tqdm": True, "dataloader_pin_memory": False}
    options = {
        "train_dataset": texts(70, seed=1),
        "eval_dataset": texts(29, seed=2),
        "data_collator": collate,
        "compute_metrics": accuracy,
        "preprocess_logits_for_metrics": lambda logits, _labels: logits.argmax(-1),
    }
    args = TrainingArguments(str(folder), **defaults | arguments)
    return trainer_class(model or language_model(), args, **options | (trainer_options or {}))


def weights_hash(model):
    return hashlib.sha256(b"".join(each.numpy().tobytes() for each in model.state_dict().values())).hexdigest()


class StepFile(transformers.TrainerCallback):
    """Writes each step to a file, which only process 0 opens."""

    def on_train_begin(self, args, state, control, **_):
        if state.is_world_process_zero:
            self.file = open(f"{args.output_dir}/steps.txt", "w", buffering=1)  # noqa: SIM115

    def on_step_end(self, args, state, control, **_):
        if state.is_world_process_zero:
            print(state.global_step, file=self.file)


def main(folder):
    from shoal.transformers import Trainer

    callbacks = [StepFile(), transformers.EarlyStoppingCallback(3, early_stopping_threshold=1.0)]
    trainer = build(
        Trainer,
        folder,
        language_model(dropout=0.1),
        {"shards": 4, "callbacks": callbacks},
        num_train_epochs=8,
        lr_scheduler_type="reduce_lr_on_plateau",
        lr_scheduler_kwargs={"patience": 0, "threshold": 0.5},
        eval_strategy="steps",
        save_strategy="steps",
        eval_steps=4,
        save_steps=4,
        logging_steps=3,
        save_total_limit=1,
        load_best_model_at_end=True,
        include_num_input_tokens_seen="non_padding",
        disable_tqdm=False,
    )
    output = trainer.train()
    trainer.save_model()
    history = trainer.state.log_history
    history = [
        {name: value for name, value in log.items() if "runtime" not in name and "_per_" not in name} for log in history
    ]
    print("\n" + json.dumps({"hash": weights_hash(trainer.model), "step": output.global_step, "history": history}))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
