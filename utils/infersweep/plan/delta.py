"""From the changelog's new entries to the rows that they ask for, and to InferenceX's plan."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from infersweep.core.errors import refuse
from infersweep.core.git import Git
from infersweep.core.repository import Repository
from infersweep.core.stored import digest
from infersweep.formats.matrix_row import MatrixRow, RowFields, is_agentic, is_multinode, recipe_of, workload_in
from infersweep.plan import append_only
from infersweep.plan.changelog import CHANGELOG_FILE, ENTRY_DEFAULTS, Change, change_since
from infersweep.plan.changelog_requests import ChangelogRequest, requests_of
from infersweep.plan.configs import Masters, masters_in
from infersweep.plan.labels import FULL_SWEEP, Mode
from infersweep.plan.matrix import expand_configs, trim
from infersweep.plan.selection import Evals, Selection

_EVAL_LISTS = {  # by (multi-node, agentic)
    (False, False): "evals",
    (False, True): "agentic_evals",
    (True, False): "multinode_evals",
    (True, True): "multinode_agentic_evals",
}


@dataclass(frozen=True)
class Delta:
    throughput: list[MatrixRow]
    evals: list[MatrixRow]
    metadata: dict[str, Any]  # changelog_metadata

    @property
    def expanded(self) -> list[MatrixRow]:
        return self.throughput + self.evals

    def as_json(self) -> dict[str, Any]:
        plan: dict[str, Any] = {"single_node": {}, "multi_node": {}} | {name: [] for name in _EVAL_LISTS.values()}
        for row in (_with_defaults(each.row) for each in self.throughput):
            bucket = "agentic" if is_agentic(row) else str(workload_in(row))
            plan["multi_node" if is_multinode(row) else "single_node"].setdefault(bucket, []).append(row)
        for row in (_with_defaults(each.row) for each in self.evals):
            plan[_EVAL_LISTS[is_multinode(row), is_agentic(row)]].append(row)
        return plan | {"changelog_metadata": self.metadata}


def _with_defaults(row: RowFields) -> RowFields:
    row = dict(row)
    if not is_agentic(row):
        row.setdefault("eval-only", False)
        if is_multinode(row):
            row.setdefault("eval-all-concs", False)
    return row | {role: {"additional-settings": []} | row[role] for role in ("prefill", "decode") if role in row}


def _batches(request: ChangelogRequest, handled: set[tuple[str, str]]) -> dict[tuple[str, ...], list[str]]:
    """A request's keys, grouped by the scenario types that no earlier request has covered for them."""
    batches = defaultdict(list)
    for key in request.keys:
        if types := tuple(name for name in request.scenario_types if (key, name) not in handled):
            handled.update((key, name) for name in types)
            batches[types].append(key)
    return batches


def _rows(masters: Masters, keys: Sequence[str], types: tuple[str, ...], evals: Evals) -> list[MatrixRow]:
    return expand_configs(masters, (masters.configs[key] for key in keys), Selection(scenario_types=types, evals=evals))


def _throughput(requests: Sequence[ChangelogRequest], masters: Masters, before: Masters | None) -> Iterator[MatrixRow]:
    handled: set[tuple[str, str]] = set()
    for request in requests:
        if request.entry.get("evals-only") or request.entry.get("all-evals"):
            continue
        for types, keys in _batches(request, handled).items():
            rows = _rows(masters, keys, types, Evals.NONE)
            yield from append_only.new_points(request, _rows(before, keys, types, Evals.NONE), rows) if before else rows


def _evals(requests: Sequence[ChangelogRequest], masters: Masters, all_evals: bool) -> Iterator[MatrixRow]:
    handled: set[tuple[str, str]] = set()
    for request in requests:
        evals = Evals.ALL if all_evals or request.entry.get("all-evals") else Evals.ONLY
        least_ep = request.entry.get("eval-min-prefill-ep", 0)
        for types, keys in _batches(request, handled).items():
            rows = _rows(masters, keys, types, evals)
            yield from (each for each in rows if not is_multinode(each.row) or each.row["prefill"]["ep"] >= least_ep)


@dataclass(frozen=True)
class Revision:
    """A change to the changelog, in its repository."""

    git: Git
    base_ref: str
    head_ref: str | None
    change: Change
    configs_base: str  # the commit whose configs the work tree's are compared with

    @classmethod
    def of(cls, root: Path, base_ref: str, head_ref: str | None, changelog_file: Path) -> "Revision":
        git = Git(root)
        change, fork = change_since(git, base_ref, head_ref, changelog_file)
        # A pull request's jobs check out GitHub's merge commit, whose configs hold main's newer changes too.
        if head_ref and git.find(base_ref) and git.holds(git.commit(head_ref)):
            fork = git.merge_base(base_ref, "HEAD")
        return cls(git, base_ref, head_ref, change, fork)

    @cached_property
    def masters(self) -> Masters:
        return masters_in(Repository(self.git.root))

    @cached_property
    def requests(self) -> list[ChangelogRequest]:
        return requests_of(self.change, self.masters) if self.change.added else []

    def delta(self, mode: Mode) -> Delta:
        entries = [ENTRY_DEFAULTS | request.entry for request in self.requests]
        metadata = {"base_ref": self.base_ref, "head_ref": self.head_ref, "entries": entries}
        if not entries:
            return Delta([], [], metadata)
        requests = sorted(self.requests, key=lambda request: not request.entry.get("all-evals"))
        before = self._published(mode) if any(entry["append-only"] for entry in entries) else None
        throughput = [] if mode.evals_only else list(_throughput(requests, self.masters, before))
        kept = trim(throughput) if mode.trim else throughput
        return Delta(
            [each.with_fields({"recipe-fingerprint": digest(recipe_of(each.row))}) for each in kept],
            [] if before else list(_evals(requests, self.masters, mode.all_evals)),
            metadata,
        )

    def _published(self, mode: Mode) -> Masters:
        """The configs whose curves append-only entries add to."""
        with self.git.exported(self.configs_base, "configs") as root:
            before = masters_in(Repository(root))
        refuse(append_only.scope_faults(self.requests, mode, before, self.masters))
        return before


def plan_delta(
    root: Path, base_ref: str, head_ref: str | None, mode: Mode = FULL_SWEEP, changelog_file: Path = CHANGELOG_FILE
) -> Delta:
    """What the entries that `head_ref` added since it left `base_ref` ask for, by the work tree's configs."""
    return Revision.of(root, base_ref, head_ref, changelog_file).delta(mode)
