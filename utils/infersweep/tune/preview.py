"""What `tune doctor` and `tune plan` show. Neither starts a server."""

from collections.abc import Iterator

from infersweep.core.errors import InfersweepError
from infersweep.core.messages import count, warn
from infersweep.core.privacy import scrub
from infersweep.core.stored import FORMAT_VERSION, to_plain
from infersweep.formats.fields import Json
from infersweep.projection.gpus import GIB
from infersweep.report.document import Block, Code, Grid, Heading, Items
from infersweep.tune.search.baseline import baseline_runs
from infersweep.tune.search.budget import confirmation_reserve, exploring_seconds
from infersweep.tune.search.critic import Critic
from infersweep.tune.search.explore import screening_plan
from infersweep.tune.search.projected import MAX_FINALISTS, regimes_in
from infersweep.tune.search.space import Family, Setting, identity, spell
from infersweep.tune.session import timestamp
from infersweep.tune.task import private_paths
from infersweep.tune.trial.bundles import bundles
from infersweep.tune.trial.discovery import UNTRIED_MTP, check_names, discover, read_options
from infersweep.tune.trial.knowledge import Knowledge
from infersweep.tune.trial.options import HelpOption
from infersweep.tune.trial.preflight import Preflight
from infersweep.tune.trial.profiles import may_profile
from infersweep.tune.trial.sizing import Sizing, sizing_of, why_infeasible
from infersweep.tune.trial.target import TuningTarget


def _memory(sizing: Sizing) -> Json:
    layouts = [{"tp": tp, **to_plain(fit), "max_requests": fit.max_requests} for tp, fit in sizing.fits.items()]
    about = {name: getattr(sizing, name) for name in ("gpu", "memory_bytes", "detected", "measured_weights")}
    return about | {"legal_tp_sizes": list(sizing.fits), "layouts": layouts}


def examination(target: TuningTarget) -> Json:
    checks, other = list(Preflight(target, for_doctor=True).checks()), target.task.hardware.compare_against_gpu
    sizings = [sizing_of(target), other and sizing_of(target, other)]
    return {
        "format_version": FORMAT_VERSION,
        "point": str(target.planner.point),
        "ok": all(check.status != "fault" for check in checks),
        "checks": [to_plain(check) for check in checks],
        "tokens_per_request": target.task.workload.isl + target.task.workload.osl,
        "memory": [_memory(sizing) for sizing in sizings if sizing],
    }


def examination_blocks(data: Json) -> Iterator[Block]:
    yield Heading(data["point"])
    yield Items([f"{check['status']}: {check['name']}: {check['detail']}" for check in data["checks"]])
    for memory in data["memory"]:
        source = "detected" if memory["detected"] else "from the catalogue"
        yield Heading(f"Memory on each {memory['gpu']} of {memory['memory_bytes'] / GIB:.1f} GiB ({source})")
        sizes = ("weight_bytes", "kv_pool_bytes", "kv_bytes_per_request")
        rows = [
            [str(each["tp"]), *(f"{max(each[size], 0) / GIB:,.3f}" for size in sizes), f"{each['max_requests']:,}"]
            for each in memory["layouts"]
        ]
        yield Grid(["legal tp", "weights GiB", "KV pool GiB", "KV GiB a request", "requests that fit"], rows)
        yield (
            f"Weights are from the model's {'files' if memory['measured_weights'] else 'config'}. The pool is 90% of "
            f"memory, less working space and the weights. A request is {data['tokens_per_request']:,} tokens."
        )


def _options(target: TuningTarget) -> list[HelpOption]:
    """A plan can be reviewed on a laptop, where the engine is not installed."""
    try:
        return read_options(target)
    except InfersweepError as error:
        if "help" not in target.planner.tuning:
            raise
        cause = scrub(str(error), private_paths(target.task))
        warn(f"the candidates are the engine file's, since no installed engine could be asked: {cause}")
        entries = target.planner.tuning.get("parameters", {})
        return [
            HelpOption((flag,), "values" in entry or flag in target.task.search.values)
            for flag, entry in entries.items()
            if flag.startswith("-")
        ]


def proposal(target: TuningTarget) -> Json:
    check_names(target.planner)
    task = target.task
    start = Setting({"conc": str(target.planner.point.conc)} if task.workload.conc_sweep_concs else {})
    space = discover(target, _options(target), start, list(Family))
    critic = Critic(task, space.parameters, lambda setting: why_infeasible(target, start | setting))
    plan = screening_plan(critic, bundles(target, start, space, Knowledge(target.planner, timestamp()).winners()))
    reviews = [each for each in map(critic.review, plan) if each.verdict != "reject"]
    candidates = list({identity(each.setting): each.setting for each in reviews}.values())
    rungs = 0 if task.unconstrained or task.search.backend == "projection" else len(task.workload.conc_sweep_concs)
    before = baseline_runs(task) + rungs + may_profile(target) + bool(task.model.quantize)
    reserve = confirmation_reserve(task)
    searching = max(0, task.budget.trials - before - reserve) if candidates else 0
    stages, wanted = ("screening", "combining"), len(candidates)
    if task.search.backend == "projection":  # the baseline's regime and the winners together have anchors too
        stages, wanted = ("anchors", "finalists"), len(regimes_in(candidates)) + 2
        searching = min(searching, wanted + MAX_FINALISTS)
    first = min(wanted, searching)
    return {
        "format_version": FORMAT_VERSION,
        "point": str(target.planner.point),
        "task": to_plain(task),
        "baseline": _launch(target, start),
        "candidates": [{"setting": setting, **_launch(target, start | setting)} for setting in candidates],
        "trials": {
            "baseline": before,
            **dict(zip(stages, (first, searching - first), strict=True)),
            "confirmation": reserve,
        },
        "exploring_hours": exploring_seconds(task) / 3600,
        "audit": [to_plain(entry) for entry in space.audit],
    }


def _launch(target: TuningTarget, setting: Setting) -> Json:
    try:
        servers = target.planner.servers(setting)
    except InfersweepError as error:
        return {"argv": [], "command": f"cannot be launched: {error}"}
    return {"argv": [list(each.argv) for each in servers], "command": "\n".join(each.command for each in servers)}


def proposal_blocks(data: Json) -> Iterator[Block]:
    task, budget = data["task"], data["task"]["budget"]
    slos = ", ".join(f"{name} {limit:g}" for name, limit in task["slo"].items()) or "none"
    yield Heading(f"{data['point']}: the best {task['objective']['metric']}; SLOs: {slos}")
    yield Code(data["baseline"]["command"] or f"the external server at {task['engine']['external_url']}")
    if candidates := data["candidates"]:
        yield Heading(f"{count(len(candidates), 'candidate')} to screen, in an order that the diagnosis will set")
        yield Items([spell(candidate["setting"]) for candidate in candidates])
    else:
        yield "There is no candidate to screen, so a run only confirms the baseline."
    yield from (f"Note: {each['reason']}." for each in data["audit"] if each["reason"] == UNTRIED_MTP)
    gpu_hours = f", {budget['gpu_hours']:g} GPU-hours" if budget["gpu_hours"] else ""
    hours = f"{budget['max_hours']:.3g} h (the search ends by {data['exploring_hours']:.3g} h)"
    yield Heading(f"Budget: {count(budget['trials'], 'trial')}{gpu_hours}, {hours}")
    yield Grid(["stage", "most trials"], [[stage, str(trials)] for stage, trials in data["trials"].items()])
