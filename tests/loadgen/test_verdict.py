"""Servers and hosts that would give a wrong figure, met by the real command."""

import json
import signal
import subprocess
import threading
import time
from itertools import count

import pytest

from tests.loadgen.scripted import CLOSE, END, HEAD, answer, chunk, event, stream, text, usage
from tests.loadgen.test_delivery import codes
from tests.support import INFERSWEEP, eventually
from tests.support.sweeps import dump, multi_node_config, rows_of, run_toy, toy_config, toy_repository

pytestmark = pytest.mark.slow

LOAD = "--prompt-format ids --random-input-len 64 --random-output-len 32 --max-concurrency 2 --num-prompts 4"


def says(pieces, tokens=32):
    return lambda _: stream(*map(text, pieces), usage(tokens, 64), "[DONE]")


def through_a_proxy(events_a_flush):
    """A token each 10 ms."""
    events = [*[event(text(" a"))] * 32, event(usage(32, 64)) + event("[DONE]")]
    batches = [events[start : start + events_a_flush] for start in range(0, len(events), events_a_flush)]
    return lambda _: [HEAD, *(step for batch in batches for step in (0.01 * len(batch), chunk(b"".join(batch)))), END]


@pytest.mark.parametrize(
    ("script", "code"),
    [
        (says([" a"] * 32, 320), "outputs_too_long"),
        (says([" a"] * 128), "usage_mismatch"),
        (says([" a"] * 4), "usage_mismatch"),
        (says("!" * 32), "output_degenerate"),
        (through_a_proxy(12), "stream_buffered"),
        (through_a_proxy(100), "stream_buffered"),
    ],
)
def test_the_server_is_not_taken_at_its_word(scripted, bench, script, code):
    done, raw = bench(scripted(script), LOAD, expect=1)
    assert (codes(raw), code in done.stderr) == ([code], True)


def test_text_is_counted_again_with_the_prompts_tokenizer(scripted, bench, tokenizer):
    server = scripted(says([" bak", " dem"] * 8))
    assert codes(bench(server, f"{LOAD} --prompt-format text --tokenizer", tokenizer, expect=1)[1]) == [
        "usage_mismatch"
    ]


def test_random_weights_may_say_anything(scripted, bench):
    assert codes(bench(scripted(says("!" * 32)), f"{LOAD} --random-weights", expect=None)[1]) == []


def test_one_request_that_hangs_makes_the_point_invalid(paced, bench):
    server = paced(ttft_ms=5, tpot_ms=1, fail_every=39, fail_mode="stall")
    _, raw = bench(server, f"{LOAD} --num-prompts 40 --idle-timeout 2", expect=1)
    assert (raw["completed"], codes(raw)) == (39, ["window_stalled"])


def test_too_few_requests_for_the_slots(paced, bench):
    done, raw = bench(paced(tpot_ms=10), f"{LOAD} --num-prompts 9 --max-concurrency 8", expect=1)
    assert (codes(raw), "send a multiple of 8" in done.stderr) == (["window_too_short"], True)


def test_one_request_has_no_percentiles(paced, bench):
    done, raw = bench(paced(tpot_ms=1), f"{LOAD} --num-prompts 1 --max-concurrency 1")
    assert ("median_ttft_ms" in raw, "p99.9_ttft_ms" in raw, "p99_itl_ms" in raw) == (True, False, True)
    assert next(line for line in done.stdout.splitlines() if line.startswith("TTFT")).split()[-2:] == ["-", "1"]


def test_a_server_that_slows_down_halfway(scripted, bench):
    numbers = count()
    server = scripted(lambda body: [0.02 if next(numbers) < 20 else 0.4, *answer(body)])
    _, raw = bench(server, f"{LOAD} --random-output-len 4 --num-prompts 40 --max-concurrency 4", expect=1)
    assert codes(raw) == ["server_drifted"]


def test_a_server_that_is_replaced_with_few_failures(scripted, bench):
    numbers, both = count(), threading.Barrier(2)
    server = scripted(lambda body: [0 * both.wait(), HEAD, CLOSE] if next(numbers) in (20, 21) else answer(body))
    _, raw = bench(server, f"{LOAD} --random-output-len 4 --num-prompts 40", expect=1)
    assert (raw["completed"], "server_changed" in codes(raw)) == (38, True)


def test_a_client_that_its_host_keeps_pausing(paced, tmp_path):
    server, path = paced(ttft_ms=50, tpot_ms=10), tmp_path / "raw.json"
    flags = f"--port {server.port} {LOAD} --random-output-len 128 --result-filename {path}".split()
    with subprocess.Popen([*INFERSWEEP, "bench", "--model", "m", *flags], stdout=subprocess.DEVNULL) as process:
        eventually(lambda: server.truth()["requests"])
        while process.poll() is None and server.truth()["completed"] < 4:
            for number, seconds in ((signal.SIGSTOP, 0.15), (signal.SIGCONT, 0.03)):
                process.send_signal(number)
                time.sleep(seconds)
    assert [reason["code"] for reason in json.loads(path.read_text())["infersweep"]["reasons"]] == ["client_limited"]


def test_a_prompt_file_may_hit_the_cache_only_for_what_its_prompts_share(scripted, bench, tmp_path):
    prompts = [[*range(100), *[1000 + line] * 100] for line in range(4)]
    (tmp_path / "p.jsonl").write_text("\n".join(json.dumps({"prompt": each, "output_len": 4}) for each in prompts))
    seen = []

    def caching(body):
        cached = 199 if body["prompt"] in seen else 100 * bool(seen)
        seen.append(body["prompt"])
        return [0.05, *answer(body, prompt_tokens_details={"cached_tokens": cached})]

    server, flags = scripted(caching), "--max-concurrency 1 --dataset-path"
    assert bench(server, flags, tmp_path / "p.jsonl")[1]["infersweep"]["tokens"]["cached_share"] == 0.375
    assert "prefix_cache_hits" in bench(server, flags, tmp_path / "p.jsonl", expect=1)[0].stderr


def test_a_disaggregated_sweep_does_not_take_transferred_kv_for_hits(scripted, paced_binary, tmp_path):
    def decode_worker(body):
        return [0.05, *answer(body, prompt_tokens_details={"cached_tokens": len(body["prompt"]) - 1})]

    toy_repository(
        tmp_path, paced_binary, {"toy": multi_node_config(concs=[2], isl=256, osl=4, framework="vllm-disagg")}
    )
    run_toy(tmp_path, "--no-evals", "--endpoint", scripted(decode_worker).url)
    assert [row["disagg"] for row in rows_of(tmp_path / "out")] == [True]


def test_rows_have_the_pace_of_the_tokens_after_the_first_chunk(scripted, paced_binary, tmp_path):
    def twenty_a_chunk(body):
        piece = chunk(event(text(" word" * 20)))
        return [HEAD, piece, 0.2, piece, chunk(event(usage(40, len(body["prompt"]))) + event("[DONE]")), END]

    recipe = {"benchmarks/toy.yaml": dump({"load": {"prompt-format": "ids", "range-ratio": 1, "requests-per-conc": 2}})}
    toy_repository(tmp_path, paced_binary, {"toy": toy_config(concs=[2], osl=40)}, files=recipe)
    run_toy(tmp_path, "--no-evals", "--endpoint", scripted(twenty_a_chunk).url)
    (row,) = rows_of(tmp_path / "out")
    assert row["mean_tpot"] == pytest.approx((row["mean_e2el"] - row["mean_ttft"]) / 20)
    assert row["infersweep"]["uncorrected_tpot_ms"]["mean"] == pytest.approx(1000 * row["mean_tpot"] * 20 / 39)
    assert row["p95_intvty"] == pytest.approx(1 / row["p95_tpot"])
