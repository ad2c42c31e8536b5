"""Ray, Slurm and Spark on this machine, inside a network namespace that has only loopback."""

import contextlib
import ctypes
import os
import re
import socket
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import httpx
import psutil

from harness.run import Json
from harness.waiting import until

NEW_UTS = 0x04000000
NEW_NET = 0x40000000
TOOLS = Path(sys.executable).parent


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """Within the block, this thread and all that it starts have only loopback, and the host's name is localhost."""
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as network, open("/proc/thread-self/ns/uts") as name:
        assert libc.unshare(NEW_NET | NEW_UTS) == 0, "these tests need root"
        try:
            socket.sethostname("localhost")
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            # Slurm resolves names only on a machine that has some address besides 127.0.0.1.
            subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
            yield
        finally:
            assert libc.setns(network.fileno(), 0) == libc.setns(name.fileno(), 0) == 0


def fetch(url: str, headers: dict[str, str] | None = None) -> Any:
    """Returns the JSON at `url`, or None if the request fails."""
    with contextlib.suppress(httpx.HTTPError):
        return httpx.get(url, headers=headers, trust_env=False, timeout=30).raise_for_status().json()
    return None


class Engine(ABC):
    """A cluster engine whose daemons keep their files in `folder`."""

    # The table that configures a provider for this engine.
    table: Json

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.daemons = list[psutil.Popen]()

    def start_daemon(self, name: str, *command: str | Path, **environment: str) -> None:
        with (self.folder / f"{name}.log").open("w") as log:
            self.daemons.append(psutil.Popen(command, env=os.environ | environment, stdout=log, stderr=log))

    @contextlib.contextmanager
    def running(self) -> Iterator["Engine"]:
        try:
            self.start()
            yield self
        finally:
            processes = [each for daemon in self.daemons for each in [daemon, *daemon.children(recursive=True)]]
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(self.daemons)

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def live_jobs(self) -> dict[str, str]:
        """Returns the description of each job that has not ended, by its id."""

    @abstractmethod
    def kill(self, job: str) -> None:
        """Kills a job with the engine's own command."""


class Ray(Engine):
    address = "http://127.0.0.1:8265"
    headers: ClassVar = {"Authorization": "Bearer rays-own-token"}

    def start(self) -> None:
        (token := self.folder / "token").write_text("rays-own-token\n")
        self.table = {"type": "ray", "address": self.address, "token_file": str(token), "poll": "300ms"}
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN_PATH=str(token))
        resources = ["--num-cpus=6", "--num-gpus=1", "--object-store-memory=100000000"]
        # The folder's name is short, since sockets are made in it.
        placement = ["--node-ip-address=127.0.0.1", f"--temp-dir={self.folder}", "--disable-usage-stats"]
        self.start_daemon(
            "ray", TOOLS / "ray", "start", "--head", "--block", *resources, *placement, RAY_USAGE_STATS_ENABLED="0"
        )
        until(lambda: "Ray runtime started" in (self.folder / "ray.log").read_text(), "Ray", 0.2)
        until(lambda: fetch(f"{self.address}/api/jobs/", self.headers) is not None, "Ray's dashboard", 0.2)

    def jobs(self) -> list[Json]:
        return list(fetch(f"{self.address}/api/jobs/", self.headers))

    def live_jobs(self) -> dict[str, str]:
        live = [job for job in self.jobs() if job["status"] in ("PENDING", "RUNNING")]
        return {job["submission_id"]: job["metadata"]["description"] for job in live}

    def kill(self, job: str) -> None:
        subprocess.run([TOOLS / "ray", "job", "stop", "--no-wait", "--address", self.address, job], check=True)


class Slurm(Engine):
    def start(self) -> None:
        self.table = {"type": "slurm", "partition": "main", "time": "60", "poll": "300ms"}
        folder = self.folder
        key = self.folder / "munge.key"
        key.write_bytes(os.urandom(128))
        key.chmod(0o600)
        files = [f"--{kind}=" + str(folder / f"munge.{kind}") for kind in ("socket", "pid-file", "seed-file")]
        self.start_daemon("munge", "/usr/sbin/munged", "--foreground", "--force", f"--key-file={key}", *files)
        (folder / "gres.conf").write_text("Name=gpu File=/dev/zero\n")
        (folder / "slurm.conf").write_text(f"""
            ClusterName=tests
            SlurmctldHost=localhost(127.0.0.1)
            SlurmUser=root
            AuthInfo=socket={folder}/munge.socket
            StateSaveLocation={folder}/state
            SlurmdSpoolDir={folder}/spool
            SlurmctldPidFile={folder}/slurmctld.pid
            SlurmdPidFile={folder}/slurmd.pid
            SlurmdParameters=config_overrides
            ProctrackType=proctrack/linuxproc
            SelectType=select/cons_tres
            SelectTypeParameters=CR_CPU
            SchedulerParameters=batch_sched_delay=0,sched_interval=1
            PreemptType=preempt/partition_prio
            PreemptMode=CANCEL
            MessageTimeout=3
            MailProg=/bin/true
            GresTypes=gpu
            NodeName=localhost NodeAddr=127.0.0.1 CPUs=6 RealMemory=4000 Gres=gpu:1
            PartitionName=main Nodes=localhost Default=YES PriorityTier=1
            PartitionName=urgent Nodes=localhost PriorityTier=2
        """)
        os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
        until((folder / "munge.socket").exists, "munge")
        for daemon in ("slurmctld", "slurmd"):
            self.start_daemon(daemon, f"/usr/sbin/{daemon}", "-D")
        idle = ["sinfo", "--noheader", "--format=%T"]
        until(lambda: "idle" in subprocess.run(idle, capture_output=True, text=True).stdout, "Slurm's node", 0.2)

    @staticmethod
    def call(*command: str | Path) -> str:
        return subprocess.check_output(command, text=True).strip()

    def live_jobs(self) -> dict[str, str]:
        lines = self.call("squeue", "--noheader", "--format=%i %k").splitlines()
        return {job: comment for job, _, comment in (line.partition(" ") for line in lines)}

    def kill(self, job: str) -> None:
        self.call("scancel", job)


class Spark(Engine):
    master = "spark://127.0.0.1:7077"
    driver = "http://127.0.0.1:4040"

    def start(self) -> None:
        self.table = {"type": "spark", "master": self.master, "python": sys.executable}
        # Java's quick compiler is enough, since these processes do little but start.
        os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
        os.environ.update(JAVA_TOOL_OPTIONS="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
        os.environ["SPARK_HOME"] = subprocess.check_output(
            [sys.executable, TOOLS / "find_spark_home.py"], text=True
        ).strip()
        launch = TOOLS / "spark-class"
        package = "org.apache.spark.deploy"
        self.start_daemon("master", launch, f"{package}.master.Master", "--host", "127.0.0.1")
        until(lambda: fetch("http://127.0.0.1:8080/json/"), "Spark's master", 0.2)
        self.start_daemon(
            "worker", launch, f"{package}.worker.Worker", "--cores", "6", "--work-dir", self.folder, self.master
        )
        until(lambda: fetch("http://127.0.0.1:8080/json/")["aliveworkers"], "Spark's worker", 0.2)

    def live_jobs(self) -> dict[str, str]:
        applications = fetch("http://127.0.0.1:8080/json/")["activeapps"]
        lists = [fetch(f"{self.driver}/api/v1/applications/{each['id']}/jobs?status=running") for each in applications]
        return {str(job["jobId"]): job["description"] for jobs in lists for job in jobs or ()}

    def kill(self, job: str) -> None:
        """Kills the job as the link on the driver's page does."""
        with httpx.Client(base_url=self.driver, trust_env=False) as browser:
            found = re.search(r'csrfToken(?:=|" value=")([\w-]+)', page := browser.get("/jobs/").text)
            assert found, page
            assert not browser.post("/jobs/job/kill/", params={"id": job, "csrfToken": found[1]}).is_error
