"""Connects a script to the server at SHOAL_URL, or else to one that it starts for itself."""

import contextlib
import os
import secrets
import sys
from collections.abc import Iterator

from shoal import _local_server
from shoal._native import Worker
from shoal._session import Session
from shoal.client import Client, address, checked_token


@contextlib.contextmanager
def connect(
    url: str | None, run: str | None, *, listen: str, workers: int, can_start_copies: bool
) -> Iterator[Session]:
    """Yields a session that has not yet opened its run. A server that it starts is stopped when the block ends."""
    chosen_name = (url and os.environ.get("SHOAL_RUN")) or run
    run = chosen_name or f"fit-{secrets.token_hex(4)}"
    token = checked_token(os.environ.get("SHOAL_TOKEN", ""))
    with contextlib.ExitStack() as stack:
        server = None
        if not url:
            server = stack.enter_context(
                _local_server.serve(
                    run, listen, is_named=bool(chosen_name), can_start_copies=can_start_copies, user_token=token
                )
            )
            url = server.url
            token = server.token
        worker = Worker(address(url), token, run, os.environ.get("SHOAL_CA"))
        if workers > 1 and not server and not worker.is_launched:
            print(f"warning: with SHOAL_URL, a script is one worker, and not {workers}", file=sys.stderr)
        yield Session(stack.enter_context(Client(url, worker.token)), worker, run, server)
