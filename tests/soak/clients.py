"""Clients that send commands during a fault, and afterwards check that every accepted command is in force."""

import contextlib
import random
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx

from harness.run import Json, Run
from harness.waiting import TIMEOUT, until

PAUSED = "it was paused on request"


class CommandClient:
    """A client that changes one setting. No other client changes it, so this one knows which values it may have."""

    def __init__(self, run: Run, seed: int) -> None:
        self.run = run
        self.random = random.Random(seed)
        server = run.server
        self.http = httpx.Client(
            base_url=server.http.base_url, headers=server.headers, timeout=TIMEOUT, trust_env=False
        )
        self.accepted = 0
        # The last accepted value, and those of later commands whose outcome is not known.
        self.possible: list[Any] = []

    def send(self, method: str, route: str, body: Json | None = None) -> httpx.Response | None:
        """Returns the response if the command was accepted, and otherwise None."""
        try:
            answer = self.http.request(method, f"{self.run.path}/{route}", json=body)
        except httpx.TransportError:
            return None
        assert answer.is_success or answer.status_code in (409, 503, 507), answer.text
        self.accepted += answer.is_success
        return answer if answer.is_success else None

    def set(self, value: Any, method: str, route: str, body: Json | None = None) -> None:
        """Sends a command that gives the setting this value, and notes the values that are now possible."""
        if self.send(method, route, body):
            self.possible = [value]
        elif self.possible:
            self.possible.append(value)

    def send_command(self, step_limit: int) -> None:
        """Sends one command, which keeps the run within a few steps of `step_limit`."""
        raise NotImplementedError

    def observe(self) -> Any:
        """Returns the setting's value on the server."""
        raise NotImplementedError

    def check(self) -> None:
        if self.possible:
            until(lambda: self.observe() in self.possible, f"{type(self).__name__} to see one of {self.possible}")
        self.possible = []


class Pacer(CommandClient):
    def send_command(self, step_limit: int) -> None:
        pace = self.random.randrange(400, 4000)
        self.set(pace, "PUT", "pace", {"max_steps_per_second": pace})

    def observe(self) -> Any:
        return self.run.view()["max_steps_per_second"]


class Pauser(CommandClient):
    def send_command(self, step_limit: int) -> None:
        step = step_limit + self.random.randrange(30)
        if self.random.random() < 0.5:
            self.set(PAUSED, "POST", "pause")
        else:
            self.set(step, "POST", "resume", {"until_step": step})

    def observe(self) -> Any:
        view = self.run.view()
        return PAUSED if (view["reason"] or "").startswith(PAUSED) else view["pause_at_step"]


class Scaler(CommandClient):
    """Resizes a second run, whose workers get no faults, so that only these commands change its size."""

    def send_command(self, step_limit: int) -> None:
        workers = self.random.randint(1, 4)
        self.set(workers, "PUT", "scale", {"workers": workers})

    def observe(self) -> Any:
        view = self.run.view()
        newest = self.run.call("GET", "workers", order="newest", limit=8)["items"]
        return None if any(worker["state"] in ("pending", "leaving") for worker in newest) else view["world_size"]


class Checkpointer(CommandClient):
    def send_command(self, step_limit: int) -> None:
        if answer := self.send("POST", "checkpoints"):
            self.possible = [answer.json()["step"]]

    def check(self) -> None:
        assert all(self.run.items("checkpoints")[-1]["step"] >= step for step in self.possible)


class Sharer(CommandClient):
    def __init__(self, run: Run, seed: int) -> None:
        super().__init__(run, seed)
        self.open: list[Json] = []
        self.revoked: list[Json] = []

    def send_command(self, step_limit: int) -> None:
        if len(self.open) > 3:
            share = self.open.pop(0)
            if self.send("DELETE", f"shares/{share['id']}"):
                self.revoked.append(share)
        elif answer := self.send("POST", "shares"):
            self.open.append(answer.json())

    def check(self) -> None:
        for shares, status in ((self.open, 200), (self.revoked, 401)):
            for share in shares:
                headers = {"Authorization": f"Bearer {share['token']}"}
                assert self.run.server.http.get(self.run.path, headers=headers).status_code == status
        self.revoked = []


@contextlib.contextmanager
def sending_commands(clients: list[CommandClient], step_limit: int) -> Iterator[None]:
    """The clients send commands for as long as the block lasts."""
    is_over = threading.Event()

    def keep_sending(client: CommandClient) -> None:
        client.send_command(step_limit)
        while not is_over.wait(client.random.uniform(0, 0.1)):
            client.send_command(step_limit)

    with ThreadPoolExecutor(len(clients)) as pool:
        tasks = [pool.submit(keep_sending, client) for client in clients]
        try:
            yield
        finally:
            is_over.set()
    for task in tasks:
        task.result()
