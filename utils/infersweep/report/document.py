"""A few headings, tables and lists, which print as terminal text or as Markdown. All content is plain text."""

import html
import re
import shutil
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from urllib.parse import quote

from infersweep.core.messages import plain

_NUMERIC = re.compile(r"\*?[~+-]?[\d,.]+%?(\*| ±.*| \(.*)?")
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]|~$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")
# GitHub notifies @name, links #12 and bare addresses, and draws :emoji:, even when they are escaped.
_GITHUB_TRIGGER = re.compile(r"@(?=\w)|#(?=\d)|:(?=//|[a-z_+]+:)|(?<=www)\.")
_DECIMALS = ((999.5, 0), (9.995, 1), (0.9995, 2), (0.09995, 3), (0.009995, 4))  # from this size on, so many
_MAX_DECIMALS = 5
_WORD_JOINER = "&#8288;"


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Grid:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def without_empty_columns(self) -> "Grid":
        used = [place for place in range(len(self.header)) if any(row[place] for row in self.rows)]
        return Grid([self.header[i] for i in used], [[row[i] for i in used] for row in self.rows])

    @property
    def numeric(self) -> list[bool]:
        columns = range(len(self.header))
        return [all(_NUMERIC.fullmatch(row[place]) for row in self.rows if row[place]) for place in columns]


@dataclass(frozen=True)
class Items:
    items: Sequence[str]


@dataclass(frozen=True)
class Code:
    """Text to paste, which is never wrapped."""

    text: str


@dataclass(frozen=True)
class Link:
    text: str
    url: str  # one that we built, or that GitHub's API gave


@dataclass(frozen=True)
class Line:
    """A paragraph with links."""

    parts: Sequence[str | Link]


@dataclass(frozen=True)
class Folded:
    """What a reader of Markdown sees only after a click on the title."""

    title: str
    blocks: Sequence["Block"]


Block = Heading | Grid | Items | Code | Line | Folded | str


def _one_line(text: str) -> str:
    return plain(" ".join(text.split()))


def _terminal_grid(grid: Grid) -> str:
    from rich.cells import cell_len

    rows = [[_one_line(cell) for cell in row] for row in (grid.header, *grid.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    numeric = grid.numeric

    def aligned(cell: str, width: int, right: bool) -> str:
        padding = " " * (width - cell_len(cell))
        return padding + cell if right else cell + padding

    return "\n".join(("  " + "  ".join(map(aligned, row, widths, numeric))).rstrip() for row in rows)


def as_text(blocks: Iterable[Block]) -> str:
    width = min(shutil.get_terminal_size().columns, 120)

    def wrapped(text: str, first: str = "", later: str = "") -> str:
        indents = {"initial_indent": first, "subsequent_indent": later}
        return textwrap.fill(_one_line(text), width, break_long_words=False, break_on_hyphens=False, **indents)  # type: ignore[arg-type]

    parts = []
    for block in blocks:
        match block:
            case Heading(text):
                parts.append(wrapped(text) + "\n")
            case Grid():
                parts.append(_terminal_grid(block) + "\n\n")
            case Items(items):
                parts.append("".join(wrapped(item, "  - ", "    ") + "\n" for item in items) + "\n")
            case Code(text):
                parts.append(textwrap.indent(text.rstrip(), "  ") + "\n\n")
            case Line():
                words = (each if isinstance(each, str) else f"{each.text} ({each.url})" for each in block.parts)
                parts.append(wrapped(" ".join(words)) + "\n\n")
            case Folded(title, inner):
                parts.append(as_text([Heading(title), *inner]) + "\n")
            case _:
                parts.append(wrapped(block) + "\n\n")
    return plain("".join(parts).rstrip()) + "\n"


def escape(text: str) -> str:
    """Text for one line or table cell of GitHub's Markdown: no markup, HTML, link or mention survives."""
    text = _one_line(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    text = _MARKDOWN_SPECIAL.sub(r"\\\g<0>", text)
    return _GITHUB_TRIGGER.sub(rf"\g<0>{_WORD_JOINER}", text)


def _escape_line(text: str) -> str:
    """At the start of a line, these would open a heading or a list."""
    return re.sub(r"^(\d*)([#+=-]|[.)](?= ))", r"\1\\\2", escape(text))


def _markdown_grid(grid: Grid) -> str:
    rule = ["--:" if numeric else ":--" for numeric in grid.numeric]
    rows = [map(escape, grid.header), rule, *(map(escape, row) for row in grid.rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _markdown_part(part: str | Link) -> str:
    if isinstance(part, str):
        return _escape_line(part)
    return f"[{escape(part.text)}]({quote(part.url, safe=':/?#=&%')})"


def as_markdown(blocks: Iterable[Block]) -> str:
    parts = []
    for block in blocks:
        match block:
            case Heading(text):
                parts.append(f"#### {escape(text)}")
            case Grid():
                parts.append(_markdown_grid(block))
            case Items(items):
                parts.append("\n".join(f"- {_escape_line(item)}" for item in items))
            case Code(text):
                fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", plain(text)))])
                parts.append(f"{fence}\n{plain(text).rstrip()}\n{fence}")
            case Line():
                parts.append(" ".join(map(_markdown_part, block.parts)))
            case Folded(title, inner):
                parts.append(f"<details><summary>{html.escape(title)}</summary>\n\n{as_markdown(inner)}\n</details>")
            case _:
                parts.append(_escape_line(block))
    return "\n\n".join(parts) + "\n"


def figure(value: float | None) -> str:
    """Three significant digits or more, down to a thousandth, without an exponent."""
    if not value:
        return "" if value is None else "0"
    decimals = next((decimals for least, decimals in _DECIMALS if abs(value) >= least), _MAX_DECIMALS)
    return f"{value:,.{decimals}f}"


def percent(change: float | None) -> str:
    return "" if change is None else f"{round(change, 3) + 0.0:+.1%}"


def shortened(items: Sequence[str], most: int | None) -> list[str]:
    return list(items) if most is None or len(items) <= most + 1 else [*items[:most], f"and {len(items) - most:,} more"]
