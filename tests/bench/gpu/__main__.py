"""Checks Shoal's kernels and `shoal.join` on this machine's GPU, times them beside PyTorch, and writes a report."""

import argparse
import sys

from bench.gpu import bundle, report
from harness.server import ROOT


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/run gpu", description=__doc__)
    add = parser.add_argument
    add("--bundle", action="store_true", help="makes a folder that does so on a machine with only a driver and PyTorch")
    add("--python", default="3.12", metavar="VERSION", help="the version of that machine's Python (3.12)")
    options = parser.parse_args()
    kernel_tests = bundle.build_kernel_tests()
    if options.bundle:
        bundle.make(ROOT / "dist/gpu-bundle", kernel_tests, options.python)
    else:
        sys.exit(report.write(ROOT / "dist/gpu-report.md", kernel_tests))


if __name__ == "__main__":
    main()
