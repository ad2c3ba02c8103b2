"""Comparing points that differ in a label, such as their engine, where that is the question."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from infersweep.core.errors import UsageError
from infersweep.core.summary import ResultSet, Summary


def _sole(side: ResultSet, name: str, role: str) -> str:
    values = sorted({str(getattr(each.key, name)) for each in side.summaries}) or [""]
    if len(values) > 1:
        seen = f"the {role} has several ({', '.join(values[:5])})"
        raise UsageError(
            f"--across {name} needs one {name} on each side, and {seen}; keep one with `show --format csv`"
        )
    return values[0]


def across(before: ResultSet, after: ResultSet, names: Sequence[str]) -> tuple[ResultSet, ResultSet]:
    """Give both sides one label, such as `vllm → sglang`, in each of these parts of their keys."""
    pairs = {name: (_sole(before, name, "baseline"), _sole(after, name, "candidate")) for name in names}
    labels: dict[str, Any] = {name: " → ".join(dict.fromkeys(pair)) for name, pair in pairs.items()}
    # Figures for each GPU are made already. The count is only a part of the key from here on.
    labels |= {"gpus": 1} if "layout" in names else {}

    def relabelled(summary: Summary) -> Summary:
        device = "" if "hardware" in names else summary.provenance.device
        provenance = replace(summary.provenance, device=device, varied="", config_key="")
        return replace(summary, key=summary.key._replace(**labels, rig=""), provenance=provenance)

    one, other = (ResultSet(list(map(relabelled, side.summaries)), unread=side.unread) for side in (before, after))
    return one, other
