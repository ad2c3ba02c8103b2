"""Projections as a table for `infersweep project`, and as rows shaped like those of agg_bmk.json."""

from collections.abc import Sequence
from pathlib import Path

from infersweep.core.files import read_json
from infersweep.core.job import PlannedPoint
from infersweep.core.stats import interactivity
from infersweep.core.summary import ProjectionBasis, request_seconds
from infersweep.core.tables import Row, Table, read_table, row_of_values
from infersweep.formats.agg_row import projected_row
from infersweep.formats.fields import Json
from infersweep.formats.results_csv import FIGURE_COLUMNS, has_figures
from infersweep.projection.types import Estimate, Projection, Query

_ESTIMATES = ("mean_tpot_ms", "mean_ttft_ms", "tput_per_gpu", "output_tput_per_gpu")
ANSWER_COLUMNS = (
    *(f"{name}{bound}" for name in _ESTIMATES for bound in ("", "_low", "_high")),
    *("statistic", "kv_fits", "projected", "step", "anchors", "extrapolates", "notes"),
)
_NO_ESTIMATE = (None, None, None)


def _answer(projection: Projection) -> list[object]:
    estimates = projection.tpot_ms, projection.ttft_ms, projection.tput_per_gpu, projection.output_tput_per_gpu
    numbers = [value and float(f"{value:.6g}") for estimate in estimates for value in estimate or _NO_ESTIMATE]
    texts = map("; ".join, (projection.anchors, projection.extrapolates, projection.notes))
    return [*numbers, projection.statistic, projection.kv_fits, True, projection.step, *texts]


def answered(queries: Table, projections: Sequence[Projection]) -> tuple[list[str], list[list[object]]]:
    """The header and rows: each query's own cells, less any measurement that would pass for ours, then its answer."""
    dropped = {"", "valid", "verdict", "reasons", *FIGURE_COLUMNS, *ANSWER_COLUMNS}
    kept = [name for name in queries.header if name not in dropped and not has_figures([name])]
    rows = [[*map(line.text, kept), *_answer(each)] for line, each in zip(queries.rows, projections, strict=True)]
    return [*kept, *ANSWER_COLUMNS], rows


def rows_in(path: Path) -> list[Row]:
    """Of a file in the format that `project` writes under this name."""
    if path.suffix.lower() != ".json":
        return read_table(path).rows
    rows = content if isinstance(content := read_json(path), list) else [{}]
    return [row_of_values(row if isinstance(row, dict) else {}, str(path)) for row in rows]


def holds_projections(path: Path) -> bool:
    """And nothing else, such as a measured row that someone added."""
    rows = rows_in(path)
    return bool(rows) and all(row.flag("projected") and {*ANSWER_COLUMNS} <= {*row.table.header} for row in rows)


def _in_seconds(estimate: Estimate) -> Estimate:
    value, low, high = estimate
    return Estimate(value / 1000, low and low / 1000, high and high / 1000)


def row_of_projection(planned: PlannedPoint, query: Query, projection: Projection) -> Json | None:
    """Make a projected point's row; None where there are no figures."""
    tpot, ttft, tput = projection.tpot_ms, projection.ttft_ms, projection.tput_per_gpu
    if not (tpot and ttft and tput and projection.output_tput_per_gpu):
        return None
    statistic = projection.statistic
    estimates = {
        f"{statistic}_tpot": _in_seconds(tpot),
        f"{statistic}_ttft": _in_seconds(ttft),
        "tput_per_gpu": tput,
        "output_tput_per_gpu": projection.output_tput_per_gpu,
    }
    figures = {name: estimate.value for name, estimate in estimates.items()}
    ttft_s, tpot_s = ttft.value / 1000, tpot.value / 1000
    figures[f"{statistic}_intvty"] = interactivity(tpot_s)
    figures[f"{statistic}_e2el"] = request_seconds(query.osl, ttft_s, tpot_s)
    intervals = {name: [low, high] for name, (_, low, high) in estimates.items() if low}
    basis = ProjectionBasis(
        projection.step, projection.anchors, projection.extrapolates, projection.notes, projection.kv_fits, intervals
    )
    return projected_row(planned, figures, basis)
