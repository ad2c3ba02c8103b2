"""Main's state: the results branch, `download --main`, and the scheduled sweep that watches it."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from infersweep.core.result import WorkflowRun
from infersweep.github.main_state import Record
from infersweep.github.results_branch import BRANCH, add_to_main, read_main
from infersweep.results.store import RunFolder
from tests.github.project import CONFIGS, FAST, SLOW, at_speed, recipe
from tests.github.standin.state import TOKEN, git
from tests.support import infersweep
from tests.support.sweeps import dump, rows_of, toy_config

pytestmark = pytest.mark.slow
LATER = "2026-02-01T00:00:00+00:00"


def downloaded(project, *flags):
    out = project.root.parent / f"main-{next(project.hub.ids)}"
    infersweep("download", "--main", "--out", out, *flags, cwd=project.root, env=project.hub.env)
    rows = {(row["infersweep"]["config_key"], row["conc"]): row["tput_per_gpu"] for row in rows_of(out)}
    return rows, (out / "configs.md").read_text()


def scheduled(project, gpu_hours, results=None):
    """Run a scheduled sweep. Gives its configs and its summary."""
    step = project.swept(trigger := project.schedule_event(), results, {"SWEEP_GPU_HOURS": str(gpu_hours)})
    plan = RunFolder(project.work / "plan").readable_plan()
    project.ci(*trigger, "report", keep=True)
    return sorted({each.point.config_key for each in plan.points}) if plan else [], step.summary


def test_the_latest_state_follows_failures_changes_and_removals(hub, project):
    project.on_main()
    project.on_main(at_speed(2, LATER, failing=[FAST]))
    rows, page = downloaded(project)
    assert rows == {(FAST, 1): 2000, (FAST, 2): 2000, (SLOW, 2): 4000, (SLOW, 4): 4000}
    assert f"| {FAST} | failing | 2 of 2 |" in page and "3 of 10 requests failed" in page and f"| {SLOW} | ok |" in page
    assert "| failing |" in git(hub.origin, "show", f"{BRANCH}:README.md")

    configs = {SLOW: toy_config((4, 8), isl=48, model_prefix="slow")}
    project.on_main(keys=(), files={"configs/toy-master.yaml": dump(configs)})
    rows, page = downloaded(project)
    assert rows == {(SLOW, 4): 4000} and "| not all measured | 1 of 2 |" in page and FAST not in page
    project.on_main(keys=(), files=recipe("slow", {"--ttft-ms": 9}))
    assert "| changed since measured |" in downloaded(project)[1]
    assert TOKEN not in git(hub.origin, "log", "--patch", BRANCH)


def test_of_two_merges_the_later_commit_wins_whichever_run_ends_last(project, tmp_path):
    project.commit("main", keys=[FAST])
    project.swept(older := project.push_event(), at_speed(1, LATER))
    older[0].conclusion, held = None, project.work.rename(tmp_path / "held")
    project.on_main(at_speed(3), [FAST])
    project.work.rename(tmp_path / "done")
    held.rename(project.work)
    project.ci(*older, "report", keep=True)
    assert set(downloaded(project)[0].values()) == {6000}


def test_runs_that_end_together_lose_nothing(github, project, monkeypatch):
    monkeypatch.chdir(project.root)

    def add(run_id):
        record = Record(f"config-{run_id}", WorkflowRun("c", run_id, "url"), 1, LATER)
        add_to_main(github, lambda main: [record], lambda main: str(len(main.records)), "Add")

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(add, range(6)))
    assert len(read_main(github).configs) == 6 and git(project.hub.origin, "show", f"{BRANCH}:README.md") == "6"


def test_a_run_that_was_never_recorded_is_caught_up_with_its_date_and_no_other_kind_is(hub, project):
    project.commit("main", keys=[FAST])
    project.swept(project.push_event())  # the stand-in dates it 2026-01-01
    project.swept(project.pull_event(project.open_pull(["sweep-enabled"], [FAST])), at_speed(5))
    project.swept(elsewhere := project.push_event(), at_speed(5))
    elsewhere[0].branch = "another"
    project.on_main(at_speed(2), [SLOW])
    assert downloaded(project)[0] == {(FAST, 1): 2000, (FAST, 2): 2000, (SLOW, 2): 4000, (SLOW, 4): 4000}
    assert downloaded(project, "--as-of", "2026/01/01")[0] == {(FAST, 1): 2000, (FAST, 2): 2000}
    tomorrow = (datetime.now(UTC) + timedelta(days=1)).date()
    assert len(downloaded(project, "--as-of", tomorrow)[0]) == 4
    for date, message, code in (("2025-12-31", "no results then", 1), ("last week", "is not a date", 2)):
        done = infersweep("download", "--main", "--as-of", date, cwd=project.root, env=hub.env, expect=code)
        assert message in done.stderr


def test_a_schedule_spends_nothing_unasked_and_then_takes_the_failed_and_the_stalest(project):
    project.on_main(at_speed(1, LATER), [FAST])
    project.on_main(keys=[SLOW])  # each config takes one GPU-hour
    assert scheduled(project, "")[0] == scheduled(project, 0)[0] == []
    configs, summary = scheduled(project, 0.9)
    assert not configs and "more than the budget" in summary
    assert scheduled(project, 1.5, at_speed(1, "2026-03-01T00:00:00+00:00"))[0] == [SLOW]
    project.on_main(at_speed(1, failing=[SLOW]), [SLOW])
    assert scheduled(project, 1.5)[0] == [SLOW]
    assert scheduled(project, 2)[0] == list(CONFIGS)
    step = project.ci(*project.schedule_event(), "plan", env={"SWEEP_GPU_HOURS": "lots"}, expect=2)
    assert "number of GPU-hours" in step.summary


def test_one_issue_tells_of_steps_and_broken_configs_once_each(hub, project):
    project.on_main()
    scheduled(project, 9, at_speed(1.005, LATER))
    assert not hub.issues
    scheduled(project, 9, at_speed(0.7, "2026-02-02T00:00:00+00:00"))
    (issue,) = hub.issues
    assert "4 points got worse" in issue["body"]
    for _ in range(2):
        scheduled(project, 9, at_speed(0.7, "2026-02-03T00:00:00+00:00", failing=[FAST]))
    (update,) = hub.comments
    assert len(hub.issues) == 1 and update["pull"] == issue["number"] and "3 of 10 requests failed" in update["body"]


def test_a_merge_that_turns_main_red_is_posted_to_its_pull_request(hub, project):
    hub.squash(pull := project.open_pull([]))
    project.swept(trigger := project.push_event(), at_speed(1, failing=[FAST, SLOW]))
    project.ci(*trigger, "report", keep=True)
    assert "Failed on main: 0 of 4 points valid" in project.comment_on(pull, "main") and len(hub.issues) == 1
    assert json.loads((project.work / "main/agg_bmk.json").read_text()) == []
