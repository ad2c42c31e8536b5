"""A worker's side of `shoal launch`. Without a launcher, these functions do nothing.

The launcher passes its own standard output and error as further descriptors. A worker writes to them while it is main,
and otherwise to a file that the launcher shows only if the worker fails.
"""

import json
import os
import sys
from dataclasses import dataclass

VARIABLE = "SHOAL_LAUNCH"


@dataclass
class Launch:
    workers: int
    # The name of the run of a script that gives none.
    default_run: str
    # These are descriptors: the launcher's standard output and error, the worker's log, and a file for the run's id.
    terminal: list[int]
    log: int
    report: int
    is_shown: bool
    # The runs that had ended before the launch, and whose main this worker stands in for, so that it saves the model.
    main_of: list[str]


# The variable is removed, since the script's own children do not have the descriptors.
LAUNCH = Launch(**json.loads(text)) if (text := os.environ.pop(VARIABLE, "")) else None


def report_run(run: str) -> None:
    if LAUNCH:
        os.write(LAUNCH.report, f"{run}\n".encode())


def is_main_of(run: str) -> bool:
    return LAUNCH is not None and run in LAUNCH.main_of


def show_output(is_shown: bool) -> None:
    if not LAUNCH or LAUNCH.is_shown == is_shown:
        return
    LAUNCH.is_shown = is_shown
    for number, (stream, terminal) in enumerate(zip((sys.stdout, sys.stderr), LAUNCH.terminal, strict=True), start=1):
        stream.flush()
        os.dup2(terminal if is_shown else LAUNCH.log, number)
