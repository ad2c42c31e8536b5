"""TLS on the server's port, for REST, streams and workers' links."""

import json
import socket
import ssl
import subprocess

import httpx
import pytest

from harness import commands
from harness.data import blobs_csv
from harness.listeners import certificate
from harness.server import binary
from harness.standard import final_outcome


def restart_with(server, pair, ca):
    server.stop()
    server.flags = ["--tls-cert", pair[0], "--tls-key", pair[1]]
    server.ssl_context = ssl.create_default_context(cafile=ca)
    server.ssl_context.check_hostname = False
    server.start()


def test_train_trusts_the_certificates_in_the_environment_whether_it_detaches_or_not(server, tmp_path):
    authority = certificate(tmp_path, "authority")
    restart_with(server, authority, authority[0])
    (tmp_path / "data.csv").write_bytes(blobs_csv(100))
    train = ["train", "data.csv", "--server", server.url, "--set", "max_steps=2"]
    for ending in (["--detach"], ["--out", "model"]):
        commands.run(*train, *ending, cwd=tmp_path, env=commands.ENV | {"SHOAL_CA": str(authority[0])})
    assert (tmp_path / "model/model.safetensors").exists() and len(server.items("/runs")) == 1


@pytest.mark.parametrize("self_signed", [False, True])
def test_a_run_trains_over_tls_on_launched_workers_and_on_manual_ones_that_trust_it(
    server, short_baseline, tmp_path, self_signed
):
    authority = certificate(tmp_path, "authority")
    restart_with(
        server, authority if self_signed else certificate(tmp_path, "server", signed_by=authority), authority[0]
    )
    # A client that never finishes its handshake holds up nobody.
    with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port)):
        run = server.train_short(1, "process", param_servers={"count": 1}, pause_at_step=10)
        manual_worker = server.start_worker(run, "--ca", authority[0])
        run.until_world_size(2)
    with server.subscribe(f"{run.path}/stream?types=state", ssl=server.ssl_context) as stream:
        assert final_outcome(run) == short_baseline and manual_worker.wait() == 0
        assert [json.loads(event)["state"] for event in stream][-1] == "completed"
    assert [worker["stats"]["samples_processed"] > 0 for worker in run.workers()] == [True, True]
    assert run.param_servers()[0]["url"].startswith("https://")
    with pytest.raises(httpx.TransportError):
        httpx.get(f"http://{server.address}/healthz")


def test_a_worker_refuses_an_unknown_authority_and_a_wrong_name_but_launched_workers_join(server, tmp_path):
    authority = certificate(tmp_path, "authority")
    other_authority = certificate(tmp_path, "other")
    pair = certificate(tmp_path, "server", "DNS:shoal.test", authority)
    restart_with(server, pair, authority[0])
    pair[0].write_text("being renewed")
    run = server.train(1, "process", pause_at_step=1)
    for ca, cause in (
        (other_authority[0], "UnknownIssuer"),
        (authority[0], "not valid for name"),
        (pair[0], "cannot read"),
    ):
        worker = server.start_worker(run, "--ca", ca)
        assert cause in worker.communicate()[0] and worker.returncode == 1
    run.until_state("paused")
    assert len(run.workers()) == 1


def test_a_key_that_is_not_the_certificates_is_refused(server, tmp_path):
    first = certificate(tmp_path, "first")
    second = certificate(tmp_path, "second")
    with pytest.raises(AssertionError, match="the key does not fit the certificate"):
        restart_with(server, (first[0], second[1]), first[0])
    assert "without TLS" not in server.log()


def openssl(folder, line):
    subprocess.run(["openssl", *line.split()], cwd=folder, check=True, capture_output=True)


def refusal_to_serve(folder):
    files = ["--tls-cert", "cert.pem", "--tls-key", "key.pem"]
    command = [binary(), "serve", "--state-dir", "state", "--listen", "127.0.0.1:0", *files]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1 and "does not fit" not in done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("key_command", "reason"),
    [
        ("genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-521", "ECDSA on P-521 is not supported"),
        ("ecparam -genkey -name secp521r1", "ECDSA on P-521 is not supported"),
        ("ecparam -genkey -name secp256k1", "ECDSA on secp256k1 is not supported"),
        ("ecparam -genkey -name prime256v1 -param_enc explicit", "spelled out"),
        ("ecparam -genkey -name brainpoolP256r1", "of a kind that is not supported; use RSA"),
        ("genpkey -algorithm ED448", "Ed448 is not supported"),
        ("genpkey -algorithm RSA -pkeyopt rsa_keygen_bits:1024", "RSA of that size is not supported"),
        ("genpkey -algorithm RSA-PSS", "RSA-PSS is not supported"),
        ("genpkey -algorithm ED25519 -aes128 -pass pass:word", "a passphrase is not supported"),
        ("genrsa -traditional -aes128 -passout pass:word", "a passphrase is not supported"),
    ],
)
def test_a_key_that_is_not_supported_is_refused_for_that_reason(tmp_path, key_command, reason):
    openssl(tmp_path, f"{key_command} -out key.pem")
    openssl(tmp_path, "req -x509 -key key.pem -passin pass:word -subj /CN=shoal -out cert.pem")
    refusal = refusal_to_serve(tmp_path)
    assert "cannot use the key in key.pem" in refusal and reason in refusal


def test_a_certificate_that_is_not_supported_is_refused_for_that_reason(tmp_path):
    new = "req -newkey ed25519 -noenc -keyout key.pem -subj /CN=shoal"
    openssl(tmp_path, f"{new} -x509 -addext 1.2.3.4=critical,ASN1:NULL -out cert.pem")
    assert "cert.pem: it has a critical extension that is not supported" in refusal_to_serve(tmp_path)

    # Version 3 is the number 2 in a field of its own, which is replaced by the 0 of version 1.
    der = ssl.PEM_cert_to_DER_cert((tmp_path / "cert.pem").read_text())
    (tmp_path / "cert.pem").write_text(ssl.DER_cert_to_PEM_cert(der.replace(b"\xa0\3\2\1\2", b"\xa0\3\2\1\0", 1)))
    assert "cert.pem: X.509 version 1 is not supported" in refusal_to_serve(tmp_path)

    (tmp_path / "cert.pem").write_text(ssl.DER_cert_to_PEM_cert(der[:100]))
    assert "cert.pem: it is not a well-formed X.509 certificate" in refusal_to_serve(tmp_path)


def test_a_worker_says_why_it_cannot_use_an_authority(server, tmp_path):
    authority = tmp_path / "ca.pem", tmp_path / "ca.key"
    openssl(
        tmp_path, "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-521 -noenc -subj /CN=ca -out ca.pem -keyout ca.key"
    )
    restart_with(server, certificate(tmp_path, "server", signed_by=authority), authority[0])
    run = server.train(1, pause_at_step=1)
    assert "signed in a way that is not supported" in server.start_worker(run, "--ca", authority[0]).communicate()[0]
    (tmp_path / "damaged.pem").write_text(ssl.DER_cert_to_PEM_cert(b"damaged"))
    assert (
        "damaged.pem: it is not a well-formed"
        in server.start_worker(run, "--ca", tmp_path / "damaged.pem").communicate()[0]
    )
