"""What may start on a fork's behalf, and what may be published."""

import json
from dataclasses import replace

import pytest

from infersweep.core.errors import InfersweepError
from infersweep.core.job import Plan
from infersweep.core.workloads import Agentic, Images
from infersweep.github.forks import approve_fork
from infersweep.github.manifest import Manifest
from infersweep.github.publish import publish
from infersweep.plan.labels import Mode
from infersweep.results.summaries import aggregate
from tests.github.standin.routes import pull_json
from tests.github.standin.state import DASHBOARD_TOKEN
from tests.support.stored_runs import plan_of, result_of, store


@pytest.fixture(autouse=True)
def in_a_workflow(hub, monkeypatch, tmp_path):
    variables = {"GITHUB_RUN_ID": "1", "GITHUB_EVENT_PATH": str(tmp_path / "event.json")}
    variables |= {"DASHBOARD_REPOSITORY": "acme/dashboard", "DASHBOARD_TOKEN": DASHBOARD_TOKEN}
    for name, value in (hub.env | variables).items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    ("meanwhile", "message"),
    [
        (lambda project, pull: project.hub.permissions.update(maintainer="read"), "no write access"),
        (lambda project, pull: setattr(pull, "draft", True), "draft"),
        (lambda project, pull: project.commit(pull.branch), "the head moved"),
        (lambda project, pull: pull.labels.append("full-sweep-enabled"), "only sweep label"),
        (lambda project, pull: setattr(pull, "test_merge", None), "no merge commit"),
        (lambda project, pull: setattr(pull, "test_merge", project.hub.sha(pull.branch)), "no merge commit"),
    ],
)
def test_a_forks_sweep_is_refused(hub, github, project, tmp_path, meanwhile, message):
    pull = project.open_pull(["sweep-enabled"], head_repo="stranger/sweeps")
    hub.test_merge(pull)
    event = {
        "pull_request": pull_json(hub, pull),
        "label": {"name": "sweep-enabled"},
        "sender": {"login": "maintainer"},
    }
    (tmp_path / "event.json").write_text(json.dumps(event))
    meanwhile(project, pull)
    with pytest.raises(InfersweepError, match=message):
        approve_fork(github)
    assert not hub.runs


def run_on_main(hub, plan, measured, **fields):
    run = hub.add_run(
        **{"workflow": "run-sweep.yml", "event": "push", "branch": "main", "conclusion": "success"} | fields
    )
    store(run.folder / "sweep-plan", plan, (), Manifest("0" * 40, "push", Mode()))
    if measured:
        run.upload("results_bmk", {"agg_bmk.json": json.dumps(aggregate(map(result_of, measured)))})
    return run


def test_an_empty_cancelled_or_foreign_run_is_never_published(hub, github):
    plan = plan_of(4)
    for run, source, message in [
        (run_on_main(hub, plan, []), None, "no valid result"),
        (run_on_main(hub, plan, plan.points, conclusion="cancelled"), None, "cancelled"),
        (run_on_main(hub, plan, plan.points, conclusion=None), None, "not finished"),
        (run_on_main(hub, plan, plan.points, event="pull_request"), None, "on main"),
        (run_on_main(hub, plan, plan.points), 5, "did not reuse"),
    ]:
        with pytest.raises(InfersweepError, match=message):
            publish(github, run.id, source)
    assert not hub.events


def test_a_run_of_images_alone_publishes_nothing_and_is_no_failure(hub, github, capsys):
    (job,) = plan_of(4).jobs
    points = tuple(replace(each, point=replace(each.point, workload=Images("64x64"))) for each in job.points)
    publish(github, run_on_main(hub, Plan((replace(job, points=points),)), []).id)
    assert not hub.events and "only images" in capsys.readouterr().err


def test_agentic_results_are_published_only_when_whole(hub, github):
    (job,) = plan_of(4, 8).jobs
    agentic = [replace(each, point=replace(each.point, workload=Agentic(60))) for each in job.points]
    plan = Plan((replace(job, points=tuple(agentic)),))
    with pytest.raises(InfersweepError, match="lacks 1 agentic point"):
        publish(github, run_on_main(hub, plan, job.points[:1], conclusion="failure").id)
    publish(github, run_on_main(hub, plan, job.points).id)
    (event,) = hub.events
    assert (event["event_type"], event["client_payload"]["database-target"]) == ("ingest-agentic-results", "production")
