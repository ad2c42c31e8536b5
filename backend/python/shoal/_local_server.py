"""The server that a script starts for itself when it is given no SHOAL_URL."""

import contextlib
import itertools
import json
import os
import re
import secrets
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from shoal._state_folder import StateFolder, open_private

# The option -P keeps a folder named shoal in the working directory from shadowing this package.
PROGRAM = [sys.executable, "-P", "-m", "shoal"]
# The name of the provider that starts copies of the script.
PROVIDER = "script"
# Copies of the script start here, since the paths on its command line are relative to this directory.
INITIAL_DIRECTORY = Path.cwd()
_fit_calls = itertools.count()


@dataclass
class LocalServer:
    folder: StateFolder
    url: str
    token: str = field(repr=False)


def can_start_copies() -> bool:
    """Says whether running the script again would reach this call of `fit`. Each `fit` must ask exactly once.

    A copy exits in its script's first `fit`, and a notebook or an interactive prompt cannot be run again.
    """
    return next(_fit_calls) == 0 and hasattr(sys.modules["__main__"], "__file__") and "ipykernel" not in sys.modules


@contextlib.contextmanager
def serve(run: str, listen: str, *, is_named: bool, can_start_copies: bool, user_token: str) -> Iterator[LocalServer]:
    """Runs `shoal serve` until the block ends or the script dies. It generates a token if `user_token` is empty."""
    token = user_token or secrets.token_hex(24)
    command = json.dumps([sys.executable, *sys.orig_argv[1:]], ensure_ascii=False)
    with contextlib.closing(StateFolder(run if is_named else None)) as folder:
        provider = f'[providers.{PROVIDER}]\ntype = "process"\ncommand = {command}\n'
        folder.write_config(provider if can_start_copies else "")
        options: list[str | Path] = ["--listen", listen, "--state-dir", folder.path, "--config", folder.config]
        with (
            open_private(folder.log) as log,
            subprocess.Popen(
                [*PROGRAM, "serve", "--lifeline", *options],
                cwd=INITIAL_DIRECTORY,
                env=os.environ | {"SHOAL_TOKEN": token},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                # The terminal's Ctrl-C must not reach the server, which has to outlive the worker's drain.
                start_new_session=True,
            ) as process,
        ):
            assert process.stdout
            if not (link := re.search(r"http://[^/]+", process.stdout.readline())):
                process.wait()
                cause = folder.log.read_text().strip().rpartition("\n")[2].removeprefix("error: ")
                remedy = "to join a run that is served, set SHOAL_URL and SHOAL_TOKEN"
                raise RuntimeError(f"cannot serve: {cause}; {remedy}")
            # A token that the user chose is not copied into their logs.
            query = "" if user_token else f"?token={token}"
            print(f"Watch it at {link[0]}/#/runs/{run}{query}", file=sys.stderr, flush=True)
            yield LocalServer(folder, link[0], token)
