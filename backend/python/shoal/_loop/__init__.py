"""`shoal.join`, in which each worker is a replica: it holds the whole training state, and runs the script's own loop.

Start with `run.py` and `step.py`, which are what a script sees. A step has passes (`training_pass.py`, `gather.py`),
which `membership.py` keeps in order with the other replicas'. The rest serves those:

| file | what it does |
|---|---|
| `state.py`, `encoding.py`, `tensors.py` | turn the script's `state` into tensors and JSON, and back |
| `transfer.py`, `origin.py`, `format_1.py` | move that between replicas and the server |
| `gradients.py` | sums the shards' gradients along the tree |
| `pass_guard.py` | gives every shard the same buffers, and refuses what a pass must not change |
| `schedule.py`, `loading.py`, `seeds.py` | pick, load and seed each shard's rows |
| `options.py`, `advice.py` | check the arguments, and warn of common mistakes |
| `environment.py` | sets up the process for the block, and puts it back |
"""

from shoal._loop.run import Run, join
from shoal._loop.step import Step

__all__ = ["Run", "Step", "join"]
