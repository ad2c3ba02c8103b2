"""`infersweep sweep`: a curve from a model's name."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from infersweep.cli.experiment import (
    COUNT,
    ExperimentCommand,
    Positive,
    experiment_of,
    experiment_options,
    image_options,
    images_of,
    request_of,
)
from infersweep.cli.limits import slo_limits
from infersweep.cli.spaced import SpacedOption
from infersweep.core.errors import UsageError
from infersweep.core.load import NO_LIMIT, TOP_CONC
from infersweep.core.messages import say

if TYPE_CHECKING:
    from infersweep.core.job import Plan
    from infersweep.core.result import Result
    from infersweep.sweep.ladder import Ladder

_CONC = click.IntRange(1, NO_LIMIT - 1)
# The flags that mean something beside --image-size.
_WITH_IMAGES = (
    *("model", "framework", "image", "tp", "ulysses", "ring", "cfg", "fleet", "endpoint", "gpus", "hardware"),
    *("precision", "vary", "extra_body", "burstiness", "seed", "out", "resume", "dry_run", "conc", "max_conc"),
    *("request_rate", "num_prompts", "duration_s", "repeats", "save_config"),
)


@click.command("sweep", cls=ExperimentCommand)
@experiment_options
@image_options
@click.option("--ulysses", type=COUNT, metavar="N", default=1, help="A diffusion model's Ulysses parallelism.")
@click.option("--ring", type=COUNT, metavar="N", default=1, help="A diffusion model's ring parallelism.")
@click.option("--cfg", type=COUNT, metavar="N", default=1, help="A diffusion model's guidance parallelism.")
@click.option(
    "--conc",
    cls=SpacedOption,
    type=_CONC,
    metavar="N",
    help="Requests in flight.  [default: doubled until throughput stops growing]",
)
@click.option(
    "--max-conc",
    type=_CONC,
    metavar="N",
    default=TOP_CONC,
    help=f"Where the doubling ends at the latest.  [default: {TOP_CONC}]",
)
@click.option(
    "--request-rate", cls=SpacedOption, type=Positive(), metavar="R", help="Requests a second, in an open loop."
)
@click.option(
    "--time-scale", cls=SpacedOption, type=Positive(), metavar="X", help="Replay a trace so many times faster."
)
@click.option("--method", type=click.Choice(["steady", "classic"]), help="classic is InferenceX's.  [default: steady]")
@click.option("--max-error-pct", type=float, metavar="PERCENT", help="Where the steady method stops.  [default: 2]")
@click.option(
    "--slo", cls=SpacedOption, gathers=True, metavar="METRIC=LIMIT", help="Go on until each is met or missed surely."
)
@click.option(
    "--num-prompts", type=COUNT, metavar="N", help="Requests of each point.  [default: 10 for each in flight]"
)
@click.option(
    "--duration", "duration_s", type=Positive(), metavar="S", help="Send for no longer than this, at each point."
)
@click.option("--repeats", type=click.IntRange(1, 1000), metavar="N", default=1, help="Measure each point this often.")
@click.option("--profile", is_flag=True, help="Afterwards, trace each point briefly and list its top kernels.")
@click.option(
    "--save-config",
    type=click.Path(path_type=Path),
    is_flag=False,
    flag_value=".",
    metavar="[FOLDER]",
    help="Write the config and the recipe that repeat it.  [default folder: here]",
)
def command(**flags: Any) -> None:
    """Launch an engine for a model, and measure its curve. It needs no config.

    \b
    Example:
      infersweep sweep --model Qwen/Qwen3-8B
      infersweep sweep --model Qwen/Qwen3-8B --conc 4 16 64 --vary max-num-seqs=16,64 -- --kv-cache-dtype fp8
      infersweep sweep --endpoint http://127.0.0.1:8000 --dataset-path trace.csv --time-scale 1 2 4
      infersweep sweep --model Qwen/Qwen-Image --image-size 1024x1024 --steps 28 --vary ulysses=1,2
    """
    from infersweep.cli import running
    from infersweep.core.repository import Repository
    from infersweep.sweep.request import options_for
    from infersweep.sweep.saving import SavedConfig

    repository, ladder = Repository(), _ladder(flags)
    images = images_of(flags, _WITH_IMAGES)
    method = None if images else flags["method"] or ("classic" if ladder.time_scales else "steady")
    experiment = experiment_of(flags | {"method": method}, images)
    if flags["slo"]:
        experiment = replace(experiment, load=experiment.load | {"slo": slo_limits(flags["slo"])})
    experiment = replace(experiment, profile=flags["profile"])
    request, curves = request_of(flags, experiment), experiment.curves(repository, ladder.top)
    saved = SavedConfig(Repository(flags["save_config"]), curves) if flags["save_config"] else None
    plan, follow_up = ladder.plan(curves, request.repeats)
    options = replace(options_for(plan, request, repository), follow_up=follow_up)
    outcome = None
    if request.dry_run:
        running.print_dry_run(plan, options, request)
    else:
        folder = running.announced_folder(plan, request, options)
        outcome = running.measure(plan, folder, options)
        plan = outcome.plan
        _compare(plan, outcome.results, [each.point.varied for each in curves])
    if saved:
        say("Wrote " + ", ".join(map(str, saved.write([each.point for each in plan.points]))))
        where = ["--endpoint", options.endpoint] if options.endpoint else ["--fleet", str(request.fleet)]
        again = ["infersweep", "run", "full-sweep", "--config-files", f"configs/{saved.master_file.name}", "--no-evals"]
        say(f"To repeat it there: {shlex.join([*again, *where])}")
    if outcome:
        running.conclude(folder, outcome)


def _ladder(flags: dict[str, Any]) -> "Ladder":
    from infersweep.loadgen.hub_files import locate_dataset
    from infersweep.loadgen.traffic import FileKind
    from infersweep.sweep.ladder import Ladder

    ladder = Ladder(flags["conc"], flags["request_rate"], flags["time_scale"], flags["max_conc"])
    is_timed = flags["dataset_path"] and FileKind.of(locate_dataset(flags["dataset_path"])).timed
    if ladder.time_scales and not is_timed:
        raise UsageError("--time-scale speeds up a data set that has times; for any other load, give --request-rate")
    if is_timed and ladder.doubles:
        ladder = replace(ladder, time_scales=(1.0,))
    elif is_timed and not ladder.time_scales:
        say(f"the times in {flags['dataset_path']} are not used, since the load is given; --time-scale replays them")
    if ladder.time_scales and flags["method"] == "steady":
        raise UsageError(
            "a replay follows its trace to the end, so it takes no --method steady; --duration shortens it"
        )
    return ladder


def _compare(plan: "Plan", results: Sequence["Result"], names: Sequence[str]) -> None:
    """Hold each curve of --vary against the first."""
    from infersweep.core.summary import ResultSet
    from infersweep.report.comparison import comparison_blocks
    from infersweep.report.document import Heading, as_text
    from infersweep.results.across import across
    from infersweep.results.compare import compare
    from infersweep.results.summaries import summarize_run

    def side(name: str) -> ResultSet:
        return summarize_run(plan, [each for each in results if each.planned.point.varied == name])

    for name in names[1:]:
        blocks = comparison_blocks(compare(*across(side(names[0]), side(name), ["layout"])))
        click.echo("\n" + as_text([Heading(f"{name}, against {names[0]}"), *blocks]), nl=False)
