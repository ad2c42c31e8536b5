"""Pins processes to CPUs, puts load on a CPU, and measures the CPUs' peak arithmetic."""

import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness.server import ROOT

PEAK = ROOT / "target" / "release" / "examples" / "peak"
# This program ends with its parent, however that ends.
BUSY_LOOP = "import os, sys\nwhile os.getppid() == int(sys.argv[1]): sum(range(100_000))"


def describe() -> str:
    name = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return name[1] if name else platform.machine()


@contextmanager
def pinned(cpus: Sequence[int]) -> Iterator[None]:
    """Pins the processes that are started within the block to these CPUs."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextmanager
def busy(cpu: int, loops: int) -> Iterator[None]:
    """Runs busy loops on this CPU, so that another process there gets only 1 / (`loops` + 1) of it."""
    with ExitStack() as stack:
        with pinned([cpu]):
            for _ in range(loops):
                loop = stack.enter_context(subprocess.Popen([sys.executable, "-c", BUSY_LOOP, str(os.getpid())]))
                stack.callback(loop.kill)
        yield


def fma_peak(cpus: Sequence[int]) -> float:
    """Returns the FLOP a second that these CPUs reach when all compute at once."""
    probes = []
    for cpu in cpus:
        with pinned([cpu]):
            probes.append(subprocess.Popen([PEAK], stdout=subprocess.PIPE))
    return 1e9 * sum(float(probe.communicate()[0]) for probe in probes)
