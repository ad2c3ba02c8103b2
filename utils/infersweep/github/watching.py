"""The end of a run on main: store its results, write main's page, and tell those who must know."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice

from infersweep.core.git import Git
from infersweep.core.messages import say
from infersweep.core.repository import Repository
from infersweep.core.result import WorkflowRun
from infersweep.formats.fields import section, text_in
from infersweep.github import actions, summary
from infersweep.github.api import GitHub, Run
from infersweep.github.comment import bounded, update_comment
from infersweep.github.connect import BOT_LOGIN
from infersweep.github.download import write_main
from infersweep.github.failed_jobs import failed_jobs
from infersweep.github.main_page import failure_lines, main_blocks
from infersweep.github.main_state import MainState, Places, Record, outcomes_of, places_of
from infersweep.github.manifest import MAIN, RUN_ARTIFACT
from infersweep.github.results_branch import add_to_main, read_main
from infersweep.github.review import review
from infersweep.github.schedule import plan_of_everything
from infersweep.github.sweeps import Sweep, planned_by, with_results
from infersweep.github.verdict import Assessment
from infersweep.plan.labels import primary_labels
from infersweep.report.document import Block, Code, Heading, Items, as_markdown
from infersweep.results.significance import ChangeVerdict

_LISTED = 300  # of runs, and of artifacts
_MAX_CAUGHT_UP = 100  # each costs four of the token's 1,000 requests an hour
_ISSUE_MARK = "<!-- infersweep watches main -->"
_MERGEABLE_WAIT_S = 3


def _branch() -> str:
    """A schedule's event names no ref, and runs on the default branch."""
    event = actions.event()
    return text_in(event, "ref").removeprefix("refs/heads/") or text_in(section(event, "repository"), "default_branch")


def _records(sweep: Sweep | None, run: WorkflowRun, attempt: int, date: str) -> dict[str, Record]:
    outcomes = outcomes_of(sweep.plan, sweep.results or ()) if sweep else {}
    return {key: Record(key, run, attempt, date, outcomes=own) for key, own in outcomes.items()}


def _workflow_run(run_id: int, commit: str, sweep: Sweep | None) -> WorkflowRun:
    return WorkflowRun(commit, run_id, actions.run_url(run_id), sweep.manifest.pull_number if sweep else None)


def _unrecorded_runs(github: GitHub, main: MainState) -> list[Run]:
    """Runs of main that the branch lacks: those from before it was made, and those that could not push to it."""
    known = {(record.run.run_id, record.attempt) for record in main.records}
    listed = islice(github.artifacts_named(RUN_ARTIFACT), _LISTED)
    held = {each.workflow_run.id for each in listed if each.workflow_run and not each.expired}
    listings = (github.runs(actions.SWEEP_WORKFLOW, event=event, branch=_branch()) for event in ("push", "schedule"))
    runs = (run for runs in listings for run in islice(runs, _LISTED) if run.completed and run.id < actions.run_id())
    return [run for run in runs if run.id in held and (run.id, run.run_attempt) not in known][:_MAX_CAUGHT_UP]


def _caught_up(github: GitHub) -> Iterator[Record]:
    with actions.optional("look for runs of main that were not stored"):
        for run in _unrecorded_runs(github, read_main(github)):
            with actions.optional(f"store run {run.id}"):
                if planned := planned_by(github, run):
                    sweep = with_results(github, planned)
                    origin = _workflow_run(run.id, run.head_sha, sweep)
                    yield from _records(sweep, origin, run.run_attempt, run.updated_at).values()


def _places_here() -> dict[str, Places] | None:
    with actions.optional("plan main's configs, so the page may list removed ones"):
        return places_of(plan_of_everything(Repository()))
    return None


def _with_places(
    records: Mapping[str, Record], blank: Record, main: MainState, places: dict[str, Places]
) -> list[Record]:
    """Note each config's points too, where it was swept, or has changed, come or gone."""
    configs = main.before(blank.run.run_id + 1).configs
    known = {key: config.places for key, config in configs.items()}
    keys = {key for key in places | known if places.get(key) != known.get(key, {})} | records.keys()
    return [replace(records.get(key, blank), config_key=key, places=places.get(key, {})) for key in sorted(keys)]


def _store(github: GitHub, sweep: Sweep | None, now: datetime) -> MainState:
    run = _workflow_run(actions.run_id(), Git(Repository().root).commit("HEAD"), sweep)
    blank = Record("", run, actions.attempt(), now.isoformat(timespec="seconds"))
    own, places = _records(sweep, run, blank.attempt, blank.date), _places_here()
    older = list(_caught_up(github.with_short_retries()))

    def new(main: MainState) -> list[Record]:
        known = MainState([*main.records, *older])
        return [*older, *(own.values() if places is None else _with_places(own, blank, known, places))]

    return add_to_main(github, new, lambda main: as_markdown(main_blocks(main, now)), f"Add run {run.run_id}")


def _outcome(github: GitHub, seen: Assessment) -> str:
    sweep, failed = seen.sweep, failed_jobs(github, seen.sweep)
    worse = " and ".join(seen.comparison.moves(ChangeVerdict.WORSE))
    heading = seen.tally + (f", and {worse} worse than before" if worse else "")
    title = summary.title(f"{'Failed on' if failed else 'On'} main: {heading}", sweep.manifest.commit)
    return f"{title}{summary.of_reuse(sweep.manifest.reuse)}\n{review(seen, failed)}"


def _steps(seen: Assessment) -> list[str]:
    """A merge's own changes were judged on its pull request. Those of a scheduled sweep, nobody has seen."""
    moves = {verdict: seen.comparison.moves(verdict) for verdict in (ChangeVerdict.WORSE, ChangeVerdict.BETTER)}
    scheduled = seen.sweep.manifest.event == "schedule"
    return [f"{' and '.join(moved)} got {verdict}" for verdict, moved in moves.items() if moved and scheduled]


def _alert(github: GitHub, seen: Assessment, main: MainState, outcome: str) -> None:
    """Open one issue, or add to it. A config that is known to fail is no news while that issue is open."""
    failing = [
        each for each in main.configs.values() if any(of.run.run_id == actions.run_id() for of, _ in each.failures)
    ]
    if not (failing or _steps(seen)):
        return
    issue = next((each for each in github.open_issues(BOT_LOGIN) if (each.body or "").startswith(_ISSUE_MARK)), None)
    known = {key for key, config in seen.main.configs.items() if config.failures and issue}
    if news := [*_steps(seen), *(line for each in failing if each.key not in known for line in failure_lines(each))]:
        text = f"{as_markdown([Items(news)])}\n{outcome}"
        if issue:
            github.comment(issue.number, bounded(text))
        else:
            issue = github.open_issue("Main's benchmarks need a look", bounded(f"{_ISSUE_MARK}\n{text}"))
        say(f"Told issue {issue.number}")


def _conflict_notice(number: int) -> Sequence[Block]:
    return [
        Heading("Main conflicts with this pull request"),
        "While that lasts GitHub starts no workflow for it: a label or a push measures nothing, the verdict stays as "
        "it is, and closing it does not stop a running sweep.",
        Code(
            f"infersweep merge {number} --update-only   # mend the changelog's conflict, and push\n"
            f"infersweep cancel {number}                # stop its sweep"
        ),
    ]


def _tell_conflicting(github: GitHub) -> None:
    """Every sweep appends to the end of one file, so each merge makes the others conflict."""
    pulls = [github.pull(each.number) for each in github.open_pulls(_branch()) if primary_labels(each.label_names)]
    if any(pull.mergeable is None for pull in pulls):  # asking makes GitHub work it out
        time.sleep(_MERGEABLE_WAIT_S)
        pulls = [pull if pull.mergeable is not None else github.pull(pull.number) for pull in pulls]
    for pull in pulls:
        if pull.mergeable is False:
            update_comment(github, pull.number, as_markdown(_conflict_notice(pull.number)), "conflict")


def watch_main(github: GitHub, sweep: Sweep | None) -> None:
    now, quick = datetime.now(UTC), github.with_short_retries()
    main = _store(github, sweep, now)
    write_main(main, MAIN, now)
    if sweep:
        seen = Assessment.of(sweep.plan, sweep, main.before(actions.run_id()))
        actions.add_summary(outcome := _outcome(quick, seen))
        if sweep.manifest.pull_number:
            update_comment(quick, sweep.manifest.pull_number, outcome, "main")
        with actions.optional("open or update the issue about main"):
            _alert(quick, seen, main, outcome)
    actions.tell(as_markdown(main_blocks(main, now)))
    with actions.optional("tell the pull requests that now conflict"):
        _tell_conflicting(quick)
