"""Queue priority: a score and a token for each row, by the policy in ci-priority.yaml."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import ROUND_HALF_UP, Decimal, localcontext
from pathlib import Path
from typing import Any

from infersweep.core import limits
from infersweep.core.errors import InfersweepError, suggestion
from infersweep.core.schema import read_checked
from infersweep.formats.matrix_row import RowFields, is_agentic, is_multinode

_EXACT_TABLES = ("precision", "spec-decoding")
_PREFIX_TABLES = {"framework-prefix": "framework", "model-prefix": "model-prefix"}  # and the field that each reads
_PLAIN_CRITERIA = ("multi-node", "agentic", "eval-only", "patchwork", "checklist-complete")


def _starts(value: str, prefix: str) -> bool:
    return value == prefix or value.startswith(f"{prefix}-")


@dataclass(frozen=True)
class Queue:
    """A policy, and the circumstances of one workflow run."""

    policy: dict[str, Any]
    event_name: str = ""
    labels: frozenset[str] = frozenset()
    namespace: str = "local"
    pr_number: int | None = None
    criteria: frozenset[str] | None = None  # if given, the only adjustments by row that count

    def __post_init__(self) -> None:
        known = {*_PLAIN_CRITERIA, *(key for name in (*_EXACT_TABLES, *_PREFIX_TABLES) for key in self._table(name))}
        if unknown := sorted((self.criteria or frozenset()) - known):
            raise InfersweepError(f'unknown priority criterion "{unknown[0]}"; {suggestion(unknown[0], known)}')

    def _table(self, name: str) -> dict[str, float]:
        table: dict[str, float] = self.policy.get("adjustments", {}).get(name, {})
        return table

    def _rule(self, name: str) -> dict[str, Any]:
        rule: dict[str, Any] = self.policy.get("labels", {}).get(name, {})
        return rule

    def _applies(self, name: str) -> bool:
        rule = self._rule(name)
        asked = name in (self.criteria or ()) or not self.labels.isdisjoint(rule.get("names", ()))
        return bool(rule) and asked and self.labels.isdisjoint(rule.get("waived-by", ()))

    def _counts(self, name: str) -> bool:
        return self.criteria is None or name in self.criteria

    def _row_adjustments(self, row: RowFields) -> Iterator[float]:
        traits = {
            "multi-node": is_multinode(row),
            "agentic": is_agentic(row),
            "eval-only": row.get("eval-only") is True,
        }
        adjustments = self.policy.get("adjustments", {})
        yield from (adjustments.get(name, 0) for name, holds in traits.items() if holds and self._counts(name))
        for name in _EXACT_TABLES:
            if self._counts(value := str(row.get(name))):
                yield self._table(name).get(value, 0)
        for name, field in _PREFIX_TABLES.items():
            table, value = self._table(name), str(row.get(field))
            if self.criteria is None or any(_starts(value, key) for key in table if key in self.criteria):
                matches = _starts if name == "framework-prefix" else str.__eq__
                yield next((points for key, points in table.items() if matches(value, key)), 0)

    def score(self, row: RowFields) -> str:
        terms = [self.policy["base-score"], self._table("event").get(self.event_name, 0), *self._row_adjustments(row)]
        if self._applies("checklist-complete"):
            terms.append(self._rule("checklist-complete")["adjustment"])
        if self._applies("patchwork"):
            terms = [self._rule("patchwork")["score"]]
        with localcontext(rounding=ROUND_HALF_UP):
            return f"{sum(Decimal(str(term)) for term in terms):.3f}"

    def fields(self, row: RowFields, path: str) -> RowFields:
        """What a row gains. Its path in the document tells equal rows apart."""
        text = json.dumps(row, sort_keys=True, separators=(",", ":"))
        token = hashlib.sha256(f"{self.namespace}:{path}:{text}".encode(errors="replace"))
        gained: RowFields = {"priority": self.score(row), "queue-token": token.hexdigest()[:32]}
        if self.pr_number is not None and self._rule("skip-queue").get("name") in self.labels:
            gained["skip-queue-pr"] = self.pr_number
        return gained

    def annotate(self, value: Any, path: tuple[str, ...] = ()) -> Any:
        """Any JSON value, with the fields added to each object that has a runner and a framework."""
        if len(path) > limits.NESTING_DEPTH:
            raise InfersweepError(f"the input is nested deeper than the limit of {limits.NESTING_DEPTH} levels")
        if isinstance(value, list):
            return [self.annotate(item, (*path, str(index))) for index, item in enumerate(value)]
        if not isinstance(value, dict):
            return value
        inner = {key: self.annotate(item, (*path, key)) for key, item in value.items()}
        return inner | self.fields(value, "/".join(path)) if "runner" in value and "framework" in value else inner


def read_policy(path: Path) -> dict[str, Any]:
    policy: dict[str, Any] = read_checked(path, "priority").data
    return policy
