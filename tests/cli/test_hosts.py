"""What Shoal learns from its machine, and how it is installed on one."""

import configparser
import json
import os
import tomllib

import pytest

from harness.server import ROOT, Server, binary
from harness.waiting import until

MIB = 1 << 20
NO_V1_LIMIT = 9223372036854771712
V1_MOUNT = "30 20 0:30 {root} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
V2_MOUNT = "31 20 0:31 {root} /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw,nsdelegate\n"


def with_mounts(folder, mounts):
    """Returns a program that runs `shoal` in a mount namespace of its own, with files or folders in place of others."""
    binds = "".join(f"mount --bind {source} {target} && " for target, source in mounts.items())
    program = folder / "shoal-with-mounts"
    program.write_text(f"""#!/bin/sh\nexec unshare --mount sh -c '{binds}exec "$0" "$@"' {binary()} "$@"\n""")
    program.chmod(0o755)
    return program


def in_cgroup(folder, membership, mountinfo, files):
    """Returns a `shoal` program that sees these files as the kernel's. It changes no real cgroup."""
    for name, text in {
        "cgroup": membership,
        "mountinfo": mountinfo,
        **{f"tree/{k}": v for k, v in files.items()},
    }.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")
    mounts = {f"/proc/$$/{name}": folder / name for name in ("cgroup", "mountinfo")}
    return with_mounts(folder, {"/sys/fs/cgroup": folder / "tree"} | mounts)


# Each case has the process's /proc/self/cgroup, its mountinfo, the cgroups' files, and the MiB that are available.
CGROUPS = {
    "a systemd service": (
        "0::/system.slice/shoal.service",
        V2_MOUNT.format(root="/"),
        {
            "system.slice/memory.max": "max",
            "system.slice/shoal.service/memory.max": 600 * MIB,
            "system.slice/shoal.service/memory.stat": f"anon {60 * MIB}\nfile {400 * MIB}\nshmem {40 * MIB}",
        },
        500,
    ),
    "MemoryHigh on a slice": (
        "0::/lab.slice/shoal.service",
        V2_MOUNT.format(root="/"),
        {"lab.slice/memory.max": 900 * MIB, "lab.slice/memory.high": 600 * MIB},
        600,
    ),
    "a Slurm task with no controller, in a job whose other steps use memory": (
        "0::/slurm/job_7/step_0/task_0",
        V2_MOUNT.format(root="/"),
        {
            "slurm/job_7/memory.max": 700 * MIB,
            "slurm/job_7/memory.stat": f"anon_thp 0\nanon {400 * MIB}",
            "slurm/job_7/step_0/memory.max": 600 * MIB,
            "slurm/job_7/step_0/memory.stat": f"anon {10 * MIB}",
        },
        300,
    ),
    "a Slurm job in v1": (
        "4:memory:/slurm/job_7/step_0\n1:cpu,cpuacct:/\n0::/elsewhere",
        V1_MOUNT.format(root="/"),
        {
            "memory/memory.limit_in_bytes": NO_V1_LIMIT,
            "memory/slurm/job_7/memory.limit_in_bytes": 600 * MIB,
            "memory/slurm/job_7/memory.stat": f"rss 0\ntotal_cache {300 * MIB}\ntotal_rss {100 * MIB}",
            "memory/slurm/job_7/step_0/memory.limit_in_bytes": NO_V1_LIMIT,
        },
        500,
    ),
    "a container in v1, whose limit is above what it can see": (
        "4:memory:/pods/a\\x2db/main",
        V1_MOUNT.format(root="/pods/a\\134x2db/main"),
        {"memory/memory.limit_in_bytes": NO_V1_LIMIT, "memory/memory.stat": f"hierarchical_memory_limit {600 * MIB}"},
        600,
    ),
}


@pytest.mark.root
@pytest.mark.parametrize("case", CGROUPS)
def test_memory_is_the_tightest_limit_above_the_process(tmp_path, start_server, case):
    *cgroup, available = CGROUPS[case]
    server = start_server(program=in_cgroup(tmp_path, *cgroup))
    hardware = server.call("GET", "/hardware")
    assert (hardware["memory_bytes"], hardware["available_memory_bytes"]) == (600 * MIB, available * MIB)
    refusal = server.http.post("/runs", json=server.data | {"model": {"type": "mlp", "hidden": [8192, 8192]}})
    assert refusal.status_code == 422 and "memory" in refusal.json()["detail"]


@pytest.mark.root
@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/job/step",
            {"job/cpu.max": "100000 100000", "job/step/cpu.max": "max 100000", "job/step/cgroup.controllers": "cpu"},
        ),
        (
            "1:cpu:/job/step",
            {
                "cpu/job/cpu.cfs_quota_us": 100000,
                "cpu/job/cpu.cfs_period_us": 100000,
                "cpu/job/step/cpu.cfs_quota_us": -1,
            },
        ),
    ],
    ids=["v2", "v1"],
)
def test_cores_are_within_the_cpu_quota_of_a_cgroup_above(tmp_path, membership, files):
    with Server(tmp_path, program=in_cgroup(tmp_path, membership, "", files)) as server:
        assert server.call("GET", "/hardware")["cores"] == 1


@pytest.mark.root
@pytest.mark.parametrize(
    ("host", "flags", "warns"),
    [("head.test", [], True), ("head.test", ["--advertise", "http://127.0.1.1:9"], False), ("127.0.1.1", [], False)],
)
def test_a_parameter_server_warns_if_a_host_name_leaves_it_on_loopback(tmp_path, start_server, host, flags, warns):
    (tmp_path / "hosts").write_text("127.0.1.1 head.test\n")
    server = start_server(host="127.0.1.1")
    run = server.train(0, "manual", param_servers={"count": 1, "provider": "manual"})
    program = with_mounts(tmp_path, {"/etc/hosts": tmp_path / "hosts"})
    join = server.url.replace("127.0.1.1", host)
    param_server = server.start_process([program, "param-server", "--join", join, "--run", run.id, *flags])
    until(run.param_servers, "it to join")
    param_server.kill()
    assert ("--advertise" in param_server.communicate()[0]) == warns


def test_a_server_with_no_display_finds_its_gpus_and_logs_no_error(start_server, monkeypatch):
    for name in ("XDG_RUNTIME_DIR", "WAYLAND_DISPLAY", "DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    server = start_server()
    assert server.call("GET", "/hardware")["gpus"]
    run = server.train(workers={"count": 1, "device": "gpu"}, pause_at_step=1)
    run.until_step(1)
    assert "error" not in server.log() + json.dumps(run.call("GET", "workers/1/logs"))


def test_the_systemd_unit_starts_in_a_folder_that_its_user_owns_and_may_open_gpus():
    unit = configparser.ConfigParser()
    unit.read(ROOT / "backend/cli/packaging/shoal.service")
    service = unit["Service"]
    # systemd makes this folder, and gives it to the service's user.
    assert service["WorkingDirectory"] == os.path.join("/var/log", service["LogsDirectory"])
    assert "render" in service["SupplementaryGroups"].split()


def test_no_crate_can_be_published():
    workspace = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]
    for manifest in (ROOT / "Cargo.toml", *ROOT.glob("backend/*/Cargo.toml")):
        publish = tomllib.loads(manifest.read_text())["package"].get("publish")
        assert (workspace["package"]["publish"] if publish == {"workspace": True} else publish) is False, manifest
