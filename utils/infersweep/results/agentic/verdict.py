"""Whether a replay's figures are sound, and whether they are those of a full run."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from infersweep.core.point import Agentic
from infersweep.core.result import Reason
from infersweep.core.stats import exceeds_share
from infersweep.core.stored import FORMAT_VERSION, to_plain
from infersweep.results.agentic.export import RECORDS_FILE, Export
from infersweep.results.agentic.requests import span_s
from infersweep.results.raw import too_many_failures
from infersweep.results.reading.identity import SHORTEST_FULL_REPLAY_S

_IDLE_ENDS_S = 60  # lanes may be thinking as a run begins and ends, which shortens its window
_MOST_OVERFLOWING_SHARE = 0.01
_OVERFLOW = re.compile(r"context.(length|size|window)|max.model.len|max.seq.len|too long", re.IGNORECASE)


def failures_in(export: Export) -> dict[str, int]:
    return dict(Counter(record.error_type for record in export.measured if record.error_type).most_common())


def faults_in(export: Export, most_failed_share: float) -> Iterator[Reason]:
    measured, good = export.measured, export.successes
    first_error = next((f"; the first: {record.error[:300]}" for record in measured if record.error), "")
    for reason in too_many_failures(len(good), failures_in(export), most_failed_share):
        yield Reason(reason.code, reason.detail + first_error)
    overflowing = sum(bool(_OVERFLOW.search(record.error)) for record in measured)
    if exceeds_share(overflowing, len(measured), _MOST_OVERFLOWING_SHARE):
        seen = f"{overflowing} of {len(measured)} requests were too long for the server"
        yield Reason("context_overflow", f"{seen}; give it the model's full context, or use shorter traces")
    if uncounted := sum(record.input_tokens is None or record.output_tokens is None for record in good):
        seen = f"{uncounted} of {len(good)} replies had no usage, so their tokens cannot be counted"
        yield Reason("usage_missing", f"{seen}; the server must honour stream_options.include_usage")
    if good and not span_s(good):
        yield Reason("result_malformed", f"{RECORDS_FILE} does not say when its requests started and ended")
    if export.summary.get("was_cancelled"):
        yield Reason("replay_cancelled", "the replay was cancelled before its time was up")


def verdict(
    workload: Agentic, window_s: float, reasons: Sequence[Reason], completed: int, by_cause: Mapping[str, int]
) -> dict[str, Any]:
    """A row's `infersweep` object. A fast or short run is valid, but stands in for no other."""
    short = min(workload.duration_s, window_s + _IDLE_ENDS_S) < SHORTEST_FULL_REPLAY_S
    failed = sum(by_cause.values())
    return {
        "format_version": FORMAT_VERSION,
        "valid": not reasons,
        "reasons": to_plain(reasons),
        "fast": workload.fast,
        "short": short,
        "reusable": not (reasons or workload.fast or short),
        "duration_s": workload.duration_s,
        "requests": {"planned": completed + failed, "completed": completed, "failed": failed, "by_cause": by_cause},
    }
