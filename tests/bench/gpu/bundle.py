"""Packs the checks for a machine that has a GPU driver and PyTorch, but no Rust, no network and no Vulkan loader."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from bench.gpu.vulkan import LIBRARIES
from harness.data import FASHION
from harness.server import ROOT

MAX_BYTES = 55_000_000
SOURCES = ("backend/python/shoal", "backend/python/examples", "tests/harness", "tests/bench")
HARNESS_PACKAGES = ["msgpack", "psutil"]
COMMAND = '#!/bin/sh\nexec python3 -m shoal "$@"\n'


def build_kernel_tests() -> Path:
    command = ["cargo", "test", "--locked", "--release", "--package", "shoal-gpu", "--no-run", "--message-format=json"]
    messages = map(json.loads, subprocess.check_output(command, cwd=ROOT).splitlines())
    return Path(next(message["executable"] for message in messages if message.get("executable")))


def install_packages(folder: Path, python: str) -> None:
    """Installs what the Python package and the harness import, in the versions that the tests use."""
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"] + HARNESS_PACKAGES
    platforms = [f"--platform=manylinux{version}_x86_64" for version in ("_2_28", "2014")]
    target = ["--target", str(folder), "--python-version", python, *platforms, "--only-binary=:all:", "--no-compile"]
    pinned = ["--constraint", str(ROOT / "tests/requirements.txt")]
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *target, *pinned, *needed], check=True)
    for tests in list(folder.glob("numpy/**/tests")):
        shutil.rmtree(tests, ignore_errors=True)


def copy_libraries(folder: Path) -> None:
    folder.mkdir()
    listing = subprocess.check_output(["/sbin/ldconfig", "--print-cache"], text=True)
    paths = dict(re.findall(r"(\S+) \(.*x86-64.*\) => (\S+)", listing))
    for name in LIBRARIES:
        shutil.copy(paths[name], folder / name)


def stage(root: Path, kernel_tests: Path, python: str) -> None:
    for source in SOURCES:
        shutil.copytree(ROOT / source, root / source, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(kernel_tests, root / "kernel-tests")
    subprocess.run(["strip", root / "kernel-tests", root / "backend/python/shoal/_native.abi3.so"], check=True)
    (root / "shoal").write_text(COMMAND)
    (root / "shoal").chmod(0o755)
    shutil.copytree(FASHION, root / "fashion", ignore=shutil.ignore_patterns("t10k-*"))
    install_packages(root / "packages", python)
    copy_libraries(root / "libraries")


def make(folder: Path, kernel_tests: Path, python: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    archive = folder / "files.tar.xz"
    with tempfile.TemporaryDirectory() as root:
        stage(Path(root), kernel_tests, python)
        compress = "--use-compress-program=xz --threads=0 --x86 --lzma2"
        subprocess.run(["tar", "--create", compress, "--file", archive, "--directory", root, "."], check=True)
    script = shutil.copy(Path(__file__).with_name("check"), folder)
    size = archive.stat().st_size
    if size >= MAX_BYTES:
        sys.exit(f"The bundle has {size / 1e6:.1f} MB, and must be under {MAX_BYTES / 1e6:.0f}.")
    print(f"The bundle has {size / 1e6:.1f} MB. Copy its folder to the other machine, and there run {script}.")
