"""A section is a module with a `run(context)` that prints its tables. Its docstring's first line is their caption."""

from types import ModuleType

from bench.speed.sections import balance, busy, command, gpu, idle, join, large, peers, priority, scaling, shapes

SECTIONS: dict[str, ModuleType] = {
    "peers": peers,
    "scaling": scaling,
    "shapes": shapes,
    "busy": busy,
    "command": command,
    "priority": priority,
    "balance": balance,
    "idle": idle,
    "join": join,
    "large": large,
    "gpu": gpu,
}
