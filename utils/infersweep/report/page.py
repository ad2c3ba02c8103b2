"""Results as one HTML file that needs no network."""

from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from infersweep.core.files import write_atomic
from infersweep.core.messages import count, plain
from infersweep.core.version import __version__
from infersweep.report.listing import warning_lines
from infersweep.report.payload import payload
from infersweep.report.public import public_text
from infersweep.results.reading.points import latest
from infersweep.results.reading.sources import Loaded, load

_SCRIPTS = ("text.js", "data.js", "charts.js", "overlays.js", "details.js", "tables.js", "controls.js", "main.js")
_MOST_NAMES = 3


def _asset(name: str) -> str:
    return files("infersweep.report").joinpath("assets", name).read_text(encoding="utf-8")


def _names(values: set[str], noun: str) -> str:
    return ", ".join(sorted(values)) if len(values) <= _MOST_NAMES else count(len(values), noun)


def _title(loaded: Loaded) -> str:
    points = [each.identity for found in (loaded.records, loaded.shortfalls, loaded.scores) for each in found]
    if not points:
        return "No results"
    hardware = _names({point.hardware.upper() for point in points}, "GPU type")
    return f"{_names({point.model for point in points}, 'model')} on {hardware}"


def _period(loaded: Loaded) -> str:
    days = sorted({record.date[:10] for record in loaded.records} - {""})
    return " to ".join(dict.fromkeys(days[:1] + days[-1:]))


def render(loaded: Loaded, prices: Mapping[str, float] | None = None, title: str | None = None) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    public = public_text(loaded)
    environment.filters |= {"count": count, "clean": lambda text: plain(public(text))}
    gaps = loaded.gaps
    return environment.from_string(_asset("page.html")).render(
        title=title or _title(loaded),
        period=_period(loaded),
        measured=sum(record.measured for record in loaded.records),
        projected=sum(record.projected and record.valid for record in loaded.records),
        gaps=gaps,
        gap_counts=Counter(gap.kind for gap in gaps),
        scores=sorted(loaded.scores, key=lambda score: (score.passed is not False, score.identity, score.task)),
        caveats=loaded.caveats,
        warnings=warning_lines(latest(loaded.records), loaded.scores),
        version=__version__,
        style=_asset("page.css"),
        chart_licence=_asset("vendor/chart.LICENSE.md"),
        chart_library=_asset("vendor/chart.umd.min.js"),
        script="\n".join(map(_asset, _SCRIPTS)),
        data=payload(loaded, prices or {}, public),
    )


def is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return " · infersweep</title>".encode() in file.read(10_000)


def write_report(
    inputs: Sequence[Path], out: Path, *, prices: Mapping[str, float] | None = None, title: str | None = None
) -> None:
    """`prices` are those of a GPU-hour, by hardware."""
    write_atomic(out, render(load(*inputs), prices, title))
