"""One run, as a client sees it."""

from __future__ import annotations

import io
import json
import zipfile
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from harness.waiting import PATIENCE, until

if TYPE_CHECKING:
    from harness.server import Server

Json = dict[str, Any]
ENDED = ("completed", "stopped", "failed")


class Run:
    def __init__(self, server: Server, run_id: str) -> None:
        self.server, self.id, self.path = server, run_id, f"/runs/{run_id}"

    def call(self, method: str, route: str, body: Json | None = None, **params: Any) -> Any:
        return self.server.call(method, f"{self.path}/{route}", body, **params)

    def items(self, route: str, **params: Any) -> list[Json]:
        return self.server.items(f"{self.path}/{route}", **params)

    def view(self, **params: Any) -> Json:
        view: Json = self.server.call("GET", self.path, **params)
        return view

    def until(self, holds: Callable[[Json], Any], what: str) -> Json:
        def probe() -> Json | None:
            view = self.view()
            assert holds(view) or view["state"] not in ENDED, f"the run ended before {what}: {view}"
            return view if holds(view) else None

        try:
            return until(probe, what)
        except TimeoutError as error:
            error.add_note(f"{self.view()}\n{self.workers()}")
            raise

    def until_state(self, state: str) -> Json:
        return self.until(lambda view: view["state"] == state, f"the state {state}")

    def until_step(self, step: int) -> Json:
        return self.until(lambda view: view["step"] >= step, f"step {step}")

    def until_size(self, size: int) -> list[Json]:
        """The active workers, once there are this many."""
        return until(lambda: (len(active := self.workers("active")) == size and [active]) or None, f"{size} workers")[0]

    def until_worker(self, worker: int, state: str, reason: str = "") -> Json:
        def probe() -> Json | None:
            found = [each for each in self.workers(state) if each["id"] == worker and reason in (each["reason"] or "")]
            return found[0] if found else None

        try:
            return until(probe, f"worker {worker} to be {state} {reason}")
        except TimeoutError as error:
            error.add_note(str(self.workers()))
            raise

    def workers(self, state: str | None = None) -> list[Json]:
        return [worker for worker in self.items("workers") if state in (None, worker["state"])]

    def servers(self, state: str | None = None) -> list[Json]:
        return [server for server in self.items("param-servers") if state in (None, server["state"])]

    def until_servers(self, count: int, newest: int = 0) -> list[Json]:
        """The active parameter servers, once there are this many and one has an id of `newest` or more."""

        def probe() -> list[Json] | None:
            active = self.servers("active")
            return active if len(active) == count and active[-1]["id"] >= newest else None

        return until(probe, f"{count} parameter servers")

    def advance(self, steps: int, meanwhile: Callable[[], object] = lambda: None) -> None:
        """Takes a paused run this many steps on, and does something while they are under way."""
        goal = self.until_state("paused")["step"] + steps
        self.call("POST", "resume", {"until_step": goal})
        meanwhile()
        self.until(lambda view: view["state"] == "paused" and view["step"] == goal, f"a pause at step {goal}")

    def finish(self, patience: float = PATIENCE) -> Json:
        """Lifts any pause and pace, and checks that the run completes with each step once."""
        self.server.http.put(f"{self.path}/pace", json={"max_steps_per_second": None})
        self.server.http.post(f"{self.path}/resume", json={"until_step": 2**53})
        view = until(lambda: ((view := self.view(wait=5))["state"] in ENDED and view) or None, "the end", 0, patience)
        assert view["state"] == "completed", view
        steps = self.items("steps")
        assert [step["step"] for step in steps] == list(range(1, (view["total_steps"] or view["step"]) + 1))
        assert sum(step["rows"] for step in steps) == view["samples_seen"]
        return view

    def model(self, **params: str) -> bytes:
        return self.server.http.get(f"{self.path}/model.safetensors", params=params).raise_for_status().content

    def folder(self) -> zipfile.ZipFile:
        return zipfile.ZipFile(io.BytesIO(self.server.http.get(f"{self.path}/model.zip").raise_for_status().content))

    def card(self) -> Json:
        card: Json = json.loads(self.folder().read("model.json"))
        return card
