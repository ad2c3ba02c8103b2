"""From results to the rows of `agg_bmk.json`, and results held against their plan."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from infersweep.core.job import Plan, PlannedPoint
from infersweep.core.point import Kind, MultiNode
from infersweep.core.privacy import scrub
from infersweep.core.result import Reason, Result
from infersweep.core.stored import FORMAT_VERSION, to_plain
from infersweep.results.agentic.rows import agentic_row
from infersweep.results.rows import fixed_row

Row = dict[str, Any]

# The figures whose value in every valid repeat is kept beside the row.
_SPREAD_METRICS = (
    "tput_per_gpu",
    "output_tput_per_gpu",
    *(f"{stat}_{name}" for name in ("ttft", "tpot", "intvty", "e2el") for stat in ("mean", "median", "p99")),
    "joules_per_output_token",
    "joules_per_total_token",
)


def provenance(result: Result) -> dict[str, Any]:
    servers, paths = result.launch.servers if result.launch else (), result.private_paths
    return {
        "format_version": FORMAT_VERSION,
        "version": result.infersweep_version,
        "valid": result.valid,
        "reasons": scrub([to_plain(reason) for reason in result.reasons], paths or {}),
        "fingerprint": result.planned.fingerprint,
        "config_key": result.planned.point.config_key,
        "command": scrub("\n".join(server.command for server in servers), paths or {}),
        "environment": to_plain(result.environment),
        # A result that lists no private paths was published as it is, and still gives the same row.
        **({"host": result.host} if paths is None else {}),
        "shared_host": result.shared_host,
        "finished_at": result.finished_at,
    }


def row_of(result: Result) -> Row:
    """The row of one repeat that has a raw result, valid or not."""
    point, raw = result.planned.point, result.raw or {}
    row = agentic_row(point, raw) if point.kind is Kind.AGENTIC else fixed_row(point, raw)
    row["image"] = result.environment.image or row["image"]
    planned: dict[str, Any] = {"method_version": result.method_version}
    if point.kind is Kind.THROUGHPUT and result.launch:  # a site's script chooses its own load
        planned["load"] = result.planned.load.shape
    # The client that measured knows best what it did.
    return row | result.power | {"infersweep": planned | raw.get("infersweep", {}) | provenance(result)}


def point_row(repeats: Sequence[Result]) -> Row:
    """The repeat with the median throughput (the lower of two), with the spread of all.

    Repeats from before the machine changed are left out; a run that was resumed only in part can hold them.
    """
    environment = max(repeats, key=lambda result: result.finished_at).environment
    alike = (result for result in repeats if not environment.changes_since(result.environment))
    rows = [row_of(result) for result in sorted(alike, key=lambda result: result.repeat)]
    median = sorted(rows, key=lambda row: row.get("tput_per_gpu", 0))[(len(rows) - 1) // 2]
    spread = {name: [row[name] for row in rows if name in row] for name in _SPREAD_METRICS if name in median}
    if warnings := {each["code"]: each for row in (*rows, median) for each in row["infersweep"].get("warnings", ())}:
        median["infersweep"]["warnings"] = list(warnings.values())
    median["infersweep"]["repeats"] = {"n": len(rows), **spread}
    return median


def aggregate(results: Iterable[Result]) -> list[Row]:
    """One row for each point that has a valid repeat."""
    valid: dict[str, dict[int, Result]] = defaultdict(dict)
    for result in results:
        if result.valid and result.planned.point.kind is not Kind.EVAL:
            valid[result.planned.fingerprint][result.repeat] = result
    return [point_row(list(repeats.values())) for repeats in valid.values()]


@dataclass(frozen=True)
class Shortfall:
    """A repeat of a planned point that is missing or invalid."""

    planned: PlannedPoint
    repeat: int
    reasons: tuple[Reason, ...]

    @property
    def subject(self) -> str:
        return f"{self.planned.point} (repeat {self.repeat + 1})" if self.repeat else str(self.planned.point)

    def __str__(self) -> str:
        first_lines = (str(reason).partition("\n")[0] for reason in self.reasons)
        return f"{self.subject}: {'; '.join(first_lines)}"


def objections(result: Result | None, require_power: bool = False) -> tuple[Reason, ...]:
    """Why a result does not settle its point; empty if it does."""
    if result is None:
        return (Reason("missing", "it was not measured"),)
    point = result.planned.point
    # InferenceX's scripts take no power of a replay on several nodes.
    unsampled = point.kind is Kind.AGENTIC and isinstance(point.deployment.topology, MultiNode) and not result.launch
    needs_power = require_power and point.kind is not Kind.EVAL and not unsampled
    if result.valid and needs_power and not result.power.get("power_valid"):
        return (Reason("power_invalid", f"power is required; power_validation_{result.name}.json says what failed"),)
    return result.reasons


def is_reusable(result: Result) -> bool:
    """Whether it may stand in for a measurement of another run. A fast or short replay is valid, and may not."""
    return result.valid and bool((result.raw or {}).get("infersweep", {}).get("reusable", True))


def shortfalls(plan: Plan, results: Iterable[Result], require_power: bool = False) -> list[Shortfall]:
    by_key = {result.key: result for result in results}
    return [
        Shortfall(planned, repeat, reasons)
        for planned in plan.points
        for repeat in range(plan.repeats)
        if (reasons := objections(by_key.get((planned.fingerprint, repeat)), require_power))
    ]
