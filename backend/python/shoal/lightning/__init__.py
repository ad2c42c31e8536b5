"""A strategy that makes Lightning's `Trainer.fit` elastic. It needs the package's `lightning` extra.

| file | what it does |
|---|---|
| `_strategy.py` | the strategy, which enters the run and hands `fit` to the parts below |
| `_settings.py` | reads the trainer's settings |
| `_loader.py` | shows Lightning a loader whose length is in steps |
| `_loop.py` | takes the steps, in place of the stock loop |
| `_shard_metrics.py` | combines what `training_step` logs, and its torchmetrics, over the shards |
| `_records.py` | what a joiner takes over of the callbacks and the metrics |
| `_outputs.py` | lets main, and only main, write logs, checkpoints and progress bars |
"""

from shoal.lightning._strategy import ShoalStrategy

__all__ = ["ShoalStrategy"]
