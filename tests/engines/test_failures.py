"""A failure names its cause: the first real error of the whole log."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infersweep.core.repository import Repository
from infersweep.engines.catalog import Catalog
from infersweep.engines.failures import find_cause
from tests.support import infersweep
from tests.support.sweeps import dump, paced_engine, results_of, run_toy, toy_config, toy_repository

REAL = Path(__file__).with_name("vllm-h200")
CATALOG = Catalog.load(Repository(REAL))
NOISE = "".join(f'  File "engine.py", line {n}, in run\n    step()\n' for n in range(300))
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"


def found_in(tmp_path, text, engine="vllm"):
    (log := tmp_path / "server.log").write_bytes(text if isinstance(text, bytes) else text.encode())
    return find_cause(CATALOG.causes(engine), {log: 0})


def reasons_of(root):
    return [result["reasons"] for result in results_of(root / "out")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cause", "line", "advice"),
    [
        ("unknown_flag", "unrecognized arguments: --max-num-sequences 8", "infersweep check"),
        ("gpu_out_of_memory", "Tried to allocate 128.00 MiB", "--gpu-memory-utilization"),
        ("context_too_long", "max_model_len (100000)", "max_model_len"),
        ("model_missing", "LocalEntryNotFoundError", "HF_TOKEN"),
        ("worker_died", "EngineDeadError", "dmesg"),
    ],
)
def test_what_real_vllm_wrote_gives_its_cause_however_much_follows(tmp_path, cause, line, advice):
    engine = {"extends": "vllm", "command": ["sh", "-c", 'cat "$0" noise; exit 1', str(REAL / f"logs/{cause}.txt")]}
    files = {"engines/paced.yaml": dump(engine | {"version-command": ["true"]}), "noise": NOISE}
    root = toy_repository(tmp_path, "unused", {"toy": toy_config([1])}, files=files)
    said = run_toy(root, expect=1).stderr
    ((reason,),) = reasons_of(root)
    assert (reason["code"], reason["cause"]) == ("engine_exited", cause)
    assert line in reason["log_line"] and advice in reason["advice"]
    assert reason["log_line"] in said and reason["advice"] in said
    log, number = said.partition("\n  at ")[2].partition("\n")[0].rsplit(":", 1)
    assert line in Path(log).read_text().splitlines()[int(number) - 1]


def test_a_healthy_boot_of_real_vllm_shows_no_cause(tmp_path):
    assert found_in(tmp_path, (REAL / "logs/healthy.txt").read_text()) is None


@pytest.mark.slow
def test_the_real_ladder_is_valid_and_gives_the_rows_that_it_published(tmp_path):
    infersweep("collect", shutil.copytree(REAL / "run", tmp_path / "run"), "--out", tmp_path / "again")
    again, published = (json.loads((tmp_path / name / "agg_bmk.json").read_text()) for name in ("again", "run"))
    figures = [
        [(row["conc"], row["tput_per_gpu"], row["joules_per_output_token"]) for row in rows]
        for rows in (again, published)
    ]
    assert figures[0] == figures[1] and len(again) == 6
    assert all(row["infersweep"]["valid"] and row["power_valid"] for row in again)


@pytest.mark.parametrize(
    ("engine", "line", "cause"),
    [
        ("vllm", "ValueError: No available memory for the cache blocks. Try increasing", "gpu_out_of_memory"),
        (
            "vllm",
            "ValueError: Free memory on device cuda:0 (3/80 GiB) on startup is less than desired",
            "gpu_out_of_memory",
        ),
        (
            "vllm",
            "ValueError: (9 GiB KV cache is needed, which is larger than the available KV cache",
            "context_too_long",
        ),
        ("vllm", "vllm serve: error: argument --block-size: invalid int value: 'x'", "unknown_flag"),
        ("vllm", "OSError: You are trying to access a gated repo.", "model_gated"),
        ("vllm", "OSError: [Errno 98] Address already in use", "port_in_use"),
        ("vllm", "OSError: [Errno 28] No space left on device: '/models/blob'", "disk_full"),
        ("vllm", "OSError: [Errno 28] No space left on device: '/dev/shm/vllm_offload_1.mmap'", "shared_memory_full"),
        ("vllm", "RuntimeError: NCCL error: unhandled system error", "nccl_error"),
        (
            "vllm",
            "ERROR 01-01 [executor.py:1] Worker proc VllmWorker-1 died unexpectedly (exit code: -9)",
            "worker_died",
        ),
        ("vllm", "Loading: 10%\rLoading: 20%" + OOM, "gpu_out_of_memory"),
        ("sglang", "ValueError: Not enough host memory available. Requesting 299 GB", "host_out_of_memory"),
        (
            "sglang",
            "RuntimeError: Not enough memory. Please try to increase --mem-fraction-static.",
            "gpu_out_of_memory",
        ),
        ("sglang", "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0", "host_out_of_memory"),
        (
            "sglang",
            "/usr/bin/python3: Error while finding module specification for 'sglang_router.x'",
            "program_missing",
        ),
        (
            "sglang",
            "ValueError: Warning: context_length (9) is greater than the derived context_length",
            "context_too_long",
        ),
        ("sglang", "ValueError: dist_init_port at 30233 is not available in 30 seconds", "port_in_use"),
        ("sglang", "[2026-01-01 TP0] Scheduler watchdog timeout (self.watchdog_timeout=300)", "worker_died"),
        ("sglang", "RuntimeError: cudaHostRegister failed (rc=2, out of memory)", "host_out_of_memory"),
        ("sglang", "Exception: Capture cuda graph failed: no kernel image", "engine_error"),
        ("trt", "Error: No such option: --tp-size", "unknown_flag"),
        ("trt", "bash: line 1: exec: mpirun: not found", "program_missing"),
        ("atom", "torch.OutOfMemoryError: HIP out of memory.", "gpu_out_of_memory"),
        ("a-site-s-own", "\x1b[31mKeyError: 'weights'\x1b[0m", "engine_error"),
    ],
)
def test_each_kind_of_failure_is_told_apart(tmp_path, engine, line, cause):
    found = found_in(tmp_path, f"INFO starting\n{line}\n{NOISE}RuntimeError: the engine stopped\n", engine)
    assert (found.cause.code, found.number) == (cause, 2)


@pytest.mark.parametrize(
    "earlier",
    [
        "WARNING 01-01 [autotuner.py:1] CUDA out of memory, skipping this tactic",
        "INFO 01-01 [utils.py:1] Address already in use, trying the next port",
        'ERROR [core.py:1]   File "a.py", line 1, in f\nERROR [core.py:1]     except torch.OutOfMemoryError:',
        "ERROR 01-01 [executor.py:1] Worker proc VllmWorker-1 died unexpectedly",
        "[TRT-LLM] [W] [Autotuner] CUDA out of memory",
        "[W801 10:00:00 socket.cpp:1] Address already in use",
        "host:1:1 [0] NCCL WARN Call to ibv_reg_mr failed with error Cannot allocate memory",
        "warning: failed to mlock a buffer: Cannot allocate memory",
        "ValueError: a plug-in could not be loaded",
    ],
)
def test_warnings_source_lines_and_symptoms_give_way_to_the_real_error(tmp_path, earlier):
    found = found_in(tmp_path, f"{earlier}\nOSError: [Errno 28] No space left on device\nRuntimeError: NCCL error: x\n")
    assert found.cause.code == "disk_full"


@given(st.binary(max_size=300))
def test_no_bytes_after_an_error_hide_it(tmp_path_factory, noise):
    assert found_in(tmp_path_factory.getbasetemp(), OOM.encode() + b"\n" + noise).line == OOM


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "cause"),
    [({"flags": {"--no-such-flag": True}}, "unknown_flag"), ({"vars": {"weights": "/no/such.gguf"}}, "model_missing")],
)
def test_the_real_llama_cpp(tmp_path, llama, recipe, cause):
    recipes = [{"vars": {"weights": str(llama.gguf)}}, recipe]
    run_toy(toy_repository(tmp_path, "unused", {"toy": toy_config([1], framework="llamacpp")}, recipes), expect=1)
    assert reasons_of(tmp_path)[0][0]["cause"] == cause


# A front end that outlives its worker: healthy, but every request fails. It says so once, and much else afterwards.
ORPHANED = """
import http.server, sys
class Handler(http.server.BaseHTTPRequestHandler):
    said = False
    def do_GET(self):
        self.send_response(200); self.end_headers()
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        if not Handler.said:
            Handler.said = print(sys.argv[2] + "\\nnoise" * 500, flush=True) or True
        self.send_error(500)
print("RuntimeError: an optional kernel is absent", flush=True)
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "first", "boots"),
    [
        ("ERROR Worker proc VllmWorker-0 died unexpectedly", "server_died", 2),
        (f"{OOM}\nERROR Worker proc VllmWorker-0 died unexpectedly", "server_died", 2),
        ("ValueError: bad prompt", "requests_failed", 1),
    ],
)
def test_a_dead_worker_behind_a_living_front_end_is_named_and_booted_anew(tmp_path, line, first, boots):
    engine = {"command": [sys.executable, "-c", ORPHANED, "{{ port }}", line]}
    root = toy_repository(tmp_path, "unused", {"toy": toy_config([1, 2])}, files={"engines/paced.yaml": dump(engine)})
    run_toy(root, expect=1)
    assert [reasons[0]["code"] for reasons in reasons_of(root)] == [first] * 2
    assert reasons_of(root)[0][0].get("log_line") == (line.partition("\n")[0] if boots == 2 else None)
    assert len(list(root.glob("out/jobs/**/server.log"))) == boots


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "code", "cause"),
    [
        ("echo licence $HF_TOKEN has expired; exit 1", "engine_exited", "no_licence"),
        ("kill -9 $$", "engine_exited", "killed"),
        ("echo 'RuntimeError: NCCL error: remote'; sleep 200", "boot_timeout", "nccl_error"),
        ("echo goodbye; exit 1", "engine_exited", None),
    ],
)
def test_an_engine_s_own_patterns_a_silent_kill_and_a_hang(tmp_path, script, code, cause):
    own = {"no_licence": {"patterns": ["licence .* has expired"], "advice": "renew it"}}
    engine = {"command": ["sh", "-c", script], "failures": own, "boot-timeout-s": 5 if code == "boot_timeout" else 99}
    root = toy_repository(tmp_path, "unused", {"toy": toy_config([1])}, files={"engines/paced.yaml": dump(engine)})
    run_toy(root, env={"HF_TOKEN": "hf_abcdef123"}, expect=1)
    ((reason,),) = reasons_of(root)
    assert (reason["code"], reason.get("cause")) == (code, cause)
    assert "hf_abcdef123" not in json.dumps(reason)


def test_a_bad_pattern_is_a_fault_of_its_file(tmp_path):
    engine = paced_engine("unused") | {"failures": {"x": {"patterns": ["("]}}, "releases": {"images": ["v1"]}}
    said = infersweep(
        "check", toy_repository(tmp_path, "unused", files={"engines/paced.yaml": dump(engine)}), expect=1
    ).stderr
    assert "is not a regular expression" in said and "has no group" in said
