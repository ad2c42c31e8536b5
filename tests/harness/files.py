"""Makes users' files in the working directory, and runs the commands that read them."""

import csv
import io
import json
import struct
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.commands import ANY_PORT, run
from harness.run import Json


def png_file(width: int, height: int, bits: int, colour_type: int, compressed_rows: bytes) -> bytes:
    def chunk(kind: bytes, body: bytes) -> bytes:
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = struct.pack(">IIBBBBB", width, height, bits, colour_type, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", compressed_rows) + chunk(b"IEND", b"")


def png(pixels: NDArray[Any]) -> bytes:
    """Encodes an image with as many bits as the array's type has. It is in colour if the array has a third axis."""
    height, width = pixels.shape[:2]
    rows = b"".join(b"\0" + row.tobytes() for row in pixels.astype(pixels.dtype.newbyteorder(">")))
    return png_file(width, height, 8 * pixels.itemsize, 2 if pixels.ndim == 3 else 0, zlib.compress(rows))


def grey_png(value: int) -> bytes:
    return png(np.full((4, 4), value, np.uint8))


def write_folder(name: str, files: Mapping[str, bytes]) -> str:
    """Writes the files under a folder, and returns its name."""
    for path, contents in files.items():
        Path(name, path).parent.mkdir(parents=True, exist_ok=True)
        Path(name, path).write_bytes(contents)
    return name


def zipped(files: Mapping[str, bytes], level: int = 6) -> bytes:
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=level) as archive:
        for path, contents in files.items():
            archive.writestr(path, contents)
    return file.getvalue()


def write_file(name: str, contents: bytes | str) -> str:
    """Writes a file, and returns its name."""
    Path(name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return name


def inspect(*arguments: str) -> Any:
    return json.loads(run("inspect", "--json", *arguments).stdout)


def column_kinds(description: Json) -> dict[str, str]:
    return {column["name"]: column["kind"] for column in description["columns"]}


def refusal(*arguments: str) -> str:
    """Runs a command that must fail, and returns its error."""
    return run(*arguments, code=1).stderr


def train(*arguments: str, out: str = "model", **spec: Any) -> str:
    """Runs `shoal train` with the keywords as its spec, and returns all that it printed."""
    flags = ["--spec", write_file(f"{out}.json", json.dumps(spec))] if spec else []
    flags += [] if "--server" in arguments else ANY_PORT
    done = run("train", *arguments, *flags, "--out", out)
    return done.stderr + done.stdout


def evaluate(*arguments: str, model: str = "model") -> Any:
    return json.loads(run("evaluate", model, *arguments).stdout)


def predict(*arguments: str, model: str = "model") -> list[dict[str, str]]:
    return list(csv.DictReader(io.StringIO(run("predict", model, *arguments).stdout)))
