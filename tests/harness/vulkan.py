"""Vulkan adapters that count what they are sent, and fail on request. `vulkan.c` lists the faults."""

import json
import subprocess
from collections.abc import Mapping
from pathlib import Path


class VulkanDrivers:
    def __init__(self, folder: Path) -> None:
        """A process with `environment` sees the adapters that are installed in `folder`, and no other."""
        self.folder = folder
        self.manifests = folder / "manifests"
        self.manifests.mkdir(parents=True)
        self.log = folder / "log"
        self.environment = dict.fromkeys(("VK_DRIVER_FILES", "VK_ICD_FILENAMES"), str(self.manifests))

    def install(self, *adapters: Mapping[str, int]) -> None:
        """Each adapter is a software one, unless its `nvidia_bus` makes it claim to be a card."""
        manifest = json.loads(next(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json")).read_text())
        software = next(Path("/usr/lib").glob("*/libvulkan_lvp.so"))
        for index, adapter in enumerate(adapters):
            library = self.folder / f"driver-{index}.so"
            settings = [f'-DLIBRARY="{software}"', f'-DFOLDER="{self.folder}"', f"-DBUS={adapter.get('nvidia_bus', 0)}"]
            source = Path(__file__).with_suffix(".c")
            subprocess.run(["cc", "-shared", "-fPIC", *settings, "-o", library, source, "-ldl"], check=True)
            manifest["ICD"]["library_path"] = str(library)
            (self.manifests / f"{index}.json").write_text(json.dumps(manifest))

    def start(self, fault: str) -> None:
        (self.folder / fault).touch()

    def _logged(self) -> list[list[int]]:
        return [list(map(int, line.split())) for line in self.log.read_text().splitlines()]

    def submissions(self) -> list[int]:
        """Returns how many bytes each submission so far has moved between the host and the GPU."""
        return [size for _, size in self._logged()]

    def buses_in_use(self) -> set[int]:
        return {bus for bus, _ in self._logged()}
