"""The server that a script starts for itself when it is given no SHOAL_URL."""

import contextlib
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from shoal.__main__ import PROGRAM

PROVIDER = "script"


@dataclass
class Server:
    url: str
    token: str
    # Where an unfinished run's state stays for the next start.
    kept_in: Path | None = None


def can_start_copies() -> bool:
    """A notebook or a prompt cannot be run again."""
    return hasattr(sys.modules["__main__"], "__file__") and "ipykernel" not in sys.modules


@contextlib.contextmanager
def serve(folder: Path | None, listen: str) -> Iterator[Server]:
    """It ends with the script, however that ends. Its folder is removed unless `kept_in` is still set."""
    state = (folder or Path(tempfile.mkdtemp(prefix="shoal-"))).absolute()
    state.mkdir(mode=0o700, parents=True, exist_ok=True)
    token = os.environ.get("SHOAL_TOKEN") or secrets.token_hex(24)
    command = json.dumps([sys.executable, *sys.orig_argv[1:]], ensure_ascii=False)
    config = state / "script.toml"
    config.write_text(f'[providers.{PROVIDER}]\ntype = "process"\ncommand = {command}\n' if can_start_copies() else "")
    server, log = Server("", token, folder), state / "server.log"
    try:
        with (
            log.open("a") as errors,
            subprocess.Popen(
                [*PROGRAM, "serve", "--lifeline", "--listen", listen, "--state-dir", state, "--config", config],
                env=os.environ | {"SHOAL_TOKEN": token},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                # So that it misses the terminal's Ctrl-C, and outlives the worker's drain.
                start_new_session=True,
            ) as process,
        ):
            assert process.stdout
            if not (link := re.search(r"http://[^/]+", process.stdout.readline())):
                process.wait()
                why = log.read_text().strip().rpartition("\n")[2].removeprefix("error: ")
                raise RuntimeError(f"cannot serve: {why}; to join a run that is served, set SHOAL_URL and SHOAL_TOKEN")
            server.url = link[0]
            yield server
    finally:
        if not server.kept_in:
            shutil.rmtree(state, ignore_errors=True)
            with contextlib.suppress(OSError):
                if folder:
                    state.parent.rmdir()
