import io
import time
from dataclasses import replace

import pytest
import requests

from infersweep.core.errors import InfersweepError
from infersweep.github.api import GitHub
from infersweep.github.archives import fetch
from infersweep.github.client import GitHubError, RestClient
from tests.github.standin.server import Reply
from tests.github.standin.state import REPO, TOKEN

GET_RUN = "actions/get-workflow-run"


@pytest.fixture
def run(hub):
    run = hub.add_run("e2e-tests.yml", "workflow_dispatch", "main")
    run.upload("results_bmk", {"agg_bmk.json": "[]", "deep/er.txt": "text"})
    return run


def test_every_page_is_read(hub, github):
    for number in range(205):
        hub.add_comment(1, "maintainer", f"comment {number}")
    assert [comment.body for comment in github.comments(1)] == [f"comment {number}" for number in range(205)]
    assert len(hub.calls) == 3


@pytest.mark.parametrize(
    ("replies", "expected"),
    [
        ([Reply(403, {"message": "slow down"}, {"Retry-After": "7"})], [7]),
        ([Reply(403, {"message": "You have exceeded a secondary rate limit"})] * 2, [60, 120]),
        ([Reply(429)], [60]),
        ([Reply(502, b"<html>"), Reply(500), Reply(503)], [1, 2, 4]),
    ],
)
def test_it_waits_as_github_asks(hub, github, waits, run, replies, expected):
    hub.faults[GET_RUN] = list(replies)
    assert github.run(run.id).id == run.id
    assert waits == expected


def test_it_waits_for_the_primary_limit_to_reset_unless_that_is_too_far(hub, github, waits, run):
    def spent(seconds):
        return Reply(403, {}, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": int(time.time()) + seconds})

    hub.faults[GET_RUN] = [spent(1000), spent(100_000)]
    with pytest.raises(GitHubError, match="try again later"):
        github.run(run.id)
    assert waits == [pytest.approx(1000, abs=200)]


def test_retries_end(hub, github, run):
    hub.faults[GET_RUN] = [Reply(500)] * 50
    with pytest.raises(GitHubError, match="500"):
        github.run(run.id)
    assert len(hub.calls) == 5


def test_a_brief_call_waits_out_no_rate_limit_and_tries_three_times(hub, github, waits, run):
    with_short_retries = github.with_short_retries()
    hub.faults[GET_RUN] = [Reply(429), Reply(501), *[Reply(503)] * 3]
    for status in ("429", "501", "503"):
        with pytest.raises(GitHubError, match=status):
            with_short_retries.run(run.id)
    assert waits == [1, 2]
    assert with_short_retries.run(run.id).id == run.id
    hub.faults[GET_RUN] = [Reply(503)]
    assert with_short_retries.run(run.id).id == run.id


@pytest.mark.parametrize("reply", [None, {}, []])
def test_an_empty_reply_is_an_error_like_any_other(github, monkeypatch, reply):
    monkeypatch.setattr(github.client, "call", lambda *_: reply)
    for call in (lambda: github.can_write("me"), lambda: github.parents("a"), lambda: github.comment(1, "text")):
        with pytest.raises(GitHubError, match="cannot read"):
            call()


def test_a_refusal_is_explained_and_not_retried(hub, waits):
    with pytest.raises(GitHubError, match=r"401.*Bad credentials.*GH_TOKEN"):
        GitHub(RestClient(hub.url, "wrong", sleep=waits.append), REPO).run(1)
    assert not waits


def test_a_post_that_may_have_arrived_is_not_repeated_but_a_limited_one_is(hub, github):
    hub.faults["issues/create-comment"] = [Reply(502), Reply(429)]
    with pytest.raises(GitHubError, match="502"):
        github.comment(1, "first")
    github.comment(1, "second")
    assert [comment["body"] for comment in hub.comments] == ["second"]


def test_a_server_that_is_down_or_is_not_github_gives_a_message(hub, github, waits, closed_port):
    with pytest.raises(GitHubError, match="could not be reached"):
        GitHub(RestClient(f"http://{closed_port}", TOKEN, sleep=waits.append), REPO).run(1)
    hub.faults[GET_RUN] = [Reply(200, b"<html>"), Reply(200, {"id": 1})]
    with pytest.raises(GitHubError, match="not JSON"):
        github.run(1)
    with pytest.raises(GitHubError, match="cannot read"):
        github.run(1)


def test_the_token_does_not_follow_a_next_link_to_another_server(hub, github):
    with hub.serving() as elsewhere:
        link = f'<{elsewhere}/repos/{REPO}/issues/1/comments>; rel="next"'
        hub.faults["issues/list-comments"] = [Reply(200, [], {"Link": link})]
        with pytest.raises(GitHubError, match="401"):
            github.comments(1)


def test_a_download_sends_no_login_to_storage_and_survives_a_broken_transfer(hub, github, run, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password mine\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    hub.faults["storage"] = [Reply(200, b"PK", {"Content-Length": 1000})]
    fetch(github, github.artifacts(run.id)["results_bmk"], tmp_path / "out")
    assert (tmp_path / "out/deep/er.txt").read_text() == "text"
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["agg_bmk.json", "deep"]


def test_a_bad_download_is_refused_without_showing_its_signature(hub, github, run, tmp_path):
    artifact = github.artifacts(run.id)["results_bmk"]
    with pytest.raises(InfersweepError, match="digest"):
        fetch(github, replace(artifact, digest="sha256:0"), tmp_path)
    with pytest.raises(GitHubError, match="larger than"):
        github.download(artifact, io.BytesIO(), limit=10)
    hub.faults["storage"] = [Reply(403)]
    with pytest.raises(GitHubError) as refusal:
        fetch(github, artifact, tmp_path)
    assert "signature" not in str(refusal.value)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "issues/1/comments", {"text": "x"}),
        ("GET", "actions/runs/1/jobs?filter=any", None),
        ("GET", "no", None),
    ],
)
def test_the_stand_in_notices_what_githubs_description_forbids(hub, method, path, body):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    assert requests.request(method, f"{hub.url}/repos/{REPO}/{path}", json=body, headers=headers).status_code == 400
    assert hub.violations.pop()
