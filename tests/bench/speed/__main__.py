"""Shoal's speed through its whole server, in alternation with PyTorch and JAX. Prints Markdown tables."""

import argparse
import os
import signal
import sys
import tempfile
from pathlib import Path

from bench.speed.context import Context, Options
from bench.speed.cpus import describe
from bench.speed.sections import SECTIONS
from bench.speed.workloads import WORKLOADS


def caption(section: str) -> str:
    return str(SECTIONS[section].__doc__).splitlines()[0]


def parse_arguments() -> tuple[list[str], Options]:
    parser = argparse.ArgumentParser(
        prog="tests/run speed",
        description=__doc__,
        epilog="sections:\n" + "\n".join(f"  {name:10}{caption(name)}" for name in SECTIONS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help="all but gpu by default")
    add("--rounds", type=int, default=5, metavar="N", help="measurements of each contender (5)")
    add("--seconds", type=float, default=3, help="the length of a measurement, after its warm-up (3)")
    add("--cores", type=int, default=2, metavar="N", help="confines everything to this many (2)")
    add("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), metavar="NAME", help=", ".join(WORKLOADS))
    add("--no-peers", action="store_true", help="measures Shoal alone")
    given = parser.parse_args()
    allowed = sorted(os.sched_getaffinity(0))
    if unknown := [name for name in given.sections if name not in SECTIONS]:
        parser.error(f"there is no section {unknown[0]}: choose from {', '.join(SECTIONS)}")
    if not 1 <= given.cores <= len(allowed):
        parser.error(f"--cores must be from 1 to {len(allowed)}")
    if given.rounds < 1 or given.seconds <= 0:
        parser.error("--rounds and --seconds must be above 0")
    options = Options(given.rounds, given.seconds, allowed[: given.cores], given.workloads, not given.no_peers)
    return given.sections or [name for name in SECTIONS if name != "gpu"], options


def main() -> None:
    sections, options = parse_arguments()
    # SIGTERM unwinds the stack, so that no server or peer is left behind.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    os.sched_setaffinity(0, options.cpus)
    print(f"Cores: {len(options.cpus)} of {describe()}. Rounds: {options.rounds}.\n")
    with tempfile.TemporaryDirectory() as folder:
        for name in sections:
            print(f"## {name}\n\n{caption(name)}\n", flush=True)
            SECTIONS[name].run(Context(options, Path(folder) / name))


if __name__ == "__main__":
    main()
