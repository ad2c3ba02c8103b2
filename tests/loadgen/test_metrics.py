import json
from array import array
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from infersweep.core.http import HttpResponse
from infersweep.formats.raw_result import statistics_fields
from infersweep.loadgen.client import ClientStats
from infersweep.loadgen.metrics import ClientReport, RequestTally, statistics
from infersweep.loadgen.prometheus import Scraper
from infersweep.loadgen.request_record import Cause, RequestRecord
from infersweep.loadgen.verdict import client_limit, failures
from infersweep.loadgen.workers import LoadRun
from tests.support import shared
from tests.support.stored_runs import measured

FAILED = RequestRecord(cause=Cause.CUT_STREAM, error="cut")


def outcome(ttft_s, gaps_s, tokens):
    return RequestRecord(
        first_text=ttft_s, last_token=ttft_s + sum(gaps_s), gaps_s=array("d", gaps_s), output_tokens=tokens
    )


def test_the_statistics_are_inferencexs():
    case = shared("inferencex/results/client_statistics")
    given, expected = (
        json.loads((case / name).read_text()) for name in ("input/requests.json", "expected/statistics.json")
    )
    requests = given["requests"]
    outcomes = [
        outcome(r["ttft_s"], r["chunk_gaps_s"], r["output_tokens"]) if r["success"] else FAILED for r in requests
    ]
    found = statistics_fields(
        statistics(outcomes, [r["input_tokens"] for r in requests], given["duration"], given["percentiles"])
    )
    assert list(found) == list(expected)
    assert found == {key: value and pytest.approx(value, rel=1e-9) for key, value in expected.items()}


def test_each_figure_by_hand():
    outcomes = [outcome(0.25, [0.5, 0.5], 5), FAILED, outcome(0.75, [], 1)]
    found = statistics_fields(statistics(outcomes, [10, 20, 30], 2.0, [90], slos_ms={"ttft": 800, "tpot": 200}))
    assert (found["input_lens"], found["output_lens"]) == ([10, 20, 30], [5, 0, 1])
    assert (found["request_throughput"], found["output_throughput"], found["total_token_throughput"]) == (1, 3, 23)
    assert [found[f"{name}_ttft_ms"] for name in ("mean", "std", "p90")] == pytest.approx([500, 250, 700])
    assert (found["mean_tpot_ms"], found["mean_itl_ms"], found["mean_e2el_ms"]) == (250, 500, 1000)
    assert found["request_goodput"] == found["request_goodput:"] == 0.5


def test_what_was_not_observed_is_absent():
    assert not [key for key in statistics_fields(statistics([FAILED], [10], 1.0, [99])) if key.endswith("_ms")]
    without_usage = statistics_fields(statistics([outcome(0.1, [0.1], None)], [10], 1.0, [99]))
    assert "mean_ttft_ms" in without_usage
    assert not {"mean_tpot_ms", "total_output_tokens", "output_throughput"} & set(without_usage)


@pytest.mark.parametrize(
    ("failed", "share", "valid"), [(2, 0.05, True), (3, 0.05, False), (1, 0, False), (40, 1, False)]
)
def test_the_limit_on_failures_is_exact(failed, share, valid):
    assert (failures(RequestTally.of([FAILED] * failed + [RequestRecord()] * (40 - failed)), share) is None) == valid


def report():
    outcomes = [
        RequestRecord(0, sent=0, ended=2, gaps_s=array("d", [0.5, 0])),
        RequestRecord(1, sent=1, ended=3, gaps_s=array("d", [0.5, 0.5])),
        RequestRecord(2, sent=2, ended=4, send_lag_s=0.003),
    ]
    return ClientReport.of(LoadRun.of([(outcomes, ClientStats(busy_s=1))], 3, began=0, cancelled=False))


def test_the_clients_report():
    client = report()
    assert (client.mean_concurrency, client.peak_concurrency, client.achieved_rate) == (1.5, 2, 1)
    assert (client.mean_send_lag_ms, client.merged_share, client.busy_share) == (1, 0.25, 0.25)


@pytest.mark.parametrize(
    ("changes", "duration_s", "limited"),
    [
        (
            {"send_lag_share": 0.3, "mean_send_lag_ms": 8, "merged_share": 0.5},
            10,
            False,
        ),  # a core shared with the engine
        ({"busy_share": 1, "merged_share": 0.9}, 0.2, False),
        ({"busy_share": 0.9, "merged_share": 0.3}, 10, False),
        ({"busy_share": 0.9, "merged_share": 0.3, "first_merged_share": 0.2}, 10, True),
        ({"busy_share": 0.9, "merged_share": 0.6}, 10, True),
        ({"busy_share": 0.9, "merged_share": 0, "send_lag_share": 0.1}, 10, True),
        ({"send_lag_share": 0.1, "mean_send_lag_ms": 200}, 10, True),
        ({"queue_share": 0.1}, 10, True),
        ({"away_share": 0.7, "first_merged_share": 0.6}, 10, True),
        ({"away_share": 0.7, "merged_share": 0}, 10, False),  # the kernel timed every chunk
        ({"away_share": 0.7, "merged_share": 0.9}, 0.5, False),  # a hiccup
        ({"send_lag_share": 0.4, "mean_send_lag_ms": 13, "max_send_lag_ms": 2000}, 5, True),  # it was stopped a while
        ({"busy_share": 0.9, "merged_share": 0.9, "mean_gap_ms": 0.01}, 10, False),  # a server with no pace at all
        ({"send_lag_share": 0.7, "mean_send_lag_ms": 5}, 10, True),
        ({"send_lag_share": 0.7, "mean_send_lag_ms": 5}, 1, False),
    ],
)
def test_when_the_client_was_the_limit(changes, duration_s, limited):
    assert bool(client_limit(replace(report(), **changes), duration_s)) == limited


def scraped(*pages):
    responses = (HttpResponse(200, page.encode()) for page in pages)
    scraper = Scraper(SimpleNamespace(fetch=lambda *_: next(responses)), "/metrics")
    scraper.scrape()
    return scraper


@pytest.mark.parametrize(("after", "restarted"), [(100, False), (50, False), (1500, True)])
def test_a_process_that_started_during_the_point(after, restarted):
    assert scraped(*(f"process_start_time_seconds {start}" for start in (100, after))).started_since(1000) == restarted


def test_counters_of_a_real_engine():
    page = (Path(__file__).with_name("streams") / "vllm-metrics-excerpt.txt").read_text()
    series = '_total{engine="0",model_name="smol"} '
    later = page.replace(f"queries{series}98.0", f"queries{series}198.0").replace(f"hits{series}0.0", f"hits{series}25")
    counters = scraped(page, later)
    assert (counters.cached_share, counters.acceptance_length) == (0.25, None)
    assert scraped(page, "").cached_share is None


@pytest.mark.parametrize(("corrected_ms", "published_ms"), [(10, 10), (5.01, 5)])
def test_a_stored_result_that_took_its_first_chunk_for_one_token(corrected_ms, published_ms):
    ours = {"corrected_tpot_ms": {"mean": corrected_ms, "p99": 2 * corrected_ms}}
    row = measured({"mean_tpot_ms": 5, "p99_tpot_ms": 10, "infersweep": ours}).metrics
    assert (row["mean_tpot"], row["p99_intvty"]) == pytest.approx((published_ms / 1000, 500 / published_ms))
