"""A replica's conversation with its run. `backend/protocol/src/replica.rs` defines the messages.

The run's messages are read in order, on the script's own thread. A replica that loses the group in the middle of a step
finishes that step alone, and asks to join again at its end.
"""

import json
import math
import sys
import time
from collections import deque
from dataclasses import dataclass
from typing import Literal

from shoal._loop import transfer
from shoal._loop.environment import Arithmetic
from shoal._loop.state import TrainingState
from shoal._native import Link
from shoal.client import Json
from shoal.errors import Mismatch, RunFailed

# Python runs its signal handlers only between two waits for a message.
SIGNAL_POLL_SECONDS = 0.05
# How long a closed link may take to send what is queued.
CLOSE_SECONDS = 3.0
# A replica remembers this many steps, and validations, for a server that restarts.
MAX_STEPS_KEPT = 4096
MAX_VALIDATIONS_KEPT = 1024
# This stands for any event after which the replica no longer follows the group.
LOST: Json = {"type": "lost"}


@dataclass(frozen=True)
class Departure:
    """Why the link has ended for good."""

    cause: Literal["run_ended", "left", "unreachable", "expelled", "error"]
    reason: str


@dataclass(frozen=True)
class Failure:
    reason: str
    has_diverged: bool


class Membership:
    def __init__(self, link: Link, state: TrainingState, hosts_server: bool) -> None:
        self.link = link
        self._state = state
        self._transfers = transfer.Transfers(link, state)
        self._hosts_server = hosts_server
        # These two are set once the script has reached its loop.
        self._length: Json | None = None
        self.arithmetic: Arithmetic | None = None

        self._is_connected = False
        self._has_asked_to_join = False
        self._is_following = False
        self._is_told_main: bool | None = None
        self.was_main = False
        self.is_rehearsed = False
        self.group_size = 1
        # The step whose state the replica holds, or held when the current step began.
        self.held: int | None = None
        # The header of the state that it was last sent.
        self._received: Json | None = None
        # Whether the loop is over, with the state of its last step.
        self.is_over = False
        self._has_left_loop = False
        self._steps: deque[Json] = deque(maxlen=MAX_STEPS_KEPT)
        self._validations: deque[Json] = deque(maxlen=MAX_VALIDATIONS_KEPT)
        # The warnings of the run that this script has printed.
        self.notices: set[str] = set()
        self.failure: Failure | None = None
        self.departure: Departure | None = None

    @property
    def is_main(self) -> bool:
        """A replica becomes main when it reads so, in its place in the loop, and stops being main at once."""
        return bool(self._is_told_main) and self.link.is_main()

    def _send(self, kind: str, **fields: object) -> None:
        self.link.send(json.dumps({"type": kind, **fields}, allow_nan=False))

    def warn(self, message: str, *, is_irreproducible: bool = False) -> None:
        """Adds a warning to the run, which main then prints."""
        self._send("warn", message=message, is_irreproducible=is_irreproducible)

    def _receive(self, seconds: float = math.inf) -> Json:
        """Returns the next message, once it has been noted. Returns `LOST` after a timeout too."""
        deadline = time.monotonic() + seconds
        while not self.departure:
            if event := self.link.receive(min(seconds, SIGNAL_POLL_SECONDS)):
                return self._note(json.loads(event[0]) | {"attachment": event[1]})
            if time.monotonic() >= deadline:
                break
        return LOST

    def _note(self, message: Json) -> Json:
        match message["type"]:
            case "connected":
                self._is_connected = True
                if self._length is None:
                    self._send("enter", hosts_server=self._hosts_server)
            case "main":
                self._is_told_main = self.was_main = message["is_main"]
            case "notice":
                self.notices.add(message["message"])
                print(f"warning: {message['message']}", file=sys.stderr)
            case "abort" if not self.failure:
                self.failure = Failure(message["reason"], message["has_diverged"])
            case "cut" | "detached":
                if message["type"] == "cut":
                    self._is_connected = False
                    self._is_told_main = False
                self._is_following = self._has_asked_to_join = False
                return LOST
            case "ended":
                self.departure = Departure(message["cause"], message["reason"])
                self._is_following = False
                return LOST
        return message

    def _await(self, *kinds: str) -> Json:
        """Returns the next message of these kinds, or `LOST`. Raises RunFailed if the run is failing."""
        while True:
            message = self._receive()
            if message["type"] == "abort":
                raise RunFailed(message["reason"])
            if message is LOST or message["type"] in kinds:
                return message
            if message["type"] == "task":
                self.link.skip(message["attachment"])

    def enter(self, on_gpu: bool) -> None:
        """Connects, and waits to learn whether this replica is main."""
        self.link.start(on_gpu)
        while self._is_told_main is None and not self.departure:
            self._receive()

    def poll(self, seconds: float) -> None:
        """Notes one message ahead of the loop, if there is one within this time."""
        self._receive(seconds)

    def prepare(self, arithmetic: Arithmetic, length: Json) -> None:
        self.arithmetic = arithmetic
        self._length = length

    def await_step(self) -> int | None:
        """Takes part in transfers until the group takes a step, and returns its number, or None if none follows."""
        while not self.departure:
            if self._is_connected and not self._has_asked_to_join:
                self._ask_to_join()
            message = self._await("connected", "go", "end", "describe", "transfer")
            if message["type"] in ("go", "end"):
                self._transfers.release()
                self._is_following = True
                self.is_over = message["type"] == "end"
                self.group_size = message.get("members", self.group_size)
                return message.get("step")
            self._take_part_in_sync(message)
        return None

    def _ask_to_join(self) -> None:
        assert self.arithmetic, "`prepare` comes first"
        self.link.report_arithmetic(*self.arithmetic)
        oldest = self._steps[0]["step"] if self._steps else math.inf
        self._send(
            "join",
            held=self.held,
            is_over=self.is_over or self._has_left_loop,
            received=self._received,
            outcomes=[*(outcome for outcome in self._validations if outcome["step"] < oldest), *self._steps],
            length=self._length,
            is_rehearsed=self.is_rehearsed,
            hosts_server=self._hosts_server,
            was_main=self.was_main,
        )
        self._has_asked_to_join = True

    def _take_part_in_sync(self, message: Json) -> None:
        match message:
            case {"type": "describe", "audit": audit}:
                self._send("described", audit=audit, index=self._transfers.describe())
            case {"type": "transfer", "id": transfer_id, "message": {"type": "want", "tensors": positions}}:
                self._transfers.donate(transfer_id, positions)
            case {
                "type": "transfer",
                "id": transfer_id,
                "message": {"type": "offer", "header": header, "index": index},
            }:
                self.held = None
                self.is_over = self._has_left_loop = False
                self._steps.clear()
                self._validations.clear()
                if self._transfers.receive(transfer_id, index):
                    self.held = header["position"]["step"]
                    self._received = header

    @property
    def is_only_member(self) -> bool:
        """Whether all shards of this step will fall to this replica."""
        return self.group_size == 1 and self.is_rehearsed

    def report_pass(self, point: Json, shape: Json) -> None:
        """Tells the run that the script has come to a pass. Call `await_pass` next."""
        if self._is_following:
            self._send("pass", point=point, shape=shape)

    def await_pass(self, point: Json, shape: Json) -> bool:
        """Returns False if the replica must compute the pass alone."""
        if not self._is_following:
            return False
        message = self._await("open", "step_ended")
        if message is not LOST and (message["point"], message.get("shape")) != (point, shape):
            raise _other_passes(point, shape, message.get("shape"))
        return message is not LOST

    def next_in_pass(self) -> Json:
        """Returns a `task`, `spare`, the `commit`, or `LOST`."""
        return self._await("task", "spare", "commit")

    def mark_rehearsed(self) -> None:
        if not self.is_rehearsed:
            self.is_rehearsed = True
            self._send("rehearsed")

    def end_step(self, point: Json, outcome: Json | None, is_last: bool) -> None:
        """`outcome` is None if the script has left its loop before it trained in this step."""
        self._has_left_loop = is_last
        if outcome:
            self.held = outcome["step"]
            self._steps.append(outcome)
            if outcome["validation"]:
                self._validations.append(outcome)
        if not self._is_following:
            return
        digest = transfer.digest(self._state, point["step"]) if self.group_size > 1 else None
        self._send("edge", point=point, outcome=outcome, digest=digest, is_last=is_last)
        message = self._await("open", "step_ended")
        if message["type"] == "open":
            self.held = None
            raise _other_passes(point, None, message["shape"])
        if message is not LOST and digest and message["digest"] not in (None, digest):
            self._send("drifted")

    def finish(self) -> None:
        """Says that the script has come to the end of its block, and waits until the run has ended."""
        while not self.departure:
            self._send("finish")
            self._await()
            if not self.departure and self.await_step() is not None:
                raise RuntimeError("the run has gone back to a checkpoint after this script's loop; start it again")

    def resign(self, cause: Json, error: str, traceback: str) -> None:
        """Leaves because of an exception. The only replica that holds the state first hands it to the server."""
        if self.departure or not self._is_connected:
            return
        for line in traceback.splitlines():
            self.link.log(line)
        self._send("resign", cause=cause, error=error, traceback=traceback, held=self.held)
        while (message := self._receive()) is not LOST:
            is_offer = message["type"] == "transfer" and message["message"]["type"] == "offer"
            if self.held is not None and not is_offer:
                self._take_part_in_sync(message)

    def close(self) -> None:
        self.link.close()
        deadline = time.monotonic() + CLOSE_SECONDS
        while not self.departure and time.monotonic() < deadline:
            self._receive(SIGNAL_POLL_SECONDS)


def _other_passes(point: Json, ours: Json | None, theirs: Json | None) -> Mismatch:
    def describe(shape: Json | None) -> str:
        if shape is None:
            return "ends the step"
        if shape["kind"] == "gather":
            return f"gathers {shape['rows']} batches ({shape['layout']})"
        return f"begins a pass over {shape['values']} values (layout {shape['layout']})"

    return Mismatch(
        f"the script's passes differ from main's: after {point['passes']} of them in step {point['step']}, it "
        f"{describe(ours)}, and main {describe(theirs)}; every worker must enter `for batch in step` and call "
        "run.gather in the same order, with the same parameters requiring gradients, whatever run.is_main says"
    )
