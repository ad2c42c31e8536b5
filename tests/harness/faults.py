"""Injects system faults that a test cannot cause for real. `faults.c` lists them, and fakes them in one process."""

import subprocess
from pathlib import Path


class Faults:
    def __init__(self, folder: Path, state: Path) -> None:
        """Builds the library in `folder`. A process gets it through `environment`. A quota applies to `state`."""
        self.folder = folder
        folder.mkdir(parents=True)
        library = folder / "faults.so"
        source = Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
        self.environment = {"LD_PRELOAD": str(library), "FAULTS": str(folder), "FAULTS_FOLDER": str(state.resolve())}

    def start(self, fault: str, number: int = 0) -> None:
        """Switches a fault on. The rename keeps the process from reading a file that is half written."""
        (self.folder / "next").write_text(str(number))
        (self.folder / "next").rename(self.folder / fault)

    def end(self, fault: str) -> None:
        (self.folder / fault).unlink()
