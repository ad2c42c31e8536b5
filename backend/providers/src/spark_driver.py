"""The Spark driver of one provider. It reads Spark's settings, and then answers a request on each line, in JSON.

It ends when its input does, as at the server's death, and Spark then ends its tasks.
"""

import json
import os
import re
import sys
import threading
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]


def task_of(command: list[str], environment: dict[str, str]) -> Callable[[int], str]:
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

        context, settings = TaskContext.get(), os.environ | environment
        if context and (gpus := context.resources().get("gpu")):
            settings["CUDA_VISIBLE_DEVICES"] = ",".join(gpus.addresses)
        pipes: Json = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, env=settings, preexec_fn=die_with_parent, errors="replace", **pipes) as child:
            last = "".join(collections.deque(child.stdout or (), maxlen=1)).strip()
        if child.returncode < 0:
            return f"its Spark task was ended by signal {-child.returncode}"
        return f"its Spark task exited with {child.returncode}: {last}"

    return task


def cause(error: Exception) -> str:
    """The line of a Java or Python trace that says most."""
    text = str(getattr(error, "java_exception", error))
    named = re.findall(r"^\w*Error: .*", text, re.MULTILINE)
    return str(named[-1]) if named else re.sub(r"^[\w.]+Exception: ", "", text.strip().partition("\n")[0])


class Driver:
    def __init__(self, settings: dict[str, str]) -> None:
        self.settings, self.connecting = settings, threading.Lock()
        self.context: Any = None
        # None until a job has ended, and then its stage and how it ended.
        self.jobs: dict[str, tuple[str, str] | None] = {}
        self.unwanted: set[str] = set()

    def connect(self) -> Any:
        from pyspark import SparkConf, SparkContext

        with self.connecting:
            if self.context and self.context._jsc.sc().isStopped():
                stopped, self.context = self.context, None
                stopped.stop()
            if not self.context:
                self.context = SparkContext(conf=SparkConf().setAll(list(self.settings.items())))
            return self.context

    def run(self, name: str, description: str, command: list[str], environment: dict[str, str]) -> None:
        try:
            context = self.connect()
            context.setJobGroup(name, description, interruptOnCancel=True)
            tasks = context.parallelize([0], 1).map(task_of(command, environment))
            self.jobs[name] = ("ended", "it was never started" if name in self.unwanted else tasks.collect()[0])
        except Exception as error:
            why = cause(error)
            is_taken = "cancelled" in why.lower() or "ExecutorLostFailure" in why
            self.jobs[name] = ("cancelled" if is_taken else "ended", f"Spark: {why}")

    def stage(self, name: str) -> tuple[str, str]:
        if self.connecting.locked() or not self.context:
            return "queued", f"the Spark driver is connecting to {self.settings['spark.master']}"
        tracker = self.context.statusTracker()
        jobs = filter(None, map(tracker.getJobInfo, tracker.getJobIdsForGroup(name)))
        stages = filter(None, (tracker.getStageInfo(stage) for job in jobs for stage in job.stageIds))
        if any(stage.numActiveTasks for stage in stages):
            return "running", ""
        return "queued", f"Spark has no executor at {self.settings['spark.master']} with room for its task"

    def answer(self, request: Json) -> list[list[str]]:
        if job := request.get("submit"):
            self.jobs[job["name"]] = None
            threading.Thread(target=self.run, kwargs=job, daemon=True).start()
            return []
        if name := request.get("cancel"):
            self.unwanted.add(name)
            if self.context:
                self.context.cancelJobGroup(name)
            return []
        listing = []
        for name, end in list(self.jobs.items()):
            listing.append([name, *(end or self.stage(name))])
            if end:
                del self.jobs[name]
                self.unwanted.discard(name)
        return listing


def main() -> None:
    # Spark's own output must not mix with the answers.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    driver = Driver(json.loads(input()))
    for line in sys.stdin:
        print(json.dumps(driver.answer(json.loads(line))), file=answers, flush=True)
    if driver.context:
        driver.context.stop()


if __name__ == "__main__":
    main()
