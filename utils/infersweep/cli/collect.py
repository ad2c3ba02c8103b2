"""`infersweep collect`."""

import gc
from pathlib import Path

import click

from infersweep.core.errors import InfersweepError
from infersweep.core.messages import count, say, warn
from infersweep.core.repository import Repository


@click.command("collect")
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--out", type=click.Path(path_type=Path, file_okay=False), default=".", help="Default: this folder.")
@click.option("--require-power", is_flag=True, help="A planned point without a valid energy measurement falls short.")
def command(folder: Path, out: Path, require_power: bool) -> None:
    """Merge downloaded artifacts, ours or InferenceX's, into agg_bmk.json and its siblings.

    Each point gets one row, however often its job was run. If the plan is among the artifacts, every missing or
    invalid point is named and the exit code is 1; the finished points are written all the same.

    \b
    Example:
      gh run download 123456789 --dir artifacts
      infersweep collect artifacts --out collected
    """
    from infersweep.formats.run_stats import SUCCESS, read_clusters
    from infersweep.results.collect import collect, require_none
    from infersweep.results.discover import find_artifacts

    gc.disable()  # results hold no cycles, and the search for some takes a fifth of the time
    clusters = read_clusters(Repository())
    collected = collect(find_artifacts(folder), require_power)
    if not (collected.rows or collected.eval_rows or collected.problems):
        raise InfersweepError(f"{folder} holds no results; expected measured_*, bmk_* or eval_* artifacts in it")
    collected.refuse_to_lose(out)
    collected.write(out, clusters)
    say(f"Collected {count(len(collected.rows), 'row')} and {count(len(collected.eval_rows), 'eval row')} into {out}")
    if not collected.plan and (failed := sum(job.status != SUCCESS for job in collected.jobs)):
        warn(f"{count(failed, 'job')} failed (see run_stats.json); with no plan here, the missing points are unknown")
    require_none(collected.problems)
