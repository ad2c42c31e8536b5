"""Runs `shoal` commands in the working directory, and simulates hosts that restrict them."""

import contextlib
import ctypes
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx

from harness.server import TOKEN, binary
from harness.waiting import TIMEOUT, until

ENV = os.environ | {"SHOAL_TOKEN": TOKEN}
TRAIN = ["train", "sales.csv", "--target", "churn", "--ignore", "spend"]
ANY_PORT = ["--listen", "127.0.0.1:0"]


def run(*arguments: str, code: int = 0, **options: Any) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end, and checks that it exits with `code`."""
    options = {"env": ENV} | options
    done = subprocess.run([binary(), *arguments], capture_output=True, text=True, timeout=TIMEOUT, **options)
    assert done.returncode == code, done.stderr
    return done


@contextlib.contextmanager
def started(*arguments: str, **options: Any) -> Iterator[subprocess.Popen[str]]:
    """Starts a command, and kills it when the block ends if it is still running."""
    defaults: dict[str, Any] = {"env": ENV, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([binary(), *arguments], text=True, **defaults | options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def paused_training(*arguments: str) -> Iterator[tuple[subprocess.Popen[str], httpx.Client, str]]:
    """Starts a `shoal train` whose spec has `pause_at_step`, and waits for the pause.

    Yields the process, a client of its server, and the path of its run.
    """
    with started(*arguments) as process:
        assert process.stderr
        line = next(line for line in process.stderr if line.startswith(("Watch it at", "error")))
        link = re.search(r"(http://\S+)/#([^?\s]+)", line)
        assert link, line
        headers = {"Authorization": f"Bearer {TOKEN}"}
        with httpx.Client(base_url=f"{link[1]}/api/v1", headers=headers, timeout=TIMEOUT, trust_env=False) as http:
            until(lambda: http.get(link[2]).json()["state"] == "paused", "the pause")
            yield process, http, link[2]


def contents(folder: Path) -> dict[str, bytes]:
    """Returns every file under `folder`, by its relative path."""
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def enforce_permissions() -> None:
    """As a `preexec_fn`, this makes files' permissions apply even to root."""
    pr_capbset_drop = 24
    cap_dac_override = 1
    ctypes.CDLL(None).prctl(pr_capbset_drop, cap_dac_override, 0, 0, 0)


WITHOUT_FLOCK = """
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int flock(int file, int operation) {
    char link[64], path[4096] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) > 0 && strstr(path, FOLDER) == path) {
        errno = ENOSYS;
        return -1;
    }
    return syscall(SYS_flock, file, operation);
}
"""


def without_flock(folder: Path) -> dict[str, str]:
    """Returns an environment in which no file under `folder` can be locked."""
    library = folder.with_suffix(".so")
    command = ["cc", "-shared", "-fPIC", f'-DFOLDER="{folder}/"', "-x", "c", "-o", str(library), "-"]
    subprocess.run(command, input=WITHOUT_FLOCK, text=True, check=True)
    return ENV | {"LD_PRELOAD": str(library)}
