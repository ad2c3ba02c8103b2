"""What main holds: each config's results over time, and from them its latest rows and its health.

Every run of main adds records and changes none, so two runs that end together cannot undo each other's.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from infersweep.core.job import Plan, PlannedPoint
from infersweep.core.point_key import PointKey
from infersweep.core.privacy import scrub
from infersweep.core.result import Result, WorkflowRun
from infersweep.core.stored import to_plain
from infersweep.core.summary import ResultSet
from infersweep.formats.agg_row import point_row
from infersweep.formats.eval_row import eval_rows
from infersweep.formats.extension import extended
from infersweep.formats.fields import Json
from infersweep.formats.row_files import read_rows
from infersweep.results.points import group, reconcile
from infersweep.results.summaries import objections, valid_repeats

Places = dict[str, list[str]]  # the fingerprints of a config's points, by their places


class Health(StrEnum):
    """Worst first."""

    FAILING = "failing"
    CHANGED = "changed since measured"
    UNMEASURED = "not all measured"
    OK = "ok"


def place_of(planned: PlannedPoint) -> str:
    """Name a point's place among its config's. It outlasts a new image or recipe, and an eval shares it."""
    return str(PointKey.of(planned.point))


@dataclass(frozen=True)
class Outcome:
    """What one run made of one point."""

    place: str
    is_eval: bool
    fingerprint: str
    image: str  # the config's
    measured_at: str = ""
    gpu_hours: float = 0  # of one repeat, with its share of the boot
    rows: tuple[Json, ...] = ()  # one of `agg_bmk.json`, or an eval's for each task
    failure: str = ""


@dataclass(frozen=True)
class Record:
    """What one run of main says of one config."""

    config_key: str
    run: WorkflowRun
    attempt: int
    date: str  # when it reached main: ISO 8601, UTC
    places: Places | None = None  # at this commit. Empty once the config is removed, and None where unknown
    outcomes: tuple[Outcome, ...] = ()


def _outcome(planned: PlannedPoint, results: Sequence[Result]) -> Outcome:
    rows = eval_rows(results) if planned.point.is_eval else list(map(point_row, valid_repeats(results)))
    valid = [result for result in results if result.valid]
    last = (valid or results)[-1] if results else None
    failure = "; ".join(str(reason.headline) for reason in objections(last))
    return Outcome(
        place_of(planned),
        planned.point.is_eval,
        planned.fingerprint,
        planned.point.deployment.image,
        measured_at=last.finished_at if last else "",
        gpu_hours=last.gpu_hours if last and valid else 0,
        rows=tuple(rows) if valid else (),
        failure=scrub(failure, (last and last.private_paths) or {}),
    )


def outcomes_of(plan: Plan, results: Iterable[Result]) -> dict[str, tuple[Outcome, ...]]:
    """Sort a run's results by config."""
    found = group(results, lambda result: result.planned.fingerprint)
    configs = group(plan.points, lambda planned: planned.point.config_key)
    return {key: tuple(_outcome(each, found[each.fingerprint]) for each in points) for key, points in configs.items()}


def places_of(plan: Plan) -> dict[str, Places]:
    places: dict[str, Places] = defaultdict(lambda: defaultdict(list))
    for planned in plan.points:
        if not planned.point.is_eval:
            places[planned.point.config_key][place_of(planned)].append(planned.fingerprint)
    return {key: dict(of_config) for key, of_config in places.items()}


@dataclass
class ConfigState:
    """A config as its records leave it. Each mapping is by place and kind, and holds the last run's that had any."""

    key: str
    places: Places | None = None
    valid: dict[tuple[str, bool], list[tuple[Record, Outcome]]] = field(default_factory=dict)
    tried: dict[tuple[str, bool], list[tuple[Record, Outcome]]] = field(default_factory=dict)

    def add(self, record: Record) -> None:
        self.places = self.places if record.places is None else record.places
        for slot, outcomes in group(record.outcomes, lambda outcome: (outcome.place, outcome.is_eval)).items():
            self.tried[slot] = [(record, outcome) for outcome in outcomes]
            # Entries that differ only in their settings share a place, and a run may have measured just one of them.
            others = set((self.places or {}).get(slot[0], ())) - {each.fingerprint for each in outcomes if each.rows}
            kept = [pair for pair in self.valid.get(slot, ()) if pair[1].fingerprint in others]
            if measured := [pair for pair in self.tried[slot] if pair[1].rows]:
                self.valid[slot] = kept + measured

    def _present(self, found: Mapping[tuple[str, bool], list[tuple[Record, Outcome]]]) -> list[tuple[Record, Outcome]]:
        present = (pairs for (place, _), pairs in found.items() if self.places is None or place in self.places)
        return [pair for pairs in present for pair in pairs]

    @property
    def latest(self) -> list[tuple[Record, Outcome]]:
        """The newest valid outcome of each point that the config still has."""
        return self._present(self.valid)

    @property
    def failures(self) -> list[tuple[Record, Outcome]]:
        return [(record, outcome) for record, outcome in self._present(self.tried) if outcome.failure]

    @property
    def newest_record(self) -> Record | None:
        """The last that brought a valid result."""
        return max((record for record, _ in self.latest), key=lambda record: record.run.run_id, default=None)

    @property
    def measured_at(self) -> datetime | None:
        """When the oldest of its latest results was measured."""
        return min((datetime.fromisoformat(outcome.measured_at) for _, outcome in self.latest), default=None)

    @property
    def is_outdated(self) -> bool:
        """Whether main's launch or load has changed since a result was measured."""
        speeds = (outcome for _, outcome in self.latest if not outcome.is_eval)
        return any(self.places and each.fingerprint not in self.places[each.place] for each in speeds)

    @property
    def health(self) -> Health:
        if self.failures:
            return Health.FAILING
        if self.is_outdated:
            return Health.CHANGED
        return Health.OK if all((place, False) in self.valid for place in self.places or ()) else Health.UNMEASURED


def _rows(outcomes: Iterable[tuple[Record, Outcome]]) -> Iterator[Json]:
    for record, outcome in outcomes:
        yield from (extended(row, {"on_main": to_plain(record.run)}) for row in outcome.rows)


def _summarized(rows: Iterable[Json]) -> ResultSet:
    loaded = read_rows(rows, "main")
    reconcile(loaded.summaries)
    return loaded


class MainState:
    """Main after some records. Runs count in the order in which they started, which is that of their commits."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.records = sorted(records, key=lambda record: (record.run.run_id, record.attempt))
        configs: dict[str, ConfigState] = {}
        for record in self.records:
            configs.setdefault(record.config_key, ConfigState(record.config_key)).add(record)
        self.configs = {key: config for key, config in sorted(configs.items()) if config.places != {}}

    def as_of(self, moment: datetime) -> "MainState":
        return MainState(record for record in self.records if datetime.fromisoformat(record.date) <= moment)

    def before(self, run_id: int) -> "MainState":
        return MainState(record for record in self.records if record.run.run_id < run_id)

    def only(self, plan: Plan) -> "MainState":
        """Keep the configs that a plan measures. One config is no baseline for another."""
        keys = {planned.point.config_key for planned in plan.points}
        return MainState(record for record in self.records if record.config_key in keys)

    def latest_rows(self, *, evals: bool) -> list[Json]:
        latest = (pair for config in self.configs.values() for pair in config.latest)
        return list(_rows(pair for pair in latest if pair[1].is_eval == evals))

    def latest(self) -> ResultSet:
        return _summarized([*self.latest_rows(evals=False), *self.latest_rows(evals=True)])

    def history(self) -> ResultSet:
        """Every valid measurement of speed, once: a second attempt at a run records its reused results again."""
        pairs = ((record, outcome) for record in self.records for outcome in record.outcomes if not outcome.is_eval)
        return _summarized(_rows({(each.fingerprint, each.measured_at): (of, each) for of, each in pairs}.values()))
