"""A real Ray that is full, and gives up on a waiting job after seconds and not minutes."""

import tempfile
from pathlib import Path

import httpx
import pytest

from harness.config import providers_config
from harness.engines import Ray, isolated
from harness.waiting import until

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def ray():
    with (
        isolated(),
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("RAY_JOB_START_TIMEOUT_SECONDS", "8")
        with Ray(Path(folder)).running() as engine:
            yield engine


def test_a_job_that_ray_gives_up_on_is_queued_again_until_the_queue_timeout(ray, start_server):
    whole = ray.table | {"cpus": 6}
    server = start_server(providers_config(pool=whole, short_timeout=whole | {"queue_timeout": "15s"}))
    first = server.train(1, "pool", pause_at_step=1)
    first.until_world_size(1)
    queued = server.train(1, "pool", epochs=1)
    timing_out = server.train(1, "short_timeout")
    assert "(queue_timeout)" in timing_out.until_worker(1, "failed")["reason"]
    assert [worker["state"] for worker in queued.workers()] == ["pending"]

    timing_out.call("POST", "stop")
    first.call("POST", "stop")
    queued.finish()
    assert queued.workers()[0]["stats"]["samples_processed"] > 0


def test_shoal_deletes_its_own_ended_jobs_and_no_others(ray, start_server):
    others = {"submission_id": "someone-elses", "entrypoint": "true", "metadata": {"description": ""}}
    httpx.post(f"{Ray.address}/api/jobs/", json=others, headers=Ray.headers).raise_for_status()
    run = start_server(providers_config(pool=ray.table)).train(1, "pool", epochs=1)
    run.finish()

    def names():
        return [job["submission_id"] or "" for job in ray.jobs()]

    assert any(run.id in name for name in names())
    until(lambda: not any(run.id in name for name in names()), "the run's job to be deleted", 0.5)
    assert "someone-elses" in names()
