"""The steady method: through `bench` on a stand-in, and on simulated engines whose true figures are known."""

import json

import numpy as np
import pytest

from infersweep.loadgen.steady.intervals import intervals_of
from tests.support import infersweep
from tests.support.queue_server import logged, queue_server


@pytest.fixture
def bench(tmp_path):
    def run(*flags, method="steady", **server):
        lengths = ("--random-input-len", 100, "--random-output-len", 40, "--random-range-ratio", 0.8)
        (log := tmp_path / "log").write_text("")
        with queue_server(log=log, **{"slots": 16, "tpot_ms": 5} | server) as url:
            usual = (
                "--base-url",
                url,
                "--prompt-format",
                "ids",
                "--method",
                method,
                "--result-filename",
                f"{method}.json",
            )
            infersweep("bench", *usual, *lengths, *flags, cwd=tmp_path)
        return json.loads((tmp_path / f"{method}.json").read_text()), logged(log)

    return run


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_the_loop_starts_mixed_stops_early_and_keeps_the_usual_keys(bench, workers):
    raw, sent = bench("--max-concurrency", 8, "--workers", workers, "--num-prompts", 2000, "--max-error-pct", 20)
    opening = [(len(each["body"]["prompt"]), each["body"]["max_tokens"]) for each in sent[:8]]
    assert min(left for _, left in opening) < 10 and all(110 <= sum(each) <= 140 for each in opening)
    assert len(sent) < 2000 and raw["infersweep"]["valid"]
    assert raw["output_throughput"] == pytest.approx(raw["total_output_tokens"] / raw["duration"], rel=0.01)
    assert raw["output_throughput"] == pytest.approx(8 * 36 / raw["mean_e2el_ms"] * 1000, rel=0.25)  # Little's law
    for name in ("output_throughput", "mean_tpot_ms", "median_ttft_ms"):
        low, high = raw["infersweep"]["intervals"][name]
        assert low <= raw[name] <= high
    assert raw["p99_ttft_ms"] > 0 and raw["infersweep"]["intervals"]["p99.9_ttft_ms"][1] is None


@pytest.mark.slow
def test_it_returns_only_when_a_server_that_ignores_a_hang_up_is_idle(bench):
    _, sent = bench("--max-concurrency", 8, "--max-error-pct", 20, deaf=True, tpot_ms=15)
    probes = [each for each in sent if each["body"]["prompt"] == [1000]]
    assert probes[0]["held"] > 0 and len(probes) > 1


@pytest.mark.slow
def test_an_open_loop_over_the_capacity_says_that_its_queue_grows(bench):
    raw, _ = bench("--request-rate", 40, "--duration", 4, slots=4)
    assert "queue_growing" in [each["code"] for each in raw["infersweep"]["warnings"]]
    assert raw["request_throughput"] < 25


@pytest.mark.slow
def test_the_classic_method_gives_latencies_without_its_opening_wave_and_never_meets_the_steady_one(bench, tmp_path):
    raw, _ = bench("--max-concurrency", 4, "--num-prompts", 20, method="classic")
    assert raw["infersweep"]["after_opening"]["p99_ttft_ms"] >= 10
    bench("--max-concurrency", 4, "--max-error-pct", 20)
    said = infersweep("compare", "classic.json", "steady.json", cwd=tmp_path, expect=None).stdout
    assert "not compared, with another method" in said
    assert infersweep("show", "classic.json", "steady.json", cwd=tmp_path).stdout.count("tok/s/user") == 2


def test_intervals_hold_the_truth_where_neighbouring_samples_are_alike():
    chance, held = np.random.default_rng(0), []
    for _ in range(300):
        found = intervals_of(10 + np.repeat(chance.normal(size=80), 5), [90])
        held.append([found["mean"].holds(10), found["median"].holds(10), found["p90"].holds(11.2816)])
    assert (np.mean(held, axis=0) >= 0.9).all()
