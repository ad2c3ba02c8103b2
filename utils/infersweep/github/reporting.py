"""What a run does with its results once they are uploaded, by the event that started it."""

from infersweep.github import actions
from infersweep.github.api import GitHub
from infersweep.github.checking import comment_verdict
from infersweep.github.failed_jobs import failed_jobs
from infersweep.github.gate import RepositoryCheck
from infersweep.github.main_state import MainState
from infersweep.github.manifest import PLANNED, RUN
from infersweep.github.results_branch import read_main
from infersweep.github.review import review
from infersweep.github.sweeps import Sweep
from infersweep.github.verdict import Assessment
from infersweep.github.watching import watch_main
from infersweep.results.store import RunFolder


def _report_dispatch(github: GitHub, sweep: Sweep) -> None:
    main = None
    with actions.optional("read main's results"):
        main = read_main(github)
    text = review(Assessment.of(sweep.plan, sweep, main or MainState()), failed_jobs(github, sweep))
    actions.add_summary(f"### {'Against the latest results on main' if main else 'Main could not be read'}\n\n{text}")


def report_run(github: GitHub, check: RepositoryCheck) -> None:
    folder = next((folder for folder in (RUN, PLANNED) if RunFolder(folder).plan_file.exists()), None)
    sweep = Sweep.in_folder(folder, actions.run_id()) if folder else None
    if sweep and sweep.manifest.event == "dispatch":
        _report_dispatch(github.with_short_retries(), sweep)
    elif actions.variable("GITHUB_EVENT_NAME") == "pull_request":
        comment_verdict(github, check)
    elif actions.variable("GITHUB_EVENT_NAME") in ("push", "schedule"):
        watch_main(github, sweep)
