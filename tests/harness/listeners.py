"""What a listener needs: a free port on loopback, and a certificate."""

import socket
import subprocess
from pathlib import Path


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def certificate(
    folder: Path, name: str, subject: str = "IP:127.0.0.1", signed_by: tuple[Path, Path] | None = None
) -> tuple[Path, Path]:
    """Returns the files of a new certificate and its key. It is self-signed, unless `signed_by` has an authority's."""
    chain = folder / f"{name}.pem"
    key = folder / f"{name}.key"
    command: list[str | Path] = ["openssl", "req", "-x509", "-noenc"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-subj", f"/CN={name}", "-addext", f"subjectAltName={subject}", "-out", chain, "-keyout", key]
    if signed_by:
        command += ["-CA", signed_by[0], "-CAkey", signed_by[1], "-addext", "basicConstraints=CA:FALSE"]
    subprocess.run(command, check=True, capture_output=True)
    return chain, key
