"""Connects a script to the server at SHOAL_URL, or else to one that it starts for itself."""

import contextlib
import os
import secrets
import sys
from collections.abc import Iterator
from typing import Protocol

from shoal import _gpus, _launcher_link, _local_server
from shoal._native import Link
from shoal._session import Session
from shoal.client import Client, Json, address, checked_token

MAX_ID_CHARS = 64


class ConnectOptions(Protocol):
    run: str | None
    run_suffix: str
    listen: str
    workers: int
    can_start_copies: bool


@contextlib.contextmanager
def connect(options: ConnectOptions, gpu: int | None) -> Iterator[Session]:
    """Yields a session that has not yet opened its run. A server that it starts is stopped when the block ends.

    `gpu` is the index of the script's own GPU, if it trains on one.
    """
    url = _local_server.shared_url()
    launch = _launcher_link.LAUNCH
    chosen_name = (url and os.environ.get("SHOAL_RUN")) or options.run or (launch and launch.default_run) or None
    if chosen_name and options.run_suffix:
        chosen_name = chosen_name[: MAX_ID_CHARS - len(options.run_suffix)] + options.run_suffix
    run = chosen_name or f"run-{secrets.token_hex(4)}"
    token = checked_token(os.environ.get("SHOAL_TOKEN", ""))
    workers: Json = {"count": launch.workers} if launch else {}
    with contextlib.ExitStack() as stack:
        server = None
        if not url:
            command = [sys.executable, *sys.orig_argv[1:]] if options.can_start_copies else None
            # The script itself is a worker besides these.
            workers = {"count": options.workers - 1} | ({"provider": _local_server.PROVIDER} if command else {})
            if command and gpu is not None:
                workers["device"] = "gpu"
            other_gpus = [] if gpu is None else _gpus.others(gpu)
            server = stack.enter_context(_local_server.serve(chosen_name, options.listen, token, command, other_gpus))
            server.print_link(f"runs/{run}", shows_token=not token)
            url = server.url
            token = server.token
        link = Link(address(url), token, run, os.environ.get("SHOAL_CA"))
        if options.workers > 1 and not server and not link.is_launched:
            print(f"warning: with SHOAL_URL, a script is one worker, and not {options.workers}", file=sys.stderr)
        is_copy = link.is_launched and _local_server.COPY_VARIABLE in os.environ
        yield Session(stack.enter_context(Client(url, link.token)), link, run, server, is_copy, workers)
