"""`join`, and the `Run` that its block works with."""

import contextlib
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import TracebackType
from typing import Any, Self

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from shoal import _launcher_link
from shoal._connection import connect
from shoal._loop import fork, options, origin
from shoal._loop.advice import Adviser
from shoal._loop.environment import describe_arithmetic, training_environment
from shoal._loop.gather import Gathering
from shoal._loop.leaving import Leaving
from shoal._loop.loading import BatchSource, Collate, ShardLoader
from shoal._loop.membership import Membership
from shoal._loop.options import Fork, JoinOptions, Monitor, check_counts
from shoal._loop.pass_guard import GuardSettings
from shoal._loop.schedule import BatchSchedule, Schedule
from shoal._loop.state import TrainingState
from shoal._loop.step import Step
from shoal._loop.step_progress import StepProgress
from shoal._loop.training_pass import Training
from shoal._result import Result
from shoal.client import Json
from shoal.errors import Mismatch, RunFailed, Unsupported

DEFAULT_BATCH_SIZE = 128
DEFAULT_SHARDS = 8
# A longer traceback loses its beginning on the way to the server.
MAX_TRACEBACK_CHARS = 8000


def join(
    run: str | None = None,
    state: Mapping[str, Any] | None = None,
    *,
    params: Mapping[str, Any] | None = None,
    seed: int = 0,
    threads: int = 1,
    workers: int = 1,
    listen: str = "127.0.0.1:0",
    spec: Json | None = None,
    monitor: Monitor | None = None,
    on_main: Callable[[], object] | None = None,
    average_buffers: Sequence[str] = (),
    fork: Fork | None = None,
) -> "Run":
    """Returns a context manager that creates the run or joins it, and whose block has the script's training loop.

    `state` names all that a joiner must be given: objects with `state_dict` and `load_state_dict`, and dicts of plain
    values. `params` are settings to show. `monitor` is the validation metric that picks the best weights. `on_main` is
    called when this worker first becomes main. `spec` has further keys for a run that this call creates, and
    `fork` names a run whose checkpoint that one goes on from. Without SHOAL_URL, the call starts a server on `listen`,
    and `workers - 1` copies of the script.
    """
    checked = JoinOptions(
        run=run,
        seed=seed,
        threads=threads,
        workers=workers,
        listen=listen,
        spec=dict(spec or {}),
        params=options.checked_params(params),
        monitor=options.checked_monitor(monitor),
        on_main=on_main,
        fork=options.checked_fork(fork),
        average_buffers=(average_buffers,) if isinstance(average_buffers, str) else tuple(average_buffers),
    )
    return Run(TrainingState(state or {}), checked)


class Steps:
    """The steps of a run that this worker takes part in. Its length is that of the whole run."""

    def __init__(self, steps: Iterator[Step], length: int) -> None:
        self._steps: Iterator[Step] | None = steps
        self._length = length

    def __iter__(self) -> Iterator[Step]:
        # The loop alone must hold the generator, so that a `break` closes it.
        steps = self._steps
        self._steps = None
        if steps is None:
            raise Unsupported("a run has one loop over its steps, which goes through all of its epochs")
        return steps

    def __len__(self) -> int:
        return self._length


class Run:
    """A script's part in a run. `result` is set when the block has ended."""

    def __init__(self, state: TrainingState, join_options: JoinOptions) -> None:
        self.result: Result | None = None
        self._state = state
        self._options = join_options
        self._on_main = join_options.on_main
        self._training: Training | None = None
        self._fork_settings: fork.ForkSettings | None = None
        self._device: torch.device | None = None
        # The step that the script is in, or was in when it left its loop.
        self._step: StepProgress | None = None
        self._is_in_loop = False

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            stack.enter_context(training_environment(self._options.threads))
            device = self._options.device or self._state.device()
            self._session = stack.enter_context(connect(self._options, device.index if device.type == "cuda" else None))
            self._membership = Membership(self._session.link, self._state, self._session.local_server is not None)
            self._leaving = Leaving(self._session, self._membership, self._state)
            # The run as the API showed it when the script found it.
            self.view: Json = self._session.open(self._options.spec, self._options.fork, self._options.params)
            _launcher_link.report_run(self._session.run)
            if not self._session.had_already_ended:
                stack.callback(self._membership.close)
                self._membership.enter(on_gpu=device.type != "cpu")
            self._notice_main()
            stack.callback(register_optimizer_step_pre_hook(self._before_optimizer_step).remove)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: TracebackType | None) -> None:
        with self._stack:
            if error:
                self._abandon(error)
                return
            try:
                self._finish()
            except BaseException as late_error:
                self._abandon(late_error)
                raise

    @property
    def is_main(self) -> bool:
        """Whether this is the one worker that should save files and log elsewhere, during the block and after it."""
        if self.result:
            return self.result.is_main
        self._end_left_loop()
        return self._membership.is_main or self._leaving.is_last_main

    def steps(
        self,
        data: Any,
        *,
        batch_size: int | None = None,
        shards: int = DEFAULT_SHARDS,
        epochs: int | None = None,
        max_steps: int | None = None,
        collate_fn: Collate | None = None,
        drop_last: bool = False,
        shuffle: bool = True,
        sampler: Any = None,
        batch_sampler: Any = None,
        num_workers: int = 0,
        device: str | torch.device | None = None,
    ) -> Steps:
        """Returns the run's steps, from the one that the group takes next. Call it once.

        `batch_size` is the whole batch, which is cut into `shards`. The run ends after `epochs` or `max_steps`, or
        after one epoch if neither is given. Each batch is moved to `device`. With a `batch_sampler`, each of its
        batches is a shard. The other arguments are `DataLoader`'s.
        """
        if self._training:
            raise Unsupported("run.steps was called twice; call it once with epochs=N, and test step.ends_epoch")
        max_steps = self._options.spec.get("max_steps") if max_steps is None else max_steps
        counts = {"batch_size": batch_size, "epochs": epochs, "max_steps": max_steps}
        check_counts(shards=shards, **{name: count for name, count in counts.items() if count is not None})
        check_counts(0, num_workers=num_workers)
        self._device = None if device is None else options.checked_device(device)
        source = BatchSource("the training set", data, collate_fn)
        if sampler is None and not shuffle:
            sampler = range(source.row_count)
        seed = self._options.seed
        if batch_sampler is None:
            rows = batch_size or DEFAULT_BATCH_SIZE
            schedule = Schedule(
                source.row_count, batch_size=rows, shards=shards, seed=seed, drop_last=drop_last, sampler=sampler
            )
        elif batch_size or drop_last or sampler is not None:
            raise Unsupported(
                "batch_sampler makes the batches, so leave out batch_size, drop_last, shuffle and sampler"
            )
        else:
            schedule = BatchSchedule(source.row_count, batch_sampler, shards=shards, seed=seed)
        schedule.set_length(epochs, max_steps or self._session.spec_max_steps)
        if self.view["forked_from"]:
            fork.set_length(schedule, self._session, self.view, self._options.has_fixed_length)
        # The loader's processes start before this one reads a row, so that they share no file that a row opens.
        loader = ShardLoader(source, schedule, num_workers, self._device)
        self._stack.callback(loader.close)
        monitor = self._options.monitor
        adviser = Adviser(self._membership, schedule, monitor["metric"] if monitor else None)
        guard_settings = GuardSettings(self._options.average_buffers)
        self._training = Training(
            self._state, self._membership, schedule, loader, guard_settings, adviser, self._notice_main
        )

        settings = origin.supply_or_check(self._session, self._membership, self._state, self._options, source, schedule)
        if point := self.view["forked_from"]:
            self._fork_settings = fork.ForkSettings(self._state, self._options.facts, settings, point["step"] + 1)
        if not self._session.had_already_ended:
            length = {"epochs": schedule.epochs, "max_steps": schedule.max_steps}
            self._membership.prepare(describe_arithmetic(self._state.device()), length)
            adviser.check_state(self._state)
        return Steps(self._take_steps(self._training), schedule.total_steps)

    def _take_steps(self, training: Training) -> Iterator[Step]:
        self._is_in_loop = True
        is_first = True
        try:
            with self._leaving.signals.installed():
                while not self._session.had_already_ended and (number := self._membership.await_step()) is not None:
                    if self._fork_settings:
                        self._fork_settings.before_step(number)
                    self._step = StepProgress(number, training, is_first)
                    is_first = False
                    self._step.resume_outside()
                    yield Step(self._step)
                    self._end_step(has_left_loop=False)
        finally:
            self._is_in_loop = False
        self._after_loop()

    def _end_step(self, has_left_loop: bool) -> None:
        assert self._step
        outcome = self._step.end(has_left_loop)
        point = self._step.point
        self._step = None
        self._membership.end_step(point, outcome, has_left_loop)

    def _end_left_loop(self) -> None:
        """Tells the run of a `break`. An exception closes the loop too, so this waits until the script goes on."""
        if self._step and not self._is_in_loop and not self._step.open_pass and sys.exception() is None:
            self._leave_loop()

    def _leave_loop(self) -> None:
        self._end_step(has_left_loop=True)
        if self._membership.await_step() is not None:
            self._membership.held = None
            raise Mismatch("this script left its loop, and main went on; every worker must `break` in the same step")
        self._after_loop()

    def _after_loop(self) -> None:
        if self._session.had_already_ended or self._membership.departure:
            self._leaving.settle()
        self._notice_main()

    def gather(
        self,
        data: Any,
        function: Callable[[Any], Any],
        batch_size: int | None = None,
        collate_fn: Collate | None = None,
    ) -> Any:
        """Returns `function(batch)` for all rows of `data`, joined in their order, without gradients and in eval mode.

        Inside a step the workers share the batches, so each must make the call. `batch_size` defaults to a shard's.
        """
        self._end_left_loop()
        schedule = self._training.schedule if self._training else None
        shards = schedule.shards if schedule else DEFAULT_SHARDS
        if batch_size is None:
            batch_size = -(-(schedule.batch_size if schedule else DEFAULT_BATCH_SIZE) // shards)
        check_counts(batch_size=batch_size)
        source = BatchSource("gather's data", data, collate_fn)
        gathering = Gathering(source, function, batch_size, shards, self._options.seed, self._device)
        if not self._step:
            return gathering.run(self._state, self._membership, next_point=lambda: None)
        self._step.check_between_passes()
        results = gathering.run(self._state, self._membership, self._step.next_gather_point)
        self._step.gathered_rows = source.row_count
        self._step.resume_outside()
        return results

    def _before_optimizer_step(self, optimizer: Any, *_arguments: object) -> None:
        if self._step and self._is_in_loop:
            self._step.check_optimizer_step(optimizer)

    def _notice_main(self) -> None:
        is_main = self._membership.is_main or self._leaving.is_last_main
        # A worker that has lost its server may be main again, and its errors must be seen meanwhile.
        if not self._session.had_already_ended:
            _launcher_link.show_output(is_main or self._membership.was_main)
        if is_main and (on_main := self._on_main):
            self._on_main = None
            on_main()

    def _finish(self) -> None:
        if not self._training:
            raise Unsupported("the block has ended without a loop over run.steps(...), so nothing was trained")
        if self._step:
            self._leave_loop()
        if not (self._session.had_already_ended or self._membership.departure or self._membership.is_over):
            raise Unsupported("the block has ended before its loop over run.steps(...) began")
        if not self._session.had_already_ended:
            self._membership.finish()
        result = self._leaving.collect_result(self._options.keep)
        self._notice_main()
        self.result = result

    def _abandon(self, error: BaseException) -> None:
        """Leaves the run because of an exception. Raises RunFailed in its place if the run fails because of it."""
        membership = self._membership
        if self._step and not self._step.undo():
            membership.held = None
        # A second Ctrl-C must not wait for anything.
        if not (isinstance(error, KeyboardInterrupt) and self._leaving.signals.received):
            summary = "".join(traceback.format_exception_only(error)).strip()
            details = "".join(traceback.format_exception(error))[-MAX_TRACEBACK_CHARS:].rstrip()
            membership.resign(self._resignation_cause(error), summary, details)
        self._step = None
        if (
            membership.failure
            and not isinstance(error, RunFailed | Unsupported | Mismatch)
            and isinstance(error, Exception)
        ):
            failure = RunFailed(membership.failure.reason)
            self._leaving.explain(failure)
            raise failure from None
        self._leaving.explain(error)

    def _resignation_cause(self, error: BaseException) -> Json:
        if isinstance(error, Mismatch):
            return {"type": "mismatch"}
        if not self._step or isinstance(error, RunFailed) or not isinstance(error, Exception):
            return {"type": "interrupted"}
        # Nobody else could try again if this replica is alone, or takes the server with it.
        is_last_chance = self._membership.group_size == 1 or self._session.local_server is not None
        return {
            "type": "raised",
            "point": self._step.point,
            "shard": self._step.open_pass.shard_index if self._step.open_pass else None,
            "is_repeat": self._options.repeats_shards and is_last_chance,
        }
