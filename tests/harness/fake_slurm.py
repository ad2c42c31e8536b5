"""Fakes `sbatch`, `squeue` and `scancel` of Slurm 23.02 or later, on a site that has several clusters.

It is run as `python fake_slurm.py FOLDER COMMAND ARGUMENTS`, and really runs each job, on this machine.
A job is the folder `FOLDER/CLUSTER/ID`, with the files `name`, `script`, `pid` and, once it has ended, `end`.
"""

import argparse
import contextlib
import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

RUN_JOB = 'sh script; echo "FAILED|$?:0" > end.new; mv -n end.new end'


def sbatch(cluster: Path, options: argparse.Namespace) -> None:
    for number in itertools.count(1):
        with contextlib.suppress(FileExistsError):
            (job := cluster / str(number)).mkdir(parents=True)
            break
    (job / "script").write_text(options.wrap or sys.stdin.read())
    null = subprocess.DEVNULL
    process = subprocess.Popen(
        ["sh", "-c", RUN_JOB], cwd=job, start_new_session=True, stdin=null, stdout=null, stderr=null
    )
    (job / "pid").write_text(str(process.pid))
    (job / "name").write_text(options.job_name)
    print(f"{job.name};{cluster.name}")


def squeue(cluster: Path, options: argparse.Namespace) -> None:
    if options.clusters:
        print(f"CLUSTER: {cluster.name}")
    for name in cluster.glob("*/name"):
        end = name.with_name("end")
        state = end.read_text().strip() if end.exists() else "RUNNING|0:0"
        print(f"{name.parent.name}|{state}|UNLIMITED|None|{name.read_text()}")


def cancel(job: Path) -> None:
    if not (job / "end").exists():
        (job / "end").write_text("CANCELLED|0:15")
        with contextlib.suppress(ProcessLookupError):
            os.killpg(int((job / "pid").read_text()), signal.SIGKILL)


def main() -> None:
    folder, command, *arguments = sys.argv[1:]
    parser = argparse.ArgumentParser(allow_abbrev=False)
    inherited = os.environ.get("SBATCH_CLUSTERS") if command == "sbatch" else None
    parser.add_argument("-M", "--clusters", default=inherited)
    parser.add_argument("--job-name")
    parser.add_argument("--wrap")
    options, others = parser.parse_known_args(arguments)
    cluster = Path(folder, options.clusters or "home")
    if command == "sbatch":
        sbatch(cluster, options)
    elif command == "squeue":
        squeue(cluster, options)
    else:
        cancel(cluster / others[-1])


if __name__ == "__main__":
    main()
