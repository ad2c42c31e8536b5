"""The Spark driver of one provider, which `spark.rs` starts and talks to in lines of JSON.

The first line of its input holds Spark's settings. Each later line is a request, which it answers with one line.
It exits when its input closes, as happens when the server dies, and Spark then ends its tasks.
"""

import json
import os
import re
import sys
import threading
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]


def make_task(command: list[str], environment: dict[str, str]) -> Callable[[int], str]:
    """Returns the function that an executor calls. It runs the command, and returns how that ended."""

    def task(_: int) -> str:
        import collections
        import ctypes
        import os
        import signal
        import subprocess

        from pyspark import TaskContext

        def die_with_parent() -> None:
            # Spark cancels a task by killing the Python process that runs it.
            set_parent_death_signal = 1
            ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGTERM)

        context = TaskContext.get()
        variables = os.environ | environment
        if context and (gpus := context.resources().get("gpu")):
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(gpus.addresses)
        pipes: Json = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, env=variables, preexec_fn=die_with_parent, errors="replace", **pipes) as child:
            last_line = "".join(collections.deque(child.stdout or (), maxlen=1)).strip()
        if child.returncode < 0:
            return f"its Spark task was ended by signal {-child.returncode}"
        return f"its Spark task exited with {child.returncode}: {last_line}"

    return task


def root_cause(error: Exception) -> str:
    """Returns the most informative line of a Java or Python stack trace."""
    text = str(getattr(error, "java_exception", error))
    named = re.findall(r"^\w*Error: .*", text, re.MULTILINE)
    return str(named[-1]) if named else re.sub(r"^[\w.]+Exception: ", "", text.strip().partition("\n")[0])


class Driver:
    def __init__(self, settings: dict[str, str]) -> None:
        self.settings = settings
        self.connecting = threading.Lock()
        self.context: Any = None
        # A job maps to None until it has ended, and then to its final state and how it ended.
        self.jobs: dict[str, tuple[str, str] | None] = {}
        self.cancelled: set[str] = set()

    def connect(self) -> Any:
        """Returns the SparkContext, and makes a new one if there is none or it has stopped."""
        from pyspark import SparkConf, SparkContext

        with self.connecting:
            if self.context and self.context._jsc.sc().isStopped():
                stopped = self.context
                self.context = None
                stopped.stop()
            if not self.context:
                self.context = SparkContext(conf=SparkConf().setAll(list(self.settings.items())))
            return self.context

    def run_job(self, name: str, description: str, command: list[str], environment: dict[str, str]) -> None:
        """Runs one job to its end, and records how it ended. Each job has a thread of its own."""
        try:
            context = self.connect()
            context.setJobGroup(name, description, interruptOnCancel=True)
            tasks = context.parallelize([0], 1).map(make_task(command, environment))
            self.jobs[name] = ("ended", "it was never started" if name in self.cancelled else tasks.collect()[0])
        except Exception as error:
            cause = root_cause(error)
            was_cancelled = "cancelled" in cause.lower() or "ExecutorLostFailure" in cause
            self.jobs[name] = ("cancelled" if was_cancelled else "ended", f"Spark: {cause}")

    def live_state(self, name: str) -> tuple[str, str]:
        """Returns the state of a job that has not ended, and the reason if it is queued."""
        if self.connecting.locked() or not self.context:
            return "queued", f"the Spark driver is connecting to {self.settings['spark.master']}"
        tracker = self.context.statusTracker()
        jobs = filter(None, map(tracker.getJobInfo, tracker.getJobIdsForGroup(name)))
        stages = filter(None, (tracker.getStageInfo(stage) for job in jobs for stage in job.stageIds))
        if any(stage.numActiveTasks for stage in stages):
            return "running", ""
        return "queued", f"Spark has no executor at {self.settings['spark.master']} with room for its task"

    def handle_request(self, request: Json) -> list[list[str]]:
        """Submits, cancels or lists jobs. A job that has ended is listed once, and then forgotten."""
        if job := request.get("submit"):
            self.jobs[job["name"]] = None
            threading.Thread(target=self.run_job, kwargs=job, daemon=True).start()
            return []
        if name := request.get("cancel"):
            self.cancelled.add(name)
            if self.context:
                self.context.cancelJobGroup(name)
            return []
        listing = []
        for name, end in list(self.jobs.items()):
            listing.append([name, *(end or self.live_state(name))])
            if end:
                del self.jobs[name]
                self.cancelled.discard(name)
        return listing


def main() -> None:
    # Spark's own output must not mix with the answers.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    driver = Driver(json.loads(input()))
    for line in sys.stdin:
        print(json.dumps(driver.handle_request(json.loads(line))), file=answers, flush=True)
    if driver.context:
        driver.context.stop()


if __name__ == "__main__":
    main()
