"""Holding a short replay against the same calls of a full one.

Their lanes play the same sessions, so the first so many calls of each are the same work, however long they took.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from infersweep.core.messages import count
from infersweep.core.replay_minutes import ReplayMinutes
from infersweep.core.stats import Interval, interactivity
from infersweep.core.summary import Summary
from infersweep.core.workloads import REPLAY, SHORT_REPLAY
from infersweep.results.points import group, in_time_order

Values = NDArray[np.float64]
_PARTS, _STUDENT = 5, 2.78  # parts of equal work, and the 95% factor for so few
_LEAST_ERROR = 0.02  # lanes do not keep step exactly, so the calls at the cut are not quite the same
_LEAST_CALLS = 2 * _PARTS
_CACHE_FALL = 0.05  # of the share of cached prompt tokens


def _sums(minutes: ReplayMinutes, values: Sequence[float], edges: Values) -> Values:
    """Sum over the calls between each two edges."""
    done, total = (np.append(0, np.cumsum(each)) for each in (minutes.calls, values))
    rising = done + 1e-9 * np.arange(len(done))  # a minute may have no call
    return np.asarray(np.diff(np.interp(edges, rising, total)))


def _figures(summary: Summary, edges: Values) -> dict[str, Values]:
    it = summary.minutes
    assert it
    seconds, inputs, outputs, ttfts, paced, tpots = (
        _sums(it, each, edges)
        for each in (
            [it.step_s] * len(it.calls),
            it.input_tokens,
            it.output_tokens,
            it.ttft_s,
            it.paced_calls,
            it.tpot_s,
        )
    )
    with np.errstate(all="ignore"):
        figures = {
            "tput_per_gpu": (inputs + outputs) / seconds / summary.key.gpus,
            "mean_ttft": ttfts / np.diff(edges),
            "mean_tpot": tpots / paced,
        }
    return {name: values for name, values in figures.items() if (np.isfinite(values) & (values > 0)).all()}


def _cut(summary: Summary, calls: int) -> Summary:
    metrics = {name: float(values[0]) for name, values in _figures(summary, np.array([0.0, calls])).items()}
    metrics |= {"mean_intvty": interactivity(metrics["mean_tpot"])} if "mean_tpot" in metrics else {}
    return replace(summary, key=summary.key._replace(workload=SHORT_REPLAY), metrics=metrics, repeats={})


def _with_errors(short: Summary, full: Summary, calls: int) -> Summary:
    """Cut it, and give it the error of its ratio to the full one, which the parts show by how they disagree."""
    cut, edges, intervals = _cut(short, calls), np.linspace(0, calls, _PARTS + 1), {}
    own, other = _figures(short, edges), _figures(full, edges)
    for name in cut.metrics.keys() - {"mean_intvty"}:
        spread = np.log(own[name] / other[name]).std(ddof=1) if name in own and name in other else math.inf
        error = math.hypot(_STUDENT * spread / math.sqrt(_PARTS), _LEAST_ERROR)
        intervals[name] = Interval.around(cut.metrics[name], error)
    intervals |= {"mean_intvty": intervals["mean_tpot"].inverse} if "mean_tpot" in intervals else {}
    return replace(cut, intervals=intervals)


def _cache_fell(it: ReplayMinutes, calls: int) -> bool:
    """Whether the full replay's later calls found much less in the cache than those that are compared."""
    edges = np.array([0.0, calls, sum(it.calls)])
    cached, inputs = (_sums(it, each, edges) for each in (it.cached_tokens, it.input_tokens))
    return bool((inputs > 1).all() and cached[0] / inputs[0] - cached[1] / inputs[1] > _CACHE_FALL)


def on_same_calls(before: list[Summary], after: list[Summary]) -> tuple[list[Summary], list[Summary], list[str]]:
    """Cut both sides where a short replay has only full ones before it. Return them, and what a reader must know."""

    def replays(side: list[Summary], workload: str) -> dict[object, list[Summary]]:
        own = (each for each in side if each.minutes and each.measured and each.key.workload == workload)
        return group(own, lambda each: (each.key.bare._replace(workload=""), each.minutes and each.minutes.draw))

    fulls, has_own = replays(before, REPLAY), replays(before, SHORT_REPLAY)
    cut, notes = dict[int, Summary](), list[str]()
    judged_whole, added = replays(after, REPLAY), list[Summary]()
    for key, shorts in replays(after, SHORT_REPLAY).items():
        if key in has_own or not (own := fulls.get(key)):
            continue
        calls, newest = min(sum(each.minutes.calls) for each in (*shorts, *own) if each.minutes), in_time_order(own)[-1]
        if calls < _LEAST_CALLS or not newest.minutes:
            continue
        cut |= {id(each): _with_errors(each, newest, calls) for each in shorts}
        if key in judged_whole:
            added += [_cut(each, calls) for each in own]
        else:
            cut |= {id(each): _cut(each, calls) for each in own}
        notes.append(
            f"{shorts[0].key} is held against the same {count(calls, 'call')} of the full replay, by mean latencies"
        )
        if _cache_fell(newest.minutes, calls):
            notes[-1] += "; the cache had not filled by then and its hits fell later, so run the full replay to be sure"
    old, new = ([cut.get(id(each), each) for each in side] for side in (before, after))
    return old + added, new, notes
