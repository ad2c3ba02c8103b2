"""Replays through `infersweep run`, against servers that miscount, hang, buffer or speculate."""

from itertools import count

import pytest

from infersweep.core.point import Deployment, MultiNode, Parallelism, Point, Role
from infersweep.core.workloads import Agentic
from infersweep.formats.aiperf import AiperfExport, AiperfRecord, MetricSeries
from infersweep.formats.replay_result import replay_result
from tests.loadgen.scripted import END, HEAD, chunk, delta, event, scripted_server, usage
from tests.support.sweeps import results_of, run_toy
from tests.support.traces import agentic_config, call, jsonl, replay_repository, session

pytestmark = pytest.mark.slow
TOKENS = 24


def server(counted=1, streamed=1, prompt=1, a_chunk=1, buffered=False, nth_waits_s=(0, 0)):
    """A token each 5 ms. Only measured requests, which ask for more than one, meet its faults."""
    requests = count(1)

    def script(body):
        words = sum(len(message["content"].split()) for message in body["messages"])
        if (wanted := body["max_completion_tokens"]) == 1:
            return [HEAD, *(chunk(event(each)) for each in (delta(content=" ba"), usage(1, words), "[DONE]")), END]
        pieces = [chunk(event(delta(content=" ba" * a_chunk)))] * int(wanted * streamed / a_chunk)
        closing = chunk(event(usage(wanted * counted, int(words * prompt)))) + chunk(event("[DONE]")) + END
        if buffered:
            return [0.2, HEAD + b"".join(pieces) + closing]
        wait_s = nth_waits_s[1] if next(requests) == nth_waits_s[0] else 0.03
        return [HEAD, wait_s, *(step for piece in pieces for step in (0.005 * a_chunk, piece)), closing]

    return script


def replay(tmp_path, script, pages=lambda path: "", seconds=1, **agentic):
    traces = jsonl(session("s", call(0, [0], TOKENS, block_size=512), block_size=512))
    root = replay_repository(tmp_path / "repository", "unused", {"a": agentic_config((1,))}, traces, agentic=agentic)
    with scripted_server(script, pages) as running:
        run_toy(root, "--no-evals", "--duration-override", seconds, "--endpoint", running.url, expect=None)
    (result,) = results_of(root / "out")
    return result, [reason["code"] for reason in result["reasons"]]


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ({"counted": 10}, "outputs_too_long"),
        ({"streamed": 4}, "usage_mismatch"),
        ({"streamed": 1 / 8}, "usage_mismatch"),
        ({"prompt": 0.02}, "prompt_tokens_mismatch"),
        ({"buffered": True}, "stream_buffered"),
    ],
)
def test_the_server_s_word_is_not_taken(tmp_path, fault, code):
    assert replay(tmp_path, server(**fault))[1] == [code]


@pytest.mark.parametrize("grace_s", [30, 0.1], ids=["answered in the grace", "never answered"])
def test_one_hung_request_voids_the_replay_whose_lane_it_idled(tmp_path, grace_s):
    assert replay(tmp_path, server(nth_waits_s=(4, 6)), seconds=3, **{"grace-s": grace_s})[1] == ["window_stalled"]


def test_several_tokens_a_chunk_are_valid_and_give_the_true_tpot(tmp_path):
    result, codes = replay(tmp_path, server(a_chunk=12))
    assert codes == [] and result["raw"]["request_metrics"]["latency"]["tpot"]["p50"] > 0.004  # uncorrected, 2.6 ms


def test_a_server_that_speculates_unannounced_is_found_out(tmp_path):
    scrapes = count(1)

    def pages(path):
        drafts = next(scrapes)
        counters = f"vllm:spec_decode_num_drafts_total {drafts}\nvllm:spec_decode_num_accepted_tokens_total {drafts}"
        return counters if path == "/metrics" else ""

    assert replay(tmp_path, server(), pages)[1] == ["acceptance_not_forced"]


@pytest.mark.parametrize(("disagg", "cached", "share"), [(False, 992, 0.992), (True, 992, None), (True, 600, 0.6)])
def test_transferred_kv_is_no_cache_hit(disagg, cached, share):
    topology = MultiNode(Role(Parallelism(), 1), Role(Parallelism(), 1), disagg=disagg)
    point = Point(Deployment("", "m", "m", "fp8", "vllm", topology), Agentic(60), 1, "h100", 1, "m")
    record = AiperfRecord("profiling", "a", 0, 1, 10**9, input_tokens=1000, output_tokens=1, cached_tokens=cached)
    sources = {"local_compute": 8, "external_kv_transfer": 992}
    series = [
        MetricSeries("vllm:prompt_tokens_by_source", {"source": name}, tokens) for name, tokens in sources.items()
    ]
    raw = replay_result(AiperfExport([record], {"theoretical_prefix_cache_hit": {"avg": 62}}, series), point)
    assert raw["infersweep"]["cached_share"] == share
    assert raw["server_metrics"]["cache"]["overall_cache_hit_rate"] == (None if disagg else 0.992)
