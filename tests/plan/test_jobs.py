"""Which points share a boot, and what a fingerprint covers."""

import json
from dataclasses import replace

import pytest

from infersweep.core.load import NO_LIMIT
from infersweep.core.point import Deployment, MultiNode, Parallelism, Point, Role
from infersweep.core.repository import Repository
from infersweep.core.workloads import FixedLength
from infersweep.plan.job_names import job_names
from infersweep.plan.jobs import plan_jobs
from tests.support import infersweep, shared, write_files

DEPLOYMENT = Deployment("example/engine:1", "example/Toy", "toy", "fp8", "vllm", Parallelism(tp=2))
POINT = Point(DEPLOYMENT, FixedLength(1024, 1024), 4, "h200", 64, "toy_1k1k", "toy")
FILES = {
    "configs/runners.yaml": "labels: {h200: [h200-a_0, h200-b_0], h100: [h100-c_0]}",
    "runners/h200-a.yaml": "launcher: process",
    "runners/launch_h200-b.sh": 'bash "$WORKSPACE/benchmarks/single_node/${MODEL_PREFIX}_fp8_h200.sh"',
    "runners/h100-c.yaml": "launcher: process",
    "benchmarks/single_node/toy_fp8_h200.sh": 'source "$(dirname "$0")/../lib.sh"',
    "benchmarks/single_node/other_fp8_h200.sh": "true",
    "benchmarks/lib.sh": "python3 $dir/utils/client/main.py",
    "utils/client/main.py": "import helper",
    "utils/client/helper.py": "",
    "evals/gsm8k.yaml": "task: gsm8k",
}


def planned(root, point=POINT):
    return plan_jobs([point], Repository(root))[0].points[0]


def ladders(jobs):
    return [[each.point.conc for each in job.points] for job in jobs]


def ladder(*concs, **changes):
    return [replace(POINT, conc=conc, **changes) for conc in concs]


@pytest.mark.parametrize(
    ("name", "text", "matters"),
    [
        ("runners/h200-a.yaml", "launcher: docker", True),
        ("runners/launch_h200-b.sh", "true", True),
        ("benchmarks/single_node/toy_fp8_h200.sh", "true", True),
        ("benchmarks/lib.sh", "true", True),
        ("utils/client/helper.py", "x = 1", True),
        ("benchmarks/toy.yaml", "flags: {--a: 1}", True),
        ("benchmarks/toy.yaml", "load: {seed: 1}", True),
        ("benchmarks/toy.yaml", "boot-timeout-s: 5", False),
        ("benchmarks/toy.yaml", "match: {framework: sglang}\nflags: {--a: 1}", False),
        ("runners/h100-c.yaml", "launcher: docker", False),
        ("benchmarks/single_node/other_fp8_h200.sh", "false", False),
        ("evals/gsm8k.yaml", "task: other", False),
    ],
)
def test_a_fingerprint_follows_just_the_files_that_can_change_the_number(tmp_path, name, text, matters):
    before = planned(write_files(tmp_path / "a", FILES))
    after = planned(write_files(tmp_path / "b", FILES | {name: text}))
    assert (before.fingerprint != after.fingerprint) == matters


def test_a_fingerprint_leaves_out_labels_and_the_rest_of_the_ladder(tmp_path):
    relabelled = replace(POINT, config_key="other", max_conc=512, recipe_fingerprint="abc")
    assert planned(tmp_path).fingerprint == planned(tmp_path, relabelled).fingerprint
    others = [replace(POINT, conc=8), replace(POINT, runner="h100"), replace(POINT, is_eval=True)]
    others.append(replace(POINT, deployment=replace(DEPLOYMENT, image="example/engine:2")))
    assert len({planned(tmp_path, point).fingerprint for point in [POINT, *others]}) == 5


def test_a_config_file_outside_the_repository_is_never_reused(tmp_path):
    roles = Role(Parallelism(), 1, settings=("CONFIG_FILE=recipes/a.yaml:b",)), Role(Parallelism(), 1)
    point = replace(POINT, deployment=replace(DEPLOYMENT, topology=MultiNode(*roles, disagg=True)))
    assert not planned(tmp_path, point).reusable
    name = "benchmarks/multi_node/srt-slurm-recipes/a.yaml"
    first = planned(write_files(tmp_path, {name: "name: a"}), point)
    assert first.reusable
    assert first.fingerprint != planned(write_files(tmp_path, {name: "name: b"}), point).fingerprint


def test_jobs_never_mix_runners_or_kinds_and_plan_a_point_once(tmp_path):
    points = [*ladder(8, 4, 8), *ladder(4, runner="h100"), *ladder(4, 8, is_eval=True)]
    jobs = plan_jobs(points, Repository(tmp_path))
    assert ladders(jobs) == [[4, 8], [4], [4, 8]]
    assert len({job.id for job in jobs}) == 3


def test_the_canary_goes_first_and_alone(tmp_path):
    jobs = plan_jobs(ladder(8, 4, 16), Repository(tmp_path), canary=POINT)
    assert ladders(jobs) == [[4], [8, 16]]
    assert [job.canary for job in jobs] == [True, False]


def test_a_point_that_may_meet_a_script_goes_alone(tmp_path):
    repository = Repository(write_files(tmp_path, FILES))
    assert ladders(plan_jobs(ladder(4, 8), repository)) == [[4], [8]]
    assert ladders(plan_jobs(ladder(4, 8), repository, fleet="h200-a")) == [[4, 8]]


def test_a_job_is_split_before_its_time_limit(tmp_path):
    assert ladders(plan_jobs(ladder(4, 8, 16), Repository(tmp_path), repeats=15)) == [[4, 8], [16]]


@pytest.mark.slow
def test_the_golden_single_node_points_share_151_boots(tmp_path):
    configs = shared("inferencex/configs")
    flags = ["--config-files", configs / "nvidia-master.yaml", configs / "amd-master.yaml", "--single-node"]
    flags += ["--runner-config", configs / "runners.yaml", "--scenario-type", "fixed-seq-len", "--no-evals"]
    jobs = json.loads(infersweep("run", "full-sweep", *flags, "--dry-run", "--json", cwd=tmp_path).stdout)["jobs"]
    assert sum(len(job["points"]) for job in jobs) == 690
    assert len(jobs) <= 151
    assert all(job["launch"] and len({point["runner"] for point in job["points"]}) == 1 for job in jobs)


def test_a_job_is_named_by_the_rungs_of_its_own_ladder(tmp_path):
    by_conc = [replace(POINT, conc=conc) for conc in (4, 8)]
    by_rate = [replace(POINT, conc=NO_LIMIT, max_conc=NO_LIMIT, request_rate=rate) for rate in (2.5, 10)]
    for points, ladder in ((by_conc, "conc 4,8"), (by_rate, "request rate 2.5,10")):
        jobs = plan_jobs(points, Repository(tmp_path))
        assert list(job_names(jobs).values()) == [f"toy 1k1k tp2 {ladder} on h200"]
