"""The `shoal` command."""

import signal
import sys

from shoal import _native

# -P keeps a folder named shoal in the working directory from standing in for this package.
PROGRAM = [sys.executable, "-P", "-m", "shoal"]


def main() -> None:
    # Python's own handler would not run until the command had returned.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.main(PROGRAM, sys.argv[1:]))


if __name__ == "__main__":
    main()
