from dataclasses import replace

import pytest

from infersweep.core.errors import InfersweepError
from infersweep.core.job import PlannedPoint
from infersweep.core.launch import Dialect, Launch
from infersweep.core.load import LoadSettings
from infersweep.core.progress import watcher
from infersweep.core.repository import Repository
from infersweep.core.workloads import FixedLength
from infersweep.workloads.fixed_length import FixedLengthMeasurer
from infersweep.workloads.measurer import MeasurerTask, Target
from tests.loadgen.scripted import answer, scripted_server
from tests.support.launches import point_of

LOAD = LoadSettings(prompt_format="ids", requests_per_conc=2, warmups_per_conc=1)
LAUNCH = Launch("test", "image", "served", ())


def task(folder, fingerprint="a", repeat=0, load=LOAD, launch=LAUNCH):
    planned = PlannedPoint(point_of(conc=2, workload=FixedLength(64, 8)), load, fingerprint)
    return MeasurerTask(planned, repeat, launch, Repository(folder), folder, "name")


def measure(task, progress=lambda done, total: None):
    with scripted_server(answer) as server:
        return FixedLengthMeasurer(task).measure(Target(server.url, watcher(progress))), server


def test_prompts_are_reproducible_and_distinct_for_each_point_repeat_and_warm_up(tmp_path):
    def prompts(**changes):
        return {tuple(body["prompt"][:4]) for body in measure(task(tmp_path, **changes))[1].bodies}

    assert prompts() == prompts()
    assert len(prompts() | prompts(repeat=1) | prompts(fingerprint="b")) == 3 * 6


def test_it_speaks_the_engines_dialect(tmp_path):
    dialect, steps = Dialect({"min_length": True}, keep_alive=False, metrics_path=None), []
    observation, server = measure(task(tmp_path, launch=replace(LAUNCH, dialect=dialect)), lambda *at: steps.append(at))
    assert (observation.raw["model_id"], observation.raw["completed"], steps[-1]) == ("org/tiny", 4, (6, 6))
    assert {(body["model"], body["min_length"], "ignore_eos" in body) for body in server.bodies} == {
        ("served", True, False)
    }
    assert ({headers["Connection"] for headers in server.headers}, set(server.paths)) == (
        {"close"},
        {"/v1/completions"},
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"context_length": 71}, "longest request has 72 tokens"),
        ({"dialect": Dialect(token_ids=False)}, "no token ids"),
    ],
)
def test_what_could_never_be_measured_is_refused_before_the_boot(tmp_path, changes, message):
    with pytest.raises(InfersweepError, match=message):
        FixedLengthMeasurer(task(tmp_path, launch=replace(LAUNCH, **changes)))
