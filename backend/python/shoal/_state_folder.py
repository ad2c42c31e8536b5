"""The state folder of a script's own server: locking it, and removing what that server has put in it."""

import contextlib
import fcntl
import itertools
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import IO
from urllib.parse import quote

# Named runs are kept here, below the working directory.
RUNS_ROOT = Path(".shoal")
# The script locks this file. It also marks the folder as a script's.
CONFIG = "script.toml"
LOG = "server.log"
SERVER_LOCK = "shoal.lock"
SCRATCH = "shoal.tmp"
# The script's run is the first run that its server creates.
RUN_FOLDER = "runs/1"
RUN_FILES = ("[0-9]*.checkpoint", "model.json", "first.safetensors", "last.safetensors", "best.safetensors")
DATABASE_FILES = ("shoal.db-stamp", "shoal.db-wal", "shoal.db-shm", "shoal.db")
SERVER_FILES = (*DATABASE_FILES, "ballast", "identity", "shoal.location", "token", LOG, SERVER_LOCK)
SUBFOLDERS = (RUN_FOLDER, "runs", "datasets")


def open_private(path: Path) -> IO[str]:
    """Opens a file for appending. If it is new, only its owner can read it."""
    return open(path, "a", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600))


def try_lock(file: IO[str]) -> bool:
    """Returns False if another process holds the lock, or has removed the file since it was opened."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return os.path.samestat(os.fstat(file.fileno()), os.stat(file.name))
    except (BlockingIOError, FileNotFoundError):
        return False


class StateFolder:
    """A folder that is locked from its creation until `close`. A run without a name gets a temporary folder."""

    def __init__(self, name: str | None) -> None:
        self.is_named = name is not None
        if name is None:
            self.path = Path(tempfile.mkdtemp("shoal")).absolute()
        else:
            self.path = (RUNS_ROOT / quote(name, safe="").replace(".", "%2E")).absolute()
        self.config = self.path / CONFIG
        self.log = self.path / LOG
        # True while the folder has an unfinished run, which the script's next start will resume.
        self.is_kept = self.config.exists()
        if not self.is_kept:
            self._refuse_foreign_folder()
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._config_file = self._lock()

    def _refuse_foreign_folder(self) -> None:
        taken = [name for name in (*SERVER_FILES, *SUBFOLDERS, SCRATCH) if os.path.lexists(self.path / name)]
        if taken:
            raise RuntimeError(
                f"cannot serve: {self.path} holds {taken[0]}, which no script put there; "
                "choose another `run`, or move that folder"
            )

    def _lock(self) -> IO[str]:
        file = open_private(self.config)
        try:
            if try_lock(file):
                return file
            why = f"another script is using {self.path}; to join its run, set SHOAL_URL and SHOAL_TOKEN"
        except OSError as error:
            why = f"{self.path} cannot be locked ({error.strerror}); start the script in a folder on a local disk"
        file.close()
        raise RuntimeError(f"cannot serve: {why}")

    def write_config(self, text: str) -> None:
        self._config_file.truncate(0)
        self._config_file.write(text)
        self._config_file.flush()

    def close(self) -> None:
        """Unlocks the folder, and removes it unless it is kept. Its server must have exited."""
        with self._config_file:
            if self.is_kept:
                return
            with open_private(self.path / SERVER_LOCK) as server_lock:
                if not try_lock(server_lock):
                    self._warn_not_removed("a server is using it")
                    return
                other_work = {*self.path.glob("runs/*"), *self.path.glob("datasets/*")} - {self.path / RUN_FOLDER}
                if other_work:
                    # Their records are in the same database as the script's run.
                    self._warn_not_removed(f"it has other runs or data sets: {self._format_paths(other_work)}")
                    return
                self._remove_own_files()
        # A network file system removes a file only once it is closed.
        for folder in (*(self.path / name for name in SUBFOLDERS), self.path):
            with contextlib.suppress(OSError):
                folder.rmdir()
        if leftovers := {path for path in self.path.rglob("*") if not path.is_dir() or not any(path.iterdir())}:
            self._warn_not_removed(f"the script did not make {self._format_paths(leftovers)}")
        elif self.is_named:
            with contextlib.suppress(OSError):
                self.path.parent.rmdir()

    def _remove_own_files(self) -> None:
        shutil.rmtree(self.path / SCRATCH, ignore_errors=True)
        run_files = [file for pattern in RUN_FILES for file in (self.path / RUN_FOLDER).glob(pattern)]
        # The configuration is removed last, so that a script that is killed here leaves a folder marked as a script's.
        for file in (*run_files, *(self.path / name for name in SERVER_FILES), self.config):
            with contextlib.suppress(OSError):
                file.unlink()

    def _format_paths(self, paths: set[Path]) -> str:
        return ", ".join(sorted(str(path.relative_to(self.path)) for path in paths))

    def _warn_not_removed(self, why: str) -> None:
        print(f"warning: {self.path} is kept, since {why}", file=sys.stderr)


def save_failed_weights(run: str, weights: IO[bytes]) -> Path:
    """Saves a failed run's weights outside its folder, which is about to be removed. It overwrites no file."""
    RUNS_ROOT.mkdir(exist_ok=True)
    for attempt in itertools.count(1):
        path = RUNS_ROOT / (f"{run}.safetensors" if attempt == 1 else f"{run}.{attempt}.safetensors")
        with contextlib.suppress(FileExistsError):
            path.touch(exist_ok=False)
            break
    try:
        with path.open("wb") as file:
            weights.seek(0)
            shutil.copyfileobj(weights, file)
            file.flush()
            os.fsync(file.fileno())
    except BaseException:
        path.unlink()
        raise
    return path
