"""One pass of a step: it hands the script this replica's shards, and ends with the whole batch's mean gradient."""

import contextlib
import functools
import json
import math
import time
import zlib
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from shoal._loop import gradients
from shoal._loop.advice import Adviser
from shoal._loop.early_push import EarlyPush
from shoal._loop.gradients import Piece, Segment, Term
from shoal._loop.loading import ShardLoader
from shoal._loop.membership import Membership
from shoal._loop.pass_guard import GuardSettings, PassGuard
from shoal._loop.schedule import Schedule
from shoal._loop.seeds import derive_seed, seed_all
from shoal._loop.state import TrainingState
from shoal._native import Round, Task
from shoal.client import Json
from shoal.errors import Mismatch, Unsupported

# A joiner's loss on one of the group's shards may differ from the group's by this much, relatively. The first limit is
# for a joiner with the same arithmetic, and the second for another CPU.
SAME_ARITHMETIC_TOLERANCE = 1e-5
OTHER_ARITHMETIC_TOLERANCE = 2e-2

# The first shard and the end of a node of the tree.
Node = tuple[int, int]


@dataclass
class Training:
    """What all passes of a run work with."""

    state: TrainingState
    membership: Membership
    schedule: Schedule
    loader: ShardLoader
    guard_settings: GuardSettings
    adviser: Adviser
    # This acts on a change of main, and is called only where the script's own code may run.
    notice_main: Callable[[], None]
    # The names that the script has logged.
    metric_names: set[str] = field(default_factory=set)
    # The places within a step of the passes whose shards change a gradient after their first `backward` has made it.
    passes_that_revise: set[int] = field(default_factory=set)


@dataclass
class Shard:
    """What the script has reported of the shard that it is computing."""

    index: int
    rows: int
    # It is None until the script calls `backward`.
    weight: float | None = None
    losses: list[Tensor] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)
    # This is set if the shard's gradients are pushed during its backward pass.
    early_push: EarlyPush | None = None
    # JSON that every replica gets after the pass.
    report: Any = None

    def pushing_early(self, weight: float) -> contextlib.AbstractContextManager[None]:
        """Returns the context in which to backpropagate."""
        return self.early_push.hooks(weight) if self.early_push and weight else contextlib.nullcontext()


class _RoundOver(Exception):
    """The round that asked for these shards no longer needs them."""


class _Revised(Exception):
    """The script has changed a gradient that was pushed already."""


class TrainingPass:
    def __init__(self, training: Training, point: Json, is_careful: bool) -> None:
        self._training = training
        self._membership = training.membership
        self._link = training.membership.link
        self._point = point
        self._step: int = point["step"]
        self._shards = training.schedule.shards
        parameters = training.state.parameters()
        self._trained = {name: each for name, each in parameters.items() if each.requires_grad and each.numel()}
        self._frozen = {name: each for name, each in parameters.items() if not each.requires_grad}
        self.guard = PassGuard(training.state, parameters, training.guard_settings, is_careful)
        self._layout = gradients.Layout([*self._trained.values(), *self.guard.statistics()])
        # A `GradScaler` expects gradients that are not finite now and then.
        self._is_lenient = training.state.scaler is not None

        # The finished pieces, which stay until the commit in case a slice is lost, and each computed shard's note.
        self._pieces: dict[Node, Piece] = {}
        self._notes: dict[int, Json] = {}
        self._has_run_body = False
        self._is_first_task = True
        self._early_push: EarlyPush | None = None
        # The means of a pass that this replica has computed alone, and whether they are finite.
        self._own_means: dict[int, Tensor] | None = None
        self._are_own_means_finite = False
        # The time spent computing before the first task was read.
        self._seconds_ahead = 0.0
        self.shard: Shard | None = None
        # The shard that is being loaded or computed.
        self.shard_index: int | None = None
        self.loss: float | None = None
        self.metrics: dict[str, float] = {}
        # The reports of the shards that made one, in their order.
        self.reports: list[Any] = []
        self.has_only_zero_weights = False
        # The ids of the parameters that the pass has given a gradient.
        self.updated: set[int] = set()

    def batches(self) -> Iterator[Any]:
        self._clear_gradients()
        sizes = " ".join(f"{name}={parameter.numel()}" for name, parameter in self._trained.items())
        shape = {
            "kind": "train",
            "rows": self._training.schedule.step_rows(self._step),
            "values": self._layout.length,
            "layout": f"{zlib.crc32(sizes.encode()):08x}",
        }
        committed = None
        self._membership.report_pass(self._point, shape)
        if self._membership.is_only_member:
            yield from self._compute_ahead()
        if self._membership.await_pass(self._point, shape):
            committed = yield from self._follow_group()
        if committed:
            notes = [json.loads(note) for note in committed.notes]
            if not self._membership.is_rehearsed:
                yield from self._rehearse(notes[0])
            elif not self._has_run_body:
                yield from self._piece((0, 1))
            means, is_finite = self._take_sum(committed, notes)
        else:
            is_finite = yield from self._compute_alone()
            notes = [self._notes[shard] for shard in range(self._shards)]
            means = self._own_means or {}
        if not is_finite and not self._is_lenient:
            raise FloatingPointError(f"the loss or the gradient of step {self._step} is not finite")
        self._commit(means, [note for note in notes if note])

    def restart_shard(self) -> None:
        """Forgets what the script has done in the current shard, so that it can try again."""
        assert self.shard
        self.shard = Shard(self.shard.index, self.shard.rows)
        self._clear_gradients()
        self.guard.restore()
        self._seed_body(self.shard.index)

    def _clear_gradients(self) -> None:
        for parameter in (*self._trained.values(), *self._frozen.values()):
            parameter.grad = None

    def _seed_body(self, shard: int) -> None:
        seed_all(derive_seed(self._training.schedule.seed, "body", self._step, self._point["passes"], shard))

    def _compute_ahead(self) -> Iterator[Any]:
        """Computes the whole pass while the task for it is on its way."""
        started = time.perf_counter()
        self._expect(range(self._shards))
        yield from self._compute_alone()
        self._seconds_ahead = time.perf_counter() - started

    def _follow_group(self) -> Generator[Any, None, Round | None]:
        """Computes tasks until the commit. Returns None if the sum is not coming from the slices."""
        while True:
            message = self._membership.next_in_pass()
            match message["type"]:
                case "task":
                    task = message["attachment"]
                    has_answered = yield from self._answer(task, message["is_alone"], message["pushes_early"])
                    if has_answered and message["answer_commits"]:
                        return None
                case "spare":
                    # The script's code after the pass may use what its body has left, such as `loss`.
                    self._expect(range(1))
                    if not self._has_run_body:
                        self._pieces[0, 1] = yield from self._piece((0, 1))
                case "commit" if not message["is_alone"]:
                    committed: Round = message["attachment"]
                    return committed if self._link.wait_for_sum(committed, self._layout.length) else None
                case _:
                    return None

    def _expect(self, shards: range) -> None:
        # Shards that are taken over from another replica say nothing about the next step.
        if self._is_first_task:
            self._is_first_task = False
            self._training.loader.expect(shards)

    def _answer(self, task: Task, is_alone: bool, pushes_early: bool) -> Generator[Any, None, bool]:
        """Returns False if the task has ended without a result."""
        # A replica that has not rehearsed is given shards only when there is no other to compare it with.
        self._membership.mark_rehearsed()
        started = time.perf_counter() - self._seconds_ahead
        self._seconds_ahead = 0.0
        shards = range(task.pieces[0][0], task.pieces[-1][1])
        self._expect(shards)
        try:
            if is_alone:
                is_finite = yield from self._compute_alone()
            else:
                is_finite = yield from self._push(task, pushes_early)
        except _RoundOver:
            self._link.skip(task)
            return False
        except _Revised:
            self._training.passes_that_revise.add(self._point["passes"])
            self._link.retract(task)
            return False
        if not (is_finite or self._is_lenient):
            self._pieces.clear()
            self._own_means = None
            self._link.report_non_finite(task)
            return False
        notes = [json.dumps(self._notes[shard]).encode() for shard in shards]
        self._link.answer(task, notes, time.perf_counter() - started)
        return True

    def _push(self, task: Task, pushes_early: bool) -> Generator[Any, None, bool]:
        """Returns False at the first piece that is not finite."""
        pushes_early &= self._point["passes"] not in self._training.passes_that_revise
        for node in task.pieces:
            if pushes_early and node == task.pieces[-1] and node not in self._pieces:
                return (yield from self._push_early(task, node))
            piece = self._pieces[node] = yield from self._piece(node, task)
            has_finite_losses = self._is_lenient or self._has_finite_losses(range(*node))
            if not (
                has_finite_losses and self._push_blocks(task, node, self._layout.blocks, self._layout.segments(piece))
            ):
                return False
        return True

    def _push_early(self, task: Task, node: Node) -> Generator[Any, None, bool]:
        """Pushes a piece during its last shard's backward pass. Its parts are kept as they are, and not added up."""
        last = node
        siblings: list[Piece] = []
        while last[1] - last[0] > 1:
            left, last = gradients.halves(*last)
            sibling = self._pieces[left] = yield from self._piece(left, task)
            gradients.spill_if_short(sibling)
            siblings.insert(0, sibling)
        push = functools.partial(self._push_blocks, task, node)
        early_push = self._early_push = EarlyPush(self._layout, list(self._trained.values()), siblings, push)
        try:
            piece = self._pieces[last] = yield from self._piece(last, task)
        finally:
            self._early_push = None
        is_finite = early_push.finish(piece)
        if is_finite is None:
            raise _Revised
        return is_finite and self._has_finite_losses(range(*node))

    def _push_blocks(self, task: Task, node: Node, blocks: range, segments: list[Segment]) -> bool:
        length = self._layout.length
        return self._link.push(task, node, length, (blocks.start, blocks.stop), segments, self._is_lenient)

    def _has_finite_losses(self, shards: range) -> bool:
        return all(math.isfinite(self._notes[shard].get("loss", 0.0)) for shard in shards)

    def _compute_alone(self) -> Generator[Any, None, bool]:
        """Computes whatever shards this replica lacks, and their mean. Returns whether that is finite."""
        if self._own_means is None:
            root = yield from self._piece((0, self._shards))
            self._own_means, is_finite = gradients.divide(root, self._divisors(list(self._notes.values())))
            self._are_own_means_finite = is_finite and self._has_finite_losses(range(self._shards))
        return self._are_own_means_finite

    def _piece(self, node: Node, task: Task | None = None) -> Generator[Any, None, Piece]:
        """Returns the sum over a node, which uses up the finished pieces below it."""
        if node in self._pieces:
            return self._pieces.pop(node)
        if node[1] - node[0] == 1:
            if task and not self._link.is_wanted(task):
                raise _RoundOver
            return (yield from self._compute_shard(node[0]))
        left_node, right_node = gradients.halves(*node)
        left = self._pieces[left_node] = yield from self._piece(left_node, task)
        gradients.spill_if_short(left)
        right = yield from self._piece(right_node, task)
        return gradients.add(self._pieces.pop(left_node), right)

    def _compute_shard(self, index: int) -> Generator[Any, None, Piece]:
        rows = self._training.schedule.shard_size(self._step, index)
        if not rows:
            self._notes[index] = {}
            return {}
        self.shard_index = index
        batch = self._training.loader.load(self._step, index)
        self._seed_body(index)
        self.shard = Shard(index, rows, early_push=self._early_push)
        yield batch
        shard = self.shard
        self.shard = None
        self._has_run_body = True

        piece = self._take_gradients(shard)
        deltas, note = self.guard.end_shard()
        note |= {"rows": rows, "used": hex(sum(1 << slot for slot in piece)), "metrics": shard.metrics}
        if shard.report is not None:
            note["report"] = shard.report
        if shard.weight is not None:
            note["weight"] = shard.weight
        if shard.weight:
            scale = self._training.state.scaler.get_scale() if self._training.state.scaler else 1.0
            note["loss"] = sum(loss.item() for loss in shard.losses) / scale if scale else math.nan
        if index == 0:
            assert self._membership.arithmetic
            note["arithmetic"] = [self._membership.arithmetic.fingerprint, bool(self._membership.arithmetic.adapter)]
        self._notes[index] = note
        self.shard_index = None
        return piece | {len(self._trained) + slot: Term(delta, rows) for slot, delta in enumerate(deltas)}

    def _take_gradients(self, shard: Shard) -> Piece:
        piece = {}
        for slot, (name, parameter) in enumerate(self._trained.items()):
            gradient = parameter.grad
            if gradient is None:
                continue
            if shard.weight is None:
                raise Unsupported(f"{name} got a gradient without step.backward; call that in place of loss.backward()")
            if gradient.is_sparse:
                raise Unsupported(f"{name} has sparse gradients; use sparse=False")
            parameter.grad = None
            if shard.weight:
                piece[slot] = Term(gradient, shard.weight)
        for name, parameter in self._frozen.items():
            if parameter.grad is not None:
                raise Unsupported(f"{name} began to require a gradient inside the pass; set that before the pass")
        return piece

    def _divisors(self, notes: list[Json]) -> list[float]:
        weight = math.fsum(note.get("weight", 0.0) for note in notes)
        rows = sum(note.get("rows", 0) for note in notes)
        return [weight] * len(self._trained) + [rows] * len(self.guard.statistics())

    def _take_sum(self, committed: Round, notes: list[Json]) -> tuple[dict[int, Tensor], bool]:
        used = 0
        for note in filter(None, notes):
            used |= int(note["used"], 16)
        divisors = self._divisors(notes)
        slots = [slot for slot in range(len(divisors)) if used >> slot & 1 or slot >= len(self._trained)]
        spare = next(iter(self._pieces.values()), {})
        self._pieces.clear()
        return self._layout.take_sum(self._link, committed, slots, divisors, spare)

    def _rehearse(self, theirs: Json) -> Iterator[Any]:
        """Checks that this script computes the first shard as the group has. Only then does it get shards."""
        self._pieces[0, 1] = yield from self._piece((0, 1))
        ours = self._notes[0]
        our_loss, their_loss = (note.get("loss", 0.0) for note in (ours, theirs))
        is_same_arithmetic = ours["arithmetic"] == theirs["arithmetic"]
        # Two kinds of device draw different random numbers from one seed.
        is_comparable = is_same_arithmetic or not (ours["arithmetic"][1] or theirs["arithmetic"][1])
        tolerance = SAME_ARITHMETIC_TOLERANCE if is_same_arithmetic else OTHER_ARITHMETIC_TOLERANCE
        if is_comparable and math.isfinite(their_loss) and our_loss != their_loss:
            yield from self._compute_shard(0)
            if self._notes[0].get("loss", 0.0) != our_loss:
                cause = "its script gives two losses for the same shard, as with a generator that Shoal does not seed"
                self._membership.warn(f"the run is not reproducible: {cause}", is_irreproducible=True)
            elif not math.isclose(our_loss, their_loss, rel_tol=tolerance):
                raise Mismatch(
                    f"the script differs from its run: the first shard of step {self._step} has the loss "
                    f"{our_loss:.6g} here, and {their_loss:.6g} in the group; its data, labels or code must be the "
                    "same in every process, which the order of a set or of a folder's files is not"
                )
        self._membership.mark_rehearsed()

    def _commit(self, means: dict[int, Tensor], notes: list[Json]) -> None:
        weighted = [note for note in notes if note.get("weight")]
        trained = len(self._trained)
        if weighted and not any(slot < trained for slot in means) and self._step == 1:
            raise Unsupported("the loss has no gradient for any parameter in state")
        self.guard.commit([means[trained + slot] for slot in range(len(self.guard.statistics()))], notes)
        for slot, parameter in enumerate(self._trained.values()):
            if slot in means:
                gradients.set_gradient(parameter, means.pop(slot))
                self.updated.add(id(parameter))
        if weighted:
            self.loss = sum(note["loss"] * note["weight"] for note in weighted) / sum(n["weight"] for n in weighted)
        self.has_only_zero_weights = not weighted and any("weight" in note for note in notes)
        self.metrics = _mean_metrics(notes)
        self.reports = [note["report"] for note in notes if "report" in note]


def _mean_metrics(notes: list[Json]) -> dict[str, float]:
    """A shard counts with its weight, or with its rows if it has none."""
    sums: dict[str, tuple[float, float]] = {}
    for note in notes:
        weight: float = note["weight" if "weight" in note else "rows"]
        for name, value in note["metrics"].items() if weight else ():
            total, weights = sums.get(name, (0.0, 0.0))
            sums[name] = (total + value * weight, weights + weight)
    return {name: total / weights for name, (total, weights) in sums.items()}
