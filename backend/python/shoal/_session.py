"""One script's requests about its run: creating or finding it, and moving its files."""

import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO

from shoal._local_server import LocalServer
from shoal._native import Link
from shoal.client import ENDED, Client, Json
from shoal.errors import Mismatch, Refused, Unsupported


@contextlib.contextmanager
def suppress_refusal(status: int) -> Iterator[None]:
    """Suppresses a `Refused` that has this HTTP status."""
    try:
        yield
    except Refused as refusal:
        if refusal.status != status:
            raise


@dataclass
class Session:
    """Call `open` first."""

    client: Client
    link: Link
    run: str
    # The server, if this script started it.
    local_server: LocalServer | None
    # Whether another script's own server started this one.
    is_copy: bool
    # The `workers` of a run that this script creates, apart from what its `spec` says.
    default_workers: Json
    # Whether the run had ended before this script found it.
    had_already_ended: bool = False
    # The run's `max_steps`, if that was not a script's choice.
    spec_max_steps: int | None = None
    # The `epochs` that a fork was asked for, which take the place of its script's.
    spec_epochs: int | None = None

    @property
    def restart_hint(self) -> str:
        return f"To train anew, choose another `run` than {self.run!r}, or delete that run."

    def open(self, spec: Json, fork: tuple[str, int | None] | None, params: Json) -> Json:
        """Returns the run, and first creates it if there is none.

        When several scripts start together, one of them creates the run, and the others get a 409 and use it.
        """
        view = None
        with suppress_refusal(404):
            view = self.client.run(self.run)
        if view and not self.local_server:
            self._refuse_colleagues_run(view["owner"])
        if not view:
            # A script gives its `max_steps` together with its model, as it does its other settings.
            spec = {key: value for key, value in spec.items() if key != "max_steps"}
            spec["workers"] = self.default_workers | spec.get("workers", {})
            view = self._create(spec | {"id": self.run, "model": {"type": "external"}}, fork, params)
        if fork:
            self._refuse_other_fork(view["forked_from"] or {}, *fork)
        if view["spec"]["model"]["type"] != "external":
            raise Mismatch(f"the run {self.run} trains one of Shoal's own models, and not a script's")
        if self.local_server:
            # From now on, a named run is kept on disk if the script is interrupted.
            self.local_server.folder.is_kept = self.local_server.folder.is_named
            if view["state"] == "failed":
                view = self.client.resume(self.run)
            if view["step"]:
                print(f"Resuming at step {view['step']}, with the spec that the run began with", file=sys.stderr)
        self.had_already_ended = view["state"] in ENDED
        chosen_keys = {choice["key"] for choice in view["choices"]}
        if "max_steps" not in chosen_keys:
            self.spec_max_steps = view["spec"]["max_steps"]
        if view["forked_from"] and "epochs" not in chosen_keys:
            self.spec_epochs = view["spec"]["epochs"]
        return view

    def _create(self, spec: Json, fork: tuple[str, int | None] | None, params: Json) -> Json:
        try:
            return self.client.fork(*fork, **spec, params=params) if fork else self.client.create(**spec)
        except Refused as refusal:
            if fork and refusal.status == 404:
                advice = "name the server that has it in SHOAL_URL, or with --join of `shoal launch`"
                raise Unsupported(f"fork names the run {fork[0]}, which this server lacks; {advice}") from None
            if refusal.status == 409:
                with suppress_refusal(404):
                    return self.client.run(self.run)
            raise

    def _refuse_other_fork(self, point: Json, parent: str, step: int | None) -> None:
        if point.get("run") == parent:
            if step not in (None, point["step"]):
                problem = f"goes on from step {point['step']} of {parent}, and not from step {step}"
                raise Mismatch(f"the run {self.run} exists, and {problem}; choose another name for yours")
        # A provider may have started the script for a fork of the run that the script's own `fork` has made.
        elif not (point and os.environ.get("SHOAL_RUN")):
            raise Mismatch(f"the run {self.run} exists, and is not a fork of {parent}; choose another name for yours")

    def _refuse_colleagues_run(self, owner: str) -> None:
        # A ticket or a worker's token is meant for another's run, and may not read its own session.
        with suppress_refusal(403):
            token = self.client.request("GET", "session").json()
            if token["access"] == "member" and token["name"] != owner:
                raise Mismatch(f"the run {self.run} belongs to {owner!r}; choose another name for yours")

    def upload_origin(self, content: Iterable[bytes], size: int) -> None:
        """Offers the run its initial state. Only the first offer is accepted."""
        try:
            with suppress_refusal(409):
                headers = {"Content-Length": str(size)}
                self.client.request("PUT", f"runs/{self.run}/origin", content=content, headers=headers)
        except ConnectionError:
            # A server that refuses without reading the body may close the connection before its answer is read.
            if self.client.run(self.run)["total_steps"] is None:
                raise

    def read_origin_header(self) -> Json:
        """Returns the header of the origin's safetensors file."""
        return dict(json.loads(self._read("origin", 8, int.from_bytes(self._read("origin", 0, 8), "little"))))

    def read_checkpoint_header(self, step: int) -> Json:
        """The header follows 12 bytes of magic and version, and 4 with its length."""
        route = f"checkpoints/{step}"
        return dict(json.loads(self._read(route, 16, int.from_bytes(self._read(route, 12, 4), "little"))))

    def _read(self, route: str, start: int, size: int) -> bytes:
        headers = {"Range": f"bytes={start}-{start + size - 1}"}
        return self.client.request("GET", f"runs/{self.run}/{route}", headers=headers).content

    @contextlib.contextmanager
    def download(self, route: str, **query: str) -> Iterator[IO[bytes]]:
        """Yields one of the run's files, as a temporary file that has no name."""
        with tempfile.TemporaryFile() as file:
            self.client.download(f"runs/{self.run}/{route}", file, **query)
            yield file
