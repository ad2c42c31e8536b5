"""Scripts on several test hosts, which sum their gradients among themselves."""

import signal

import numpy as np
import pytest

from harness.hosts import SWITCH_ADDRESS
from harness.scripts import (
    create_external_run,
    plain_wide_hash,
    start_wide,
    topology_of,
    wait_for_output,
    wide_gradient_bytes,
)
from harness.server import Server
from harness.waiting import until

pytestmark = [pytest.mark.pytorch, pytest.mark.root]

GRADIENT_BYTES = wide_gradient_bytes(256)
MEGABITS = 100


@pytest.fixture
def server_host(switch):
    return switch.add_host(MEGABITS)


@pytest.fixture
def server(server_host, tmp_path):
    """A server on a host of its own."""
    server = Server(tmp_path, host=server_host.address)
    server.prefix = server_host.prefix
    with server:
        yield server
    assert "panicked" not in server.log()


def start_group(server, hosts, options=None, **spec):
    """Returns a run with a worker on each of `hosts` that is paused at step 4, and its scripts."""
    run = create_external_run(server, workers={"count": len(hosts)}, pause_at_step=4, **spec)
    scripts = [start_wide(run, options or {}, prefix=host.prefix) for host in hosts]
    run.until_world_size(len(hosts))
    run.until_step(4)
    return run, scripts


def worker_of(run, script):
    return next(worker["id"] for worker in reversed(run.workers()) if worker["pid"] == script.pid)


def links_of(run, script):
    worker = worker_of(run, script)
    return next(each for each in run.call("GET", "timeline")["peers"] if each["worker_id"] == worker)


def gradients_a_step(run, hosts):
    """Returns what each host sends or receives in a step, whichever is more, as a multiple of the gradient.

    Each pause makes a checkpoint, so this takes the difference between a long and a short stretch of steps.
    """

    def traffic_of(steps):
        before = np.array([host.traffic() for host in hosts])
        run.advance(steps)
        run.call("POST", "checkpoints")
        return np.array([host.traffic() for host in hosts]) - before

    run.call("POST", "checkpoints")
    return list((traffic_of(7) - traffic_of(1)).max(axis=1) / 6 / GRADIENT_BYTES)


def assert_calm_hash(run, scripts, **options):
    assert run.finish()["reproducible"]
    assert {wait_for_output(script).split()[-1] for script in scripts} == {plain_wide_hash(**options)}


def test_a_run_on_five_hosts_keeps_its_hash_through_every_fault(switch, server):
    options = {"steps": 60}
    hosts = [switch.add_host(MEGABITS) for _ in range(5)]
    run, scripts = start_group(server, hosts[:4], options)

    def add_worker(host):
        script = start_wide(run, options, prefix=host.prefix)
        run.until_world_size(5)
        run.advance(2)
        return script

    def in_mid_step(fault):
        start = run.view()["step"]
        run.advance(3, lambda: (run.until_step(start + 1), fault()))

    scripts.append(add_worker(hosts[4]))
    assert [links_of(run, script)["slice"] for script in scripts] == [0.2] * 5

    in_mid_step(scripts[0].terminate)
    assert scripts[0].wait() == 0
    scripts[0] = add_worker(hosts[0])

    # Only the dead worker's shards are computed again.
    def rows_of_survivors():
        return sum(each["stats"]["samples_processed"] for each in run.workers() if each["pid"] != scripts[1].pid)

    before = rows_of_survivors()
    in_mid_step(scripts[1].kill)
    assert rows_of_survivors() - before <= 4 * 128
    scripts[1] = add_worker(hosts[1])

    in_mid_step(lambda: scripts[2].send_signal(signal.SIGSTOP))
    scripts[2].send_signal(signal.SIGCONT)
    until(lambda: run.advance(1) or len(run.call("GET", "timeline")["peers"]) == 5, "its return", every=0.5)
    assert not run.view()["warnings"]

    in_mid_step(lambda: hosts[3].drop(f"ip saddr {hosts[4].address}"))
    ends = [worker_of(run, script) for script in scripts[3:]]
    (warning,) = run.view()["warnings"]
    assert all(f"worker {end}" in warning for end in ends) and "nothing came from it" in warning
    assert [links_of(run, script)["slice"] for script in scripts[3:]] == [0, 0]
    assert [(each["worker_id"], each["is_relayed"]) for each in links_of(run, scripts[3])["unreachable"]] == [
        (ends[1], False)
    ]

    start = run.view()["step"]
    run.call("POST", "resume", {"until_step": start + 6})
    run.until_step(start + 2)
    server.stop(signal.SIGKILL)
    hosts[3].heal()
    server.start()
    run.until_world_size(5)
    assert_calm_hash(run, scripts, **options)
    assert topology_of(run)[0] == "peers" and run.items("steps")[-1]["world_size"] == 5


@pytest.mark.parametrize(("machines", "workers_each"), [(4, 1), (8, 1), (3, 2)])
def test_a_link_carries_at_most_twice_the_gradient_and_the_servers_none(
    switch, server_host, server, machines, workers_each
):
    hosts = [switch.add_host(MEGABITS) for _ in range(machines)]
    run, _ = start_group(server, hosts * workers_each)
    on_server, *on_hosts = gradients_a_step(run, [server_host, *hosts])
    assert on_server < 0.05 and max(on_hosts) < min(2.1, 1.2 * (2 - 2 / machines))
    assert topology_of(run)[0] == "peers"
    assert "between the workers" in run.call("GET", "timeline")["bottleneck"]["sentence"]


def test_workers_behind_nat_or_a_firewall_take_part_through_the_others_or_the_server(switch, server_host, server):
    hosts = [switch.add_host(MEGABITS) for _ in range(4)]
    for host in hosts[:2]:
        host.refuse_calls()
    run, scripts = start_group(server, hosts)
    assert gradients_a_step(run, [server_host])[0] < 0.05
    assert [links_of(run, script)["slice"] for script in scripts] == [0, 0, 0.5, 0.5]

    walled = switch.add_host(MEGABITS)
    walled.drop(f"ip saddr != {server_host.address}", f"ip daddr != {server_host.address}")
    scripts.append(start_wide(run, {}, prefix=walled.prefix))
    run.until_world_size(5)
    run.advance(5)
    assert gradients_a_step(run, [server_host])[0] == pytest.approx(2, abs=0.3)
    bottleneck = run.call("GET", "timeline")["bottleneck"]
    assert bottleneck["worker_id"] == worker_of(run, scripts[4]) and "through the server" in bottleneck["sentence"]
    assert_calm_hash(run, scripts)
    assert run.workers()[4]["stats"]["samples_processed"] > 0


def test_a_slow_link_gets_no_slice_and_is_named(switch, server):
    hosts = [switch.add_host(megabits) for megabits in (MEGABITS, MEGABITS, MEGABITS / 4, MEGABITS)]
    run, scripts = start_group(server, hosts, {"width": 384}, topology="peers")
    run.advance(2)
    assert [links_of(run, script)["slice"] for script in scripts] == pytest.approx([1 / 3, 1 / 3, 0, 1 / 3])
    bottleneck = run.call("GET", "timeline")["bottleneck"]
    assert (bottleneck["kind"], bottleneck["worker_id"]) == ("slow_link", worker_of(run, scripts[2]))


def test_auto_moves_to_a_server_whose_link_is_much_faster(switch, start_server):
    hosts = [switch.add_host() for _ in range(4)]
    for host in hosts:
        host.throttle_towards_hosts(MEGABITS / 4)
    run, scripts = start_group(start_server(host=SWITCH_ADDRESS), hosts, {"steps": 14})
    assert topology_of(run)[0] == "peers"
    assert_calm_hash(run, scripts, steps=14)
    assert topology_of(run)[0] == "server" and "ms with the other topology" in topology_of(run)[1]


def test_blocks_leave_while_the_backward_pass_still_runs(switch, server, tmp_path):
    hosts = [switch.add_host() for _ in range(2)]
    options = {"shards": 2, "wait": 5, "signals": str(tmp_path)}
    run, scripts = start_group(server, hosts, options, topology="peers")
    run.call("POST", "checkpoints")
    before = hosts[0].traffic()[0]
    run.call("POST", "resume")
    # The two later layers have a quarter of the parameters, and half of their blocks belong to the other host.
    until(lambda: hosts[0].traffic()[0] - before > GRADIENT_BYTES / 10, "the later layers' blocks")
    assert run.view()["step"] == 4
    (tmp_path / "go").touch()
    assert_calm_hash(run, scripts, shards=2)
