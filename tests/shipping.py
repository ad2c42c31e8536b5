"""Installs the archive, the wheel and the last commit outside the checkout, and tries each."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import httpx

from harness.scripts import EXAMPLES
from harness.server import ROOT
from harness.waiting import until


def empty_environment(folder: Path) -> dict[str, str]:
    """Returns an environment with no program on its PATH."""
    return {"PATH": str(folder / "nothing"), "HOME": str(folder)}


def check_demo(shoal: Path, folder: Path) -> None:
    command: list[str | Path] = [shoal, "demo", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(
        command, cwd=folder, env=empty_environment(folder), stdout=subprocess.PIPE, text=True
    ) as demo:
        try:
            assert demo.stdout
            link = re.search(r"(http://\S+)/#(\S+)\?token=(\S+)", demo.stdout.readline())
            assert link
            url, run, token = link.groups()
            with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}, trust_env=False) as http:
                assert "<script" in http.get("/").text
                http.post(f"/api/v1{run}/workers", json={"provider": "process"}).raise_for_status()
                steps = f"/api/v1{run}/steps?order=newest&limit=1"
                until(lambda: any(step["world_size"] == 3 for step in http.get(steps).json()["items"]), "3 workers")
        finally:
            demo.terminate()
    assert demo.returncode == 0


def check_package(requirement: str, folder: Path) -> None:
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    # What does not depend on the clone's path is compiled already.
    building = os.environ | {"CARGO_TARGET_DIR": str(ROOT / "target")}
    install: list[str | Path] = [folder / "bin/pip", "install", "--quiet", requirement, "torch"]
    subprocess.run(install, cwd=folder, env=building, check=True)
    check_demo(folder / "bin/shoal", folder)
    example = shutil.copy(EXAMPLES / "gpt.py", folder)
    command: list[str | Path] = [folder / "bin/shoal", "launch", "--workers=2", example, "--epochs=1"]
    assert "completed" in subprocess.check_output(command, cwd=folder, env=empty_environment(folder), text=True)


def main() -> None:
    archive, wheel = (max((ROOT / "dist").glob(kind), key=os.path.getmtime) for kind in ("*.tar.gz", "*.whl"))
    with tempfile.TemporaryDirectory() as folder, tarfile.open(archive) as files:
        files.extractall(folder, filter="data")
        check_demo(next(Path(folder).glob("*/shoal")), Path(folder))
    print(f"{archive.name} runs the demo", flush=True)
    for source in (wheel.as_uri(), f"git+{ROOT.as_uri()}"):
        with tempfile.TemporaryDirectory() as folder:
            check_package(source, Path(folder))
        print(f"{source} runs the demo and an example", flush=True)


if __name__ == "__main__":
    main()
