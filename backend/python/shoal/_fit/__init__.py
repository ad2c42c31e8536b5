"""`shoal.fit`, in which the server owns the weights and the optimizer, and the model is a view of one flat buffer.

Read the files in this order:

- `train.py` checks the arguments, and calls everything else.
- `model_tensors.py` sorts the model's tensors into parameters, running statistics and counters.
- `optimizer_spec.py` translates the optimizer and the scheduler into what the server runs.
- `initial_state.py` gives the run its first weights, and checks that later scripts are the same script.
- `gradient_source.py` computes one shard's gradient each time that the native worker asks for one.
"""

from shoal._fit.train import fit

__all__ = ["fit"]
