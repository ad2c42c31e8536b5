"""The server that a script starts for itself when it is given no SHOAL_URL."""

import contextlib
import itertools
import json
import os
import re
import secrets
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shoal._state_folder import StateFolder, open_private

# The option -P keeps a folder named shoal in the working directory from shadowing this package.
PROGRAM = [sys.executable, "-P", "-m", "shoal"]
# The name of the provider that starts copies of the script.
PROVIDER = "script"
# Copies of the script start here, since the paths on its command line are relative to this directory.
INITIAL_DIRECTORY = Path.cwd()
# A script's own server has this in its environment, and so has each copy of the script that it starts.
COPY_VARIABLE = "SHOAL_SERVED_BY_SCRIPT"
_calls = itertools.count()


@dataclass
class LocalServer:
    folder: StateFolder
    url: str
    token: str = field(repr=False)

    def print_link(self, page: str, *, shows_token: bool) -> None:
        """A token that the user chose should not be copied into their logs."""
        query = f"?token={self.token}" if shows_token else ""
        print(f"Watch it at {self.url}/#/{page}{query}", file=sys.stderr, flush=True)


def shared_url() -> str | None:
    """Returns the address of the server that the script is told to use, if there is one."""
    return os.environ.get("SHOAL_URL") or None


def can_start_copies() -> bool:
    """Says whether running the script again would reach this call of `join` or `fit`, each of which must ask once.

    A copy exits in its script's first such call, and a notebook or an interactive prompt cannot be run again.
    """
    return next(_calls) == 0 and hasattr(sys.modules["__main__"], "__file__") and "ipykernel" not in sys.modules


@contextlib.contextmanager
def serve(
    name: str | None, listen: str, user_token: str, copy_command: list[str] | None = None, gpus: Sequence[str] = ()
) -> Iterator[LocalServer]:
    """Runs `shoal serve` until the block ends or this process dies. It generates a token if `user_token` is empty.

    `name` is that of its state folder. Each copy of the script that it starts takes one of `gpus`.
    """
    token = user_token or secrets.token_hex(24)
    with contextlib.closing(StateFolder(name)) as folder:
        if copy_command and gpus:
            copy_command = [sys.executable, "-P", "-m", "shoal._gpus", str(folder.log), ",".join(gpus), *copy_command]
        command = json.dumps(copy_command, ensure_ascii=False)
        folder.write_config(f'[providers.{PROVIDER}]\ntype = "process"\ncommand = {command}\n' if copy_command else "")
        options: list[str | Path] = ["--listen", listen, "--state-dir", folder.path, "--config", folder.config]
        with (
            open_private(folder.log) as log,
            subprocess.Popen(
                [*PROGRAM, "serve", "--lifeline", *options],
                cwd=INITIAL_DIRECTORY,
                env=os.environ | {"SHOAL_TOKEN": token, COPY_VARIABLE: "1"},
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
            yield LocalServer(folder, link[0], token)
