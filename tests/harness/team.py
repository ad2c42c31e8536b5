"""Named tokens and lent workers."""

import subprocess
from pathlib import Path
from typing import Any

from harness.run import Json
from harness.server import Server
from harness.waiting import until


def bearer(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}


def create_token(server: Server, name: str, role: str = "member", **more: Any) -> str:
    return str(server.call("POST", "/tokens", {"name": name, "role": role} | more)["token"])


def lend(
    server: Server, count: int, token: str | None = None, cache: Path | None = None
) -> list[subprocess.Popen[str]]:
    """Starts this many lent workers, and returns once the server lists them."""
    before = len(queue(server)["lent"])
    command = ["worker", "--join", server.url, "--threads", "1", "--cache-dir", str(cache or server.folder / "cache")]
    workers = [
        server.start_process([server.program, *command], SHOAL_TOKEN=token or server.token, SHOAL_LOG="error")
        for _ in range(count)
    ]
    until(lambda: len(queue(server)["lent"]) == before + count, "the lent workers")
    return workers


def queue(server: Server) -> Json:
    answer: Json = server.call("GET", "/queue")
    return answer


def until_shares(server: Server, **shares: int) -> None:
    """Waits until the run of each id holds this many slots, and trains on as many workers."""

    def are_settled() -> bool:
        held = {run["run"]: (run["granted"], run["held"]) for run in queue(server)["runs"]}
        sizes = {run: server.call("GET", f"/runs/{run}")["world_size"] for run in shares}
        return sizes == shares and all(held[run] == (share, share) for run, share in shares.items())

    try:
        until(are_settled, f"the shares {shares}")
    except TimeoutError as error:
        error.add_note(str(queue(server)))
        raise
