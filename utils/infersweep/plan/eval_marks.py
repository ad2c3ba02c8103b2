"""Choosing the rows whose accuracy is evaluated."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from infersweep.core.metrics import TOKENS
from infersweep.core.workloads import NAMED_LENGTHS
from infersweep.formats.matrix_row import (
    ARRIVAL_LADDERS,
    MatrixRow,
    RowFields,
    concs_of,
    curve_of,
    is_agentic,
    is_multinode,
    workload_in,
)
from infersweep.plan.selection import Evals

_LOWEST_EVAL_CONC = 16
WHY_NO_EVAL = (
    f"evals go only to 8k1k rows at concurrency {_LOWEST_EVAL_CONC} or more, and to agentic ones; "
    "give --all-evals to evaluate every row"
)
_EVAL_ONLY = {"run-eval": True, "eval-only": True}


def _group_of(row: RowFields) -> Hashable:
    if is_multinode(row):
        return curve_of(row)
    names = ["model", "runner", "framework", "precision", *(() if is_agentic(row) else ("spec-decoding", "dp-attn"))]
    return tuple(row[name] for name in names)


def _takes_no_eval(row: RowFields) -> bool:
    """An eval asks a language model its own questions at a concurrency, which says nothing of such a row."""
    return any(field in row for field in ARRIVAL_LADDERS.values()) or workload_in(row).work is not TOKENS


def _is_candidate(row: RowFields) -> bool:
    if _takes_no_eval(row):
        return False
    if is_agentic(row) and not is_multinode(row):
        return True
    right_length = is_agentic(row) or workload_in(row).lengths == NAMED_LENGTHS["8k1k"]
    return right_length and max(concs_of(row)) >= _LOWEST_EVAL_CONC


def _chosen(rows: Sequence[RowFields]) -> Iterator[tuple[int, RowFields]]:
    """The index of each chosen row, and the fields that it gains."""
    groups: dict[Hashable, dict[int, int]] = defaultdict(dict)
    for index, row in enumerate(rows):
        if _is_candidate(row):
            groups[_group_of(row)][index] = max(concs_of(row))
    for tops in groups.values():
        highest = max(tops, key=tops.__getitem__)
        if is_multinode(rows[highest]):
            yield highest, {"eval-conc": tops[highest]}
        elif is_agentic(rows[highest]):
            yield highest, {}
        else:
            concs = sorted(set(tops.values()))
            yield from ((index, {}) for index, conc in tops.items() if conc in (concs[-1], concs[len(concs) // 2]))


def _all_evals(expanded: Iterable[MatrixRow]) -> Iterator[MatrixRow]:
    groups: dict[Hashable, list[MatrixRow]] = defaultdict(list)
    for index, each in enumerate(expanded):
        groups[curve_of(each.row) if is_multinode(each.row) else index].append(each)
    for group in groups.values():
        first = replace(group[0], max_conc=max(each.max_conc for each in group))
        if is_multinode(first.row):
            concs = sorted({conc for each in group for conc in each.row["conc"]})
            which = {"eval-conc": concs[-1]} if is_agentic(first.row) else {"eval-all-concs": True}
            first = first.with_fields({"conc": concs, **which})
        yield first.with_fields(_EVAL_ONLY)


def mark_evals(expanded: list[MatrixRow], mode: Evals) -> list[MatrixRow]:
    if mode is Evals.NONE:
        return expanded
    if mode is Evals.ALL:
        return list(_all_evals(each for each in expanded if not _takes_no_eval(each.row)))
    chosen = dict(_chosen([each.row for each in expanded]))
    if mode is Evals.ONLY:
        return [expanded[index].with_fields(chosen[index] | _EVAL_ONLY) for index in sorted(chosen)]
    marks = {index: gained | {"run-eval": True} for index, gained in chosen.items()}
    unmarked = {"run-eval": False}
    return [
        each.with_fields(unmarked if is_agentic(each.row) else marks.get(index, unmarked))
        for index, each in enumerate(expanded)
    ]
