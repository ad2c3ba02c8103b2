"""A handler for each operation, by its id in GitHub's description. Each gives a status and the fields that matter."""

import hashlib
import json
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import yaml

from tests.github.standin.state import REPO, git

HANDLERS = {}
WORKFLOWS = ["run-sweep.yml", "e2e-tests.yml"]


class Refused(Exception):
    """Its arguments are the status and the message."""


@dataclass
class Page:
    items: list
    key: str | None = None
    total: str = "total_count"


def serves(operation_id):
    return lambda handler: HANDLERS.setdefault(operation_id, handler)


def _found(things, key):
    if int(key) not in things:
        raise Refused(404, "Not Found")
    return things[int(key)]


def _time(number):
    return (datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=number)).strftime("%Y-%m-%dT%H:%M:%SZ")


def _workflow(name_or_id):
    return WORKFLOWS[int(name_or_id) - 1] if name_or_id.isdecimal() else name_or_id


def pull_json(state, pull):
    return {
        "number": pull.number,
        "title": pull.title or f"Pull request {pull.number}",
        "state": pull.state,
        "draft": pull.draft,
        "labels": [{"name": name} for name in pull.labels],
        "head": {"ref": pull.branch, "sha": state.sha(pull.branch), "repo": {"full_name": pull.head_repo}},
        "base": {"ref": "main", "sha": state.sha("main"), "repo": {"full_name": REPO}},
        "merged_at": _time(0) if pull.merged_as else None,
        "merge_commit_sha": pull.merged_as or pull.test_merge,
    }


def _comment_json(comment):
    user = {"login": comment["login"], "type": "Bot" if comment["login"].endswith("[bot]") else "User"}
    return {"id": comment["id"], "body": comment["body"], "user": user, "created_at": _time(comment["id"])}


def _run_json(request, run):
    return {
        "id": run.id,
        "event": run.event,
        "path": f".github/workflows/{run.workflow}",
        "workflow_id": WORKFLOWS.index(run.workflow) + 1 if run.workflow in WORKFLOWS else 99,
        "display_title": run.title,
        "head_branch": run.branch,
        "head_sha": run.sha,
        "head_repository": {"full_name": run.head_repo},
        "status": "completed" if run.conclusion else "in_progress",
        "conclusion": run.conclusion,
        "run_attempt": run.attempt,
        "html_url": f"https://github.com/{REPO}/actions/runs/{run.id}",
        "jobs_url": f"{request.api}/repos/{REPO}/actions/runs/{run.id}/jobs",
        "created_at": _time(run.id),
        "updated_at": _time(run.id),
    }


def _artifacts_json(state, request, runs):
    found = [(run, name) for run in runs for name in run.artifacts if request.query.get("name", name) == name]
    listed = [
        {
            "id": (artifact_id := state.artifact_id(run, name)),
            "name": name,
            "expired": run.expired,
            "digest": f"sha256:{hashlib.sha256(run.zipped(name)).hexdigest()}",
            "archive_download_url": f"{request.api}/repos/{REPO}/actions/artifacts/{artifact_id}/zip",
            "workflow_run": {"id": run.id, "head_branch": run.branch},
        }
        for run, name in found
    ]
    return Page(listed, "artifacts")


@serves("repos/get-collaborator-permission-level")
def _permission(state, request):
    if (login := request.arguments["username"]) not in state.permissions:
        raise Refused(404, f"{login} is not a user")
    return 200, {"permission": state.permissions[login]}


@serves("git/get-commit")
def _commit(state, request):
    sha = request.arguments["commit_sha"]
    return 200, {"sha": sha, "parents": [{"sha": each} for each in git(state.origin, "rev-parse", f"{sha}^@").split()]}


@serves("checks/list-for-ref")
def _checks(state, request):
    return 200, Page(state.checks(request.arguments["ref"]), "check_runs")


@serves("pulls/get")
def _pull(state, request):
    pull = _found(state.pulls, request.arguments["pull_number"])
    return 200, pull_json(state, pull) | {"mergeable": not state.conflicts(pull)}


@serves("pulls/list")
def _pulls(state, request):
    pulls = [pull for pull in reversed(state.pulls.values()) if request.query["state"] in (pull.state, "all")]
    if head := request.query.get("head"):
        pulls = [pull for pull in pulls if f"{pull.head_repo.partition('/')[0]}:{pull.branch}" == head]
    return 200, Page([pull_json(state, pull) for pull in pulls])


@serves("pulls/create")
def _create_pull(state, request):
    if any((pull.branch, pull.state) == (request.body["head"], "open") for pull in state.pulls.values()):
        raise Refused(422, "A pull request already exists")
    assert request.body["base"] == "main"
    pull = state.add_pull(request.body["head"], [], title=request.body["title"], body=_comment_body(request))
    return 201, pull_json(state, pull)


@serves("pulls/update")
def _update_pull(state, request):
    pull = _found(state.pulls, request.arguments["pull_number"])
    vars(pull).update(request.body)
    return 200, pull_json(state, pull)


@serves("repos/compare-commits-with-basehead")
def _compare(state, request):
    folder = state.upstreams.get("{owner}/{repo}".format(**request.arguments))
    base, head = request.arguments["basehead"].replace("HEAD", "main").split("...")
    if not folder or not {base, head} <= set(git(folder, "tag").split()):
        raise Refused(404, "Not Found")
    log = git(folder, "log", "--reverse", "--format=%H %P%n%B%x00", f"{base}..{head}")
    listed = [each.strip().split("\n", 1) for each in log.split("\0")[:-1]]
    commits = [
        {"sha": shas[:40], "parents": [{"sha": sha} for sha in shas.split()[1:]], "commit": {"message": message}}
        for shas, message in listed
    ]
    return 200, Page(commits, "commits", "total_commits")


def _issue_json(issue):
    return {
        "number": issue["number"],
        "title": issue["title"],
        "body": issue["body"],
        "user": {"login": issue["login"]},
    }


@serves("issues/list-for-repo")
def _issues(state, request):
    wanted = request.query["state"], request.query["creator"]
    return 200, Page([_issue_json(issue) for issue in state.issues if (issue["state"], issue["login"]) == wanted])


@serves("issues/create")
def _create_issue(state, request):
    made = {"number": next(state.ids), "state": "open", "login": request.login, "body": _comment_body(request)}
    state.issues.append(made | {"title": request.body["title"]})
    return 201, _issue_json(state.issues[-1])


@serves("actions/re-run-job-for-workflow-run")
def _run_job_again(state, request):
    state.rerun_jobs.append(int(request.arguments["job_id"]))
    return 201, {}


@serves("repos/list-pull-requests-associated-with-commit")
def _pulls_of_commit(state, request):
    sha = request.arguments["commit_sha"]
    return 200, Page([pull_json(state, pull) for pull in state.pulls.values() if pull.merged_as == sha])


@serves("pulls/merge")
def _merge(state, request):
    pull = _found(state.pulls, request.arguments["pull_number"])
    assert request.body["merge_method"] == "squash"
    if request.body["sha"] != state.sha(pull.branch):
        raise Refused(409, "Head branch was modified")
    return 200, {"sha": state.squash(pull), "merged": True}


@serves("issues/list-comments")
def _comments(state, request):
    number = int(request.arguments["issue_number"])
    return 200, Page([_comment_json(comment) for comment in state.comments if comment["pull"] == number])


def _comment_body(request):
    if len(request.body["body"]) > 65536:
        raise Refused(422, "Body is too long (maximum is 65536 characters)")
    return request.body["body"]


@serves("issues/create-comment")
def _create_comment(state, request):
    comment = state.add_comment(int(request.arguments["issue_number"]), request.login, _comment_body(request))
    return 201, _comment_json(comment)


@serves("issues/update-comment")
def _update_comment(state, request):
    comment = _found({each["id"]: each for each in state.comments}, request.arguments["comment_id"])
    comment["body"] = _comment_body(request)
    return 200, _comment_json(comment)


@serves("issues/delete-comment")
def _delete_comment(state, request):
    state.comments.remove(_found({each["id"]: each for each in state.comments}, request.arguments["comment_id"]))
    return 204, None


@serves("repos/create-dispatch-event")
def _repository_dispatch(state, request):
    state.events.append({"repo": "{owner}/{repo}".format(**request.arguments), "by": request.login, **request.body})
    return 204, None


@serves("actions/get-workflow")
def _get_workflow(state, request):
    name = _workflow(request.arguments["workflow_id"])
    return 200, {"id": WORKFLOWS.index(name) + 1, "name": name, "path": f".github/workflows/{name}"}


@serves("actions/create-workflow-dispatch")
def _workflow_dispatch(state, request):
    workflow, ref = _workflow(request.arguments["workflow_id"]), request.body["ref"]
    if not git(state.origin, "branch", "--list", ref):
        raise Refused(422, f"No ref found for: {ref}")
    triggers = yaml.safe_load(git(state.origin, "show", f"{ref}:.github/workflows/{workflow}"))[True]  # `on`
    given = request.body.get("inputs", {})
    inputs = {name: value if isinstance(value, str) else json.dumps(value) for name, value in given.items()}
    if unknown := inputs.keys() - triggers["workflow_dispatch"]["inputs"].keys():
        raise Refused(422, f"Unexpected inputs provided: {sorted(unknown)}")
    title = f"e2e Test - {inputs.get('test-name') or inputs.get('generate-cli-command')}"
    run = state.add_run(workflow, "workflow_dispatch", ref, sha=state.sha(ref), title=title, inputs=inputs)
    state.on_dispatch(run)
    if request.body.get("return_run_details") and state.returns_run_details:
        return 200, {"workflow_run_id": run.id, "html_url": _run_json(request, run)["html_url"]}
    return 204, None


@serves("actions/list-workflow-runs")
def _runs(state, request):
    def wanted(run):
        values = {"event": {run["event"]}, "branch": {run["head_branch"]}, "status": {run["status"], run["conclusion"]}}
        filters = values.keys() & request.query.keys()
        indexed = run["id"] not in state.unindexed_runs
        return all(indexed and request.query[name] in values[name] for name in filters)

    workflow = _workflow(request.arguments["workflow_id"])
    runs = [_run_json(request, run) for run in reversed(state.runs.values()) if run.workflow == workflow]
    return 200, Page(list(filter(wanted, runs)), "workflow_runs")


@serves("actions/get-workflow-run")
def _run(state, request):
    return 200, _run_json(request, _found(state.runs, request.arguments["run_id"]))


@serves("actions/cancel-workflow-run")
def _cancel(state, request):
    run = _found(state.runs, request.arguments["run_id"])
    if run.conclusion:
        raise Refused(409, "Cannot cancel a workflow run that is completed.")
    run.conclusion = "cancelled"
    return 202, {}


@serves("actions/list-jobs-for-workflow-run")
def _jobs(state, request):
    run = _found(state.runs, request.arguments["run_id"])
    jobs = [job for job in run.jobs if request.query.get("filter") == "all" or job["run_attempt"] == run.attempt]
    return 200, Page(jobs, "jobs")


@serves("actions/list-workflow-run-artifacts")
def _run_artifacts(state, request):
    return 200, _artifacts_json(state, request, [_found(state.runs, request.arguments["run_id"])])


@serves("actions/list-artifacts-for-repo")
def _all_artifacts(state, request):
    return 200, _artifacts_json(state, request, reversed(state.runs.values()))


@serves("actions/download-artifact")
def _download(state, request):
    run_id, name = _found({value: key for key, value in state.artifact_ids.items()}, request.arguments["artifact_id"])
    if state.runs[run_id].expired:
        raise Refused(410, "Artifact has expired")
    return 302, f"{request.api}/storage/{run_id}/{name}?signature=secret-signature"
