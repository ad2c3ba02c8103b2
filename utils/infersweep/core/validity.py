"""The rules of validity that need only counts of requests, and so hold for every client's results.

`loadgen/verdict.py` adds those that need each request's record. `core/reasons.yaml` explains them all.
"""

from collections.abc import Mapping

from infersweep.core.http import KEY_ADVICE
from infersweep.core.result import Reason
from infersweep.core.stats import exceeds_share


def failed_requests(
    completed: int, by_cause: Mapping[str, int], max_share: float, examples: Mapping[str, str] | None = None
) -> Reason | None:
    """Judge the share of requests that failed. `examples` says more of a cause, such as its first error."""
    failed, examples = sum(by_cause.values()), examples or {}
    if not failed:
        return None if completed else Reason("nothing_completed", "no request completed in the time measured")
    if completed and not exceeds_share(failed, failed + completed, max_share):
        return None
    causes = "; ".join(
        f"{number} {cause} ({examples[cause]})" if examples.get(cause) else f"{number} {cause}"
        for cause, number in by_cause.items()
    )
    advice = f"; {KEY_ADVICE}" if "(HTTP 401" in causes else ""
    return Reason("requests_failed", f"{failed} of {failed + completed} requests failed: {causes}{advice}")


def missing_usage(uncounted: int, completed: int) -> Reason | None:
    if not uncounted:
        return None
    seen = f"{uncounted} of {completed} replies had no usage, so their tokens cannot be counted"
    return Reason("usage_missing", f"{seen}; the server must honour stream_options.include_usage")
