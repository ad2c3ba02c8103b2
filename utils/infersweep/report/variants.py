"""Telling apart the curves that would lie on each other: those of two configs, or of two launches of one."""

from collections.abc import Sequence

from infersweep.core.summary import Summary
from infersweep.results.launch_changes import launch_settings
from infersweep.results.points import by_series, group

_MOST_LAUNCHES = 4  # more inputs than this are a history, in which the newest replaces the rest
_MOST_SETTINGS, _LONGEST_NAME = 3, 70


def _by_config(alike: Sequence[Sequence[Summary]], series: Sequence[Summary]) -> dict[int, str]:
    clash = any(len({each.provenance.config_key for each in rows} - {""}) > 1 for rows in alike)
    return {id(each): each.provenance.config_key for each in series} if clash else {}


def _by_launch(alike: Sequence[Sequence[Summary]], series: Sequence[Summary]) -> dict[int, str]:
    """Name each input by the settings in which it differs from the others, at a point that most of them have."""
    rows = max(alike, key=lambda rows: len({each.provenance.input for each in rows} - {""}))
    launches = {each.provenance.input: launch_settings(each.provenance) for each in rows if each.provenance.input}
    names = dict.fromkeys(name for settings in launches.values() for name in settings)
    differing = [name for name in names if len({settings.get(name) for settings in launches.values()}) > 1]
    labels = {
        given: ", ".join(f"{name} {own.get(name, 'not set')}" for name in differing) for given, own in launches.items()
    }
    if not differing or len(set(labels.values())) > _MOST_LAUNCHES:
        return {}
    if len(differing) > _MOST_SETTINGS or max(map(len, labels.values())) > _LONGEST_NAME:
        labels = {given: next(first for first in labels if labels[first] == label) for given, label in labels.items()}
    return {id(each): labels.get(each.provenance.input, each.provenance.input) for each in series}


def variant_names(summaries: Sequence[Summary]) -> dict[int, str]:
    """By the id of each summary that needs one."""
    names: dict[int, str] = {}
    for series in by_series(each for each in summaries if each.measured).values():
        if alike := [rows for rows in group(series, lambda each: each.key).values() if len(rows) > 1]:
            names |= _by_config(alike, series) or _by_launch(alike, series)
    return names
