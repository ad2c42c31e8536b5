"""What `shoal.transformers` and `shoal.lightning` share. It imports neither library.

| file | what it does |
|---|---|
| `settings.py` | the options of both, the run's id and `params`, and the checks of a library and a loader |
| `trainer_step.py` | a step as a library's loop needs it: its own `backward`, the shards' reports, and any metrics |
| `catching_up.py` | repeats a library's hooks for a joiner or a new main, without changing the run's state |
"""
