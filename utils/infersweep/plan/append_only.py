"""`append-only: true` adds points to published curves, so nothing else about those curves may change."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from infersweep.core.errors import Fault, InputError
from infersweep.formats.matrix_row import (
    MatrixRow,
    RowFields,
    concs_of,
    curve_of,
    is_agentic,
    is_multinode,
    workload_in,
)
from infersweep.plan.changelog_requests import ChangelogRequest, selected_scenarios
from infersweep.plan.configs import Config, Masters
from infersweep.plan.labels import Mode

_ADVICE = "undo that, or remove append-only to measure the whole config"


def _change_beyond(selected: set[str], before: Config | None, now: Config | None) -> str | None:
    if before is None or now is None:
        return "is new" if now else "was removed"
    if before.fields == now.fields:
        return None
    if not selected:
        return "changed, and no new entry selects it"
    old, new = before.fields["scenarios"], now.fields["scenarios"]
    if old.keys() != new.keys():
        return "gained or lost a scenario type"
    for name in new.keys() - selected:
        if old[name] != new[name] or before.fields | {"scenarios": new} != now.fields:
            return f"changed in a way that bears on {name}, which no new entry selects"
    return None


def scope_faults(requests: Sequence[ChangelogRequest], mode: Mode, before: Masters, now: Masters) -> Iterator[Fault]:
    first = next(request for request in requests if request.entry.get("append-only"))
    if mode.all_evals or mode.evals_only:
        yield first.fault("an append-only entry runs no evals; remove the all-evals and evals-only labels or flags")
    for request in requests:
        if not request.entry.get("append-only"):
            yield request.fault("this entry is not append-only, and another new one is; make them two pull requests")
    selected = selected_scenarios(requests)
    for key in before.configs | now.configs:
        if what := _change_beyond(selected.get(key, set()), before.configs.get(key), now.configs.get(key)):
            yield first.fault(f'this entry is append-only, but config "{key}" {what}; {_ADVICE}')


def _series_of(row: RowFields) -> Hashable:
    """What the dashboard draws as one line."""
    names = ["model", "model-prefix", "precision", "framework", "runner"]
    load = None if is_agentic(row) else (workload_in(row), row["spec-decoding"])
    hardware = [row.get(role, {}).get("hardware") for role in ("prefill", "decode")]
    return *(row[name] for name in names), load, row.get("disagg", False), row.get("kv-offloading"), *hardware


def _points(each: MatrixRow) -> list[tuple[str, int]]:
    curve = curve_of(each.row)
    return [(curve, conc) for conc in dict.fromkeys(concs_of(each.row))]


def _refusal(before: Sequence[MatrixRow], now: Sequence[MatrixRow], added: Sequence[MatrixRow]) -> str | None:
    if not before:
        return "its configs had no points to add to; remove append-only"
    current = {point for each in now for point in _points(each)}
    images = defaultdict(set)
    for each in before:
        images[_series_of(each.row)].add(each.row["image"])
        if lost := [conc for curve, conc in _points(each) if (curve, conc) not in current]:
            return f'"{each.config_key}" lost or changed its point at conc {lost[0]}; {_ADVICE}'
    for each in added:
        if images[_series_of(each.row)] != {each.row["image"]}:
            return f'"{each.config_key}" adds to a curve that was not measured on {each.row["image"]} alone; {_ADVICE}'
    return None if added else "its configs have no new point; add a concurrency or a search-space entry"


def new_points(request: ChangelogRequest, before: Sequence[MatrixRow], now: Sequence[MatrixRow]) -> list[MatrixRow]:
    """The rows of `now`, cut down to the points that `before` lacks."""
    known = {point for each in before for point in _points(each)}
    added = []
    for each in now:
        if new := [point for point in _points(each) if point not in known]:
            known.update(new)
            added.append(each.with_fields({"conc": [conc for _, conc in new]}) if is_multinode(each.row) else each)
    if reason := _refusal(before, now, added):
        raise InputError(request.fault(f"this entry is append-only, but {reason}"))
    return added
