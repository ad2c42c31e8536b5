"""Rate schedules, clipping, and linear scaling."""

import math
import os
import signal

import numpy as np
import pytest
from safetensors.numpy import load

from harness.standard import ROWS, final_outcome

WARM_UP = [0.01 * (step + 1) / 5 for step in range(5)]


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ({"type": "warmup", "warmup_steps": 5}, WARM_UP + [0.01] * 21),
        ({"type": "step", "step_size": 10}, [0.01] * 10 + [0.001] * 10 + [0.0001] * 6),
        (
            {"type": "cosine", "warmup_steps": 5, "eta_min": 0.002},
            WARM_UP + [0.002 + 0.004 * (1 + math.cos(math.pi * step / 21)) for step in range(21)],
        ),
    ],
)
def test_steps_show_the_scheduled_rate(server, schedule, expected):
    run = server.train(optimizer={"lr": 0.01, "schedule": schedule}, epochs=2)
    run.finish()
    assert [step["lr"] for step in run.items("steps")] == pytest.approx(expected)


def test_the_update_uses_the_scheduled_rate_and_the_clipped_gradient(server):
    def first_update(**optimizer):
        run = server.train(optimizer={"type": "sgd", "lr": 1} | optimizer, pause_at_step=0, max_steps=1)
        before = load(run.model())
        run.finish()
        return math.hypot(*(np.linalg.norm(after - before[name]) for name, after in load(run.model()).items()))

    norm = first_update()
    assert first_update(clip_norm=2 * norm) == norm
    assert first_update(clip_norm=norm / 3) == pytest.approx(norm / 3, rel=1e-4)
    assert first_update(schedule={"type": "warmup", "warmup_steps": 4}) == pytest.approx(norm / 4, rel=1e-4)


def test_a_join_a_kill_and_a_crash_during_warm_up_leave_the_rates_and_the_clipped_weights(server):
    optimizer = {"type": "adam", "clip_norm": 0.3, "schedule": {"type": "cosine", "warmup_steps": 200}}
    baseline = final_outcome(server.train(1, optimizer=optimizer, epochs=20))
    run = server.train(1, "process", optimizer=optimizer, epochs=20, pause_at_step=10)
    run.advance(30, lambda: run.call("PUT", "scale", {"workers": 3}))
    victim = run.until_world_size(3)[0]
    run.advance(30, lambda: os.kill(victim["pid"], signal.SIGKILL))
    server.stop(signal.SIGKILL)
    server.start()
    assert final_outcome(run) == baseline and baseline["view"]["reproducible"]


def test_linear_scaling_from_1_to_4_to_2_scales_the_batch_and_ramps_the_rate(server):
    scaling = {"type": "linear", "reference_workers": 1, "warmup_steps": 6}
    run = server.train(1, scaling=scaling, batch_size=5, optimizer={"lr": 0.01}, epochs=3, pause_at_step=2)
    view = run.view()
    assert (view["total_steps"], view["reproducible"]) == (None, False) and "linear `scaling`" in view["warnings"][0]
    for size in (4, 2):
        run.until_state("paused")
        run.call("PUT", "scale", {"workers": size})
        run.until_world_size(size)
        last = run.items("snapshots")[-1]
        assert (last["scaled_lr"], last["averaging_factor"]) == (0.01 * size, 1 / size)
        assert [(share["start"], share["end"]) for share in last["shard_assignment"]] == [
            (i, i + 1) for i in range(size)
        ]
        run.advance(3)
        # The ramp is half done, and goes on from the checkpoint.
        server.stop()
        server.start()
        run.until_world_size(size)
        run.advance(5)

    assert run.finish()["samples_seen"] == 3 * ROWS
    steps = run.items("steps")[:18]
    assert [step["rows"] for step in steps] == [5] * 2 + [20] * 8 + [10] * 8
    up = np.linspace(0.01, 0.04, 7)[1:]
    down = np.linspace(0.04, 0.02, 7)[1:]
    assert [step["lr"] for step in steps] == pytest.approx([0.01, 0.01, *up, 0.04, 0.04, *down, 0.02, 0.02])
