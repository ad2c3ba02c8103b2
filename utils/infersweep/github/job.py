"""One job of a stored plan, on the runner that took it."""

import os

from infersweep.core.errors import InfersweepError
from infersweep.core.job import METHOD_VERSION, Job, Plan
from infersweep.core.messages import say
from infersweep.github import actions
from infersweep.github.manifest import MEASURED, PLANNED, RUN, Manifest, measured_artifact
from infersweep.results.store import RunFolder

_SECRETS = ("HF_TOKEN", "MODAL_TOKEN_ID", "MODAL_TOKEN_SECRET")  # as sweep.yml passes them


def planned_job(job_id: str) -> tuple[Job, Manifest]:
    manifest = Manifest.load(PLANNED)
    for job in manifest.pending(RunFolder(PLANNED).plan()):
        if job.id == job_id:
            return job, manifest
    raise InfersweepError(f'the plan in {PLANNED} has no job "{job_id}" to run')


def recall(job_id: str) -> None:
    """Fetch what earlier attempts at the job measured."""
    from infersweep.github.archives import fetch
    from infersweep.github.connect import connect_workflow

    github = connect_workflow()
    for attempt in range(1, actions.attempt()):
        with actions.optional(f"fetch the results of attempt {attempt}"):
            for artifact in github.artifacts(actions.run_id(), name=measured_artifact(job_id, attempt)).values():
                fetch(github, artifact, MEASURED)
                say(f"Fetched {artifact.name}")


def _adopt_secrets() -> None:
    """The repository's secrets win over the runner's own, where they are set."""
    for name in _SECRETS:
        if value := os.environ.pop(f"REPOSITORY_{name}", None):
            os.environ[name] = value


def run_job(job_id: str) -> None:
    from infersweep.results.collect import require_none
    from infersweep.sweep.executor import execute
    from infersweep.sweep.options import RunOptions

    _adopt_secrets()
    job, manifest = planned_job(job_id)
    if manifest.method_version != METHOD_VERSION:
        raise InfersweepError(
            f"the plan is for method version {manifest.method_version}, and this runner's infersweep measures by "
            f"version {METHOD_VERSION}; install what .github/actions/infersweep/source.txt names"
        )
    if manifest.power_producer_sha:
        os.environ["POWER_PRODUCER_SHA"] = manifest.power_producer_sha
    earlier = [result for folder in sorted(MEASURED.glob("*/")) for result in RunFolder(folder).results()]
    options = RunOptions(reuse=earlier, require_power=manifest.require_power, report=False)
    require_none(execute(Plan((job,)), RUN, options).shortfalls)
