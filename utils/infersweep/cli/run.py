"""`infersweep run`: measure rows of the master configs on this machine."""

from pathlib import Path
from typing import Any

import click

from infersweep.cli.selection import add_selection_commands
from infersweep.core.repository import Repository
from infersweep.plan.selection import Selection


@click.group("run")
def command() -> None:
    """Launch engines and measure rows of the master configs here.

    \b
    Example:
      infersweep run full-sweep --config-files configs/local-master.yaml --out results/first
    """


_OPTIONS = [
    click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="Default: a new folder in ./results."),
    click.option("--dry-run", is_flag=True, help="Print the jobs and their commands, and start nothing."),
    click.option("--json", "as_json", is_flag=True, help="With --dry-run, print JSON."),
    click.option("--resume", is_flag=True, help="Measure only what --out lacks or holds as invalid."),
    click.option("--repeats", type=click.IntRange(1, 1000), default=1, help="Measure each point this often."),
    click.option("--method", type=click.Choice(["classic", "steady"]), help="Default: the recipes', else classic."),
    click.option("--max-error-pct", type=click.FloatRange(0, 100), help="Where the steady method stops. Default: 2."),
    click.option("--frontier-only", is_flag=True, help="Skip points that cannot reach their series' frontier."),
    click.option("--profile", is_flag=True, help="Afterwards, trace each point briefly and list its top kernels."),
    click.option("--fleet", help="A fleet of runners/. Default: that of $RUNNER_NAME, else plain processes."),
    click.option("--endpoint", metavar="URL", help="Measure this server, which is neither started nor stopped."),
    click.option("--relabel", is_flag=True, help="Where the GPUs or the model are not the config's, name those found."),
    click.option("--parallel", is_flag=True, help="Run jobs side by side on disjoint GPUs."),
    click.option("--require-power", is_flag=True, help="Exit 1 if a point's power is invalid. Also REQUIRE_POWER=1."),
    click.option("--eval-task", envvar="EVAL_TASKS_DIR", help="A task of evals/, or a task file. Default: gsm8k."),
    click.option("--eval-limit", envvar="EVAL_LIMIT", metavar="N|full", help="Score only the first N problems."),
    click.option("--duration-override", type=click.IntRange(1, 10**9), metavar="S", help="Replay traces this long."),
    click.option("--agentx-fast", is_flag=True, help="Replay for 20 minutes, after one warm-up request a lane."),
    click.option("--traces", type=click.Path(exists=True), help="Replay this file or folder of traces."),
    click.option(
        "--reuse-from",
        type=click.Path(exists=True, path_type=Path),
        help="Take finished points from this history file or run folder.",
    ),
    click.option(
        "--backend",
        type=click.Choice(["real", "projection"]),
        default="real",
        help="projection measures anchors and finalists only, and projects the rest. Default: real.",
    ),
    click.option(
        "--anchors",
        multiple=True,
        type=click.Path(exists=True, path_type=Path),
        help="With --backend projection: earlier results to project from.",
    ),
    click.option("--max-tpot-ms", type=float, help="With --backend projection: seek the best throughput within this."),
]


def _run_here(selection: Selection, **flags: Any) -> None:
    from infersweep.cli.running import run
    from infersweep.sweep.request import RunRequest

    run(selection, RunRequest(**flags), Repository())


add_selection_commands(command, _run_here, _OPTIONS, example="--dry-run")
