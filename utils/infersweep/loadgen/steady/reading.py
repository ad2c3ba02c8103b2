"""What the steady method makes of a run: the figures of its window, and what is wrong with it."""

from collections.abc import Sequence
from dataclasses import replace

from infersweep.core.metrics import LATENCIES
from infersweep.core.result import Reason
from infersweep.core.stats import Interval, finite
from infersweep.loadgen import window as rules
from infersweep.loadgen.metrics import summary_ms
from infersweep.loadgen.reading import BenchmarkRun, Reading, goodput_json, plain_reading
from infersweep.loadgen.request_record import RequestRecord
from infersweep.loadgen.steady.figures import Figures, SteadyRule

_MOST_TEXTLESS_SHARE = 0.05


def steady_reading(run: BenchmarkRun, rule: SteadyRule) -> Reading:
    load_run = run.load_run
    if load_run.cancelled or load_run.hung:  # what was cut off then has failed
        return plain_reading(run, load_run.records)
    ended = [each for each in load_run.records if not each.unfinished]
    good = [each for each in ended if each.ok]
    if sum(each.first_text is None for each in good) > _MOST_TEXTLESS_SHARE * len(good):
        seen = "many replies held no text, so their tokens cannot be placed in a window; use the classic method"
        return replace(plain_reading(run, ended), faults=[Reason("text_missing", seen)])
    if not (figures := rule.figures_of(load_run.records)) or not figures.whole:
        seen = f"the run ended after {load_run.duration_s:,.1f} s, before a whole request ran under the full load"
        return replace(
            plain_reading(run, ended), faults=[Reason("window_too_short", f"{seen}; allow more requests or time")]
        )
    window = figures.window
    # A window must not begin after failures, and so hide them.
    counted = [each for each in ended if each.ended > window.start or not each.ok]
    reading = replace(plain_reading(run, counted), warmup=[each for each in good if each.ended <= window.start])
    run.scraper.narrow(window.start, window.end)
    return replace(_with_figures(reading, run, figures), faults=_faults(run, figures), warnings=[_doubt(rule, figures)])


def _with_figures(reading: Reading, run: BenchmarkRun, figures: Figures) -> Reading:
    it, window = run.settings, figures.window
    samples_s = {name: figures.samples_s(name) for name in LATENCIES}
    rates = {
        "request": window.requests,
        "input": window.input_tokens,
        "output": window.output_tokens,
        "total_token": window.tokens,
    }
    intervals = {f"{name}_throughput": Interval.around(rate.value, rate.error) for name, rate in rates.items()}
    for name in it.latencies:
        intervals |= {
            f"{statistic}_{name}_ms": each.scaled(1000) for statistic, each in figures.intervals_s(name).items()
        }
    seen = replace(
        reading.seen,
        duration_s=window.duration_s,
        requests_per_s=window.requests.value,
        input_tokens=round(window.input_tokens.value * window.duration_s),
        output_tokens=round(window.output_tokens.value * window.duration_s),
        latencies_ms={name: summary_ms(samples_s[name], it.percentiles) for name in LATENCIES if name in it.latencies},
    )
    more: dict[str, object] = {"steady": _account(run, figures)}
    if it.slos_ms:
        share, interval = figures.share_within(it.slos_ms)
        share *= seen.completed / len(reading.records)
        seen = replace(seen, within_slos=share * seen.completed)
        more["goodput"] = goodput_json(
            it.slos_ms, round(share * seen.completed), share, share * window.output_tokens.value
        )
        intervals["goodput_share"] = interval
        intervals["request_goodput"] = interval.scaled(window.requests.value)
    more["intervals"] = {name: list(interval) for name, interval in intervals.items()}
    return replace(reading, began=window.start, seen=seen, latencies_s=samples_s, more=more)


def _account(run: BenchmarkRun, figures: Figures) -> dict[str, object]:
    window, load_run, rate = figures.window, run.load_run, figures.window.requests.value
    classic_s = (
        len(run.prepared.measured.queue) / rate
        if rate and not (run.settings.open_loop or run.settings.duration_s)
        else None
    )
    return {
        "settled": window.is_settled,
        "error_pct": finite(100 * figures.error),
        "warmup_s": window.start - load_run.began,
        "elapsed_s": load_run.duration_s,
        "classic_s": classic_s,
        "counted_input_tokens": round(window.work.input_tokens.sum()),
        "counted_output_tokens": round(window.work.output_tokens.sum()),
    }


def _is_silent(record: RequestRecord, longest_s: float) -> bool:
    return record.ended - (record.last_token or record.sent) > longest_s


def _faults(run: BenchmarkRun, figures: Figures) -> Sequence[Reason | None]:
    window, slots = figures.window, None if run.settings.open_loop else run.settings.concurrency
    records = [each for each in run.load_run.records[slots:] if each.ended > window.start]
    good = [each for each in records if each.ok]
    longest_s = max(each.ended - each.sent for each in figures.whole)
    # The stop cut many requests off. Only one that had long said nothing is a fault.
    judged = [each for each in records if not each.unfinished or _is_silent(each, longest_s)]
    stalled = None if window.is_growing else rules.stalled(judged, window.duration_s, slots)
    return stalled, rules.drifted(good, slots) if slots else None


def _doubt(rule: SteadyRule, figures: Figures) -> Reason | None:
    window, wanted = figures.window, rule.precision.max_error
    if window.is_growing:
        seen = f"the server finished {window.requests.value:.3g} of {rule.offered.rate:.3g} requests a second"
        return Reason("queue_growing", f"{seen}, so its latencies grow with the run's length; lower the rate")
    if rule.was_precise:
        return None
    if not window.is_settled:
        seen = "its speed was still changing at the end, so these figures are of the last part of the run"
        return Reason("not_settled", f"{seen}; look for throttling or other load, or allow more requests")
    if wanted and figures.error > wanted and rule.offered.slots:
        known = f"are known to {figures.error:.1%}" if finite(figures.error) else "have no bounded error"
        return Reason("imprecise", f"throughput and TPOT {known}, where {wanted:.1%} was asked; allow more requests")
    return None
