"""Results and comparisons for a pull-request comment or a job summary, both of which bound their length."""

from collections.abc import Callable, Sequence

from infersweep.core.messages import count
from infersweep.core.secrets import redact
from infersweep.core.summary import ResultSet
from infersweep.report import listing
from infersweep.report.document import Block, Grid, as_markdown

# A comment holds 65,536 characters, and has both parts.
DEFAULT_LENGTH = 28_000


def fitted(blocks: Callable[[int], list[Block]], length: int = DEFAULT_LENGTH) -> str:
    """The longest form that fits, of those that list at most so many of each thing."""
    most = max(length // 40, 4)
    while len(text := redact(as_markdown(blocks(most)))) > length and most > 4:
        most = max(most * 2 // 3, 4)
    return text if len(text) <= length else text[:length].rpartition("\n")[0]


def results_markdown(loaded: ResultSet, length: int = DEFAULT_LENGTH) -> str:
    """What is missing or invalid, the warnings, the curves and the eval scores, in at most `length` characters."""
    summaries = sorted((summary for summary in loaded.summaries if summary.valid), key=lambda summary: summary.key)
    scores = sorted(loaded.scores, key=lambda score: score.passed is not False)

    def blocks(most: int) -> list[Block]:
        unlisted = ((len(summaries) - most, "point"), (len(scores) - most, "eval score"))
        return [
            *listing.shortfalls(loaded.gaps, most // 4),
            *listing.warnings(summaries, scores, most // 4),
            *listing.curves(summaries[:most], listing.View()),
            *listing.scores(scores[:most]),
            *(f"Not listed: {count(left, noun)}; report.html has them all." for left, noun in unlisted if left > 0),
        ]

    return fitted(blocks, length)


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Any table, with every cell escaped."""
    return as_markdown([Grid(header, [list(map(str, row)) for row in rows])])
