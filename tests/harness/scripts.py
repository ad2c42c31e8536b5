"""Starts Python scripts that call `shoal.join` or `shoal.fit`, as workers of a run."""

import functools
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.run import Json, Run
from harness.server import ROOT, Server
from harness.waiting import TIMEOUT

EXAMPLES = ROOT / "backend/python/examples"
SMALL = ROOT / "tests/scripts/small.py"
LOOP = ROOT / "tests/scripts/loop.py"
WIDE = ROOT / "tests/scripts/wide.py"
FINE_TUNE = ROOT / "tests/scripts/fine_tune.py"
LIGHTNING_CLASSIFIER = ROOT / "tests/scripts/lightning_classifier.py"
PLAIN_JOIN = ROOT / "tests/scripts/plain_join.py"


def create_external_run(server: Server, **spec: object) -> Run:
    """Creates a run that waits for a script to supply its model."""
    return server.create({"model": {"type": "external"}} | spec)


def start_script(
    run: Run, *arguments: str | Path, prefix: Sequence[str] = (), **variables: str
) -> subprocess.Popen[str]:
    """Starts Python with these arguments, in an environment that makes the script join the run."""
    variables = {"SHOAL_URL": run.server.url, "SHOAL_RUN": run.id} | variables
    return run.server.start_process([*prefix, sys.executable, *arguments], **variables)


def start_wide(run: Run, options: Json, prefix: Sequence[str] = (), **variables: str) -> subprocess.Popen[str]:
    return start_script(run, WIDE, json.dumps(options), prefix=prefix, **variables)


@functools.cache
def plain_wide_hash(**options: object) -> str:
    """Returns what the script `WIDE` prints when it runs as a plain loop."""
    command = [sys.executable, str(PLAIN_JOIN), str(WIDE), json.dumps(options)]
    return subprocess.check_output(command, text=True, timeout=TIMEOUT).strip()


def topology_of(run: Run) -> tuple[str, str]:
    """Returns the topology that a run has chosen, and its reason."""
    (choice,) = (choice for choice in run.view()["choices"] if choice["key"] == "topology")
    return choice["value"], choice["reason"]


def wide_gradient_bytes(width: int) -> int:
    """Returns the size of the gradient of the script `WIDE`."""
    return 4 * (785 * 2 * width + (2 * width + 1) * width + (width + 1) * 10)


def start_locally(
    folder: Path, *command: str | Path, stderr: int = subprocess.STDOUT, **variables: str
) -> subprocess.Popen[str]:
    """Starts a command that is told of no server, so that it starts its own. `variables` join its environment."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SHOAL_")} | variables
    return subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=stderr, text=True)


def wait_for_output(script: subprocess.Popen[str], status: int = 0) -> str:
    """Waits for the script to exit with `status`, and returns what it printed."""
    printed = script.communicate(timeout=TIMEOUT)[0]
    assert script.returncode == status, printed
    return printed


def last_json_line(printed: str) -> Any:
    """Returns the last line that is a JSON object, since a progress bar or a warning may follow it."""
    return json.loads(next(line for line in reversed(printed.splitlines()) if line.startswith('{"')))
