"""Stored results are found by their fingerprints, so these never change. The pinned ones are release 5d76785's."""

import json
from dataclasses import fields, is_dataclass, replace
from pathlib import Path

import pytest

from infersweep.core.launch import Span
from infersweep.core.point import Component, KvOffload
from infersweep.engines.catalog import Rendered
from infersweep.plan.fingerprint import FileDigests, fingerprint
from infersweep.results.store import RunFolder
from tests.support import infersweep

V1 = Path(__file__).with_name("v1")
PINNED = [
    "e8ee160acfd81527d82f6b4a7991c3dc3592d3f51866df6b9ab1df905f73da38",
    "7e1ccdb76bddd9e3b006e3ed20313313886680fc603205e85c0d78c4e493b2a3",
    "1df2ef3e27e7ed1c989b0fcf374a574f541743901ae36d10b26a3c5d85b64b22",
    "d8f021fb97e386c19f2d323f17a3ece319a6c0ee379cc92b042b41a5b5cbcc94",
]


def planned_in(root, master):
    done = infersweep("run", "full-sweep", "--config-files", master, "--no-evals", "--dry-run", "--json", cwd=root)
    return [point["fingerprint"] for job in json.loads(done.stdout)["jobs"] for point in job["points"]]


def test_fixed_replayed_and_scripted_points_keep_their_fingerprints():
    assert planned_in(V1 / "fingerprints", "configs/pinned-master.yaml") == PINNED


def test_a_stored_run_is_planned_again_under_its_own_fingerprints():
    stored = [planned.fingerprint for planned in RunFolder(V1 / "run").plan().points]
    assert planned_in(V1, "configs/gpu-master.yaml") == stored


@pytest.fixture
def job():
    return RunFolder(V1 / "run").plan().jobs[0]


def hashed(point, launch, load):
    return fingerprint(point, Rendered(launch, load, None), FileDigests({}, True))


def with_one_change(value):
    """The name of each field at any depth, with a copy of the whole in which only that differs."""
    for name in (field.name for field in fields(value)):
        held = getattr(value, name)
        if is_dataclass(held):
            yield from ((inner, replace(value, **{name: each})) for inner, each in with_one_change(held))
        elif name == "servers":
            yield from ((inner, replace(value, servers=(each,))) for inner, each in with_one_change(held[0]))
        else:
            yield name, replace(value, **{name: "another"})


def test_every_field_that_can_change_a_number_is_hashed(job):
    offload = KvOffload(Component("native"), 100)
    point = replace(job.first, deployment=replace(job.deployment, router=Component("router"), kv_offload=offload))
    launch = replace(job.launch, servers=(replace(job.launch.servers[0], span=Span(("a",), ("b",))),))
    parts = {"point": point, "launch": launch, "load": job.points[0].load}
    ignored = {
        name
        for part, value in parts.items()
        for name, changed in with_one_change(value)
        if hashed(**parts | {part: changed}) == hashed(**parts)
    }
    labels = {"max_conc", "exp_name", "config_key", "recipe_fingerprint", "varied"}
    labels |= {"request_rate", "time_scale"}  # a point hands these to its load, where they are hashed
    waiting = {"boot_timeout_s", "version_argv", "health_path", "shared_memory", "ranks_per_worker", "api_key"}
    assert ignored == labels | waiting
