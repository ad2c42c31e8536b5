"""Scripts that sum their gradients among themselves, on one machine. `test_peer_hosts.py` has those on several."""

import json
import os
import re
import signal
import socket
import ssl
import struct
from pathlib import Path

import psutil
import pytest

from harness.listeners import certificate, free_address
from harness.peer_proxy import PeerProxy
from harness.scripts import (
    WIDE,
    create_external_run,
    plain_wide_hash,
    start_script,
    start_wide,
    topology_of,
    wait_for_output,
    wide_gradient_bytes,
)
from harness.waiting import TIMEOUT, until


def paused_pair(server, first=None, second=None, spec=None, **options):
    """Returns a run of two workers that is paused at step 4, and its scripts. `first` and `second` are variables."""
    run = create_external_run(
        server, **{"topology": "peers", "workers": {"count": 2}, "pause_at_step": 4} | (spec or {})
    )
    scripts = [start_wide(run, options, **variables or {}) for variables in (first, second)]
    run.until_step(4)
    return run, scripts


def assert_plain_hash(run, scripts, **options):
    assert run.finish()["reproducible"]
    assert {wait_for_output(script).split()[-1] for script in scripts} == {plain_wide_hash(**options)}


def listening_ports(script):
    return [each.laddr for each in psutil.Process(script.pid).net_connections() if each.status == "LISTEN"]


@pytest.mark.parametrize(
    ("spec", "topology", "reason"),
    [
        ({}, "server", "until the run has two workers"),
        ({"param_servers": {"count": 1, "provider": "manual"}}, "server", "param_servers"),
        ({"topology": "server"}, "server", "asks for it"),
        ({"topology": "peers"}, "peers", "asks for it"),
    ],
)
def test_a_new_run_says_which_topology_it_has_and_why(server, spec, topology, reason):
    run = create_external_run(server, **spec)
    assert run.view()["spec"]["topology"] == spec.get("topology", "auto")
    assert topology_of(run)[0] == topology and reason in topology_of(run)[1]


def test_a_topology_that_cannot_work_is_refused(server):
    external = {"model": {"type": "external"}}
    for spec, named in (
        (server.data | {"topology": "peers"}, "for a script's run"),
        (external | {"topology": "peers", "param_servers": {"count": 1}}, "cannot go with param_servers"),
        (external | {"topology": "ring"}, "`auto`, `server`, `peers`"),
    ):
        refusal = server.http.post("/runs", json=spec)
        assert refusal.status_code == 422 and "topology" in refusal.text and named in refusal.json()["detail"]


@pytest.mark.pytorch
def test_workers_on_one_machine_share_memory_and_only_those_of_the_topology_server_open_no_port(server):
    run, scripts = paused_pair(server)
    for script in scripts:
        ((host, _),) = listening_ports(script)
        # Its own memory, its peer's and the server's.
        regions = set(re.findall(r"memfd:shoal\S+", Path(f"/proc/{script.pid}/maps").read_text()))
        assert host == "127.0.0.1" and len(regions) == 3
    peers = run.call("GET", "timeline")["peers"]
    assert [(each["slice"], each["neighbours"]) for each in peers] == [(0.5, [2]), (0.5, [1])]
    assert_plain_hash(run, scripts)
    assert run.param_servers()[0]["stats"]["bytes_received"] == 0

    run, scripts = paused_pair(server, spec={"topology": "server"})
    assert not any(map(listening_ports, scripts)) and not run.call("GET", "timeline")["peers"]
    assert_plain_hash(run, scripts)


@pytest.mark.pytorch
def test_auto_times_both_topologies_for_a_large_gradient_and_no_bit_changes(server):
    run, scripts = paused_pair(server, spec={"topology": "auto"}, width=512, steps=16)
    assert topology_of(run) == ("server", "every worker is on the server's machine")
    run.advance(2)
    assert topology_of(run) == ("peers", "it is being timed for a few steps")
    assert_plain_hash(run, scripts, width=512, steps=16)
    assert "ms with the other topology" in topology_of(run)[1]


@pytest.mark.pytorch
def test_a_gradient_that_the_script_changes_after_its_backward_pass_counts_as_changed(server):
    for change in ({"second_backward": 5}, {"clamp": 7}):
        assert plain_wide_hash(**change) != plain_wide_hash()
        assert_plain_hash(*paused_pair(server, **change), **change)


@pytest.mark.pytorch
def test_bf16_halves_the_bytes_in_both_directions_and_keeps_the_workers_alike(server):
    for topology in ("peers", "server"):
        run, scripts = paused_pair(server, spec={"topology": topology, "compression": {"type": "bf16"}})
        before = run.workers()
        run.advance(20)
        for first, last in zip(before, run.workers(), strict=True):
            for key in ("bytes_sent", "bytes_received"):
                step_bytes = (last["stats"][key] - first["stats"][key]) / 20
                assert step_bytes == pytest.approx(wide_gradient_bytes(256) / 2, rel=0.06)
        assert len(run.finish()["warnings"]) == 1
        assert len({wait_for_output(script).split()[-1] for script in scripts}) == 1
        losses = [step["loss"] for step in run.items("steps")]
        assert sum(losses[-5:]) < sum(losses[:5])


def is_turned_away(connection, greeting):
    """A port may send its nonce before it closes the connection, and nothing else."""
    connection.sendall(greeting)
    try:
        return len(connection.makefile("rb").read(33)) <= 32
    except ConnectionResetError:
        return True


@pytest.mark.pytorch
def test_a_peers_port_has_tls_when_the_server_has_and_admits_no_stranger(server, tmp_path):
    chain, key = certificate(tmp_path, "server")
    server.stop()
    server.flags = ["--tls-cert", chain, "--tls-key", key]
    server.ssl_context = ssl.create_default_context(cafile=chain)
    server.start()
    trust = {"SHOAL_CA": str(chain)}
    run, scripts = paused_pair(server, trust, trust)

    trusting_anyone = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting_anyone.check_hostname = False
    trusting_anyone.verify_mode = ssl.CERT_NONE
    certificates = set()
    for (address,) in map(listening_ports, scripts):
        claims = [b"shoal-peer" + struct.pack("<I", worker) + os.urandom(64) for worker in (1, 2, 3)]
        for greeting in (*claims, f"GET / HTTP/1.1\r\nAuthorization: Bearer {server.token}\r\n\r\n".encode()):
            with trusting_anyone.wrap_socket(socket.create_connection(address, TIMEOUT)) as connection:
                certificates.add(connection.getpeercert(binary_form=True))
                assert is_turned_away(connection, greeting)
    assert len(certificates) == 2
    # A caller that says nothing holds up nobody.
    with socket.create_connection(address):
        assert_plain_hash(run, scripts)
    assert topology_of(run)[0] == "peers" and not run.view()["warnings"]


@pytest.mark.pytorch
def test_a_malformed_frame_costs_a_resend_and_the_warning_names_both_ends(server):
    # The second worker advertises a port that nobody has, so their link goes through the proxy.
    address = free_address()
    with PeerProxy(address) as proxy:
        first = {"SHOAL_LISTEN": address, "SHOAL_ADVERTISE": proxy.address}
        second = {"SHOAL_LISTEN": free_address(), "SHOAL_ADVERTISE": free_address()}
        run, scripts = paused_pair(server, first, second)
        assert proxy.address in [each["address"] for each in run.call("GET", "timeline")["peers"]]
        run.advance(4, proxy.damage_a_block)
        (warning,) = run.view()["warnings"]
        assert "has no link to worker" in warning and "worker 1" in warning and "worker 2" in warning
        until(lambda: run.advance(1) or topology_of(run)[0] == "peers", "a new link", every=0.3)
        assert_plain_hash(run, scripts)
    assert "malformed frame" in warning or "connection" in warning
    assert sum(worker["stats"]["samples_processed"] for worker in run.workers()) <= 41 * 128


@pytest.mark.pytorch
def test_an_address_that_cannot_work_is_refused_by_name(server):
    run = create_external_run(server)
    unusable = start_script(run, WIDE, "{}", SHOAL_LISTEN="192.0.2.1:7000")
    assert "cannot listen for peers on 192.0.2.1:7000" in wait_for_output(unusable, 1)
    launch = [server.program, "launch", "--join", server.url, "--advertise", "node:x", WIDE, "{}"]
    assert 'SHOAL_ADVERTISE (--advertise) is "node:x"' in wait_for_output(server.start_process(launch), 1)


@pytest.mark.pytorch
def test_launch_gives_its_workers_the_ports_from_listen_on(server):
    run = create_external_run(server, topology="peers", workers={"count": 2}, pause_at_step=4)
    address = free_address()
    flags = ["--workers=2", "--join", server.url, "--listen", address, "--advertise", "localhost"]
    launcher = server.start_process([server.program, "launch", *flags, WIDE, json.dumps({})], SHOAL_RUN=run.id)
    run.until_step(4)
    first, second = sorted(each["address"] for each in run.call("GET", "timeline")["peers"])
    assert first == address.replace("127.0.0.1", "localhost") and second.startswith("localhost:")
    assert_plain_hash(run, [launcher])


@pytest.mark.pytorch
def test_the_group_goes_on_without_a_script_that_hangs_in_its_shard_although_it_answers_probes(start_server, tmp_path):
    server = start_server('[timeouts]\nlag = "4s"\neviction = "2s"\nheartbeat = "500ms"\n')
    parallel = {"optimization": {"work_stealing": False}}
    run = create_external_run(server, topology="peers", workers={"count": 2}, parallel=parallel)
    scripts = [start_wide(run, {"wait": wait, "signals": str(tmp_path)}) for wait in (None, 6)]
    assert_plain_hash(run, scripts[:1])


@pytest.mark.pytorch
@pytest.mark.parametrize("topology", ["server", "peers"])
def test_a_sum_in_shared_memory_outlasts_the_links_of_the_worker_that_has_yet_to_read_it(
    start_server, tmp_path, topology
):
    server = start_server('[timeouts]\neviction = "2s"\nheartbeat = "500ms"\n')
    run = create_external_run(server, topology=topology, workers={"count": 2}, pause_at_step=5)
    other = start_wide(run, {})
    # A step is recorded when main reports it, so main must not be the worker that waits.
    until(lambda: any(worker["is_main"] for worker in run.workers()), "a main")
    late = start_wide(run, {"wait": 5, "signals": str(tmp_path)})
    # The other worker takes over its shards, so the sum of step 5 waits for it.
    run.until_step(5)
    late.send_signal(signal.SIGSTOP)
    until(lambda: run.workers("failed"), "its eviction")
    until(
        lambda: "ESTABLISHED" not in {each.status for each in psutil.Process(late.pid).net_connections()},
        "its link to close",
    )
    other.kill()
    until(lambda: len(run.workers("failed")) == 2, "the other's end")
    (tmp_path / "go").touch()
    late.send_signal(signal.SIGCONT)
    assert_plain_hash(run, [late])


@pytest.mark.pytorch
def test_the_timeline_says_why_no_worker_can_reach_another(server):
    first, second = ({"SHOAL_LISTEN": free_address(), "SHOAL_ADVERTISE": free_address()} for _ in range(2))
    run, scripts = paused_pair(server, first, second)
    assert topology_of(run) == ("server", "no worker can reach another")
    reasons = [links["unreachable"][0]["reason"] for links in run.call("GET", "timeline")["peers"]]
    assert len(reasons) == 2 and all("Connection refused" in reason for reason in reasons)
    assert_plain_hash(run, scripts)
