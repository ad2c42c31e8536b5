"""TLS on the server's port, for REST, streams and workers' links."""

import json
import socket
import ssl

import httpx
import pytest

from conftest import outcome
from harness.ports import certificate


def restart_with(lab, pair, ca):
    lab.stop()
    lab.flags, lab.trust = ["--tls-cert", pair[0], "--tls-key", pair[1]], ssl.create_default_context(cafile=ca)
    lab.trust.check_hostname = False
    lab.start()


@pytest.mark.parametrize("self_signed", [False, True])
def test_a_run_trains_over_tls_on_children_and_on_workers_that_trust_it(lab, calm, tmp_path, self_signed):
    authority = certificate(tmp_path, "authority")
    restart_with(lab, authority if self_signed else certificate(tmp_path, "server", signed_by=authority), authority[0])
    # A client that never finishes its handshake holds up nobody.
    with socket.create_connection(("127.0.0.1", httpx.URL(lab.url).port)):
        run = lab.train(1, "process", param_servers={"count": 1}, pause_at_step=10)
        by_hand = lab.worker(run, "--ca", authority[0])
        run.until_size(2)
    with lab.subscribe(f"{run.path}/stream?types=state", ssl=lab.trust) as stream:
        assert outcome(run) == calm and by_hand.wait() == 0
        assert [json.loads(event)["state"] for event in stream][-1] == "completed"
    assert [worker["stats"]["samples_processed"] > 0 for worker in run.workers()] == [True, True]
    assert run.servers()[0]["url"].startswith("https://")
    with pytest.raises(httpx.TransportError):
        httpx.get(f"http://{lab.address}/healthz")


def test_a_worker_refuses_a_stranger_and_a_wrong_name_but_children_join(lab, tmp_path):
    authority, stranger = certificate(tmp_path, "authority"), certificate(tmp_path, "stranger")
    pair = certificate(tmp_path, "server", "DNS:shoal.test", authority)
    restart_with(lab, pair, authority[0])
    pair[0].write_text("being renewed")
    run = lab.train(1, "process", pause_at_step=1)
    for ca, cause in ((stranger[0], "UnknownIssuer"), (authority[0], "not valid for name"), (pair[0], "cannot read")):
        worker = lab.worker(run, "--ca", ca)
        assert cause in worker.communicate()[0] and worker.returncode == 1
    run.until_state("paused")
    assert len(run.workers()) == 1


def test_a_key_that_is_not_the_certificates_is_refused(lab, tmp_path):
    first, second = certificate(tmp_path, "first"), certificate(tmp_path, "second")
    with pytest.raises(AssertionError, match="the key does not fit the certificate"):
        restart_with(lab, (first[0], second[1]), first[0])
    assert "without TLS" not in lab.log()
