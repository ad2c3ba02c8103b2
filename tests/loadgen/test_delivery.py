"""Whole benchmarks in this process, against the reference server and scripted ones."""

import os
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

from infersweep.core.launch import Dialect
from infersweep.loadgen import client, loop
from infersweep.loadgen.api import benchmark_endpoint, complete, greedy_body
from infersweep.loadgen.endpoint import ROUTES, Endpoint
from infersweep.loadgen.settings import RandomPrompts
from tests.loadgen.scripted import CLOSE, HEAD, answer, chunk, plain, stream, text, usage
from tests.support import program

pytestmark = pytest.mark.slow


def codes(raw, kind="reasons"):
    """Without `client_limited`, which a machine that is busy with other tests can rightly earn."""
    return [reason["code"] for reason in raw["infersweep"][kind] if reason["code"] != "client_limited"]


def causes(raw):
    return raw["infersweep"]["requests"]["by_cause"]


@pytest.mark.parametrize("workers", [1, 3])
def test_a_closed_loop_agrees_with_the_servers_truth(paced, measure, workers):
    server = paced(ttft_ms=300, tpot_ms=100)
    raw = measure(server, requests=14, concurrency=7, workers=workers, prompts=RandomPrompts(100, 2))
    truth, report = server.truth(), raw["infersweep"]["client"]
    assert (raw["completed"], raw["total_output_tokens"]) == (truth["requests"], truth["tokens"]) == (14, 28)
    assert truth["peak_active"] == report["peak_concurrency"] == report["connections"] == 7
    assert raw["mean_ttft_ms"] == pytest.approx(truth["mean_ttft_ms"] + truth["mean_read_lag_ms"], rel=0.1)
    assert raw["mean_tpot_ms"] == pytest.approx(truth["mean_tpot_ms"], rel=0.3)
    assert raw["benchmark_end_time_unix"] - raw["benchmark_start_time_unix"] == pytest.approx(raw["duration"])
    assert report["workers"] == workers


def test_a_client_that_is_late_to_read_still_knows_when_a_token_came(paced):
    server, outcomes = paced(ttft_ms=5), []
    with client.Client(client.Endpoint.parse(server.url, "/v1/completions"), 10) as sender:
        sender.connect(1)
        sender.send(client.StreamRequest(b'{"stream": true, "max_tokens": 1}'), outcomes.append)
        while not server.truth()["completed"]:
            pass
        arrived_by = client.monotonic()
        sender.run()
    assert outcomes[0].sent < outcomes[0].first_text < arrived_by


@pytest.mark.parametrize("step_s", [-3600, 3600])
def test_a_step_of_the_wall_clock_spoils_no_latency(paced, measure, monkeypatch, step_s):
    monkeypatch.setattr(client, "wall_clock_offset", lambda real=client.wall_clock_offset: real() + step_s)
    raw = measure(paced(ttft_ms=5, tpot_ms=1))
    assert 5 <= raw["median_ttft_ms"] <= 1000 * raw["duration"]
    assert raw["infersweep"]["client"]["kernel_stamped_share"] == 0


def test_it_works_without_epoll(paced, measure, monkeypatch):
    monkeypatch.setattr(loop, "_Poller", loop.PortablePoller)
    assert measure(paced(ttft_ms=2, tpot_ms=1), rate=500.0)["completed"] == 8


def test_warm_up_obeys_the_limit_and_is_not_measured(paced, measure):
    server = paced(ttft_ms=10, tpot_ms=1)
    raw = measure(server, warmups=12)
    assert (server.truth()["requests"], server.truth()["peak_active"] <= 2) == (20, True)
    assert (raw["completed"], raw["infersweep"]["warmup"]["completed"]) == (8, 12)


@pytest.mark.parametrize(("burstiness", "spread"), [(1, 1), (4, 0.5), (0.25, 2), (float("inf"), 0)])
def test_open_loop_arrivals(paced, measure, burstiness, spread):
    load = {"requests": 600, "concurrency": None, "rate": 3000.0, "burstiness": burstiness, "detailed": True}
    raw = measure(paced(ttft_ms=1, tpot_ms=0), **load)
    gaps = np.diff(raw["infersweep"]["per_request"]["started_s"])
    assert (raw["completed"], gaps.mean()) == (600, pytest.approx(1 / 3000))
    assert gaps.std() / gaps.mean() == pytest.approx(spread, rel=0.2, abs=1e-3)


def test_an_open_loop_counts_the_wait_for_a_slot(paced, measure):
    raw = measure(paced(ttft_ms=50, tpot_ms=0), concurrency=1, rate=1000.0, detailed=True)
    assert raw["ttfts"][-1] >= 8 * 0.050 - 7 / 1000
    assert "the limit on concurrency held requests back" in raw["infersweep"]["reasons"][0]["detail"]


def test_a_client_that_cannot_keep_up_is_the_limit(paced, measure, monkeypatch):
    real = client.Client.send
    monkeypatch.setattr(client.Client, "send", lambda *args: (threading.Event().wait(0.06), real(*args)))
    # The first wave has no lag, so it takes this many for the mean to pass 50 ms in whatever order they end.
    raw = measure(paced(ttft_ms=1, tpot_ms=0), requests=16)
    assert [reason["code"] for reason in raw["infersweep"]["reasons"]] == ["client_limited"]


def test_chunks_that_are_decoded_late_keep_their_own_times(paced, measure):
    raw = measure(paced(ttft_ms=1, tpot_ms=5), prompts=RandomPrompts(8, 100), requests=1, detailed=True)
    assert raw["generated_texts"] == [(" the and for you not one all can" * 13)[:400]]
    assert len(raw["itls"][0]) == 99
    assert sum(gap_s > 0.001 for gap_s in raw["itls"][0]) > 10  # there are at most five backlogs


def test_several_tokens_to_an_event(paced, measure):
    server = paced(ttft_ms=1, tpot_ms=1, tokens_per_event=4)
    raw = measure(server, prompts=RandomPrompts(8, 17))
    assert (raw["total_output_tokens"], raw["infersweep"]["samples"]["itl"]) == (8 * 17, 8 * 4)
    assert raw["infersweep"]["corrected_tpot_ms"]["mean"] == raw["mean_tpot_ms"]


def test_nobody_listens(measure):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        raw = measure(SimpleNamespace(url=f"http://127.0.0.1:{reserved.getsockname()[1]}"), requests=2000)
    assert (causes(raw), codes(raw)) == ({"connection": 2000}, ["requests_failed"])
    assert "Connection refused" in raw["infersweep"]["reasons"][0]["detail"]


def test_a_hung_server_costs_only_a_few_idle_timeouts(paced, measure):
    raw = measure(paced(fail_every=1, fail_mode="stall", ttft_ms=1, tpot_ms=0), requests=1000, idle_timeout_s=0.05)
    assert causes(raw)["stall"] <= 6
    assert causes(raw)["stall"] + causes(raw)["abandoned"] == 1000


@pytest.mark.parametrize(("workers", "warmups"), [(1, 0), (2, 0), (1, 4)])
def test_it_gives_up_when_the_server_is_gone(paced, measure, workers, warmups):
    server = paced(ttft_ms=1e6)
    raw = measure(server, lambda *_: not server.truth()["requests"], workers=workers, warmups=warmups)
    assert (codes(raw), causes(raw)) == (["server_died", "requests_failed"], {"abandoned": 8})


def test_pings_keep_a_request_alive_but_not_for_ever(scripted, measure):
    pings = [chunk(b": ping\n\n"), 0.02]
    patient = scripted(lambda body: [HEAD, *pings * 40, *answer(body)[1:]])
    assert measure(patient, requests=1, idle_timeout_s=0.6)["completed"] == 1
    assert causes(measure(scripted(lambda _: [HEAD, *pings * 9999]), requests=1, idle_timeout_s=0.05)) == {"stall": 1}


def test_a_response_that_stays_open_after_done_is_complete(scripted, measure):
    assert measure(scripted(lambda body: answer(body)[:-1]), requests=2)["completed"] == 2


def test_a_server_that_closes_after_each_stream_loses_no_request(scripted, measure):
    server = scripted(lambda body: [*answer(body), 0.02, CLOSE])
    raw = measure(server)
    assert raw["completed"] == len(server.bodies) == 8
    assert raw["infersweep"]["client"]["resent"] <= 2
    assert measure(server, dialect=Dialect(keep_alive=False))["infersweep"]["client"]["resent"] == 0


def test_a_dropped_request_is_a_failure_and_is_not_sent_again(scripted, measure):
    numbers = count(1)
    server = scripted(lambda body: answer(body) if next(numbers) % 4 else [CLOSE])
    assert (causes(measure(server, concurrency=1)), len(server.bodies)) == ({"connection": 2}, 8)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    crt, key = (tmp_path_factory.mktemp("tls") / name for name in ("server.crt", "server.key"))
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([program("openssl"), *request.split(), "-out", crt, "-keyout", key], check=True, capture_output=True)
    return crt, key


@pytest.mark.parametrize("tls", [False, True])
@pytest.mark.parametrize("keep_alive", [False, True])
def test_bodies_larger_than_the_sockets_buffer(scripted, measure, certificate, monkeypatch, tls, keep_alive):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
    server = scripted(certificate=certificate if tls else None)
    load = {"prompts": RandomPrompts(8, 4), "extra_body": {"filler": "x" * 6_000_000}, "requests": 3}
    raw = measure(server, dialect=Dialect(keep_alive=keep_alive), **load)
    assert (raw["completed"], raw["infersweep"]["client"]["connections"]) == (3, 2 if keep_alive else 3)


def test_an_unknown_certificate_is_refused(scripted, measure, certificate):
    server = scripted(certificate=certificate)
    assert "certificate is not trusted" in measure(server, requests=2)["infersweep"]["reasons"][0]["detail"]
    assert not server.bodies


def test_replies_that_a_proxy_buffered_are_invalid(scripted, measure):
    server = scripted(lambda body: [0.15, b"".join(answer(body))])
    assert codes(measure(server, prompts=RandomPrompts(8, 32), requests=2)) == ["stream_buffered"]


def test_replies_without_usage_are_invalid(scripted, measure):
    assert codes(measure(scripted(lambda _: stream(text("a", "length"), "[DONE]")))) == ["usage_missing"]


@pytest.mark.parametrize(
    ("theirs", "found"), [(101, []), (500, ["prompt_tokens_mismatch"]), (20, ["prompt_tokens_mismatch"])]
)
def test_the_servers_prompt_count_is_held_against_ours(paced, measure, tokenizer, theirs, found):
    raw = measure(paced(ttft_ms=1, tpot_ms=0, prompt_tokens=theirs), prompt_format="text", tokenizer=tokenizer)
    assert (codes(raw), raw["infersweep"]["tokens"]["server_prompt_mean"]) == (found, theirs)


@pytest.mark.parametrize(
    ("changes", "found"),
    [
        ({}, ["prefix_cache_hits"]),
        ({"prefix_cache": True}, []),
        ({"prompts": RandomPrompts(36, 4, prefix_len=64)}, []),
        ({"prompts": RandomPrompts(84, 4, prefix_len=16)}, ["prefix_cache_hits"]),
    ],
)
def test_cache_hits_are_invalid_unless_asked_for(scripted, measure, changes, found):
    raw = measure(scripted(lambda body: answer(body, prompt_tokens_details={"cached_tokens": 64})), **changes)
    assert (codes(raw), raw["infersweep"]["tokens"]["cached_share"]) == (found, 0.64)


def test_the_engines_counters_cover_the_measurement_alone(scripted, measure):
    def metrics(_path):
        n = len(server.bodies)
        cache = f"sglang:cached_tokens_total {50 * max(0, n - 4)}\nsglang:prompt_tokens_total {100 * n}\n"
        return f"{cache}vllm:spec_decode_num_accepted_tokens_total {5 * n}\nvllm:spec_decode_num_drafts_total {2 * n}\n"

    server = scripted(pages=metrics)
    raw = measure(server, warmups=4)
    tokens = raw["infersweep"]["tokens"]
    assert (tokens["cached_share"], tokens["cached_source"], tokens["acceptance_length"]) == (0.5, "metrics", 3.5)
    assert codes(raw) == ["prefix_cache_hits"]
    assert "speculation_without_template" in codes(raw, "warnings")


def test_the_public_function_from_a_thread_leaves_no_file_open(paced):
    server = paced(ttft_ms=1, tpot_ms=0)
    before = set(os.listdir("/dev/fd"))  # noqa: PTH208
    with ThreadPoolExecutor() as pool:
        options = {"isl": 64, "osl": 10, "conc": 2, "prompt_format": "ids", "goodput": {"e2el": 1e6}}
        raw = pool.submit(benchmark_endpoint, server.url, "model", **options).result()
    assert (raw["completed"], server.truth()["requests"], raw["infersweep"]["goodput"]["share"]) == (20, 24, 1)
    assert set(os.listdir("/dev/fd")) <= before  # noqa: PTH208


@pytest.mark.parametrize(
    ("fields", "name"), [({}, "max_completion_tokens"), ({"max_completion_tokens": None}, "max_tokens")]
)
def test_the_name_of_a_chats_limit(scripted, fields, name):
    server = scripted()
    completion(server.url, "m", [{"role": "user", "content": "Hi"}], 3, Dialect(fields))
    assert {key: value for key, value in server.bodies[0].items() if key.startswith("max_")} == {name: 3}


def completion(url, model, prompt, max_tokens, dialect):
    return complete(
        Endpoint.parse(url, ROUTES["completions" if isinstance(prompt, str) else "chat"]),
        greedy_body(model, prompt, max_tokens, dialect),
        60,
        lambda: False,
    )


def test_one_completion(paced, scripted):
    assert completion(paced(ttft_ms=1, tpot_ms=0).url, "m", "Hi", 3, Dialect()).text == " the and for"
    assert completion(scripted(lambda _: plain(503, "busy")).url, "m", [{}], 3, Dialect()).error == "HTTP 503: busy"


def test_an_opening_wave_that_is_all_in_flight_at_once_was_not_late(scripted, measure):
    everyone = threading.Barrier(4)
    raw = measure(scripted(lambda body: [0 * everyone.wait(), *answer(body)]), requests=4, concurrency=None)
    assert (raw["infersweep"]["valid"], raw["infersweep"]["client"]["max_send_lag_ms"]) == (True, 0)


def test_failed_warm_ups_are_a_warning(scripted, measure):
    numbers = count()
    raw = measure(scripted(lambda body: answer(body) if next(numbers) else plain(503, "")), warmups=2)
    assert (codes(raw), raw["completed"]) == ([], 8)
    assert "warmup_failed" in codes(raw, "warnings")


def test_replies_without_text_are_a_warning(scripted, measure):
    raw = measure(scripted(lambda _: stream(text("", "length"), usage(4, 100), "[DONE]")))
    assert (codes(raw), codes(raw, "warnings"), "mean_ttft_ms" in raw) == ([], ["text_missing"], False)
