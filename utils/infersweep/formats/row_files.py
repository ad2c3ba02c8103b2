"""Files of rows, as JSON, JSON Lines or a table, and the changelog metadata that lies beside them."""

import re
from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from infersweep.core.errors import Fault, InputError
from infersweep.core.files import parse_json, read_csv_text, read_json
from infersweep.core.metrics import TOKENS
from infersweep.core.point_key import PointKey
from infersweep.core.summary import ChangelogNote, ResultSet
from infersweep.core.tables import Table, parse_table, row_of_values
from infersweep.formats.agg_row import read_row
from infersweep.formats.client_results import client_rows, guidellm_table, is_client_result
from infersweep.formats.eval_row import is_eval_row, read_score
from infersweep.formats.fields import Json, text_in, texts_in
from infersweep.formats.point_fields import work_in
from infersweep.formats.results_csv import column_names, has_figures, is_results_header, read_line, unused_columns

ACCEPTED = (
    "give a run folder, an agg_bmk.json, a result row, a benchmark client's result, a results CSV or a history file"
)
# A key that gives away another kind of JSON file, and what to say of it.
_OTHER_JSON = {
    "total_token_throughput": "is a benchmark's result without `completed` or `duration`; give the client's whole file",
    "metadata": "holds a benchmark's requests or settings; give its summary, such as profile_export_aiperf.json",
    "model-prefix": "is a matrix of points still to measure; give the folder that `infersweep run` leaves",
    "base_ref": "is changelog metadata, which is read when it lies beside results",
    "lm_eval_version": "is lm-eval's own output; give the agg_eval_all.json of the run that it belongs to",
    "format": "is one of a run's own files; give the run's folder",
}
_JSON = re.compile(r'\s*(\{|\[\s*[\[\]{"\d])')
_JSON_LINES = re.compile(r"\s*\{.*\}[ \t]*\n\s*\{")  # a whole object on the first line, and more below
_SHAPE_IN_NAME = re.compile(r"_(\d+)k(\d+)k[_.]")


def read_rows(rows: Iterable[dict[str, Any]], origin: str = "results") -> ResultSet:
    """Rows of agg_bmk.json or agg_eval_all.json that are in memory already."""
    loaded = ResultSet()
    for number, row in enumerate(rows, start=1):
        where = f"{origin} row {number}"
        if not isinstance(row, dict):
            raise InputError(Fault(where, None, f"is {str(row)[:30]!r}, not a result row; {ACCEPTED}"))
        if is_client_result(row):
            loaded.summaries += [read_row(each, where) for each in client_rows(row, where)]
        elif is_eval_row(row):
            loaded.scores.append(read_score(row, where))
        elif "hw" not in row and (clue := next((key for key in _OTHER_JSON if key in row), None)):
            raise InputError(Fault(origin, None, _OTHER_JSON[clue]))
        elif "hw" not in row and "hardware" in (line := row_of_values(row, where, column_names)).table.header:
            _require_columns(line.table)  # as `show` and `project` write JSON
            loaded.unused_columns += [each for each in _unused(line.table) if each not in loaded.unused_columns]
            loaded.summaries.append(read_line(line))
        elif "hw" not in row and "conc" not in row:
            keys = ", ".join(list(row)[:5]) or "none"
            raise InputError(Fault(where, None, f"is not a result row (its keys: {keys}); {ACCEPTED}"))
        else:
            loaded.summaries.append(read_row(row, where))
    return loaded


def _require_columns(table: Table) -> None:
    path = table.path
    if not (is_results_header(table.header) and {"hardware", "hw"} & {*table.header} and has_figures(table.header)):
        needs = "model, hardware, conc, and a figure such as tput_per_gpu or mean_tpot_ms"
        seen = ", ".join(title[:30] for title in table.titles[:8])
        raise InputError(Fault(path, None, f"is not a results table: it needs the columns {needs}, and has: {seen}"))
    if not {"tp", "prefill_tp", "gpus", "num_gpus"} & {*table.header}:
        raise InputError(Fault(path, None, "names no tp and no gpus; add one of these columns, for figures per GPU"))


def _unused(table: Table) -> list[str]:
    return [table.titles[table.positions[name]] for name in unused_columns(table)]


def _table(text: str, path: Path) -> ResultSet:
    if report := guidellm_table(text, str(path)):
        return read_rows([report], str(path))
    if text.startswith("Metric,avg"):
        raise InputError(
            Fault(path, None, "is AIPerf's table, which names no model or load; give the .json file beside it")
        )
    try:
        table = parse_table(text, path, is_header=is_results_header, rename=column_names)
    except InputError as error:
        if "conc" in text[:10_000].lower() or not error.faults[0].line:  # a results table, or no text at all
            raise
        raise InputError(Fault(path, None, f"is neither JSON nor a results table; {ACCEPTED}")) from error
    _require_columns(table)
    return ResultSet([read_line(line) for line in table.rows], unused_columns=_unused(table))


def _json_rows(text: str, path: Path) -> list[Any]:
    if _JSON_LINES.match(text):
        lines = enumerate(text.split("\n"), start=1)
        return [parse_json(line, path, number) for number, line in lines if line.strip()]
    content = parse_json(text, path)
    return content if isinstance(content, list) else [content]


def read_row_file(path: Path) -> ResultSet:
    text = read_csv_text(path)
    if not text or text.isspace():
        raise InputError(Fault(path, None, f"is empty; {ACCEPTED}"))
    if not _JSON.match(text) and path.suffix.lower() not in (".json", ".jsonl"):
        return _table(text, path)
    rows = _json_rows(text, path)
    if shape := _SHAPE_IN_NAME.search(path.name):  # the oldest rows have their lengths in the file's name alone
        lengths = {"isl": int(shape[1]) * 1024, "osl": int(shape[2]) * 1024}
        rows = [lengths | row if isinstance(row, dict) and "scenario_type" not in row else row for row in rows]
    return read_rows(rows, str(path))


def all_rows(rows: Iterable[Json], eval_rows: Iterable[Json]) -> list[Json]:
    """Make the content of `agg_all.json`. A dashboard takes each element for tokens, so any other is nested."""
    nested = (row if (work := work_in(row)) is TOKENS else {work.noun: row} for row in rows)
    return [*nested, *({"eval": row} for row in eval_rows)]


def collected_rows(path: Path) -> list[Json]:
    """Read the rows of any file that `collect` writes."""
    content = read_json(path)
    rows = content if isinstance(content, list) else [content]
    return [next(iter(row.values())) if isinstance(row, dict) and len(row) == 1 else row for row in rows]


def _selects(entry: dict[str, Any], point: PointKey, config_key: str) -> bool:
    patterns = texts_in(entry.get("config-keys"))
    if config_key:
        return any(fnmatchcase(config_key, pattern) for pattern in patterns)
    # InferenceX's rows do not name their config, but its keys start with these four parts.
    stem = f"{point.model}-{point.precision}-{point.hardware}-{point.framework}"
    return any(fnmatchcase(stem, pattern) or pattern.startswith(f"{stem}-") for pattern in patterns)


def attach_changelog(loaded: ResultSet, path: Path) -> None:
    """Give each summary and score the entries of a `changelog_metadata.json` that asked for it."""
    metadata = read_json(path)
    entries = metadata.get("entries") if isinstance(metadata, dict) else None
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InputError(Fault(path, None, "has no list of changelog `entries`; replace or remove the file"))

    def notes(point: PointKey, config_key: str, is_eval: bool) -> tuple[ChangelogNote, ...]:
        own = (
            each for each in entries if (is_eval or not each.get("evals-only")) and _selects(each, point, config_key)
        )
        return tuple(
            ChangelogNote("; ".join(texts_in(each.get("description"))), text_in(each, "pr-link")) for each in own
        )

    for summary in (*loaded.summaries, *loaded.failures):
        of = summary.provenance
        of.changelog = of.changelog or notes(summary.key, of.config_key, is_eval=False)
    loaded.scores = [
        replace(each, changelog=each.changelog or notes(each.key, each.config_key, is_eval=True))
        for each in loaded.scores
    ]


def with_model(row: Any, default: str) -> Any:
    """Give a result row that names no model this one."""
    return {"model": default} | row if isinstance(row, dict) and "hw" in row else row
