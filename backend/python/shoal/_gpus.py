"""Gives each of a machine's workers a GPU of its own. It does not import PyTorch, which would start CUDA.

As a program, `python -m shoal._gpus LOCK_FILE GPUS COMMAND...` runs the command on the first of those GPUs that no
other such command has. If all are taken, it shares one.
"""

import fcntl
import os
import shutil
import subprocess
import sys

VARIABLE = "CUDA_VISIBLE_DEVICES"


def visible() -> list[str]:
    """Returns the GPUs that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    if VARIABLE in os.environ:
        return [name for name in map(str.strip, os.environ[VARIABLE].split(",")) if name not in ("", "-1")]
    if not shutil.which("nvidia-smi"):
        return []
    listing = subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True, text=True, check=False).stdout
    return [str(index) for index in range(sum(line.startswith("GPU ") for line in listing.splitlines()))]


def others(own: int) -> list[str]:
    """Returns the visible GPUs other than the one with this index, or that one if there is no other."""
    gpus = visible()
    return gpus[:own] + gpus[own + 1 :] or gpus


def _claim(lock_file: str, gpus: list[str]) -> str:
    # Each GPU has one byte of the file. The lock outlasts `exec`, and ends with the process.
    descriptor = os.open(lock_file, os.O_WRONLY)
    os.set_inheritable(descriptor, True)
    for index, gpu in enumerate(gpus):
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, index)
        except OSError:
            continue
        return gpu
    return gpus[os.getpid() % len(gpus)]


if __name__ == "__main__":
    os.environ[VARIABLE] = _claim(sys.argv[1], sys.argv[2].split(","))
    os.execv(sys.argv[3], sys.argv[3:])
