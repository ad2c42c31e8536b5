"""The cores: keeping processes to some of them, loading one, and their arithmetic limit."""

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
# It ends with its parent, however that ends.
BUSY_LOOP = "import os, sys\nwhile os.getppid() == int(sys.argv[1]): sum(range(100_000))"


def describe() -> str:
    name = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return name[1] if name else platform.machine()


@contextmanager
def pinned(cpus: Sequence[int]) -> Iterator[None]:
    """The processes that are started within it keep to these CPUs."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextmanager
def busy(cpu: int, loops: int) -> Iterator[None]:
    """Leaves another process on this CPU one part in `loops + 1` of it."""
    with ExitStack() as stack:
        with pinned([cpu]):
            for _ in range(loops):
                loop = stack.enter_context(subprocess.Popen([sys.executable, "-c", BUSY_LOOP, str(os.getpid())]))
                stack.callback(loop.kill)
        yield


def fma_peak(cpus: Sequence[int]) -> float:
    """FLOP a second of these CPUs, all at once."""
    probes = []
    for cpu in cpus:
        with pinned([cpu]):
            probes.append(subprocess.Popen([PEAK], stdout=subprocess.PIPE))
    return 1e9 * sum(float(probe.communicate()[0]) for probe in probes)
