"""A record is one published row, typed: what was measured, its figures, and whether they may be trusted."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import orjson

from infersweep.core.errors import Fault, InputError
from infersweep.core.job import LoadSettings
from infersweep.core.point import MultiNode, Parallelism
from infersweep.core.stored import require_known_version
from infersweep.core.tables import Row, row_of_values
from infersweep.results.reading.conditions import LOAD_FIELDS, RIG_FIELDS, Conditions, conditions_of
from infersweep.results.reading.identity import Identity, folded, identity_of, text_in, topology_of, whole_in
from infersweep.results.reading.metrics import closed_loop_tput, metrics_of, number_in, power_problem, section
from infersweep.results.rows import corrected_tpot_fields

TYPICAL = "typical"  # as a statistic: the median, else the mean
_LEAST_FIGURE, _MOST_FIGURE = 1e-15, 1e15
_ADDED_LATER = ("changelog", "recorded_at")  # fields of the `infersweep` object that the loader and history add
_LASTING = ("tput_", "mean_", "median_", "p99_")  # the figures that the rows of every release have
_TIME_OF_ADDING = re.compile(r".*\.\d{6}Z")  # what histories of the first release hold for a row without a date
# Fields that are read elsewhere, that are figures, or that only keep track of a run. Any other may be a setting.
_NO_SETTING = re.compile(
    rf"""hw|conc|image|framework|precision|spec_decoding|disagg|isl|osl|is_multinode|scenario_type|(kv_)?offloading
    |(infmax_)?model(_prefix)?|num_gpus|num_(prefill|decode)_gpu|{"|".join(LOAD_FIELDS)}|valid|verdict|projected
    |((prefill|decode)_)?(tp|pp|ep|[dp]cp_size|dp_attention|num_workers|hw)
    |(mean|median|std|min|p[\d.]+|total|avg|joules|power|num_requests|kv_offload_(bytes|time)|cost)_.*
    |.*(tput|throughput|ttft|tpot|e2el|intvty|latency|hit_rate|usage|duration|pool_tokens|fingerprint).*|.*_(url|at)
    |(run|job|repeat|rep|trial|attempt|case|row)(_?(id|no|number))?|id|index|unnamed.*|seed|completed|failed
    |date|time|timestamp|url|ref|source|commit|sha|notes?|comments?""",
    re.VERBOSE,
)


@dataclass(frozen=True, slots=True)
class Entry:
    """What a changelog entry says."""

    description: str
    link: str = ""

    def __str__(self) -> str:
        return f"{self.description} ({self.link})" if self.link else self.description


@dataclass(slots=True)
class Record:
    identity: Identity
    topology: Parallelism | MultiNode
    isl: int  # 0 where the workload has no fixed lengths
    osl: int
    metrics: dict[str, float]
    reasons: tuple[str, ...]  # why it is invalid
    date: str  # ISO 8601, UTC; empty where the row does not say
    origin: str  # file and line
    row: dict[str, Any]  # in the shape of agg_bmk.json
    conditions: Conditions

    @property
    def ours(self) -> dict[str, Any]:
        return section(self.row, "infersweep")

    @property
    def valid(self) -> bool:
        return not self.reasons

    @property
    def projected(self) -> bool:
        return bool(self.ours.get("projected")) or self.row.get("projected") is True

    @property
    def measured(self) -> bool:
        """Whether it belongs on a frontier, in a comparison or in a trend."""
        return self.valid and not self.projected

    @property
    def verdict(self) -> str:
        """A row from another harness was never checked, which is less than valid."""
        if not self.measured:
            return "projected" if self.valid else "invalid"
        return "valid" if "valid" in self.ours else "unchecked"

    @property
    def warnings(self) -> list[str]:
        return texts_in(self.ours.get("warnings"))

    @property
    def lacks_load(self) -> bool:
        """Whether it is a fixed-length row of ours from before rows stated their load."""
        return bool(self.isl and self.fingerprint) and "load" not in self.ours

    @property
    def date_is_of_adding(self) -> bool:
        return bool(_TIME_OF_ADDING.fullmatch(self.date)) and self.date == self.ours.get("recorded_at")

    @property
    def checkpoint(self) -> str:
        return text_in(self.row, "model")

    @property
    def runner(self) -> str:
        return text_in(self.row, "hw")

    @property
    def image(self) -> str:
        return text_in(self.row, "image")

    @property
    def config_key(self) -> str:
        return text_in(self.ours, "config_key")

    @property
    def fingerprint(self) -> str:
        return text_in(self.ours, "fingerprint")

    @property
    def command(self) -> str:
        return "\n".join(texts_in(self.ours.get("command")))

    @property
    def extra(self) -> dict[str, str]:
        """The columns of a CSV that mean nothing to us, as text."""
        return {name: str(value) for name, value in section(self.ours, "extra").items()}

    @property
    def changelog(self) -> list[Entry]:
        """The entries that asked for this measurement."""
        listed = self.ours.get("changelog")
        entries = [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []
        return [Entry(text_in(entry, "description"), text_in(entry, "link")) for entry in entries]

    @property
    def key(self) -> bytes:
        """Equal for copies of one row, whichever file they came through."""
        if original := text_in(self.ours, "copy_of"):
            with suppress(ValueError):
                return bytes.fromhex(original)
        if self.fingerprint and (finished := self.ours.get("finished_at")):
            # Each release makes a run's rows afresh, with more fields, so only what was observed counts.
            figures = {name: f"{value:.9g}" for name, value in self.metrics.items() if name.startswith(_LASTING)}
            rig = [self.conditions.get(name) for name in RIG_FIELDS]
            point = (self.fingerprint, finished, *self.identity.bare, *rig, self.runner, self.image, self.verdict)
            content = {"point": point, "figures": figures, "repeats": self.repeats("tput_per_gpu")}
        else:
            ours = {name: value for name, value in self.ours.items() if name not in _ADDED_LATER}
            content = {**self.row, "infersweep": ours}
        return hashlib.sha256(encode(content)).digest()[:16]

    @property
    def power_problem(self) -> str | None:
        return power_problem(self.row)

    @property
    def settings(self) -> dict[str, str]:
        """The fields that mean nothing to us, and may be what two rows differ in."""
        fields = {**self.row, **section(self.ours, "extra")}
        named = ((name, fields[name]) for name in _setting_names(tuple(fields)))
        return {name: text for name, value in named if (text := _setting_text(value))}

    @property
    def variant(self) -> tuple[tuple[str, str], ...]:
        """The details, by name, that may tell apart two points with the same identity."""
        details = {"config": self.config_key, "runner": folded(self.runner), "checkpoint": folded(self.checkpoint)}
        details["router"] = text_in(section(self.row, "router"), "name")
        return tuple(sorted((name, text) for name, text in (self.settings | details).items() if text))

    def details(self, names: Iterable[str]) -> tuple[str, ...]:
        variant = dict(self.variant)
        return tuple(variant.get(name, "") for name in names)

    def statistic(self, quantity: str, statistic: str = TYPICAL) -> float | None:
        """A latency, or `intvty`."""
        if statistic != TYPICAL:
            return self.metrics.get(f"{statistic}_{quantity}")
        return self.metrics.get(f"median_{quantity}") or self.metrics.get(f"mean_{quantity}")

    @property
    def estimated_tput_per_gpu(self) -> float | None:
        """For a row that publishes latencies alone, the throughput that they imply in a closed loop."""
        if "tput_per_gpu" in self.metrics or not (self.isl and self.osl and self.valid):
            return None
        ttft, tpot = (self.metrics.get(f"mean_{name}") or self.statistic(name) for name in ("ttft", "tpot"))
        if not (ttft and tpot):
            return None
        return closed_loop_tput(self.identity.conc, self.isl, self.osl, ttft, tpot) / self.identity.gpus

    @property
    def throughput(self) -> float | None:
        """Tokens a second and GPU: as published, else as estimated."""
        return self.metrics.get("tput_per_gpu") or self.estimated_tput_per_gpu

    @property
    def output_throughput(self) -> float | None:
        """Output tokens a second over all GPUs. A disaggregated row's own field counts its decode GPUs alone."""
        if published := self.metrics.get("output_tput_per_gpu"):
            # Trace replay rows already divide by all GPUs.
            decode_gpus = 0 if self.identity.is_replay else whole_in(self.row, "num_decode_gpu")
            return published * decode_gpus / self.identity.gpus if decode_gpus else published
        total = self.throughput
        return total * self.osl / (self.isl + self.osl) if total and self.osl else None

    def repeats(self, metric: str) -> list[float]:
        """The metric in each valid repeat; for a row without repeats, its one value."""
        listed = section(self.ours, "repeats").get(metric)
        numbers = map(number_in, listed) if isinstance(listed, list) else ()
        values = [value for value in numbers if value and _LEAST_FIGURE < value < _MOST_FIGURE]
        return values or ([self.metrics[metric]] if metric in self.metrics else [])


@lru_cache(maxsize=64)
def _setting_names(names: tuple[str, ...]) -> list[str]:
    return [name for name in names if not _NO_SETTING.fullmatch(name)]


def _setting_text(value: object) -> str:
    """Empty for what is no setting. A fraction with many digits was measured, as 0.85 or 64 seldom is."""
    if (number := number_in(value)) is not None:
        return f"{number:.15g}" if number.is_integer() or float(f"{number:.2g}") == number else ""
    return folded(str(value).strip()) if isinstance(value, str | bool) else ""


def encode(row: Mapping[str, Any]) -> bytes:
    """A row as JSON with sorted keys."""
    try:
        return orjson.dumps(row, option=orjson.OPT_SORT_KEYS)
    except TypeError:  # a huge number, or half of a surrogate pair
        return json.dumps(row, sort_keys=True).encode()


def texts_in(value: object) -> list[str]:
    """A field that should hold text, a list of texts, or reasons."""
    items = value if isinstance(value, list) else [value]
    return [": ".join(map(str, item.values())) if isinstance(item, dict) else str(item) for item in items if item]


def utc_date(text: str) -> str:
    """An ISO 8601 date or time in a form that sorts. Raises ValueError for any other text."""
    moment = datetime.fromisoformat(text.replace("/", "-"))
    if len(text) <= len("2026-01-31"):
        return moment.date().isoformat()
    return (moment.astimezone(UTC) if moment.tzinfo else moment).replace(tzinfo=None).isoformat() + "Z"


def date_in(line: Row) -> str:
    """A table's `date`, however it is spelled. One that could be read in two ways is refused."""
    try:
        return utc_date(text) if (text := line.text("date")) else ""
    except (ValueError, OverflowError):
        return line.local_date("date").isoformat()


def _date(row: Mapping[str, Any], origin: str) -> str:
    text = text_in(section(row, "infersweep"), "finished_at", "recorded_at") or text_in(row, "date")
    try:
        return utc_date(text) if text else ""
    except (ValueError, OverflowError):
        return date_in(row_of_values({"date": text}, origin))


def _reasons(row: Mapping[str, Any], metrics: Mapping[str, float]) -> tuple[str, ...]:
    ours = section(row, "infersweep")
    if ours.get("valid") is False or row.get("valid") is False:
        return tuple(texts_in(ours.get("reasons"))) or ("invalid: no reason was recorded",)
    if row.get("num_requests_successful") == 0 or section(row, "benchmark_outcome").get("status") == "failed":
        return ("failed: the row reports a failed benchmark",)
    if impossible := [name for name, value in metrics.items() if not _LEAST_FIGURE < value < _MOST_FIGURE]:
        return (f"impossible_figure: {impossible[0]} is {metrics[impossible[0]]:g}",)
    if not metrics or row.get("tput_per_gpu") == 0:
        return ("nothing_measured: the row has no throughput or latency above zero",)
    return ()


def _with_corrected_tpot(row: dict[str, Any]) -> dict[str, Any]:
    """A row from before rows stated their load may take a first chunk for one token, and hold the right TPOT aside."""
    ours = section(row, "infersweep")
    if "load" in ours or not (corrected := corrected_tpot_fields(row, ours)):
        return row
    # Each repeat's own correction is lost, so all get that of the median one.
    repeats = dict(section(ours, "repeats"))
    for name in repeats.keys() & corrected.keys():
        if isinstance(repeats[name], list) and (published := number_in(row.get(name))):
            repeats[name] = [(number_in(value) or 0) * corrected[name] / published for value in repeats[name]]
    return row | corrected | {"infersweep": ours | ({"repeats": repeats} if repeats else {})}


def record_of(row: dict[str, Any], origin: str) -> Record:
    require_known_version(section(row, "infersweep").get("format_version", 1), origin)
    try:
        topology = topology_of(row)
        identity = identity_of(row, topology)
        isl, osl = whole_in(row, "isl"), whole_in(row, "osl")
        if lacking := [name for name in ("model", "hardware", "conc") if not getattr(identity, name)]:
            raise ValueError(f"is not a result row: it names no {' and no '.join(lacking)}; complete or remove it")
    except ValueError as error:
        raise InputError(Fault(origin, None, str(error))) from None
    row = _with_corrected_tpot(row)
    metrics = metrics_of(row)
    return Record(
        identity,
        topology,
        isl,
        osl,
        metrics,
        _reasons(row, metrics),
        _date(row, origin),
        origin,
        row,
        conditions_of(row),
    )


def with_load(record: Record, load: LoadSettings | None) -> Record:
    if not (load and record.lacks_load):
        return record
    return record_of({**record.row, "infersweep": {**record.ours, "load": load.shape}}, record.origin)


def admit(records: Iterable[Record], *, invalid: bool, projected: bool) -> tuple[list[Record], Counter[str]]:
    """The measured records with any others that are wanted, and how many of each kind were left out."""
    kept, left_out = [], Counter[str]()
    for record in records:
        if record.projected and not projected:
            left_out["projected"] += 1
        elif not (record.valid or invalid):
            left_out["invalid"] += 1
        else:
            kept.append(record)
    return kept, left_out
