"""The one CSV reader and writer. It takes tables as people and spreadsheets save them, and names what is ambiguous."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path

from infersweep.core.errors import Fault, InputError
from infersweep.core.files import open_text, read_csv_text
from infersweep.core.messages import plain

_SEPARATORS = ",;\t|"
_HEADER_SEARCH_ROWS = 50
_PART_BYTES = 1 << 20
_MISSING = {"", "-", "na", "n/a", "[n/a]", "#n/a", "nan", "null", "none"}
_FLAGS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_DATE_FORMS = ("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y", "%d-%b-%y", "%b %d, %Y")
_SERIAL_DATE = re.compile(r"([3-6]\d{4})([.,]\d+)?")  # as a spreadsheet counts days, from 1982 to 2091
_SERIAL_EPOCH = date(1899, 12, 30)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,](?!000)\d{3}")
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
_GROUP_SPACE = re.compile("(?<=\\d)[ '\u2019\u00a0\u2009\u202f](?=\\d{3}(?!\\d))")
_SPELLINGS = {
    mark: re.compile(rf"[+-]?(\d*|[1-9]\d{{0,2}}([{group}]\d{{3}})+)([{mark}]\d*)?(e[+-]?\d+)?", re.IGNORECASE)
    for mark, group in (".,", ",.")
}

Rename = Callable[[Sequence[str]], Sequence[str]]  # from a header's column names to those that a reader knows


@lru_cache(maxsize=4096)
def column_name(title: str) -> str:
    """A column's title as we look it up: `Mean TTFT ms` gives `mean_ttft_ms`, `Power [W]` gives `power [w]`."""
    name = " ".join(title.lower().split())
    return re.sub("[ -]", "_", name) if re.fullmatch(r"[\w .-]+", name) else name


def _readings(text: str) -> dict[str, float]:
    """The number that a cell holds under each decimal mark that it could be written with."""
    text = _GROUP_SPACE.sub("", text).replace("\u2212", "-")
    found = {}
    for mark, group in (".,", ",."):
        if _SPELLINGS[mark].fullmatch(text) and any(map(str.isdigit, text.lower().partition("e")[0])):
            found[mark] = float(text.replace(group, "").replace(mark, "."))
    return found


@lru_cache(maxsize=4096)
def _date_in(text: str, form: str) -> date | None:
    try:
        return datetime.strptime(text, form).date()
    except ValueError:
        return None


def _marks_in(cells: Iterable[str]) -> set[str]:
    """The decimal marks that these cells prove."""
    candidates = {cell for cell in cells if "," in cell or "." in cell}
    proofs = (_readings(cell.partition(" ")[0]) for cell in candidates)
    return {mark for readings in proofs if len(readings) == 1 for mark in readings}


@dataclass(slots=True)
class Row:
    table: "Table"
    line: int  # 0 for a row that came from no text
    cells: list[str]  # stripped; there may be fewer than the header has

    def text(self, column: str) -> str:
        """A cell by its `column_name`; empty where the table or the row lacks it."""
        try:
            cell = self.cells[self.table.positions[column]]
        except LookupError:
            return ""
        return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell

    def number(self, column: str, unit: str = "") -> float | None:
        """A finite number, or None for an empty cell or `N/A`. A trailing `unit` is allowed."""
        text = self.text(column).removesuffix(unit).rstrip() if unit else self.text(column)
        if not text:
            return None
        # Only a point with three digits behind it could group thousands.
        if text[-4:-3] != "." or self.table.plain_numbers:
            try:
                if math.isfinite(value := float(text)) and "_" not in text:
                    return value
            except ValueError:
                pass
        return None if text.lower() in _MISSING else self._spelled_number(column, text)

    def whole(self, column: str) -> int | None:
        if len(text := self.text(column)) > 4 and _THOUSANDS.fullmatch(text):  # as a fraction it would not be whole
            return int(text[:-4] + text[-3:])
        value = self.number(column)
        if value is not None and not value.is_integer():
            raise InputError(self.fault(f'{column} is "{self.text(column)}"; write a whole number'))
        return None if value is None else int(value)

    def flag(self, column: str) -> bool | None:
        text = self.text(column).lower()
        if text not in _FLAGS and text not in _MISSING:
            raise InputError(self.fault(f'{column} is "{self.text(column)}"; write true or false'))
        return _FLAGS.get(text)

    def local_date(self, column: str) -> date:
        """A date as a spreadsheet rewrote it. Whether the day or the month comes first, the whole column must show."""
        text = self.text(column)
        if serial := _SERIAL_DATE.fullmatch(text):
            return _SERIAL_EPOCH + timedelta(days=int(serial[1]))
        readings = {_date_in(text, form) for form in self.table.date_forms(column)} - {None}
        if len(readings) == 1 and (day := readings.pop()):
            return day
        problem = ", which could start with the day or the month" if len(readings) > 1 else ""
        raise InputError(self.fault(f'{column} is "{text[:40]}"{problem}; write it year first, as in 2026-01-31'))

    @property
    def where(self) -> str:
        return f"{self.table.path}:{self.line}" if self.line else str(self.table.path)

    def fault(self, message: str) -> Fault:
        return Fault(self.table.path, self.line, message)

    def _spelled_number(self, column: str, text: str) -> float:
        readings = {mark: value for mark, value in _readings(text).items() if math.isfinite(value)}
        if not readings:
            raise InputError(self.fault(f'{column} is "{text[:40]}"; write a plain number'))
        if len(set(readings.values())) == 1:
            return readings.popitem()[1]
        if mark := self.table.decimal_mark(column) or ("." if "." in text and self.table.separator != ";" else ""):
            return readings[mark]
        low, high = sorted(readings.values())
        advice = "save the file without thousands separators and with a decimal point"
        raise InputError(self.fault(f'{column} is "{text}", which could be {low:g} or {high:g}; {advice}'))


class Table:
    def __init__(self, path: Path, titles: Sequence[str], separator: str, text: str, rename: Rename = tuple) -> None:
        self.path = path
        self.titles = tuple(titles)  # as the file spells them
        self.header = tuple(rename(list(map(column_name, titles))))
        self.positions = {name: position for position, name in enumerate(self.header) if name}
        self.separator = separator
        self.rows: list[Row] = []
        self.ends_mid_line = not text.endswith("\n")  # as a writer that was killed leaves it
        self.plain_numbers = ('"' if separator == "," else ",") not in text and separator != ";"
        self._date_forms: dict[str, list[str]] = {}
        self._column_marks: dict[str, set[str]] = {}

    def decimal_mark(self, column: str) -> str | None:
        """The mark that the column's other cells prove, else the one that the whole table does."""
        if column not in self._column_marks:
            self._column_marks[column] = _marks_in(row.text(column) for row in self.rows)
        marks = self._column_marks[column] or self._table_marks
        return next(iter(marks)) if len(marks) == 1 else None

    def date_forms(self, column: str) -> list[str]:
        """The forms that fit the most cells of the column."""
        if column not in self._date_forms:
            cells = {row.text(column) for row in self.rows}
            fits = {form: sum(bool(_date_in(cell, form)) for cell in cells) for form in _DATE_FORMS}
            self._date_forms[column] = [form for form in fits if fits[form] == max(fits.values())]
        return self._date_forms[column]

    @cached_property
    def _table_marks(self) -> set[str]:
        """A text column may hold a version such as 0.5, so a mark counts only if a fair share of columns prove it."""
        votes = Counter(mark for name in self.positions for mark in _marks_in(row.text(name) for row in self.rows))
        return {mark for mark, columns in votes.items() if 2 * columns > max(votes.values())}


def _split(text: str, separator: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each row that holds something, with the line on which it starts."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            stripped = list(map(str.strip, cells))
            if any(stripped) and not (len(stripped) == 1 and stripped[0].startswith("```")):
                yield line, stripped
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(Fault(path, line, f"is not a CSV table ({error}); look for an unclosed quote")) from None


def _find_header(text: str, path: Path, fit: Callable[[list[str]], int]) -> tuple[str, int, list[str]]:
    """The separator, line and cells of the first row that fits best and has the width of the rows around it."""
    candidates = []
    for separator in _SEPARATORS:
        head = list(islice(_split(text[: csv.field_size_limit()], separator, path), _HEADER_SEARCH_ROWS))
        widths = Counter(len(cells) for _, cells in head)
        for line, cells in head:
            words = sum(1 for cell in cells if cell and not _readings(cell))
            shape = (len(cells) > 1, words * min(widths[len(cells)], 2), -line)
            candidates.append(((fit(list(map(column_name, cells))), *shape), separator, line, cells))
    if not candidates:
        raise InputError(Fault(path, None, "is empty; a table needs a header row"))
    return max(candidates, key=lambda candidate: candidate[0])[1:]


class MissingColumnError(InputError):
    """Its message quotes the header."""


def _check_header(table: Table, line: int, required: Sequence[str]) -> None:
    if missing := [name for name in required if name not in table.positions]:
        seen = ", ".join(title[:30] for title in table.titles[:12]) + (", ..." if len(table.titles) > 12 else "")
        raise MissingColumnError(Fault(table.path, line, f"has no column {', '.join(missing)}; its header is: {seen}"))
    if twice := [name for name, times in Counter(table.header).items() if name and times > 1]:
        raise InputError(Fault(table.path, line, f"has two columns named {twice[0]}; remove or rename one"))


def parse_table(
    text: str,
    path: Path,
    required: Sequence[str] = (),
    *,
    is_header: Callable[[list[str]], bool] = lambda names: False,
    ragged: bool = False,
    rename: Rename = tuple,
    lines_before: int = 0,
) -> Table:
    """The table in some text. Titles, code fences, blank rows and repeats of the header are passed over.

    The header is known by the `required` columns, or by `is_header`, which sees a row's column names.
    A row with more cells than the header is refused, unless the caller judges `ragged` rows itself.
    """
    if text.startswith(("PK\x03\x04", "%PDF")) or "\0" in text[:200]:
        raise InputError(Fault(path, None, "is not a text file; save the table as CSV"))
    wanted = list(map(column_name, required))

    def fit(names: list[str]) -> int:
        known = list(rename(names))
        return len({*wanted} & {*known}) + is_header(known)

    separator, start, titles = _find_header(text, path, fit)
    table = Table(path, titles, separator, text, rename)
    _check_header(table, start, wanted)
    width = len(titles)
    for line, cells in _split(text, separator, path):
        # Where files were joined, a later header follows whatever its file began with.
        repeats_header = cells == titles or (width > 1 and cells[1:] == titles[1:] and cells[0].endswith(titles[0]))
        if line <= start or repeats_header:
            continue
        if len(cells) > width and any(cells[width:]) and not ragged:
            advice = f"put quotes around a cell that holds {separator!r}"
            raise InputError(
                Fault(path, lines_before + line, f"has {len(cells)} cells under a header of {width}; {advice}")
            )
        table.rows.append(Row(table, lines_before + line, cells))
    return table


def read_table(
    path: Path,
    required: Sequence[str] = (),
    *,
    is_header: Callable[[list[str]], bool] = lambda names: False,
    ragged: bool = False,
    rename: Rename = tuple,
) -> Table:
    """`parse_table` of a file in Unicode or Windows-1252, gzipped or not."""
    return parse_table(read_csv_text(path), path, required, is_header=is_header, ragged=ragged, rename=rename)


def stream_table(path: Path, required: Sequence[str], rename: Rename = tuple) -> Iterator[Row]:
    """Yield the rows of a table of any length, a part at a time. No cell may hold a line end."""
    with open_text(path) as text:
        header, lines_before = "", 0
        while lines := text.readlines(_PART_BYTES):
            table = parse_table(
                header + "".join(lines), path, required, rename=rename, lines_before=lines_before - bool(header)
            )
            yield from table.rows
            header, lines_before = table.separator.join(table.titles) + "\n", lines_before + len(lines)


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if not isinstance(value, str):
        return value
    text = plain(value)
    return f"'{text}" if _FORMULA.match(text) else text


def row_of_values(values: Mapping[str, object], where: str, rename: Rename = tuple) -> Row:
    """A table's row that was saved as a JSON object."""
    cells = ["" if (cell := _cell(value)) is None else str(cell).strip() for value in values.values()]
    return Row(Table(Path(where), list(values), ",", "", rename), 0, cells)


def format_csv(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    """CSV text. Text that a spreadsheet would run as a formula gets a leading `'`, which `Row.text` takes off again."""
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(map(_cell, header))
    writer.writerows(map(_cell, row) for row in rows)
    return out.getvalue()
