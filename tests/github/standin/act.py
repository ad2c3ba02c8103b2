"""Runs a workflow file under act, where the stand-in is all there is to reach."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from tests.github.standin.state import DASHBOARD_TOKEN, GIT_ENV, REPO, WORKFLOW_TOKEN, Run, git
from tests.support import program

HERE = Path(__file__).parent
PORT = 8700
LABELS = ("ubuntu-latest", "local", "cpu", "cluster:local")
RUNNER = "local_0"
FAIL_FAST = "Failed to parse 'fail-fast'"  # act cannot evaluate it, and says so for each matrix


@dataclass
class Ran:
    run: Run
    log: str = ""
    summary: str = ""
    benches: dict = field(default_factory=dict)  # job id -> conclusion
    checks: dict = field(default_factory=dict)  # the same, of the jobs that gate a merge

    def read(self, artifact, name):
        return json.loads((self.run.folder / artifact / name).read_text())

    @property
    def rows(self):
        return self.read("results_bmk", "agg_bmk.json")

    def named(self, prefix):
        return [name for name in self.run.artifacts if name.startswith(prefix)]


def _stand_ins(tree):
    """An action that is not mapped would be fetched from GitHub; one without a stand-in fails here instead."""
    texts = (path.read_text() for path in (tree / ".github").rglob("*.yml"))
    for action in sorted({action for text in texts for action in re.findall(r"uses: ([^.\s]\S+)", text)}):
        folder = HERE / "actions" / action.partition("@")[0].removeprefix("actions/")
        assert folder.is_dir(), f"{action} has no stand-in"
        yield f"--local-repository={action}={folder}"


def _command(tree, scratch, run, variables, secrets):
    return [
        program("act"),
        run.event,
        *("-C", tree, "-W", f".github/workflows/{run.workflow}", "-e", scratch / "event.json", "--json"),
        *("--no-skip-checkout", "--action-offline-mode", "--container-daemon-socket=-", "--no-cache-server"),
        *("--cache-server-addr=127.0.0.1", "--artifact-server-addr=127.0.0.1"),
        *(f"--platform={label}=-self-hosted" for label in LABELS),
        *(f"--secret=GITHUB_TOKEN={WORKFLOW_TOKEN}", f"--secret=DASHBOARD_TOKEN={DASHBOARD_TOKEN}"),
        *(f"--secret={name}={value}" for name, value in secrets.items()),
        *(f"--var={name}={value}" for name, value in variables.items()),
        f"--env-file={scratch / 'env'}",
        *_stand_ins(tree),
    ]


def _job_env(hub, run, checkout, api_url):
    return GIT_ENV | {
        "GITHUB_API_URL": api_url,
        "GITHUB_RUN_ID": run.id,
        "GITHUB_RUN_ATTEMPT": run.attempt,
        "INFERSWEEP_VENV": sys.prefix,
        "STANDIN_ORIGIN": hub.origin,
        "STANDIN_SHA": checkout,
        "STANDIN_ARTIFACTS": run.folder,
        "STANDIN_RUNNER": RUNNER,
        "HF_HUB_OFFLINE": 1,
        "TERM": "dumb",  # unlike GitHub, act gives a step a terminal
    }


@cache
def _unshare():
    """The command for a network namespace. A container, or a system that denies them to users, has none."""
    command = [shutil.which("unshare"), "--net", *(["--map-root-user"] if os.geteuid() else [])]
    return command if command[0] and not subprocess.run([*command, "true"], capture_output=True).returncode else None


@contextmanager
def _running(argv, **options):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(list(map(str, argv)), **pipes, **options) as process:
        try:
            yield process
            process.wait()
        finally:
            process.terminate()


@contextmanager
def _in_a_namespace(hub, command_for, env):
    ours, theirs = socket.socketpair()
    argv = [*_unshare(), sys.executable, HERE / "isolate.py", theirs.fileno(), PORT]
    command = command_for(f"http://127.0.0.1:{PORT}")
    with ours, theirs, _running([*argv, *command], env=env, pass_fds=[theirs.fileno()]) as process:
        theirs.close()
        with hub.serving(socket.socket(fileno=socket.recv_fds(ours, 16, 1)[1][0])):
            yield process


@contextmanager
def _behind_a_proxy(hub, command_for, env):
    """The stand-in is the proxy too, and passes nothing on."""
    with hub.serving() as url:
        proxy = {"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": "127.0.0.1,localhost"}
        with _running(command_for(url), env=env | proxy) as process:
            yield process


def _record_job(hub, ran, entry, leg, conclusion):
    ran.benches[leg["id"]] = conclusion
    name = re.sub(r"-\d+$", "", entry["job"].strip().rpartition("/")[2])  # act numbers the legs of a matrix
    runner = {"labels": [leg["runner"]], "runner_name": RUNNER, "started_at": entry["time"]}
    hub.add_job(ran.run, f"sweep / {name}", conclusion, **runner)


def _follow(hub, process, ran):
    """Tell the stand-in of each job as it ends. act's own verdict on a matrix leg is spoilt by a failed sibling."""
    failed = set()
    for line in process.stdout:
        entry = json.loads(line) if line.startswith("{") else {"msg": line, "level": "error"}
        job, leg = entry.get("job", "").strip(), (entry.get("matrix") or {}).get("job") or {}
        if entry.get("raw_output") or entry.get("jobResult") or (entry["level"] == "error" and FAIL_FAST not in line):
            ran.log += f"[{job}] {entry['msg'].rstrip()}\n"
        if entry.get("stepResult") == "failure":
            failed.add(job)
        if entry.get("command") == "summary":
            ran.summary += entry["content"]
        if entry.get("jobResult") in ("success", "failure") and leg.get("id"):
            _record_job(hub, ran, entry, leg, "failure" if job in failed else "success")
        elif entry.get("jobResult") in ("success", "failure") and entry["jobID"] in ("check-changelog", "verdict"):
            ran.checks[entry["jobID"]] = entry["jobResult"]
            hub.add_job(ran.run, entry["jobID"], entry["jobResult"])


def act(hub, run, event, checkout, env=None, variables=None, secrets=None, path="/usr/bin:/bin"):
    """`checkout` is the commit that holds the workflow, and that actions/checkout takes by default."""
    ran, run.conclusion = Ran(run), None
    with tempfile.TemporaryDirectory() as text:
        scratch, tree = Path(text), Path(text, "tree")
        git(scratch, "clone", "--quiet", "--shared", hub.origin, tree)
        git(tree, "checkout", "--quiet", "--detach", checkout)
        git(tree, "remote", "set-url", "origin", f"https://github.com/{REPO}.git")
        repository = {"repository": {"full_name": REPO, "default_branch": "main"}}
        (scratch / "event.json").write_text(json.dumps(repository | event))

        def command_for(api_url):
            job_env = _job_env(hub, run, checkout, api_url) | (env or {})
            (scratch / "env").write_text("".join(f"{name}={value}\n" for name, value in job_env.items()))
            return _command(tree, scratch, run, variables or {}, secrets or {})

        own = {
            "PATH": path,
            "HOME": text,
            "ACT_DISABLE_VERSION_CHECK": "1",
            "DOCKER_HOST": f"unix://{text}/none",
        }
        with (_in_a_namespace if _unshare() else _behind_a_proxy)(hub, command_for, own) as process:
            _follow(hub, process, ran)
    run.conclusion = "failure" if process.returncode else "success"
    print(ran.log)  # pytest shows it if the test fails
    return ran
