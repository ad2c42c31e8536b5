"""Finds an environment in which Vulkan sees a real GPU. A container often has NVIDIA's driver, but no loader."""

import ctypes
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from harness.run import Json
from harness.server import Server, binary

# The loader, and the libraries that NVIDIA's Vulkan driver opens.
LIBRARIES = (
    *("libvulkan.so.1", "libEGL.so.1", "libGLdispatch.so.0", "libX11.so.6", "libXext.so.6", "libxcb.so.1"),
    *("libXau.so.6", "libXdmcp.so.6", "libbsd.so.0", "libmd.so.0"),
)
NVIDIA_LIBRARY_FOLDERS = ("/usr/local/nvidia/lib64", "/usr/local/nvidia/lib")


def is_installed(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def write_manifest(file: Path, **driver: str) -> str:
    file.write_text(json.dumps({"file_format_version": "1.0.0", "ICD": driver}))
    return str(file)


def environments(folder: Path, bundled: Path | None) -> Iterator[dict[str, str]]:
    """Yields the variables to try. They supply missing libraries, and then a manifest for the driver too."""
    for name in LIBRARIES:
        if bundled and not is_installed(name):
            (folder / name).symlink_to(bundled / name)
    search_path = [str(folder), os.environ.get("LD_LIBRARY_PATH", ""), *NVIDIA_LIBRARY_FOLDERS]
    with_libraries = {"LD_LIBRARY_PATH": ":".join(filter(None, search_path))}
    yield with_libraries
    egl = write_manifest(folder / "egl.json", library_path="libEGL_nvidia.so.0")
    for library in ("libGLX_nvidia.so.0", "libEGL_nvidia.so.0"):
        manifest = write_manifest(folder / f"{library}.json", library_path=library, api_version="1.3.0")
        yield with_libraries | {"VK_DRIVER_FILES": manifest, "__EGL_VENDOR_LIBRARY_FILENAMES": egl}


def adapters(folder: Path, environment: dict[str, str]) -> list[Json]:
    server = Server(folder, program=binary("release"))
    server.environment = environment
    with server:
        found: list[Json] = server.call("GET", "/hardware")["gpus"]
    return found


def main(folder: Path, bundled: Path | None) -> None:
    """Writes the first environment with a real GPU, or else the first of all, to `environment.json` in `folder`."""
    for index, environment in enumerate(environments(folder, bundled)):
        found = adapters(folder / "server", environment)
        print(f"With {environment}, the adapters are {found}.", flush=True)
        has_card = any(not adapter["software"] for adapter in found)
        if has_card or index == 0:
            (folder / "environment.json").write_text(json.dumps(environment))
        if has_card:
            return
    raise SystemExit("Vulkan finds no real GPU, so the other checks use a software driver if there is one.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]) if sys.argv[2:] else None)
