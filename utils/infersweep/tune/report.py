"""The report for people, and the files that a finished session leaves beside its records."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from infersweep.core.files import write_atomic, write_json
from infersweep.core.messages import count, warn
from infersweep.core.names import first_unused
from infersweep.formats.fields import Json
from infersweep.report.document import Block, Code, Grid, Heading, Items, as_markdown, figure
from infersweep.tune.decision import DecisionJson, decide
from infersweep.tune.patches.report import follow_up, kernel_work
from infersweep.tune.search.budget import StopReason
from infersweep.tune.search.space import spell
from infersweep.tune.session import TuningFolder
from infersweep.tune.trial.discovery import UNTRIED_MTP
from infersweep.tune.winner import CLAIM

_REMARKS = {"short_window": "short window", "reused": "from history"}
_NOTABLE_DRIFT_PCT = 3
_MORE_BUDGET = "Give it a larger {}: {{resume}}."
_NEW_STRATEGY = "This space is spent. Try other values (search.values), a quality set for lossy flags, or a ladder."
_READ_THE_LOG = "Read the failed trial's server.log, remove the cause, and pass --resume."
_NEXT_STEPS = {
    StopReason.NO_MORE_LEVERAGE: _NEW_STRATEGY,
    StopReason.PLATEAU: _NEW_STRATEGY,
    StopReason.TIME_EXHAUSTED: _MORE_BUDGET.format("--max-hours"),
    StopReason.TRIALS_EXHAUSTED: _MORE_BUDGET.format("--trials"),
    StopReason.GPU_HOURS_EXHAUSTED: _MORE_BUDGET.format("--gpu-hours"),
    StopReason.POLICY_LOOP: "Read why the critic rejected the proposals, and change the scope or the layout.",
    StopReason.BASELINE_FAILED: _READ_THE_LOG,
    StopReason.FAILURES_EXHAUSTED: _READ_THE_LOG,
    StopReason.ERROR_RATE: "Lower the concurrency, or find in server.log why requests fail.",
    StopReason.WRONG_OUTPUT: "Check that the engine decodes greedily, or heeds seeds; see search.min_agreement_pct.",
    StopReason.REPEATED_OOM: "Lower the concurrency or raise tp, or put the memory family in scope.never.",
    StopReason.HARDWARE_ANOMALY: "Check the GPUs' cooling and power limits, then pass --resume.",
    StopReason.GENERATED: "Judge the files: run the same command with --resume, and without --generate-only.",
    StopReason.JUDGED: "Read a patch before you deploy it: the checks cover this workload alone.",
    StopReason.SHADOW: "Set mode to execute and pass --resume, to search from this baseline.",
}


def publish(folder: TuningFolder, *, just_ended: bool = False) -> DecisionJson:
    """Rebuild decision.json, report.md and winner/ from the records. A session that has not ended keeps its files."""
    decision, ending = decide(folder)
    if ending:
        _write_winner(folder, ending.recommendation.files if ending.recommendation else {})
        # Earlier files still list the trials that were lost since.
        replace = just_ended or not decision["lost_trials"]
        if _may_write(folder.report_file, f"Session {decision['session_id']}", replace):
            write_atomic(folder.report_file, as_markdown(full_report(decision)))
        if _may_write(folder.decision_file, f'"session_id": "{decision["session_id"]}"', replace):
            write_json(folder.decision_file, decision)
    return decision


def _may_write(path: Path, mark: str, replace: bool) -> bool:
    """`mark` is a text that this session's own earlier file holds."""
    if not (path.exists() and (content := path.read_bytes())):
        return True
    if mark.encode() not in content:
        warn(f"{path} is not this session's, so it is left as it is; move it away and run `tune report`")
        return False
    return replace


def _write_winner(folder: TuningFolder, files: Mapping[str, str]) -> None:
    """People edit these files for their pull request, so none is replaced, and an overturned winner is kept aside."""
    recipes = folder.winner_folder.glob("benchmarks/*-tuned.yaml")
    claims = {line for path in recipes for line in path.read_text(errors="replace").splitlines()[:1]}
    if any(claim.startswith(f"# {CLAIM}") and not any(claim in text for text in files.values()) for claim in claims):
        folder.winner_folder.rename(first_unused(folder.path / f"overturned-winner-{n}" for n in itertools.count(1)))
    for name, text in files.items():
        if not (path := folder.winner_folder / name).exists():
            write_atomic(path, text)
        elif path.read_bytes() != text.encode():
            warn(f"{path} was changed, so it is left as it is; move it away and run `tune report` for the tuner's")


def summary(decision: DecisionJson) -> Iterator[Block]:
    status = decision["recommendation_status"] if decision["state"] == "finished" else decision["state"]
    yield Heading(f"{decision['point']}: {decision['verdict'] or ('not judged' if decision['moe_tiles'] else status)}")
    yield Items(list(_headlines(decision)))
    yield from kernel_work(decision)
    if (configuration := decision["recommended_configuration"]) and configuration["command"]:
        yield Heading(f"Launch (for conc {configuration['conc']})")
        yield Code(configuration["command"])
    if (moe := decision["missing_moe_configs"]) and not decision["moe_tiles"]:
        yield Heading("Missing fused-MoE configs")
        runs_on = moe["runs_on"]
        yield Items([f"{name}: runs on {runs_on[name]}" if name in runs_on else name for name in moe["files"]])
        if moe["command"]:
            yield "This makes them. They count only once an A/B has confirmed them."
            yield Code(moe["command"])


def full_report(decision: DecisionJson) -> Iterator[Block]:
    yield from summary(decision)
    sections: dict[str, list[Block]] = {
        "Diagnosis": list(_diagnosis(decision)),
        "The hottest kernel": list(follow_up(decision["hot_kernel"])),
        "Trials": list(_trials(decision)),
        "The critic": _listed([f"{spell(r['setting'])}: {r['verdict']}, {r['reason']}" for r in decision["reviews"]]),
        "Finalists, as projected and as measured": list(_finalists(decision["projection"])),
        "Projected, not measured": _listed(list(_projections(decision))),
        "Audit": list(_audit(decision["audit"])),
        "Open risks": _listed(list(_risks(decision))),
        "Next": _listed(list(_next_steps(decision))),
    }
    for title, blocks in sections.items():
        if blocks:
            yield Heading(title)
            yield from blocks


def _listed(items: list[str]) -> list[Block]:
    return [Items(items)] if items else []


def _headlines(decision: DecisionJson) -> Iterator[str]:
    spent, metric, baseline = decision["spent"], decision["objective"], decision["baseline_value"]
    if winner := next((contest for contest in decision["confirmation"] if contest["confirmed"]), None):
        gain, runs = winner["gain"], count(len(winner["candidate_values"]), "fresh run")
        yield f"{spell(winner['candidate'])}: {metric} {figure(baseline)} -> {figure(decision['current_best'])}"
        spread = f"CV {winner['baseline_cv_pct']:.1f}% and {winner['candidate_cv_pct']:.1f}%"
        spread = spread if len(winner["candidate_values"]) > 1 else "noise taken from their runs in the search"
        interval = f"95% interval {gain['low']:+.1f}% to {gain['high']:+.1f}%"
        yield f"Gain {gain['median']:+.1f}% ({interval}; {runs} a side, {spread})"
    elif baseline is not None:
        yield f"Baseline {metric} {figure(baseline)}; no gain is confirmed"
    if drift := next((contest["drift"] for contest in decision["confirmation"] if contest["drift"]), None):
        yield f"One run a side was not enough, since {drift}"
    elif abs(moved := decision["baseline_drift"] or 0) > _NOTABLE_DRIFT_PCT:
        yield (
            f"The baseline moved {moved:+.1f}% between its first runs and the confirmation. The search's gains include "
            "that drift, so some flags may do nothing; a confirmed gain does not."
        )
    if decision["state"] == "finished" and decision["reason"] != decision["stop_detail"]:
        yield f"Verdict: {decision['reason']}"
    if decision["stop_reason"]:
        yield f"Stopped by {decision['stop_reason']}: {decision['stop_detail']}"
    gpu_hours = f" and {spent['gpu_hours']:.2f} GPU-hours" if spent["gpu_hours"] else ""
    cost = f"{count(spent['trials'], 'trial')} in {spent['seconds'] / 60:.1f} min{gpu_hours}"
    yield f"Session {decision['session_id']} is {decision['state']} after {cost}; its log is tune.log"
    if lost := decision["lost_trials"]:
        verdict = "; its verdict rested on some of them" if decision["state"] == "incomplete" else ""
        yield f"Left out, with no readable record: trial {', '.join(map(str, lost))}{verdict}"
    yield from _savings(decision["projection"])
    yield from decision["notes"]
    yield from (f"Degraded: {note}" for note in decision["degraded"])


def _savings(projection: Json | None) -> Iterator[str]:
    if not projection:
        return
    boots = f"{count(projection['anchors'], 'anchor')} and {count(projection['finalists'], 'finalist')}"
    spent, all_of_them = projection["gpu_hours"], projection["gpu_hours_booting_all"]
    cost = f": {spent:.3g} GPU-hours, against {all_of_them:.3g} for booting each" if all_of_them else ""
    yield f"Scored {count(projection['candidates'], 'candidate')} with {boots}{cost}"
    if (error := projection["median_error_pct"]) is not None:
        yield f"The projection's error: {error:.1f}% (median), {projection['max_error_pct']:.1f}% at most"


def _finalists(projection: Json | None) -> Iterator[Block]:
    if projection and (runs := projection["runs"]):
        rows = [[figure(run["projected"]), figure(run["measured"]), spell(run["setting"])] for run in runs]
        yield Grid(["projected", "measured", "setting"], rows)


def _diagnosis(decision: DecisionJson) -> Iterator[Block]:
    if findings := decision["diagnosis"]:
        yield Items([f"{each['bottleneck']}: {each['evidence']} ({', '.join(each['families'])})" for each in findings])
    if profile := decision["profile"]:
        shares = sorted(profile["shares"].items(), key=lambda item: -item[1])
        yield f"GPU time in the profile: {', '.join(f'{kind} {share:.0%}' for kind, share in shares)}."


def _trials(decision: DecisionJson) -> Iterator[Block]:
    least, trials = decision["task"]["objective"]["min_improvement_pct"], decision["trials"]

    def row(trial: Json) -> list[str]:
        judged = "" if trial["gain"] is None else "hypothesis" if trial["gain"] > least else "no gain"
        marks = ["rejected" if trial["rejection"] else judged]
        marks += [text for name, text in _REMARKS.items() if trial[name]]
        value = figure(trial["metrics"].get(decision["objective"]) or None)
        gain = "" if trial["gain"] is None else f"{trial['gain']:+.1f}%"
        return [
            str(trial["number"]),
            trial["stage"],
            value,
            gain,
            ", ".join(filter(None, marks)),
            spell(trial["setting"]),
        ]

    if trials:
        header = ["trial", "stage", decision["objective"], "gain", "remark", "setting"]
        yield Grid(header, list(map(row, trials))).without_empty_columns()
    yield from _listed([f"Trial {each['number']}: {each['rejection']}" for each in trials if each["rejection"]])


def _projections(decision: DecisionJson) -> Iterator[str]:
    named = [(spell(each["setting"]), each) for each in decision["projected"]]
    if other := decision["on_other_gpu"]:
        named.append((f"The recommendation on {decision['task']['hardware']['compare_against_gpu']}", other))
    for name, forecast in named:
        values = ", ".join(f"{metric} {figure(value)}" for metric, value in forecast["estimates"].items())
        anchors = f"anchors: {', '.join(forecast['anchors']) or 'none'}"
        yield f"{name}: {'; '.join([values or 'nothing can be said', anchors, *forecast['notes']])}"


def _audit(audit: list[dict[str, str]]) -> Iterator[Block]:
    """Reasons that many flags share are counted here; decision.json lists every flag."""
    sizes = Counter((entry["status"], entry["reason"]) for entry in audit if entry["status"] != "selected")
    common = {key: size for key, size in sizes.items() if size > 3}
    own = [entry for entry in audit if (entry["status"], entry["reason"]) not in common]
    rows = [[entry["name"], entry["family"], entry["status"], entry["reason"]] for entry in own]
    rows.sort(key=lambda row: row[2] != "selected")
    rows += [[f"{size} others", "", status, reason] for (status, reason), size in common.items()]
    if rows:
        yield Grid(["parameter", "family", "status", "values or reason"], rows)


def _risks(decision: DecisionJson) -> Iterator[str]:
    stack, search = decision["environment"], decision["task"]["search"]
    engine = f"{decision['task']['engine']['framework']} {stack['engine_version'] or '(version unknown)'}"
    where = f"{engine} on {stack['hardware'] or 'an external server'}"
    if decision["recommended_configuration"]:
        scope = f"within this search space, workload and SLOs, for {where}"
        yield f"This is the best found {scope}. It is no global optimum."
    if search["window_s"] < 30 or search["max_cv_pct"] > 5:
        yield f"Windows of {search['window_s']:g} s and a CV limit of {search['max_cv_pct']:g}% are not the standard."
    if rate := decision["task"]["model"]["draft_acceptance"]:
        yield f"Speculation was measured at the stated acceptance of {rate:g}, and not on real text."
    if decision["task"]["workload"]["image_size"]:
        yield "Correctness rests on a few images with fixed seeds; look at some before deploying."
    elif not search["quality"]:
        yield "Correctness rests on a few greedy probes; run the evals before deploying."


def _next_steps(decision: DecisionJson) -> Iterator[str]:
    if (configuration := decision["recommended_configuration"]) and configuration["files"]:
        yield "winner/ holds the recipe and the changelog entry for a pull request."
    resume = f"infersweep tune {decision['command']} --resume --out $OUT --yes"
    if decision["command"] == "patch":
        resume += ", with the same --recipe or --proposer"
    if reason := decision["stop_reason"]:
        yield _NEXT_STEPS[reason].format(resume=resume)
    elif decision["state"] != "running":
        yield f"Continue it: {resume}"
    if any(each["reason"] == UNTRIED_MTP for each in decision["audit"]):
        yield f"Speculation: {UNTRIED_MTP}."
    yield from decision["upstream"]
    yield "Each folder of trials/ is an ordinary run, with its command and server.log."
