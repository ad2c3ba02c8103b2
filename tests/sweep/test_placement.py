import threading
from dataclasses import replace

import pytest

from infersweep.launch.fleet import Fleet
from infersweep.launch.process import ProcessLauncher
from infersweep.sweep.placement import run_side_by_side
from tests.support.gpus import FakeGpus
from tests.support.launches import job_of, python_server


@pytest.fixture
def gpus(tmp_path, monkeypatch):
    return FakeGpus(tmp_path, count=8).install(monkeypatch)


def jobs_of(*sizes):
    launcher = ProcessLauncher(Fleet("local"))
    return [(job_of(python_server(gpus=size), job_id=f"j{n}"), launcher) for n, size in enumerate(sizes)]


def test_jobs_run_at_once_on_disjoint_aligned_gpus(gpus):
    together, places = threading.Barrier(4, timeout=30), {}

    def work(job, uuids):
        places[job.id] = [gpus.uuids.index(uuid) for uuid in uuids]
        together.wait()

    run_side_by_side(jobs_of(1, 4, 1, 2), work, threading.Event())
    assert places == {"j1": [0, 1, 2, 3], "j3": [4, 5], "j0": [6], "j2": [7]}


def test_no_gpu_is_ever_shared_and_a_busy_one_is_left_out(gpus):
    gpus.occupy(3, pid=1)
    locks, done = {uuid: threading.Lock() for uuid in gpus.uuids if uuid != gpus.uuids[3]}, []

    def work(job, uuids):
        assert all(locks[uuid].acquire(blocking=False) for uuid in uuids)
        threading.Event().wait(0.005)
        done.append(job.id)
        for uuid in uuids:
            locks[uuid].release()

    run_side_by_side(jobs_of(*[1, 2, 4, 3, 7] * 4), work, threading.Event())
    assert len(set(done)) == len(done) == 20


def test_the_canary_cpu_jobs_and_oversized_jobs_go_alone(gpus):
    (canary, launcher), *rest = jobs_of(1, 2, 0, 16)
    calls = []
    jobs = [(replace(canary, canary=True), launcher), *rest]
    run_side_by_side(jobs, lambda job, uuids: calls.append((job.id, uuids)), threading.Event())
    assert calls == [("j0", None), ("j2", None), ("j3", None), ("j1", tuple(gpus.uuids[:2]))]


def test_an_error_cancels_the_neighbours_and_starts_no_more(gpus):
    cancel, ended = threading.Event(), []

    def work(job, uuids):
        if job.id == "j1":
            raise OSError("disk full")
        ended.append((job.id, cancel.wait(30)))

    with pytest.raises(OSError, match="disk full"):
        run_side_by_side(jobs_of(4, 4, 4), work, cancel)
    assert ended == [("j0", True)]
