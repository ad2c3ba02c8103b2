"""The table that ends every run."""

from collections.abc import Sequence

from infersweep.core.job import Plan
from infersweep.core.messages import count
from infersweep.core.result import Result
from infersweep.core.secrets import redact
from infersweep.report import listing
from infersweep.report.document import as_text
from infersweep.results.reading.sources import of_run


def print_run_table(plan: Plan, results: Sequence[Result]) -> None:
    loaded = of_run(plan, results)
    short = sum(gap.kind != "incomplete" for gap in loaded.shortfalls)
    planned = len({point.fingerprint for point in plan.points})
    blocks = [
        *listing.curves([record for record in loaded.records if record.valid], listing.View()),
        *listing.scores(loaded.scores),
        *listing.warnings(loaded.records, loaded.scores),
        *listing.gaps(loaded.gaps),
        f"{planned - short:,} of {count(planned, 'point')} valid.",
    ]
    print(redact(as_text(blocks)), end="", flush=True)
