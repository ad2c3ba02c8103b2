"""Eval scores, as agg_eval_all.json holds them, to stand beside speed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from infersweep.core.errors import Fault, InputError
from infersweep.results.reading.identity import Identity, identity_of, text_in, topology_of
from infersweep.results.reading.metrics import number_in, section
from infersweep.results.reading.records import texts_in

_ANSWER_COUNTS = ("wrong", "truncated", "errored")


@dataclass(frozen=True)
class Score:
    identity: Identity
    task: str
    score: float | None  # a fraction
    standard_error: float | None
    samples: int | None
    passed: bool | None  # None where no threshold was applied
    answers: dict[str, int]  # how many were wrong, truncated and errored, where that is known
    fingerprint: str
    void: bool  # too many answers never came for there to be a score
    warnings: tuple[str, ...]

    @property
    def series_name(self) -> str:
        """An eval of an agentic config has no lengths."""
        series = self.identity.series
        return str(series._replace(workload="") if series.workload == "unknown" else series)

    @property
    def percent(self) -> str:
        if self.score is None:
            return "no score"
        return f"{self.score:.1%}" + (f" ± {self.standard_error:.1%}" if self.standard_error else "")

    @property
    def gate(self) -> str:
        return "void" if self.void else {True: "passed", False: "failed", None: ""}[self.passed]


def is_eval_row(row: Mapping[str, Any]) -> bool:
    return "task" in row and "score" in row


def score_of(row: Mapping[str, Any], origin: str) -> Score:
    fields = {**row, **section(row, "infersweep")}
    try:
        identity = identity_of(row, topology_of(row))
    except ValueError as error:
        raise InputError(Fault(origin, None, str(error))) from None
    # A task with a flexible filter alone has no `score`.
    name = "score" if row.get("score") is not None else "em_flexible"
    samples = number_in(row.get("n_eff"))
    return Score(
        identity=identity,
        task=text_in(row, "task"),
        score=number_in(row.get(name)),
        standard_error=number_in(row.get(f"{name}_se")),
        samples=None if samples is None else int(samples),
        passed=fields["passed"] if isinstance(fields.get("passed"), bool) else None,
        fingerprint=text_in(fields, "fingerprint"),
        void=fields.get("void") is True,
        warnings=tuple(texts_in(fields.get("warnings"))),
        answers={kind: int(n) for kind in _ANSWER_COUNTS if (n := number_in(fields.get(kind))) is not None},
    )
