"""A job of images under the steps that workflows call."""

import shutil

import pytest

from tests.github.project import toy_project
from tests.support.images import ENGINE_FILES, image_rows, images_config
from tests.support.sweeps import rows_of


@pytest.mark.slow
def test_a_pull_request_s_images_stay_out_of_the_artifacts_of_tokens(hub, tmp_path, paced_binary):
    project = toy_project(hub, tmp_path / "project", paced_binary, {"toy": images_config((1, 2))})
    pull = project.open_pull(["full-sweep-enabled"], keys=["toy"], files=ENGINE_FILES)
    trigger, measured = project.pull_event(pull), tmp_path / "measured"
    jobs = project.ci(*trigger, "plan").job_ids
    for job in jobs:
        project.ci(*trigger, "run", job, keep=True)
        assert project.ci(*trigger, "stage", job, keep=True).outputs["rows"].startswith("images_toy_images-64x32")
        shutil.copytree(project.work / "upload/measured", measured, dirs_exist_ok=True)
        for folder in ("run", "upload"):
            shutil.rmtree(project.work / folder)

    shutil.move(measured, project.work / "measured")
    assert "2 of 2 points" in project.ci(*trigger, "collect", keep=True).summary
    assert (len(image_rows(project.work / "run")), rows_of(project.work / "run")) == (2, [])
    project.ci(*trigger, "report", keep=True)
    assert "images/s/GPU" in (comment := project.comment_on(pull)) and "latency s" in comment and "tok/" not in comment
