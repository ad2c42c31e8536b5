"""The server that a script starts for itself when it is given no SHOAL_URL."""

import contextlib
import itertools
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
from urllib.parse import quote

# -P keeps a folder named shoal in the working directory from standing in for this package.
PROGRAM = [sys.executable, "-P", "-m", "shoal"]
PROVIDER, KEPT = "script", Path(".shoal")
# The script's command line holds from here.
STARTED_IN = Path.cwd()
_calls = itertools.count()


@dataclass
class Server:
    run: str
    is_named: bool
    folder: Path
    token: str
    # The folder has an unfinished run, and stays for the next start.
    is_kept: bool
    url: str = ""

    def rescue(self, weights: bytes) -> Path:
        """Stores a failed run's weights, since its folder goes."""
        KEPT.mkdir(exist_ok=True)
        (path := KEPT / f"{self.run}.safetensors").write_bytes(weights)
        return path


def can_start_copies() -> bool:
    """Asked once by each `fit`. A copy stops at its script's first, and a notebook or a prompt cannot be run again."""
    return next(_calls) == 0 and hasattr(sys.modules["__main__"], "__file__") and "ipykernel" not in sys.modules


@contextlib.contextmanager
def serve(run: str, is_named: bool, listen: str, starts_copies: bool) -> Iterator[Server]:
    """It ends with the script, however that ends."""
    state = (KEPT / quote(run, safe="").replace(".", "%2E") if is_named else Path(tempfile.mkdtemp("shoal"))).absolute()
    was_kept, given = is_named and state.exists(), os.environ.get("SHOAL_TOKEN")
    state.mkdir(mode=0o700, parents=True, exist_ok=True)
    token = given or secrets.token_hex(24)
    command = json.dumps([sys.executable, *sys.orig_argv[1:]], ensure_ascii=False)
    config = state / "script.toml"
    config.write_text(f'[providers.{PROVIDER}]\ntype = "process"\ncommand = {command}\n' if starts_copies else "")
    server, log = Server(run, is_named, state, token, was_kept), state / "server.log"
    try:
        with (
            log.open("a") as errors,
            subprocess.Popen(
                [*PROGRAM, "serve", "--lifeline", "--listen", listen, "--state-dir", state, "--config", config],
                cwd=STARTED_IN,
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
            # A token that the user chose is not copied into their logs.
            query = "" if given else f"?token={token}"
            print(f"Watch it at {server.url}/#/runs/{run}{query}", file=sys.stderr, flush=True)
            yield server
    finally:
        if not server.is_kept:
            shutil.rmtree(state, ignore_errors=True)
            with contextlib.suppress(OSError):
                if is_named:
                    state.parent.rmdir()
