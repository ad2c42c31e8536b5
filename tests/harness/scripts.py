"""Python scripts that call `shoal.fit`, as workers that are started by hand."""

import subprocess
import sys
from pathlib import Path

from harness.run import Run
from harness.server import ROOT, Server
from harness.waiting import PATIENCE

EXAMPLES = ROOT / "backend/python/examples"
SMALL = ROOT / "tests/scripts/small.py"


def external(server: Server, **spec: object) -> Run:
    """A run that waits for a script to supply its model."""
    return server.create({"model": {"type": "external"}} | spec)


def start(run: Run, *arguments: str | Path) -> subprocess.Popen[str]:
    return run.server.start_by_hand([sys.executable, *arguments], SHOAL_URL=run.server.url, SHOAL_RUN=run.id)


def output(script: subprocess.Popen[str], status: int = 0) -> str:
    printed = script.communicate(timeout=PATIENCE)[0]
    assert script.returncode == status, printed
    return printed
