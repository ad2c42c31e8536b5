"""Hugging Face's `Trainer`, made elastic. It needs the package's `transformers` extra.

| file | what it does |
|---|---|
| `_trainer.py` | the subclasses, which hand the stock trainer's private hooks to the parts below |
| `_arguments.py` | reads `TrainingArguments` |
| `_loop.py` | takes the steps, in place of the stock loop |
| `_records.py` | what a joiner takes over of `TrainerState` and the callbacks |
| `_evaluation.py` | divides an evaluation's batches among the workers |
"""

from shoal.transformers._trainer import Seq2SeqTrainer, Trainer

__all__ = ["Seq2SeqTrainer", "Trainer"]
