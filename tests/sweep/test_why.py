"""Timelines, the diagnosis and profiles."""

import json
import re
import subprocess

import pytest

from infersweep.core.timeline import Timeline
from infersweep.engines.reading import builtin_engine
from infersweep.loadgen.collector import _by_rank
from infersweep.results.diagnosis import Evidence, diagnose
from tests.support import ENDLESS_GRAMMAR, INFERSWEEP, eventually, infersweep, shared, write_files
from tests.support.gpus import FakeGpus
from tests.support.queue_server import ENGINE, logged, queue_server
from tests.support.sweeps import dump, results_of, rows_of

TOY = ("--model", "example/Toy", "--prompt-format", "ids", "--isl", 32, "--osl", 20, "--out", "out")
FOR_A_WHILE = ("--duration", 4, "--max-error-pct", 0)


@pytest.fixture
def folder(tmp_path):
    return write_files(tmp_path, {"engines/queue.yaml": dump(ENGINE)})


def codes(folder):
    return [[each["code"] for each in row["infersweep"]["diagnosis"]] for row in rows_of(folder / "out")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("server", "found"),
    [
        ("--slots 4", ["queueing"]),
        ("--slots 4 --kv-share 0.245", ["kv_pressure"]),
        ("--slots 64 --front-end-ms 50", ["frontend_bound"]),
        ("--slots 64", []),
    ],
)
def test_each_server_gets_its_finding_and_no_other(folder, server, found):
    done = infersweep("sweep", *TOY, *FOR_A_WHILE, "--conc", 16, "--", "--tpot-ms", 10, *server.split(), cwd=folder)
    assert codes(folder) == [found]
    said = infersweep("show", "out/agg_bmk.json", "--why", cwd=folder).stdout
    assert (found or ["nothing stands out"])[0] in said and ("Why " in done.stdout) == bool(found)
    series = results_of(folder / "out")[0]["timeline"]["series"]
    assert {"running", "waiting", "kv_usage", "cpu_cores", "tokens_per_s"} <= series.keys()
    assert max(series["in_flight"]) <= 16 and len(series["in_flight"]) <= 60


@pytest.mark.slow
def test_the_real_llama_cpp_with_too_few_slots_queues(tmp_path, llama):
    flags = ("--model", llama.gguf, "--prompt-format", "ids", "--isl", 16, "--osl", 12, "--conc", 1, 4, "--out", "out")
    server = ("--parallel", 1, "--threads", 1, "--grammar", ENDLESS_GRAMMAR)
    done = infersweep("sweep", *flags, "--method", "classic", "--duration", 6, "--", *server, cwd=tmp_path)
    assert codes(tmp_path) == [[], ["queueing"]] and "a higher --parallel" in done.stdout


@pytest.mark.slow
def test_a_gpu_that_heat_slows_is_named_and_a_known_model_gets_its_roofline(folder):
    gpus = FakeGpus(folder)
    gpus.change(0, util=99, clock_mhz=1100, throttle_bits=0x20)
    flags = ("--model", "deepseek-ai/DeepSeek-R1-0528", *TOY[2:], "--conc", 2, "--tp", 1, "--precision", "fp8")
    infersweep("sweep", *flags, *FOR_A_WHILE, "--", "--tpot-ms", 40, cwd=folder, env=gpus.env)
    (row,) = rows_of(folder / "out")
    assert codes(folder) == [["throttled", "decode_bound"]]
    assert "1,100 of 1,980 MHz, held back by heat" in row["infersweep"]["diagnosis"][0]["evidence"]
    # A step reads some 55 GB of weights at 3.35 TB/s, and takes 40 ms.
    assert 0.25 < row["infersweep"]["metrics"]["roofline_share"] < 0.55


@pytest.mark.slow
@pytest.mark.parametrize("command", ["sweep", "bench"])
def test_another_client_of_an_endpoint_voids_the_point(tmp_path, command):
    with queue_server(slots=64, tpot_ms=10, log=(log := tmp_path / "log")) as url:
        bench = [
            "bench",
            "--base-url",
            url,
            "--prompt-format",
            "ids",
            "--random-input-len",
            "8",
            "--random-output-len",
            "20",
        ]
        with subprocess.Popen(
            [*INFERSWEEP, *bench, "--max-concurrency", "8", "--duration", "60"], stderr=subprocess.DEVNULL
        ) as other:
            try:
                eventually(log.exists)
                own = ("sweep", *TOY, *FOR_A_WHILE, "--conc", 2, "--endpoint", url)
                own = own if command == "sweep" else (*bench, "--max-concurrency", 2, "--duration", 2)
                assert "foreign_traffic" in infersweep(*own, cwd=tmp_path, expect=1).stderr
            finally:
                other.terminate()


@pytest.mark.slow
def test_profiles_come_after_every_measurement_and_list_their_kernels(folder):
    flags = ("--conc", 1, 2, "--method", "classic", "--profile", "--", "--log", folder / "log")
    done = infersweep("sweep", *TOY, *flags, cwd=folder)
    assert [each["profiled"] for each in logged(folder / "log")].index(True) > 12 + 24
    assert len(re.findall(r"70\.0% +nvjet_gemm", done.stderr)) == 2
    kept = sorted(folder.glob("out/jobs/*/profile_*"))
    assert [len(list(each.glob("*.trace.json"))) for each in kept] == [1, 1]
    assert json.loads((kept[0] / "kernels.json").read_text())["kernels"] == {"nvjet_gemm": 0.7, "flash_fwd_kernel": 0.3}


@pytest.mark.slow
def test_an_engine_without_a_profiler_is_refused_before_any_boot(folder):
    write_files(folder, {"engines/queue.yaml": dump(ENGINE | {"tuning": {}})})
    assert "queue cannot be profiled" in infersweep("sweep", *TOY, "--profile", cwd=folder, expect=1).stderr


DECODING = {"mean_ttft": 0.1, "mean_e2el": 2, "mean_tpot": 0.02, "median_itl": 0.019}
HEALTHY = {"in_flight": 32, "running": 31, "waiting": 0, "tokens_per_s": 900, "engine_tokens_per_s": 900}


@pytest.mark.parametrize(
    ("series", "more", "found"),
    [
        ({}, {}, []),
        ({"gpu_util": 0.99}, {}, ["decode_bound"]),
        ({"gpu_util": 0.99}, {"metrics": DECODING | {"median_itl": 0.007}}, ["prefill_bound"]),
        ({"gpu_util": 0.99, "running": 10, "waiting": 22}, {}, ["queueing"]),
        ({"running": 10, "waiting": 22}, {"steps": 2}, []),
        ({"preemptions": 1}, {}, ["kv_pressure"]),
        ({}, {"logged_preemptions": 9}, ["kv_pressure"]),
        ({"running": 8, "engine_tokens_per_s": 225}, {}, []),  # one of four replicas
        ({"running": 8}, {"disaggregated": True}, []),
        ({"clock_mhz": 1850, "throttled": 1}, {}, []),
        ({"acceptance_length": 1.1}, {}, ["low_acceptance"]),
        ({"acceptance_length": 2.6}, {}, []),
        ({"kv_transfer_ms": 60}, {}, ["kv_transfer"]),
        ({}, {"ranks": (25, 6)}, ["rank_imbalance"]),
        ({}, {"ranks": (17, 14)}, []),
    ],
)
def test_a_finding_needs_its_evidence(series, more, found):
    more = dict(more)
    steps, ranks = more.pop("steps", 10), more.pop("ranks", ())
    timeline = Timeline(1, {name: [value] * steps for name, value in (HEALTHY | series).items()}, ranks, (), 1980)
    assert [
        each.code for each in diagnose(Evidence(timeline, **{"metrics": DECODING, "requests": 100} | more), {})
    ] == found


def test_tensor_parallel_ranks_count_once_and_data_parallel_ones_each():
    page = "".join(f'n{{tp_rank="{tp}",dp_rank="{tp // 2}"}} {3 + tp // 2}\n' for tp in range(4))
    page += 'tokens{is_streaming="true"} 5\ntokens{is_streaming="false"} 1\n'
    assert _by_rank(page, {"n", "tokens"}) == {"n": {"0": 3, "1": 4}, "tokens": {"": 6}}


@pytest.mark.parametrize(
    ("engine", "page"), [("vllm", "vllm-metrics-excerpt.txt"), ("llamacpp", "llamacpp-metrics.http")]
)
def test_the_names_of_metrics_are_those_of_a_real_page(engine, page):
    names = {
        name for name in builtin_engine(engine).tuning["metrics"].values() if not re.search("spec_decode|nixl", name)
    }
    assert _by_rank(shared(f"streams/{page}").read_text(), names).keys() == names
