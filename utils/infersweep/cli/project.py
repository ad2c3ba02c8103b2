"""`infersweep project`: predict points that were not run, or score such predictions on results."""

import gc
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from infersweep.core.errors import InfersweepError, UsageError
from infersweep.core.files import write_atomic
from infersweep.core.messages import count, say, warn
from infersweep.core.outputs import refuse_to_replace

if TYPE_CHECKING:
    from infersweep.projection.machines import Machines

_INPUT = click.Path(exists=True, path_type=Path)
_SCORE_COLUMNS = ("task", "metric", "points", "median_error_pct", "mean_error_pct", "p90_error_pct", "in_interval_pct")


def _machines(model_configs: Sequence[str]) -> "Machines":
    from infersweep.projection.machines import Machines
    from infersweep.projection.models import read_shape

    pairs = [text.partition("=") for text in model_configs]
    if bad := [name + equals + path for name, equals, path in pairs if not (name and path)]:
        raise UsageError(f'--model-config is "{bad[0]}"; write MODEL=PATH, as in my-model=ckpt/config.json')
    return Machines(shapes={name: read_shape(Path(path)) for name, _, path in pairs})


def _write(header: Sequence[str], rows: Sequence[Sequence[object]], out: Path | None) -> None:
    from infersweep.core.tables import format_csv

    if out and out.suffix.lower() == ".json":
        write_atomic(out, json.dumps([dict(zip(header, row, strict=True)) for row in rows], indent=1) + "\n")
    elif out:
        write_atomic(out, format_csv(header, rows))
    else:
        click.echo(format_csv(header, rows), nl=False)


def _project(anchors: Sequence[Path], queries: Path, out: Path | None, machines: "Machines") -> None:
    from infersweep.projection.output import answered, holds_projections
    from infersweep.projection.projector import project
    from infersweep.projection.reading import read_anchors, read_queries
    from infersweep.projection.store import AnchorStore, warn_of

    if out:
        refuse_to_replace(out, "an earlier projection", holds_projections, [*anchors, queries])
    table, asked = read_queries(queries)
    offered = read_anchors(anchors, machines)
    store = AnchorStore(offered.anchors, offered.rejections)
    warn_of(store.rejections)
    if anchors:
        store.require_any()
    projections = project(asked, store, machines)
    if anchors and asked and not any(store.pool_for(query).anchors for query in asked):
        if not out:
            _write(*answered(table, projections), None)
        why = store.pool_for(asked[0]).notes[-1]
        raise InfersweepError(f"no anchor fits any query, so for pure analysis leave out --anchors. The first: {why}")
    _write(*answered(table, projections), out)
    if unanchored := sum(not each.anchored for each in projections):
        warn(f"{unanchored:,} of {count(len(asked), 'row')} without an anchor; the notes column says why")
    if out:
        say(f"{count(len(projections), 'projected row')} in {out}")


def _backtest(results: Sequence[Path], out: Path | None, machines: "Machines") -> None:
    from infersweep.projection.backtest import backtest_scores, cases_of, hidden_points, posed, score_table
    from infersweep.projection.output import rows_in
    from infersweep.projection.projector import project
    from infersweep.projection.reading import read_anchors
    from infersweep.projection.store import warn_of

    if out:
        refuse_to_replace(
            out,
            "an earlier backtest",
            lambda path: {row.table.header for row in rows_in(path)} == {_SCORE_COLUMNS},
            results,
        )
    offered = read_anchors(results, machines)
    warn_of(offered.rejections)
    cases = cases_of(offered.anchors)
    if not (scores := backtest_scores(hidden_points(cases, project(*posed(cases), machines)))):
        needs = "a ladder of three concurrencies, or two ladders of one model, engine, GPU and day"
        raise InfersweepError(f"{results[0]}: nothing can be hidden and projected; a backtest needs {needs}")
    click.echo(score_table(scores))
    if out:
        _write(_SCORE_COLUMNS, [[*key, *vars(score).values()] for key, score in scores.items()], out)


@click.command("project")
@click.option("--anchors", multiple=True, type=_INPUT, help="A run, agg_bmk.json, history file, CSV or folder of them.")
@click.option("--queries", type=_INPUT, help="A CSV of the points to predict.")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="A .csv or .json file. Default: stdout.")
@click.option("--backtest", multiple=True, type=_INPUT, help="Hide points of these results, project and score them.")
@click.option(
    "--model-config", multiple=True, metavar="MODEL=PATH", help="The config.json of a model without a preset."
)
def command(
    anchors: Sequence[Path],
    queries: Path | None,
    out: Path | None,
    backtest: Sequence[Path],
    model_config: Sequence[str],
) -> None:
    """Predict TPOT, TTFT and throughput of points that were not run, with 80% intervals.

    A CSV needs the columns model, hardware, framework, precision, tp, isl, osl and conc, and an anchor also
    mean_tpot_ms or median_tpot_ms. TTFT and tput_per_gpu are used where present.

    \b
    Optional columns:
      ep, pp, dp_attention, spec, disagg, gpus, prefill_*, decode_num_workers
                      The rest of the deployment.
      kv_dtype, expert_dtype, attention_backend, graph_mode, kernel_switches
                      The regime, which a run's launch would tell.
      prefix_len, range_ratio
                      The load's shape. A request_rate is refused.
      version, date   Choose among measurements of one point: the query's
                      version, then the nearest date, else the newest.
      case            A query sees the anchors of its case, and those with none.
      weights, mode   dummy and offline mark lesser anchors.

    \b
    The output has each query's own columns, and then:
      mean_tpot_ms, mean_ttft_ms, tput_per_gpu, output_tput_per_gpu
                      Empty if the weights do not fit, or nothing is known.
      *_low, *_high   The interval. Empty where no backtest covers the step.
      statistic       median, if the anchors hold only medians.
      kv_fits         false if the load is beyond the KV cache. The surplus
                      requests then queue, which shows in TTFT.
      step            repeat, rerun (on other software), conc-between,
                      conc-beyond, conc-guided (by another ladder), tp, ep,
                      lengths, layout-and-lengths, layout (PP or workers), none.
      anchors         The three nearest, as file and line.
      extrapolates    long context, across nodes, or no anchor.
      projected, notes

    \b
    Example:
      infersweep project --anchors results/first --queries wanted.csv --out projected.csv
      infersweep project --backtest results/first
    """
    # The matrices are small, so threads within one product cost more than they bring.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.disable()  # rows hold no cycles, and searching them for some is slow
    click.get_current_context().call_on_close(gc.enable)
    if backtest and not (anchors or queries):
        _backtest(backtest, out, _machines(model_config))
    elif queries and not backtest:
        _project(anchors, queries, out, _machines(model_config))
    else:
        raise UsageError("give --anchors and --queries, or --backtest alone")
