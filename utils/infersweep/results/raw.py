"""A raw result that some client left: reading it, and the verdict that its own counts allow."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from infersweep.core.errors import Fault, InputError, refuse
from infersweep.core.files import read_json
from infersweep.core.job import LoadSettings
from infersweep.core.stats import exceeds_share, finite
from infersweep.core.stored import FORMAT_VERSION, require_known_version

_RATES = ("total_token_throughput", "output_throughput")


def _count(value: object) -> int | None:
    return value if type(value) is int and value >= 0 else None


def read_raw(path: Path) -> dict[str, Any]:
    """Raises InputError unless the file has all that a row needs."""
    raw = read_json(path)
    if not isinstance(raw, dict):
        raise InputError(Fault(path, None, "is not a benchmark result, which is one JSON object"))
    usable = {
        "max_concurrency": bool(_count(raw.get("max_concurrency"))),
        "model_id": isinstance(raw.get("model_id"), str),
        **{name: (rate := finite(raw.get(name))) is not None and rate >= 0 for name in _RATES},
    }
    if bad := [f"{name} is {str(raw.get(name, 'missing'))[:40]}" for name, fits in usable.items() if not fits]:
        refuse([Fault(path, None, f"is not a whole benchmark result: {', '.join(bad)}; see the client's log")])
    if isinstance(ours := raw.get("infersweep"), dict):
        require_known_version(ours.get("format_version"), path)
    return raw


def _requests(raw: Mapping[str, Any]) -> dict[str, int] | None:
    lengths = raw["output_lens"] if isinstance(raw.get("output_lens"), list) else []
    planned, completed = _count(raw.get("num_prompts")) or len(lengths), _count(raw.get("completed"))
    if not planned or completed is None:
        return None
    # Other clients count a stream that broke off as completed, with no output tokens.
    failed = max(planned - completed, lengths.count(0))
    return {"planned": planned, "completed": planned - failed, "failed": failed}


def verdict_of(raw: Mapping[str, Any], max_failed_share: float = LoadSettings.max_failed_share) -> dict[str, Any]:
    """A row's `infersweep` object: our client's own, else one made from the counts that another client left."""
    if isinstance(ours := raw.get("infersweep"), dict) and isinstance(ours.get("reasons"), list):
        return ours
    reasons = []
    requests = _requests(raw)
    if requests and exceeds_share(requests["failed"], requests["planned"], max_failed_share):
        seen = f"{requests['failed']} of {requests['planned']} requests failed (the limit is {max_failed_share:.0%})"
        reasons.append({"code": "requests_failed", "detail": seen})
    elif not raw.get("output_throughput"):
        reasons.append({"code": "requests_failed", "detail": "no request gave any output"})
    verdict = {"format_version": FORMAT_VERSION, "valid": not reasons, "reasons": reasons}
    return verdict | ({"requests": requests} if requests else {})
