"""`infersweep tune`: from a model, a workload and SLOs to a confirmed recipe."""

import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from infersweep.core.errors import InfersweepError, UsageError
from infersweep.core.messages import count, say
from infersweep.core.repository import Repository

if TYPE_CHECKING:
    from infersweep.tune.trial.target import TuningTarget
    from infersweep.tune.tuner import Tuner

_Command = Callable[..., None]
_COUNT = click.IntRange(min=1)
_HOURS = click.FloatRange(min=0, min_open=True)
# flag: its place in a task, its type and its help
_TASK_FLAGS: dict[str, tuple[str, Any, str]] = {
    "--config-key": ("config_key", str, "Start from this config of the repository."),
    "--model": ("model.path", str, "A checkpoint's folder, a .gguf file or a Hub id."),
    "--framework": ("engine.framework", str, "The engine. Default: sglang, or sglang-diffusion for images."),
    "--gpu-type": ("hardware.gpu_type", str, "Such as h200, or cpu. Default: detected."),
    "--model-class": ("model.model_class", str, "The model-prefix that selects recipes and history."),
    "--tokenizer": ("model.tokenizer", str, "Default: the model's."),
    "--precision": ("model.precision", str, "Default: the one in the model's name, else bf16."),
    "--max-model-len": ("model.max_model_len", _COUNT, "Default: from isl and osl."),
    "--isl": ("workload.isl", _COUNT, "Input tokens. Default: 1024."),
    "--osl": ("workload.osl", _COUNT, "Output tokens. Default: 1024."),
    "--dataset-path": ("workload.dataset_path", str, "Send this file's traffic, in place of random prompts."),
    "--image-size": ("workload.image_size", str, "WxH: tune a diffusion model. Default, with its engines: 1024x1024."),
    "--steps": ("workload.steps", _COUNT, "Denoising steps. Default: 20."),
    "--images-per-request": ("workload.images_per_request", _COUNT, "Default: 1."),
    "--method": ("search.method", click.Choice(["steady", "classic"]), "Default: steady."),
    "--conc": ("workload.conc", _COUNT, "Concurrency. Default: 64, or of images 1."),
    "--conc-sweep-concs": ("workload.conc_sweep_concs", str, "A ladder to choose from, such as 8,16,32."),
    "--tp": ("hardware.tp", _COUNT, "The baseline's TP size. Default: 1."),
    "--ep": ("hardware.ep", _COUNT, "The baseline's EP size. Default: 1."),
    "--ulysses": ("hardware.ulysses", _COUNT, "The baseline's Ulysses parallelism. Default: 1."),
    "--ring": ("hardware.ring", _COUNT, "The baseline's ring parallelism. Default: 1."),
    "--cfg": ("hardware.cfg", _COUNT, "The baseline's guidance parallelism. Default: 1."),
    "--nodes": ("engine.nodes", _COUNT, "Default: 1."),
    "--price": ("hardware.gpu_hour_price", _HOURS, "Of a GPU-hour, for --slo cost_per_million_tokens=X."),
    "--compare-against-gpu": ("hardware.compare_against_gpu", str, "Also size and project for this GPU."),
    "--external-url": ("engine.external_url", str, "Load this server, and start none."),
    "--objective": ("objective.metric", str, "Such as p99_ttft_ms. Without a task file: the throughput per GPU."),
    "--max-hours": ("budget.max_hours", _HOURS, "Wall time. Default: 2."),
    "--trials": ("budget.trials", _COUNT, "Boots, repeats included. Default: 80."),
    "--gpu-hours": ("budget.gpu_hours", _HOURS, "Default: no limit."),
}
_TASK_FILE = click.argument(
    "task_file", metavar="[TASK]", required=False, type=click.Path(dir_okay=False, path_type=Path)
)
_YES = click.option("--yes", is_flag=True, help="The plan was reviewed: launch. Without it, only the plan is printed.")
_OUT = click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), help="Default: a new folder in ./results."
)
_RESUME = click.option("--resume", is_flag=True, help="Continue the session in --out. Only its budget may change.")
_FLEET = click.option("--fleet", help="A fleet of runners/. Default: plain processes.")
_JSON = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _task_flags(function: _Command) -> _Command:
    slo = click.option("--slo", multiple=True, metavar="METRIC=LIMIT", help="Such as p99_ttft_ms=2000; repeatable.")
    function = slo(function)
    for flag, (_, kind, text) in reversed(_TASK_FLAGS.items()):
        function = click.option(flag, type=kind, help=text)(function)
    return function


def _overrides(flags: dict[str, Any]) -> dict[str, Any]:
    overrides: dict[str, Any] = {}
    for flag, (place, _, _) in _TASK_FLAGS.items():
        if (value := flags[flag[2:].replace("-", "_")]) is not None:
            group, _, name = place.rpartition(".")
            value = _ladder(value) if name == "conc_sweep_concs" else value
            (overrides.setdefault(group, {}) if group else overrides)[name] = value
    return overrides | ({"slo": dict(map(_slo, flags["slo"]))} if flags["slo"] else {})


def _ladder(text: str) -> list[int]:
    try:
        return [int(word) for word in text.replace(",", " ").split()]
    except ValueError:
        raise UsageError(f'--conc-sweep-concs is "{text}"; give whole numbers, such as 8,16,32') from None


def _slo(text: str) -> tuple[str, float]:
    name, _, limit = text.partition("=")
    try:
        return name.strip(), float(limit)
    except ValueError:
        raise UsageError(f'--slo is "{text}"; write it like p99_ttft_ms=2000') from None


def _target(task_file: Path | None, fleet: str | None, flags: dict[str, Any]) -> "TuningTarget":
    from infersweep.tune.commands import target_of

    return target_of(task_file, _overrides(flags), fleet, Repository())


@click.group("tune")
def command() -> None:
    """Search an engine's launch flags for the best that holds your SLOs, and confirm it.

    A task is a YAML file, flags, or both; a flag overrides the file.

    \b
    Example:
      infersweep tune init task.yaml --model /models/Qwen3-8B --framework vllm --slo p99_ttft_ms=2000
      infersweep tune run task.yaml --out results/qwen3 --yes
    """


@command.command()
@click.argument("task_file", metavar="[TASK]", default="task.yaml", type=click.Path(dir_okay=False, path_type=Path))
@_task_flags
def init(task_file: Path, **flags: Any) -> None:
    """Write a task file from flags; by default task.yaml.

    \b
    Example:
      infersweep tune init --config-key dsr1-fp8-h200-sglang --slo mean_tpot_ms=50
    """
    from infersweep.tune.taskfile import write_task

    write_task(task_file, _overrides(flags), Repository())
    say(f"Wrote {task_file}. Next: infersweep tune doctor {task_file}")


@command.command()
@_TASK_FILE
@_task_flags
@_FLEET
@_JSON
def doctor(task_file: Path | None, fleet: str | None, as_json: bool, **flags: Any) -> None:
    """Check the task and this host, and show the memory arithmetic and the legal TP sizes. It starts no server.

    \b
    Example:
      infersweep tune doctor task.yaml --compare-against-gpu mi355x
    """
    from infersweep.core.privacy import scrub
    from infersweep.tune.commands import show, working_on
    from infersweep.tune.preview import examination, examination_blocks

    target = _target(task_file, fleet, flags)
    with working_on(target) as private:
        data = scrub(examination(target), private)
    show(data, examination_blocks(data), as_json)
    if not data["ok"]:
        raise InfersweepError("this task cannot run here until the faults above are mended")


def _print_plan(target: "TuningTarget", as_json: bool) -> None:
    from infersweep.core.privacy import scrub
    from infersweep.tune.commands import show, working_on
    from infersweep.tune.preview import proposal, proposal_blocks

    with working_on(target) as private:
        data = scrub(proposal(target), private)
    show(data, proposal_blocks(data), as_json)


@command.command()
@_TASK_FILE
@_task_flags
@_FLEET
@_JSON
def plan(task_file: Path | None, fleet: str | None, as_json: bool, **flags: Any) -> None:
    """Print the baseline's command, the candidates and the budget's split. With --json, every argument array.

    \b
    Example:
      infersweep tune plan task.yaml
    """
    _print_plan(_target(task_file, fleet, flags), as_json)


def _session_flags(function: _Command) -> _Command:
    for option in (_JSON, _FLEET, _task_flags, _RESUME, _OUT, _YES, _TASK_FILE):
        function = option(function)
    return function


def _run_session(
    tuner: "Callable[[TuningTarget], Tuner]",
    plan: str | None,
    task_file: Path | None,
    yes: bool,
    out: Path | None,
    resume: bool,
    fleet: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """`plan` says what would run, where that is not the search."""
    from infersweep.results.store import new_run_folder
    from infersweep.tune.commands import frozen_target, run_to_decision
    from infersweep.tune.session import TuningFolder

    if resume and out and not (task_file or flags["model"] or flags["config_key"]):
        target = frozen_target(TuningFolder(out), _overrides(flags), fleet)
    else:
        target = _target(task_file, fleet, flags)
    out = out or (Path(named) if (named := target.task.output_dir) else None)
    if resume and not out:
        raise UsageError("--resume needs --out, the folder of the session to continue")
    if not yes or target.task.mode == "dry_run":
        if plan:
            tuner(target)  # reads the patch, so that a faulty one is refused before it is approved
            say(f"{plan}, in an A/B of {count(target.task.repetitions, 'boot')} a side after the baseline's own.")
        else:
            _print_plan(target, as_json)
        raise UsageError(
            "nothing was launched: " + ("the task's mode is dry_run" if yes else "pass --yes to run this plan")
        )
    if plan and target.task.mode == "shadow":
        raise UsageError("a shadow task changes nothing; set its mode to execute")
    run_to_decision(target, out or new_run_folder(), resume=resume, as_json=as_json, tuner=tuner)


@command.command()
@_session_flags
@click.option("--skip-upstream", is_flag=True, help="Do not ask GitHub what the engine has merged since its release.")
def run(skip_upstream: bool, **flags: Any) -> None:
    """Measure the baseline, search, confirm, and write decision.json and report.md.

    It exits 1 where it can recommend neither a candidate nor the baseline.

    \b
    Example:
      infersweep tune run task.yaml --out results/qwen3 --yes
    """
    from infersweep.github.connect import merged_pulls_in_background
    from infersweep.tune.tuner import Tuner

    _run_session(partial(Tuner, merged_pulls=None if skip_upstream else merged_pulls_in_background), None, **flags)


@command.command()
@click.option("--search-minutes", type=_HOURS, help="The time of the search for tiles. Default: 10.")
@click.option(
    "--topk-ids-dir",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Real routing: .pt files, each a tensor of tokens by top-k. A _down file needs it.",
)
@click.option("--generate-only", is_flag=True, help="Write the files and run no A/B. They are not deployable.")
@_session_flags
def moe(search_minutes: float | None, topk_ids_dir: Path | None, generate_only: bool, **flags: Any) -> None:
    """Tune the fused-MoE tiles that the log of vLLM or SGLang misses, and judge them in an A/B.

    \b
    Example:
      infersweep tune moe task.yaml --out results/tiles --yes
    """
    from infersweep.engines.layers import without_nulls
    from infersweep.tune.moe.tuner import MoeTuner

    given = {
        "search_s": search_minutes and 60 * search_minutes,
        "topk_ids_dir": topk_ids_dir and str(topk_ids_dir.absolute()),
    }
    _run_session(
        partial(MoeTuner, without_nulls(given), generate_only),
        "This searches tiles on one GPU, and judges them",
        **flags,
    )


@command.command()
@click.option("--recipe", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="The change to judge.")
@click.option(
    "--proposer",
    metavar="COMMAND",
    help="Reads the hot kernel and earlier verdicts as JSON, and prints the next recipe, or nothing to end. "
    "It needs a Docker fleet.",
)
@_session_flags
def patch(recipe: Path | None, proposer: str | None, **flags: Any) -> None:
    """Judge a change that a recipe carries, such as a new kernel: keep it, or revert it.

    It exits 0 with either verdict, and 1 where it reached none.

    \b
    Example:
      infersweep tune patch task.yaml --recipe fused-norm.yaml --out results/fused-norm --yes
    """
    from infersweep.tune.patches.judge import PatchTuner

    try:
        argv = shlex.split(proposer or "")
    except ValueError as error:
        raise UsageError(f"--proposer cannot be split into words: {error}") from None
    if not (recipe or argv):
        raise UsageError("name the change with --recipe, or a proposer with --proposer, also on a resume")
    _run_session(partial(PatchTuner, recipe, argv), "This judges each patch", **flags)


@command.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@_JSON
def report(folder: Path, as_json: bool) -> None:
    """Rebuild a session's decision from its folder, and print the report. The session may still be running.

    \b
    Example:
      infersweep tune report results/qwen3
    """
    from infersweep.tune.commands import show
    from infersweep.tune.report import full_report, publish
    from infersweep.tune.session import TuningFolder

    decision = publish(TuningFolder(folder))
    show(decision, full_report(decision), as_json)
