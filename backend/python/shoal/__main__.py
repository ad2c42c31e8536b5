"""The `shoal` command, which the Rust extension implements."""

import signal
import sys

from shoal import _native
from shoal._local_server import PROGRAM


def main() -> None:
    # Python's own handler would not run until the command had returned.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.main(PROGRAM, sys.argv[1:]))


if __name__ == "__main__":
    main()
