"""The concurrencies of a search-space entry, and what the flags leave of them."""

from infersweep.plan.configs import Entry
from infersweep.plan.selection import AGENTIC, Selection


def _ladder(start: int, end: int, step: int) -> list[int]:
    values = []
    while start < end:
        values.append(start)
        start *= step
    return [*values, end]


def written_concs(entry: Entry, step: int = 2) -> list[int]:
    fields = entry.fields
    return list(fields.get("conc-list") or _ladder(fields["conc-start"], fields["conc-end"], step))


def selected_concs(entry: Entry, selection: Selection) -> list[int]:
    """`--min-conc` and `--max-conc` act in InferenceX's three ways, by the kind of entry."""
    low, high, fields = selection.min_conc, selection.max_conc, entry.fields
    values = [
        conc
        for conc in written_concs(entry, selection.step_size)
        if (low is None or conc >= low) and (not selection.concs or conc in selection.concs)
    ]
    within = [conc for conc in values if high is None or conc <= high]
    if entry.scenario_type == AGENTIC or (low is None and high is None):
        return within
    if not values or any(bound is not None and bound <= 0 for bound in (low, high)):
        return []
    if entry.multinode or "conc-list" in fields:
        return within or [high or 0]
    end = fields["conc-end"]
    return _ladder(max(fields["conc-start"], low or 0), min(end, high or end), selection.step_size)
