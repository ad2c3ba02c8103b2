"""What the stand-in knows: one repository, with real git history, pull requests, runs and artifacts."""

import io
import itertools
import os
import subprocess
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

from tests.support import write_files

REPO = "acme/sweeps"
TOKEN = "token-of-the-maintainer"
WORKFLOW_TOKEN = "token-of-the-workflow"
DASHBOARD_TOKEN = "token-of-the-dashboard"
LOGINS = {TOKEN: "maintainer", WORKFLOW_TOKEN: "github-actions[bot]", DASHBOARD_TOKEN: "publisher"}
GIT_ENV = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_ALLOW_PROTOCOL": "file",
    **{f"GIT_{role}_NAME": "test" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "test@example.invalid" for role in ("AUTHOR", "COMMITTER")},
}


def git(folder, *args):
    done = subprocess.run(
        ["git", *map(str, args)], cwd=folder, env=os.environ | GIT_ENV, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@dataclass
class Pull:
    number: int
    branch: str
    labels: list
    head_repo: str = REPO
    draft: bool = False
    state: str = "open"
    merged_as: str | None = None
    test_merge: str | None = None  # GitHub's merge commit of an open pull request
    title: str = ""
    body: str = ""


@dataclass
class Run:
    id: int
    workflow: str
    event: str
    branch: str
    folder: Path  # holds a folder for each artifact
    sha: str = "0" * 40
    title: str = ""
    head_repo: str = REPO
    conclusion: str | None = None
    attempt: int = 1
    inputs: dict = field(default_factory=dict)
    jobs: list = field(default_factory=list)
    expired: bool = False

    def upload(self, name, files):
        return write_files(self.folder / name, files)

    @property
    def artifacts(self):
        return sorted(path.name for path in self.folder.iterdir())

    def zipped(self, name):
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for path in sorted((self.folder / name).rglob("*")):
                if path.is_file():
                    archive.write(path, path.relative_to(self.folder / name))
        return content.getvalue()


class State:
    def __init__(self, folder):
        self.folder = folder
        self.origin = folder / "origin.git"
        git(folder, "init", "--quiet", "--bare", "--initial-branch=main", self.origin)
        self.ids = itertools.count(101)
        self.pulls, self.runs, self.artifact_ids = {}, {}, {}
        self.comments, self.events, self.issues, self.rerun_jobs = [], [], [], []
        self.permissions = {"maintainer": "write", "triager": "read"}
        self.checks = self._jobs_as_checks
        self.on_dispatch = lambda run: None
        self.upstreams = {}  # an engine's owner/name -> its git folder, which is public
        self.returns_run_details = True
        self.unindexed_runs = set()  # their ids; a filtered list comes from a search index, which may lag

    def sha(self, ref):
        return git(self.origin, "rev-parse", f"{ref}^{{commit}}")

    def _jobs_as_checks(self, sha):
        jobs = (job for run in self.runs.values() if run.sha == sha for job in run.jobs)
        return [{name: job[name] for name in ("id", "name", "status", "conclusion")} for job in jobs]

    def add_job(self, run, name, conclusion, **more):
        url = f"https://github.com/{REPO}/actions/runs/{run.id}/job/{(job_id := next(self.ids))}"
        job = {"id": job_id, "name": name, "status": "completed", "conclusion": conclusion, "html_url": url}
        run.jobs.append(job | {"run_attempt": run.attempt} | more)
        return job_id

    def conflicts(self, pull):
        argv = ["git", "merge-tree", "--write-tree", "main", pull.branch]
        return subprocess.run(argv, cwd=self.origin, capture_output=True).returncode == 1

    def add_pull(self, branch, labels, **more):
        pull = Pull(len(self.pulls) + 1, branch, list(labels), **more)
        self.pulls[pull.number] = pull
        return pull

    def add_upstream(self, name, tags):
        """`tags` gives each tag the one that it starts from, or None, and its commits' messages."""
        git(self.folder, "init", "--quiet", "--bare", folder := self.upstreams.setdefault(name, self.folder / name))
        script = ""
        for tag, (start, messages) in tags.items():
            script += f"reset refs/tags/{tag}\n" + (f"from refs/tags/{start}\n" if start else "")
            for message in messages:
                script += f"commit refs/tags/{tag}\ncommitter t <t@example.invalid> {next(self.ids)} +0000\n"
                script += f"data <<END\n{message}\nEND\n"
        subprocess.run(["git", "fast-import", "--quiet"], cwd=folder, input=script.encode(), check=True)

    def add_run(self, workflow, event, branch, **more):
        run_id = next(self.ids)
        self.runs[run_id] = Run(run_id, workflow, event, branch, self.folder / "artifacts" / str(run_id), **more)
        self.runs[run_id].folder.mkdir(parents=True)
        return self.runs[run_id]

    def add_comment(self, pull_number, login, body):
        self.comments.append({"id": next(self.ids), "pull": pull_number, "login": login, "body": body})
        return self.comments[-1]

    def artifact_id(self, run, name):
        return self.artifact_ids.setdefault((run.id, name), next(self.ids))

    def _merged(self, pull, *parents):
        tree = git(self.origin, "merge-tree", "--write-tree", "main", pull.branch)
        options = [word for parent in parents for word in ("-p", parent)]
        return git(self.origin, "commit-tree", tree, *options, "-m", f"Merge {pull.branch}")

    def test_merge(self, pull):
        pull.test_merge = self._merged(pull, "main", pull.branch)
        git(self.origin, "update-ref", f"refs/pull/{pull.number}/merge", pull.test_merge)
        return pull.test_merge

    def squash(self, pull):
        pull.merged_as, pull.state = self._merged(pull, "main"), "closed"
        git(self.origin, "update-ref", "refs/heads/main", pull.merged_as)
        return pull.merged_as
