"""The weekly workflow's pull requests, on the stand-in for GitHub."""

import shutil

import pytest

from tests.bump.support import MASTER, NEW, OLD, VLLM, config, repository
from tests.github.project import Project
from tests.github.standin.act import act
from tests.github.standin.server import Reply
from tests.github.standin.state import git
from tests.support import ROOT
from tests.support.sweeps import dump

OTHER = config("lab/other:1.0.0")


@pytest.fixture
def project(hub, registry, tmp_path):
    registry.tags["lab/other"] = ["1.0.0", "1.1.0"]
    hub.add_upstream(
        "vllm-project/vllm", {"v0.27.1": (None, ["Start"]), "v0.28.0": ("v0.27.1", ["Qwen3.5 by @you (#4)"])}
    )
    root = repository(tmp_path / "project", {"a": config(), "b": config(precision="fp4"), "other": OTHER})
    shutil.copytree(ROOT / ".github", root / ".github")
    return Project(hub, root)


def week(project, **options):
    return project.ci(*project.schedule_event(), "bump", **options)


def master_of(hub, pull):
    return git(hub.origin, "show", f"{pull.branch}:{MASTER}")


@pytest.mark.slow
def test_each_image_gets_one_unlabelled_pull_request_that_a_persons_label_sweeps(project, hub):
    week(project)
    vllm, other = hub.pulls.values()
    assert (vllm.title, vllm.labels, other.labels) == (f"Update {OLD} to v0.28.0", [], [])
    assert (
        master_of(hub, vllm).count(NEW) == 2
        and "other:1.0.0" in master_of(hub, vllm)
        and NEW not in master_of(hub, other)
    )
    assert "(https://redirect.github.com/vllm-project/vllm/pull/4)" in vllm.body and "@you" not in vllm.body
    vllm.labels.append("sweep-enabled")
    assert len(project.ci(*project.pull_event(vllm), "plan").job_ids) == 2


@pytest.mark.slow
def test_a_pull_request_is_pushed_to_only_for_a_newer_release_or_a_newer_main(project, hub, registry):
    week(project)
    tip = hub.sha((pull := hub.pulls[1]).branch)
    week(project, env={"GIT_COMMITTER_DATE": "2030-01-01T00:00:00Z"})
    assert hub.sha(pull.branch) == tip
    registry.tags[VLLM].append("v0.30.0")
    project.commit("main", keys=["a"])
    week(project)
    assert len(hub.pulls) == 2 and pull.title.endswith("v0.30.0") and "v0.30.0" in master_of(hub, pull)
    assert hub.sha(f"{pull.branch}^") == hub.sha("main")


@pytest.mark.slow
def test_one_that_a_person_labelled_or_pushed_to_is_left_alone(project, hub, registry):
    week(project)
    labelled, edited = hub.pulls.values()
    labelled.labels.append("full-sweep-enabled")
    project.commit(edited.branch, {"note": "mine"})
    before = [(hub.sha(pull.branch), pull.title, pull.state) for pull in hub.pulls.values()]
    registry.tags = {VLLM: ["v0.30.0"], "lab/other": ["2.0.0"]}
    assert week(project).summary.count("is left alone") == 2
    project.commit("main", {MASTER: dump({"a": config(f"{VLLM}:v0.30.0")})})
    week(project)
    assert [(hub.sha(pull.branch), pull.title, pull.state) for pull in hub.pulls.values()] == before


@pytest.mark.slow
def test_closing_declines_that_release_alone(project, hub, registry):
    week(project)
    hub.pulls[1].state = "closed"
    assert "declined" in week(project).summary and len(hub.pulls) == 2
    registry.tags[VLLM].append("v0.30.0")
    week(project)
    assert hub.pulls[3].title.endswith("v0.30.0")


@pytest.mark.slow
def test_one_whose_image_is_gone_is_closed_but_not_one_whose_registry_is_down(project, hub, closed_port):
    week(project)
    project.commit("main", {MASTER: dump({"a": config(NEW), "other": OTHER})})
    assert "::warning::" in week(project, env={"INFERSWEEP_REGISTRY_MIRROR": closed_port}).log
    assert [pull.state for pull in hub.pulls.values()] == ["closed", "open"]


@pytest.mark.slow
def test_a_refusal_names_the_setting_and_holds_up_no_other_image(project, hub):
    hub.faults["pulls/create"] = [Reply(403, {"message": "GitHub Actions is not permitted to create pull requests."})]
    assert "Allow GitHub Actions to create" in week(project, expect=1).log and len(hub.pulls) == 1
    week(project)
    assert len(hub.pulls) == 2


@pytest.mark.slow
@pytest.mark.parametrize(("variables", "pulls"), [({}, 0), ({"BUMP_IMAGES": "true"}, 2)])
def test_under_act_the_workflow_is_off_until_enabled(project, hub, registry, variables, pulls):
    def answer(method, request, of_github=hub.answer):
        """act can reach one server, so that is the registry too."""
        name = request.path.removeprefix("/v2/").removesuffix("/tags/list")
        return Reply(200, {"tags": registry.tags[name]}) if name in registry.tags else of_github(method, request)

    hub.answer, run = answer, hub.add_run("bump-images.yml", "schedule", "main", sha=hub.sha("main"))
    act(hub, run, {}, run.sha, {"INFERSWEEP_REGISTRY_MIRROR": "${GITHUB_API_URL}"}, variables)
    assert run.conclusion == "success" and len(hub.pulls) == pulls
