"""A worker's cache of data sets: what it removes, and how it resumes a download."""

import contextlib
import os
import re
import select
import socket
import threading

import pytest

from harness.commands import without_flock
from harness.data import blobs_csv
from harness.forwarder import Forwarder
from harness.standard import final_outcome
from harness.waiting import TIMEOUT, until

CUT_AFTER = 9000


class CuttingForwarder(Forwarder):
    """Passes on only the start of each download, and then closes it, or stalls if `stall` is set."""

    def __init__(self, target, stall=False, drop_range=False):
        super().__init__(target)
        self.stall = stall
        self.drop_range = drop_range
        # This has the offset at which each download was asked to start.
        self.starts = []
        self.ended = threading.Event()

    def __exit__(self, *error):
        self.ended.set()
        super().__exit__(*error)

    def _serve(self, client):
        with contextlib.suppress(OSError):
            if b"/file " not in client.recv(1 << 16, socket.MSG_PEEK):
                return super()._serve(client)
            with client, socket.create_connection(self.target) as upstream:
                head = client.recv(1 << 16)
                start = re.search(rb"(?i)range: bytes=(\d+)-\r\n", head)
                self.starts.append(int(start[1]) if start else 0)
                if start and self.drop_range:
                    upstream.sendall(head.replace(start[0], b""))
                    return self._copy(upstream, client, [])
                upstream.sendall(head)
                left = CUT_AFTER
                while (
                    left
                    and select.select([upstream, client], [], [])[0] == [upstream]
                    and (chunk := upstream.recv(left))
                ):
                    client.sendall(chunk)
                    left -= len(chunk)
                if self.stall and len(self.starts) == 1:
                    self.ended.wait()


def short_run(server, seed, **changes):
    return server.train(1, "manual", dataset=server.upload(blobs_csv(300, seed)), validation=None, epochs=1, **changes)


def test_files_that_the_cache_did_not_make_stay_and_are_named(server):
    cache = server.folder / "cache"
    cache.mkdir()
    others = ["notes.txt", "report.shoal", "report.shoal-part"]
    for name in others:
        (cache / name).write_text("mine")
        os.utime(cache / name, (0, 0))
    worker = server.start_worker(short_run(server, 5), "--cache-limit", "1B")
    assert ", ".join(others) in worker.communicate(timeout=TIMEOUT)[0] and worker.returncode == 0
    assert [(cache / name).read_text() for name in others] == ["mine"] * 3


def test_a_data_set_that_another_worker_uses_stays_until_that_worker_ends(server):
    first_run = short_run(server, 5, pause_at_step=1)
    first = server.start_worker(first_run)
    first_run.until_step(1)
    (used,) = (server.folder / "cache").iterdir()
    assert server.start_worker(short_run(server, 6), "--cache-limit", "1B").wait(TIMEOUT) == 0 and used.exists()
    first_run.finish()
    first.wait(TIMEOUT)
    assert server.start_worker(short_run(server, 7), "--cache-limit", "1B").wait(TIMEOUT) == 0
    assert len(list((server.folder / "cache").iterdir())) == 1 and not used.exists()


def test_a_cache_on_a_disk_with_no_locks_works_and_removes_nothing(server):
    prefix = ["env", f"LD_PRELOAD={without_flock(server.folder / 'cache')['LD_PRELOAD']}"]
    for seed in (5, 6):
        worker = server.start_worker(short_run(server, seed), "--cache-limit", "1B", prefix=prefix)
        output = worker.communicate(timeout=TIMEOUT)[0]
        assert worker.returncode == 0
    assert "cannot be locked" in output and len(list((server.folder / "cache").iterdir())) == 2


@pytest.mark.parametrize("fault", ["cut", "stall", "drop_range"])
def test_a_download_that_is_cut_or_stalls_resumes_in_the_same_session(server, short_baseline, fault):
    run = server.train_short(1, "manual")
    with CuttingForwarder(server.address, stall=fault == "stall", drop_range=fault == "drop_range") as forwarder:
        server.start_worker(run, url=forwarder.url)
        until(lambda: len(forwarder.starts) > 1, "a second request")
        assert 0 < forwarder.starts[1] < CUT_AFTER
        assert final_outcome(run) == short_baseline
    assert len(run.workers()) == 1 and {path.suffix for path in (server.folder / "cache").iterdir()} == {".shoal"}


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_dead_workers_download_is_taken_over_and_checked_as_a_whole(server, short_baseline, is_damaged):
    run = server.train_short(1, "manual")
    with CuttingForwarder(server.address, stall=True) as forwarder:
        first = server.start_worker(run, url=forwarder.url)
        parts = (server.folder / "cache").glob
        (part,) = until(lambda: [path for path in parts("*-part") if path.stat().st_size], "a partial file")
        first.kill()
        first.wait()
        length = part.stat().st_size
        if is_damaged:
            part.write_bytes(bytes(length))
        server.start_worker(run, url=forwarder.url)
        until(lambda: len(forwarder.starts) > 1, "a second request")
        assert forwarder.starts[1] == length
        assert final_outcome(run) == short_baseline
    # Each of the two data sets is asked for from its start once, and a damaged one twice.
    assert forwarder.starts.count(0) == 2 + is_damaged
