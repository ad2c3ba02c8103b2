"""A sweep repository on the stand-in, and the things that people do to it."""

import json
import shutil
from dataclasses import dataclass

from infersweep.core.result import Environment
from infersweep.plan.changelog_edits import add_entry
from infersweep.results.store import RunFolder
from infersweep.results.summaries import aggregate
from tests.github.standin.routes import pull_json
from tests.github.standin.state import REPO, WORKFLOW_TOKEN, git
from tests.support import ROOT, infersweep, write_files
from tests.support.stored_runs import FINISHED_AT, INVALID, RAW, result_of, store
from tests.support.sweeps import dump, toy_config, toy_repository

FAST, SLOW = "fast-fp8-cpu-paced", "slow-fp8-cpu-paced"
CONFIGS = {FAST: toy_config((1, 2), model_prefix="fast"), SLOW: toy_config((2, 4), isl=48, model_prefix="slow")}
RUNNERS = {"labels": {"local": ["local_0"], "cluster:local": ["local_0"], "cluster:idle": ["idle_0"]}}


def recipe(prefix, flags):
    """A file with flags for one config's engine."""
    return {f"benchmarks/{prefix}.yaml": dump({"match": {"model-prefix": prefix}, "flags": flags})}


def at_speed(speed, at=FINISHED_AT, failing=()):
    """What gives a planned point's one result, so many times as fast as usual."""

    def results(planned):
        raw = {name: value * speed if "throughput" in name else value / speed for name, value in RAW.items()}
        raw |= {"max_concurrency": planned.point.conc, "model_id": planned.point.deployment.model}
        verdict = INVALID if planned.point.config_key in failing else {}
        return [result_of(planned, raw, finished_at=at, environment=Environment("local"), **verdict)]

    return results


def toy_project(hub, root, binary, configs=CONFIGS):
    files = {"configs/runners.yaml": dump(RUNNERS), "perf-changelog.yaml": "", ".gitignore": "/sweep-work/\n"}
    toy_repository(root, binary, configs, files=files)
    shutil.copytree(ROOT / ".github", root / ".github")
    return Project(hub, root)


class Project:
    def __init__(self, hub, root):
        self.hub, self.root = hub, root
        git(root, "init", "--quiet", "--initial-branch=main")
        git(root, "remote", "add", "origin", hub.origin)
        self._push("main", "Start")

    def _push(self, branch, message):
        git(self.root, "add", "--all")
        git(self.root, "commit", "--quiet", "--allow-empty", "-m", message)
        git(self.root, "push", "--quiet", "origin", branch)

    def commit(self, branch, files=None, keys=(), message="Change"):
        """Push a commit, with a changelog entry for `keys`. A new branch starts at main."""
        git(self.root, "fetch", "--quiet", "origin")
        start = branch if git(self.hub.origin, "branch", "--list", branch) else "main"
        git(self.root, "checkout", "--quiet", "-B", branch, f"origin/{start}")
        write_files(self.root, files or {})
        if keys:
            add_entry(self.root / "perf-changelog.yaml", {"config-keys": list(keys), "description": [f"On {branch}"]})
        self._push(branch, message)

    def open_pull(self, labels, keys=(FAST, SLOW), files=None, **more):
        branch = f"topic-{len(self.hub.pulls) + 1}"
        self.commit(branch, files, keys)
        return self.hub.add_pull(branch, labels, **more)

    def pull_event(self, pull, action="labeled", label=None):
        """A new run, its event, and the commit that it checks out."""
        head = {"head_repo": pull.head_repo, "sha": self.hub.sha(pull.branch)}
        run = self.hub.add_run("run-sweep.yml", "pull_request", pull.branch, **head)
        checkout = self.hub.test_merge(pull)
        event = {"action": action, "number": pull.number, "pull_request": pull_json(self.hub, pull)}
        return run, event | ({"label": {"name": label or pull.labels[0]}} if "labeled" in action else {}), checkout

    def push_event(self):
        """The same, for main's newest commit."""
        sha = self.hub.sha("main")
        event = {"ref": "refs/heads/main", "before": self.hub.sha("main^"), "after": sha}
        return self.hub.add_run("run-sweep.yml", "push", "main", sha=sha), event, sha

    def schedule_event(self):
        sha = self.hub.sha("main")
        return self.hub.add_run("run-sweep.yml", "schedule", "main", sha=sha), {"schedule": "17 1 * * *"}, sha

    def comment_on(self, pull, kind="run"):
        mark = f"<!-- infersweep {kind} "
        (body,) = (each["body"] for each in self.hub.comments if each["pull"] == pull.number and mark in each["body"])
        return body

    def swept(self, trigger, results=None, env=None):
        """Plan a run, and leave its artifacts as if its jobs had measured. `results` gives those of a planned point."""
        run, step = trigger[0], self.ci(*trigger, "plan", env=env)
        if "matrices" in step.outputs:
            shutil.copytree(self.work / "plan", run.folder / "sweep-plan")
            shutil.copytree(self.work / "plan", self.work / "run")
            points = RunFolder(self.work / "plan").plan().points
            made = [result for planned in points for result in (results or at_speed(1))(planned)]
            shutil.copytree(store(self.work / "run", results=made), run.folder / "sweep-run")
            run.upload("results_bmk", {"agg_bmk.json": json.dumps(aggregate(made))})
        run.conclusion = "success"
        return step

    def on_main(self, results=None, keys=(FAST, SLOW), files=None):
        """Push to main, and record the run."""
        self.commit("main", files, keys)
        self.swept(trigger := self.push_event(), results)
        self.ci(*trigger, "report", keep=True)
        return trigger[0]

    def ci(self, run, event, checkout, *args, expect=0, env=None, keep=False):
        """One step of a workflow, without act. `keep` stays in the work folder of the step before."""
        git(self.root, "fetch", "--quiet", "origin", checkout, "+refs/heads/*:refs/remotes/origin/*")
        git(self.root, "checkout", "--quiet", "--detach", checkout)
        if not keep:
            shutil.rmtree(self.work, ignore_errors=True)
        files = {"event": json.dumps({"repository": {"default_branch": "main"}} | event), "output": "", "summary": ""}
        runner = write_files(self.root.parent / "runner", files)
        variables = {
            "GH_TOKEN": WORKFLOW_TOKEN,
            "GITHUB_REPOSITORY": REPO,
            "GITHUB_SERVER_URL": "https://github.com",
            "GITHUB_RUN_ID": str(run.id),
            "GITHUB_RUN_ATTEMPT": str(run.attempt),
            "GITHUB_EVENT_NAME": run.event,
            "GITHUB_EVENT_PATH": str(runner / "event"),
            "GITHUB_OUTPUT": str(runner / "output"),
            "GITHUB_STEP_SUMMARY": str(runner / "summary"),
            "RUNNER_NAME": "local_0",
        }
        done = infersweep("ci", *args, cwd=self.root, env=self.hub.env | variables | (env or {}), expect=expect)
        outputs = dict(line.split("=", 1) for line in (runner / "output").read_text().splitlines())
        return Step(done.stderr + done.stdout, outputs, (runner / "summary").read_text())

    @property
    def work(self):
        return self.root / "sweep-work"


@dataclass
class Step:
    log: str
    outputs: dict
    summary: str

    @property
    def matrices(self):
        return json.loads(self.outputs["matrices"])

    @property
    def job_ids(self):
        return [leg["id"] for legs in self.matrices.values() if isinstance(legs, list) for leg in legs if leg["id"]]
