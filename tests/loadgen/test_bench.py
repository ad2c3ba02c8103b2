"""`infersweep bench`, as a user runs it."""

import json
import signal
import socket
import subprocess
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from infersweep.core.children import Child
from infersweep.core.http import fetch
from infersweep.loadgen.endpoint import Endpoint
from tests.loadgen.scripted import answer, plain, stream, text, usage
from tests.support import INFERSWEEP, eventually, infersweep, write_files

pytestmark = pytest.mark.slow  # each test starts the command, and some an engine

SMALL = "--prompt-format ids --random-input-len 16 --random-output-len 4 --num-prompts 4"
FAULTS = {
    "http500": "http_status",
    "cut": "cut_stream",
    "error-event": "error_event",
    "short": "short_output",
    "stall": "stall",
}


def test_inferencexs_command_gives_inferencexs_result(paced, bench, tokenizer):
    server = paced(ttft_ms=100, tpot_ms=1, prompt_tokens=115)
    flags = """--backend vllm --dataset-name random --random-input-len 128 --random-output-len 50 --num-prompts 40
        --random-range-ratio 0.8 --max-concurrency 20 --request-rate inf --ignore-eos --num_warmups 8 --seed 0
        --percentile-metrics ttft,tpot,itl,e2el --trust-remote-code --tokenizer-mode auto --tokenizer"""
    done, raw = bench(server, flags, tokenizer)
    settings = "date backend model_id tokenizer_id best_of num_prompts request_rate burstiness max_concurrency"
    totals = """duration benchmark_start_time_unix benchmark_end_time_unix completed total_input_tokens
        total_output_tokens request_throughput request_goodput: output_throughput total_token_throughput
        input_lens output_lens"""
    statistics = ["mean", "median", "std", "p75", "p90", "p95", "p99", "p99.9"]
    latencies = [f"{statistic}_{name}_ms" for name in ("ttft", "tpot", "itl", "e2el") for statistic in statistics]
    assert list(raw) == [*settings.split(), *totals.split(), *latencies, "infersweep"]
    assert (raw["model_id"], raw["request_rate"], raw["max_concurrency"]) == ("org/model", "inf", 20)
    assert (raw["input_lens"][:3], raw["output_lens"][:3]) == ([114, 117, 123], [48, 41, 43])
    assert (raw["infersweep"]["valid"], raw["infersweep"]["format_version"], server.truth()["requests"]) == (
        True,
        1,
        48,
    )
    assert "40 of 40 completed" in done.stdout
    assert f"{raw['p99_ttft_ms']:,.2f}" in done.stdout


@pytest.mark.parametrize("mode", FAULTS)
def test_each_fault_is_counted_by_its_cause(paced, bench, mode):
    server = paced(ttft_ms=1, tpot_ms=0.1, fail_every=4, fail_mode=mode)
    flags = (
        "--prompt-format ids --num-prompts 40 --max-concurrency 8 --random-output-len 64 --ignore-eos --idle-timeout 1"
    )
    done, raw = bench(server, flags, expect=1)
    assert (raw["completed"], raw["total_output_tokens"], raw["output_lens"].count(0)) == (30, 30 * 64, 10)
    assert raw["infersweep"]["requests"]["by_cause"] == {FAULTS[mode]: 10}
    assert f"requests_failed: 10 of 40 requests failed: 10 {FAULTS[mode]}" in done.stderr


def test_failures_within_the_limit_are_a_warning(paced, bench):
    done, raw = bench(paced(tpot_ms=0, fail_every=4, fail_mode="http500"), f"{SMALL} --max-failed-share 0.25")
    assert raw["infersweep"]["valid"]
    assert "warning: 1 of 4 requests failed: 1 http_status (HTTP 500: injected fault)" in done.stderr


def test_chat_goodput_details_and_chosen_percentiles(paced, bench, tokenizer):
    flags = """--backend openai-chat --num-prompts 3 --random-output-len 3 --save-detailed --percentile-metrics ttft
        --metric-percentiles 75 --goodput ttft:1 e2el:9999 --use-chat-template --tokenizer"""
    _, raw = bench(paced(tpot_ms=1), flags, tokenizer)
    assert [key for key in raw if key.endswith("_ms")] == [
        "mean_ttft_ms",
        "median_ttft_ms",
        "std_ttft_ms",
        "p75_ttft_ms",
    ]
    assert (raw["generated_texts"], raw["errors"], raw["request_goodput"]) == ([" the and for"] * 3, [""] * 3, 0)
    assert list(map(len, raw["itls"])) == [2, 2, 2]


def test_the_request_and_the_profiler(scripted, bench):
    server = scripted(lambda body: [0.05, *answer(body)], pages=lambda path: "")
    extra = ["--extra-body", '{"top_k": 1, "temperature": null}']
    bench(
        server,
        f"{SMALL} --num-warmups 1 --profile --ignore-eos --served-model-name served --endpoint /x/completions",
        *extra,
    )
    posts = [path for path in server.paths if path != "/metrics"]
    assert posts == ["/x/completions", "/start_profile", *["/x/completions"] * 4, "/stop_profile"]
    assert len(server.bodies[0].pop("prompt")) == 16
    fields = {"model": "served", "max_tokens": 4, "stream": True, "ignore_eos": True, "top_k": 1}
    assert server.bodies[0] == fields | {"stream_options": {"include_usage": True}}


def test_the_key_is_sent_and_never_kept(scripted, bench):
    key = "sk-0123456789abcdef"
    server = scripted(lambda _: plain(401, f'{{"error": "the key {key} is wrong"}}'))
    done, raw = bench(server, f"{SMALL} --save-detailed --workers 2", env={"OPENAI_API_KEY": f"{key}\n"}, expect=1)
    assert server.headers[0]["Authorization"] == f"Bearer {key}"
    assert raw["errors"][0] == "HTTP 401: the key [secret] is wrong"
    assert key not in done.stdout + done.stderr + json.dumps(raw)


def test_prompts_from_a_file(scripted, bench, tmp_path):
    lines = [{"prompt": "warm"}, {"prompt": "one", "output_len": 2.0}, {"prompt": [1, 2, 3, 4, 5]}]
    (tmp_path / "prompts.jsonl").write_text("\r\n\r\n".join(map(json.dumps, lines)), encoding="utf-16")
    server = scripted(lambda body: [0.05, *answer(body)])
    _, raw = bench(
        server, "--num-warmups 1 --custom-output-len 3 --max-concurrency 1 --dataset-path", tmp_path / "prompts.jsonl"
    )
    assert [body["prompt"] for body in server.bodies] == [line["prompt"] for line in lines]
    assert (raw["input_lens"], raw["output_lens"]) == ([3, 5], [2, 3])


def test_every_bad_line_of_a_file_is_named(scripted, bench, tmp_path):
    lines = [
        '{"prompt": "fine"}',
        '"text"',
        r'{"prompt": "\ud83d"}',
        '{"prompt": "a", "output_len": 0}',
        '{"messages": [{}]}',
        '{"prompt": ""}',
    ]
    (tmp_path / "p.jsonl").write_text("\n".join(lines))
    server = scripted()
    done, _ = bench(server, "--dataset-path", tmp_path / "p.jsonl", expect=1)
    assert [f"p.jsonl:{number}:" in done.stderr for number in range(1, 7)] == [False, *[True] * 5]
    assert not server.bodies


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        ("--max-concurrency 0 --random-range-ratio 2", 2, "must be at least 1; the range ratio is 2.0"),
        ("--request-rate nan --goodput tpto:5", 2, 'did you mean "tpot"'),
        ("--random-range-ratio 0", 2, "give 1 for fixed lengths"),
        ("--goodput 500", 2, "such as ttft:500"),
        ("--backend openai-chat", 2, "the chat route takes no token ids"),
        ("--base-url http://user:hunter22@127.0.0.1:1", 2, "no user, password or query"),
        ("--prompt-format text --tokenizer ./nowhere", 1, "./nowhere does not exist"),
        ("--result-dir /dev/null/x", 1, "Not a directory"),
        ("--max-concurrency 70000 --num-prompts 70000", 1, "70,000 connections at once need more"),
        ("--num-prompts 10000000 --max-concurrency 1 --random-input-len 100000000", 1, "set TMPDIR or ask for fewer"),
        ("--dataset-path /dev/null --prompt-format text", 1, "is not a regular file"),
        ("--profile", 1, "start the engine with its profiler on"),
    ],
)
def test_mistakes_are_refused_before_any_load(scripted, bench, flags, code, message):
    server = scripted()
    done, raw = bench(server, f"{SMALL} {flags}", expect=code)
    assert message in done.stderr
    assert (raw, server.bodies) == (None, [])


@pytest.mark.parametrize(("limit", "code"), [("-Sn 100", 0), ("-n 100", 1)])
def test_the_limit_on_open_files_is_raised_or_reported(paced, limit, code):
    server = paced(ttft_ms=500, tpot_ms=0)
    command = [*INFERSWEEP, "bench", "--model", "m", "--port", str(server.port), *SMALL.split(), "--num-prompts", "150"]
    done = subprocess.run(["sh", "-c", f'ulimit {limit}; exec "$@"', "sh", *command], capture_output=True, text=True)
    assert server.truth()["requests"] == (0 if code else 150)
    assert ("ulimit -n" in done.stderr) == bool(code)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_workers_end_with_the_command(paced, stop):
    server = paced(ttft_ms=1e6)
    command = [*INFERSWEEP, "bench", "--model", "m", "--port", str(server.port), *SMALL.split(), "--workers", "2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        eventually(lambda: server.truth()["active"] == 4)
        assert len(psutil.Process(process.pid).children()) == 2
        process.send_signal(stop)
        assert "Traceback" not in process.stderr.read()  # it ends only when the workers have closed it too
    assert eventually(lambda: server.truth()["aborted"] == 4)


def test_the_default_name_of_the_result(paced, tmp_path):
    infersweep("bench", "--model", "org/m", "--port", paced().port, *SMALL.split(), "--save-result", cwd=tmp_path)
    assert len(list(tmp_path.glob("vllm-infqps-m-2*.json"))) == 1


def test_a_real_engine(llama, bench, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = SimpleNamespace(url=f"http://127.0.0.1:{port}")
    flags = f"--host 127.0.0.1 --port {port} -np 2 -c 1024 -t 1 --offline"
    with Child([str(llama.server), "-m", str(llama.gguf), *flags.split()], tmp_path / "server.log"):
        eventually(lambda: fetch(f"{server.url}/health").status == 200, timeout=120)
        load = (
            "--random-input-len 48 --random-output-len 4 --num-prompts 4 --max-concurrency 2 --ignore-eos --tokenizer"
        )
        for route in ("--backend openai", "--backend openai-chat --use-chat-template"):
            _, raw = bench(server, f"{route} {load}", llama.tokenizer)
            assert (raw["completed"], raw["total_output_tokens"]) == (4, 16)
            assert raw["infersweep"]["tokens"]["server_prompt_mean"] == 48


def test_replies_to_random_prompts_have_their_length_unless_told(scripted, bench):
    def ends_early(body):
        return [0.05, *(answer(body) if body.get("ignore_eos") else stream(text("a", "stop"), usage(1, 16)))]

    server = scripted(ends_early)
    assert bench(server, SMALL)[1]["total_output_tokens"] == 16
    assert bench(server, f"{SMALL} --no-ignore-eos")[1]["total_output_tokens"] == 4


def test_the_result_says_its_load_and_hides_the_home_folder(paced, bench, tokenizer):
    flags = f"{SMALL} --request-rate 50 --burstiness 2 --random-prefix-len 8 --random-range-ratio 0.5 --tokenizer"
    _, raw = bench(paced(tpot_ms=1), flags, tokenizer, env={"HOME": str(Path(tokenizer).parent)}, expect=None)
    assert raw["infersweep"]["load"] == {"request_rate": 50, "burstiness": 2, "prefix_len": 8, "range_ratio": 0.5}
    assert raw["tokenizer_id"] == f"$HOME/{Path(tokenizer).name}"


def test_no_result_is_lost_to_a_failed_or_a_smaller_one(paced, scripted, bench, tmp_path):
    server = paced(tpot_ms=1)
    _, first = bench(server, SMALL)
    done, kept = bench(scripted(lambda _: plain(500, "")), SMALL, expect=1)
    assert (kept, "invalid/raw-1.json" in done.stderr) == (first, True)
    assert json.loads((tmp_path / "results/invalid/raw-1.json").read_text())["completed"] == 0
    assert bench(server, f"{SMALL} --num-prompts 2")[1]["completed"] == 2
    assert json.loads((tmp_path / "results/superseded/raw-1.json").read_text()) == first


def test_another_file_is_never_replaced(scripted, bench, tmp_path):
    write_files(tmp_path, {"results/raw.json": '{"completed": 9}'})
    server = scripted()
    done, raw = bench(server, SMALL, expect=2)
    assert (raw, server.bodies, "would be lost" in done.stderr) == ({"completed": 9}, [], True)


@pytest.mark.parametrize(
    ("url", "base_url", "sent"),
    [
        ("http://127.0.0.1:1", "", True),
        ("localhost:1", "", True),
        ("http://[::1]:1", "", True),
        ("https://gpu.example", "", True),
        ("http://gpu.example:8000", "", False),
        ("http://127.0.0.1.example", "", False),
        ("http://gpu.example:8000", "http://gpu.example:8000/v1", True),
        ("http://gpu.example:8000", "https://gpu.example:8000/v1", False),
    ],
)
def test_the_users_key_crosses_a_network_in_clear_only_to_its_own_server(monkeypatch, url, base_url, sent):
    monkeypatch.setenv("OPENAI_API_KEY", "users-key")
    monkeypatch.setenv("OPENAI_BASE_URL", base_url)
    assert (b"users-key" in Endpoint.parse(url, "/").head()) == sent
    assert b"Bearer" not in Endpoint.parse(url, "/", api_key="").beside(url).head()
