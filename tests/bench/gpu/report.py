"""Runs each check in a process of its own, with a time limit, so that one that fails or hangs stops no other."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

DESCRIBE_MACHINE = """
import os, platform, shutil, subprocess, torch
print(platform.platform(), "with", len(os.sched_getaffinity(0)), "CPUs, Python", platform.python_version())
print("PyTorch", torch.__version__, "with CUDA" if torch.cuda.is_available() else "without CUDA", flush=True)
if shutil.which("nvidia-smi"):
    subprocess.run(["nvidia-smi"])
"""


@dataclass(frozen=True)
class Check:
    title: str
    command: Sequence[str | Path]
    seconds: float
    prints_markdown: bool = False


def checks(kernel_tests: Path, folder: Path, libraries: Sequence[str]) -> Iterator[Check]:
    """Their times add up to 440 seconds. Each may also use what the earlier ones have left."""
    module = [sys.executable, "-u", "-m"]
    yield Check("The machine", [sys.executable, "-c", DESCRIBE_MACHINE], 20)
    yield Check("Vulkan", [*module, "bench.gpu.vulkan", folder, *libraries], 20)
    yield Check("The kernels against the CPU's", [kernel_tests, "--test-threads=2"], 50)
    yield Check("A built-in model with a join and a kill", [*module, "bench.gpu.resize", "built-in"], 40)
    yield Check("`shoal.join` with a join and a kill", [*module, "bench.gpu.resize", "script"], 70)
    cores = str(min(8, len(os.sched_getaffinity(0))))
    speed = [*module, "bench.speed", "gpu", "--rounds", "2", "--seconds", "1.5", "--cores", cores, "--workloads"]
    for workload, seconds in {"mlp": 55, "wide": 55, "cnn": 55, "resnet": 75}.items():
        yield Check(f"The speed of `{workload}`", [*speed, workload], seconds, prints_markdown=True)


def run(check: Check, seconds: float, environment: dict[str, str]) -> tuple[str, str]:
    """Returns the verdict, and what the check printed. No process of it is left."""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        process = subprocess.Popen(
            check.command, env=os.environ | environment, stdout=output, stderr=output, start_new_session=True
        )
        try:
            verdict = f"failed with status {status}" if (status := process.wait(seconds)) else "passed"
        except subprocess.TimeoutExpired:
            verdict = "ran out of time"
            # An interrupt makes Python print where it was waiting.
            process.send_signal(signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(1)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        output.seek(0)
        return verdict, output.read()


def write(report: Path, kernel_tests: Path, libraries: Sequence[str] = ()) -> int:
    """Rewrites the report after each check. Returns 1 if any did not pass."""
    summary = ["# Shoal on a GPU", "", "| check | result | seconds |", "|---|---|---|"]
    sections = []
    has_failed = False
    deadline = time.monotonic()
    report.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        found = Path(folder) / "environment.json"
        for check in checks(kernel_tests, Path(folder), libraries):
            started = time.monotonic()
            deadline += check.seconds
            verdict, printed = run(check, deadline - started, json.loads(found.read_text()) if found.exists() else {})
            has_failed |= verdict != "passed"
            summary.append(f"| {check.title} | {verdict} | {time.monotonic() - started:.0f} |")
            print(f"{check.title}: {verdict}", flush=True)
            is_markdown = check.prints_markdown and verdict == "passed"
            sections += ["", f"## {check.title}", "", printed if is_markdown else f"```\n{printed}```"]
            report.write_text("\n".join([*summary, *sections, ""]))
    print(f"The report is {report}.")
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(write(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
