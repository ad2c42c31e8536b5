"""Starts Python scripts that call `shoal.join` or `shoal.fit`, as workers of a run."""

import os
import subprocess
import sys
from pathlib import Path

from harness.run import Run
from harness.server import ROOT, Server
from harness.waiting import TIMEOUT

EXAMPLES = ROOT / "backend/python/examples"
SMALL = ROOT / "tests/scripts/small.py"
LOOP = ROOT / "tests/scripts/loop.py"
PLAIN_JOIN = ROOT / "tests/scripts/plain_join.py"


def create_external_run(server: Server, **spec: object) -> Run:
    """Creates a run that waits for a script to supply its model."""
    return server.create({"model": {"type": "external"}} | spec)


def start_script(run: Run, *arguments: str | Path) -> subprocess.Popen[str]:
    """Starts Python with these arguments, in an environment that makes the script join the run."""
    return run.server.start_process([sys.executable, *arguments], SHOAL_URL=run.server.url, SHOAL_RUN=run.id)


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
