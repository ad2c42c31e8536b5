"""Reads, controls and waits for one run, through the REST API."""

from __future__ import annotations

import io
import json
import zipfile
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from harness.waiting import TIMEOUT, until

if TYPE_CHECKING:
    from harness.server import Server

Json = dict[str, Any]
ENDED = ("completed", "stopped", "failed")


class Run:
    def __init__(self, server: Server, run_id: str) -> None:
        self.server = server
        self.id = run_id
        self.path = f"/runs/{run_id}"

    def call(self, method: str, route: str, body: Json | None = None, **params: Any) -> Any:
        return self.server.call(method, f"{self.path}/{route}", body, **params)

    def items(self, route: str, **params: Any) -> list[Json]:
        return self.server.items(f"{self.path}/{route}", **params)

    def view(self, **params: Any) -> Json:
        """Returns the run as `GET /runs/{id}` shows it."""
        view: Json = self.server.call("GET", self.path, **params)
        return view

    def until(self, holds: Callable[[Json], Any], what: str) -> Json:
        """Returns the first view of the run for which `holds` is true. Fails at once if the run ends before that."""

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

    def until_world_size(self, size: int) -> list[Json]:
        """Returns the active workers, once there are this many."""
        active: list[Json] = []

        def has_size() -> bool:
            active[:] = self.workers("active")
            return len(active) == size

        until(has_size, f"{size} workers")
        return active

    def until_worker(self, worker: int, state: str, reason: str = "") -> Json:
        """Returns the worker, once it is in this state and its reason contains `reason`."""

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

    def param_servers(self, state: str | None = None) -> list[Json]:
        return [server for server in self.items("param-servers") if state in (None, server["state"])]

    def until_param_servers(self, count: int, newest: int = 0) -> list[Json]:
        """Returns the active parameter servers, once there are this many and one has an id of `newest` or more."""

        def probe() -> list[Json] | None:
            active = self.param_servers("active")
            return active if len(active) == count and active[-1]["id"] >= newest else None

        return until(probe, f"{count} parameter servers")

    def advance(self, steps: int, meanwhile: Callable[[], object] = lambda: None) -> None:
        """Lets a paused run take this many steps, and calls `meanwhile` as soon as it has resumed."""
        goal = self.until_state("paused")["step"] + steps
        self.call("POST", "resume", {"until_step": goal})
        meanwhile()
        self.until(lambda view: view["state"] == "paused" and view["step"] == goal, f"a pause at step {goal}")

    def finish(self, timeout: float = TIMEOUT, stops_early: bool = False) -> Json:
        """Lifts any pause and pace, and checks that the run completes with each step once."""
        self.server.http.put(f"{self.path}/pace", json={"max_steps_per_second": None})
        self.server.http.post(f"{self.path}/resume", json={"until_step": 2**53})

        def ended_view() -> Json | None:
            view = self.view(wait=5)
            return view if view["state"] in ENDED else None

        view = until(ended_view, "the end", 0, timeout)
        assert view["state"] == "completed", view
        steps = self.items("steps")
        last_step = view["step"] if stops_early else view["total_steps"] or view["step"]
        assert [step["step"] for step in steps] == list(range(1, last_step + 1))
        assert sum(step["rows"] for step in steps) == view["samples_seen"]
        return view

    def model(self, **params: str) -> bytes:
        return self.server.http.get(f"{self.path}/model.safetensors", params=params).raise_for_status().content

    def model_zip(self) -> zipfile.ZipFile:
        return zipfile.ZipFile(io.BytesIO(self.server.http.get(f"{self.path}/model.zip").raise_for_status().content))

    def card(self) -> Json:
        """Returns the model's card, which is the `model.json` in its folder."""
        card: Json = json.loads(self.model_zip().read("model.json"))
        return card
