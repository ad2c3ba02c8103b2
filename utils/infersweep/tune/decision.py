"""`decision.json`: a session's records, as one document for programs. The report is made from it alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

from infersweep.core.messages import count, warn
from infersweep.core.point import Parallelism
from infersweep.core.privacy import scrub
from infersweep.core.stored import FORMAT_VERSION, to_plain
from infersweep.formats.fields import Json
from infersweep.tune.search.budget import Spent
from infersweep.tune.search.confirm import Status, Verdict
from infersweep.tune.search.contest import Contest, cv_pct, values_of
from infersweep.tune.search.goal import THROUGHPUTS, Goal, percent
from infersweep.tune.search.projected import ProjectionRecord
from infersweep.tune.search.trials import Stage, Trial, drift_in
from infersweep.tune.session import Ending, Findings, Recommendation, TuningFolder, TuningSession
from infersweep.tune.task import private_paths

DecisionJson = Json


def decide(folder: TuningFolder) -> tuple[DecisionJson, Ending | None]:
    """The ending is the stored one, as far as the trials' records bear it out."""
    session, ending, journal = folder.session(), folder.ending(), folder.journal()
    trials, lost = journal.trials, journal.lost(ending.trials if ending else 0)
    for error in journal.damaged:
        warn(str(error))
    if lost:
        warn(f"left out {count(len(lost), 'trial')} with no readable record; `tune run --resume` makes them good")
    if ending and trials and ending.trials < trials[-1].number:
        ending = None
    state = "finished" if ending else "running" if folder.alive else "interrupted"
    if ending and _rests_on(ending.verdict) & set(lost):
        ending, state = None, "incomplete"
    ending = ending and _without_one_run_claim(ending, trials, session.task.objective.metric)
    decision = _Decider(session, ending, trials).decision(state) | {"lost_trials": lost}
    return scrub(decision, private_paths(session.task, session.weights, folder.path)), ending


def _rests_on(verdict: Verdict) -> set[int]:
    return {run.number for contest in verdict.contests for run in (*contest.baseline_runs, *contest.candidate_runs)}


def _without_one_run_claim(ending: Ending, trials: Sequence[Trial], metric: str) -> Ending:
    """A stored session may have confirmed a gain from one run a side although the machine drifted."""
    contests = ending.verdict.contests
    if not (contests and (last := contests[-1]).won and len(last.candidate_runs) == 1):
        return ending
    if not (drift := drift_in([each for each in trials if each.number <= last.candidate_runs[0].number], metric)):
        return ending
    reason = "one run a side confirms nothing after drift; resume with 4 more trials"
    contests = [*contests[:-1], replace(last, gain=None, unproven=reason, drift=drift)]
    return replace(ending, verdict=Verdict(Status.INSUFFICIENT, reason, None, contests), recommendation=None)


def _configuration(recommendation: Recommendation) -> Json:
    point, servers = recommendation.point, recommendation.servers
    layout = point.deployment.topology
    return {
        **(
            {"tp": layout.tp, "ep": layout.ep, "pp": layout.pp, "dp_attention": layout.dp_attention}
            if isinstance(layout, Parallelism)
            else {"layout": str(layout)}
        ),
        "conc": point.conc,
        "precision": point.deployment.precision,
        "spec_decoding": point.deployment.spec_decoding,
        **{section: recommendation.recipe.get(section, {}) for section in ("flags", "env", "vars", "options")},
        "command": "\n".join(server.command for server in servers) or None,
        "argv": [list(server.argv) for server in servers],
        "files": [f"winner/{name}" for name in recommendation.files],
    }


def _projection(record: ProjectionRecord | None) -> Json | None:
    if not record:
        return None
    errors = [100 * abs(run.projected / run.measured - 1) for run in record.runs if run.measured]
    summary = {"median_error_pct": median(errors) if errors else None, "max_error_pct": max(errors, default=None)}
    return dict(to_plain(record)) | summary


@dataclass(frozen=True)
class _Decider:
    session: TuningSession
    ending: Ending | None
    trials: Sequence[Trial]

    @property
    def _findings(self) -> Findings:
        return self.ending.findings if self.ending else Findings()

    @property
    def _contests(self) -> Sequence[Contest]:
        return self.ending.verdict.contests if self.ending else ()

    @property
    def _baseline_runs(self) -> Sequence[Trial]:
        """The freshest: those of the confirmation where there was one."""
        won = (contest.baseline_runs for contest in self._contests if contest.won)
        longest = max((contest.baseline_runs for contest in self._contests), key=len, default=[])
        first = self._findings.baseline.runs if self._findings.baseline else ()
        return next(won, None) or longest or first or [trial for trial in self.trials if trial.stage is Stage.BASELINE]

    def decision(self, state: str) -> DecisionJson:
        session, ending, metric = self.session, self.ending, self.session.task.objective.metric
        winner = next((contest for contest in self._contests if contest.won), None)
        baseline = self._median(self._baseline_runs, metric)
        first = self._median(self._findings.baseline.runs if self._findings.baseline else (), metric)
        return {
            "format": "infersweep-decision",
            "format_version": FORMAT_VERSION,
            "session_id": session.id,
            "command": session.command,
            "state": state,
            "recommendation_status": str(ending.verdict.status if ending else Status.INSUFFICIENT),
            "reason": ending.verdict.reason if ending else f"the session is {state}",
            "recommended_configuration": ending and ending.recommendation and _configuration(ending.recommendation),
            "stop_reason": ending and str(ending.stop_reason),
            "stop_detail": ending and ending.stop_detail,
            "objective": metric,
            "baseline_value": baseline,
            "baseline_tput": self._median(
                self._baseline_runs, metric if metric in THROUGHPUTS else session.task.workload.work.throughput
            ),
            "current_best": self._median(winner.candidate_runs, metric) if winner else baseline,
            "cumulative_gain": winner.gain.median if winner and winner.gain else 0.0,
            "baseline_drift": 100 * (baseline / first - 1) if baseline and first else None,
            "confirmation": [self._contest(contest) for contest in self._contests],
            **self._kernel_work(),
            **self._evidence(),
            "trials": [self._trial(trial) for trial in self.trials],
            "spent": to_plain(Spent.on(self.trials)),
            "point": str(session.point),
            "task": to_plain(session.task),
            "environment": to_plain(session.environment),
        }

    def _kernel_work(self) -> Json:
        """The headline is of the patch that was kept, else of the last one."""
        findings, patches = self._findings, self._findings.patches
        patch = next((each for each in patches if each.verdict == "keep"), patches[-1] if patches else None)
        return {
            "verdict": patch and patch.verdict,
            "correctness_passed": patch and patch.correctness_passed,
            "micro_speedup": patch and patch.micro_speedup,
            "end_to_end_gain": patch and patch.gain and patch.gain.median,
            "patches": list(map(to_plain, patches)),
            "moe_tiles": [
                to_plain(each) | {"deployable": bool(patch and patch.verdict == "keep")} for each in findings.tiles
            ],
            "hot_kernel": to_plain(findings.hot_kernel),
        }

    def _evidence(self) -> Json:
        findings, ending = self._findings, self.ending
        finalists = ending.finalists if ending else ()
        return {
            "screening_winners": [{"setting": each.setting, "expected_gain": percent(each.gain)} for each in finalists],
            "diagnosis": [to_plain(each) | {"families": list(map(str, each.families))} for each in findings.diagnosis],
            "profile": to_plain(findings.profile),
            "missing_moe_configs": to_plain(findings.moe_configs),
            "reviews": [to_plain(review) for review in (ending.reviews if ending else ())],
            "projected": [to_plain(forecast) for forecast in findings.forecasts],
            "projection": _projection(findings.projection),
            "on_other_gpu": to_plain(findings.on_other_gpu),
            "audit": [to_plain(entry) for entry in findings.audit],
            "notes": findings.notes,
            "degraded": findings.degraded,
            "upstream": findings.upstream,
        }

    @staticmethod
    def _median(runs: Sequence[Trial], metric: str) -> float | None:
        return median(values) if (values := values_of(runs, metric)) else None

    def _contest(self, contest: Contest) -> Json:
        metric = self.session.task.objective.metric
        before, after = values_of(contest.baseline_runs, metric), values_of(contest.candidate_runs, metric)
        return {
            "candidate": contest.candidate,
            "confirmed": contest.won,
            "reason": contest.barred or contest.unproven,
            "gain": to_plain(contest.gain),
            "drift": contest.drift,
            "baseline_values": before,
            "candidate_values": after,
            "baseline_cv_pct": cv_pct(before),
            "candidate_cv_pct": cv_pct(after),
        }

    def _trial(self, trial: Trial) -> Json:
        goal, baseline, measured = Goal(self.session.task), self._findings.baseline, trial.measured
        rejection = goal.rejection(measured, baseline.reference if baseline else measured)
        comparable = baseline and not measured.failure and trial.stage in (Stage.SCREEN, Stage.COMBINE)
        if trial.stage in (Stage.QUANTIZE, Stage.PROFILE) or not trial.stage.boots:  # they are not held to the baseline
            rejection = str(measured.failure) if measured.failure else None
        elif not trial.stage.is_gated:
            rejection = goal.defect(measured, baseline.reference if baseline else measured)
        return {
            "number": trial.number,
            "stage": str(trial.stage),
            "setting": trial.setting,
            "metrics": trial.metrics,
            "rungs": to_plain(measured.rungs),
            "gain": percent(goal.score(trial.metrics) - goal.score(baseline.metrics))
            if baseline and comparable
            else None,
            "rejection": rejection,
            "short_window": trial.stage is not Stage.ANCHOR
            and trial.metrics.get("duration_s", float("inf")) < goal.task.search.window_s,
            "reused": measured.reused,
            "quality": measured.quality,
            "signals": measured.signals,
            "folder": f"trials/{trial.name}",
        }
