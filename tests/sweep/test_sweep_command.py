"""`sweep` and `capacity`, which need no config, and `run --frontier-only`."""

import json
import shlex

import pytest

from tests.support import ENDLESS_GRAMMAR, infersweep, write_files
from tests.support.queue_server import ENGINE, queue_server
from tests.support.sweeps import dump, results_of, rows_of, run_toy, toy_config, toy_repository
from tests.support.traffic import AZURE, sharegpt

pytestmark = pytest.mark.slow
TOY = ("--model", "example/Toy", "--prompt-format", "ids", "--out", "out")
BRIEF = ("--isl", 32, "--osl", 16, "--max-error-pct", 20)


@pytest.fixture
def folder(tmp_path):
    """Its only engine serves four requests at a time."""
    return write_files(tmp_path, {"engines/queue.yaml": dump(ENGINE)})


def boots(folder):
    return len(list(folder.glob("out/jobs/**/server.log")))


@pytest.mark.parametrize("conversations", [False, True])
def test_a_curve_and_a_report_from_the_real_llama_cpp_in_an_empty_folder(tmp_path, llama, conversations):
    (empty := tmp_path / "empty").mkdir()
    (chats := tmp_path / "chats.json").write_text(sharegpt(20))
    traffic = (
        ("--dataset-path", chats, "--osl", 8) if conversations else ("--isl", 32, "--osl", 12, "--prompt-format", "ids")
    )
    flags = ("--model", llama.gguf, "--conc", 1, 2, "--max-error-pct", 30, "--out", "out", *traffic)
    done = infersweep("sweep", *flags, "--", "--threads", 1, "--grammar", ENDLESS_GRAMMAR, cwd=empty)
    rows = rows_of(empty / "out")
    assert [(row["framework"], row["conc"], row["infersweep"]["load"]["method"]) for row in rows] == [
        ("llamacpp", n, "steady") for n in (1, 2)
    ]
    assert all(row["tput_per_gpu"] > 0 and row["p99_ttft"] > 0 for row in rows) and boots(empty) == 1
    assert ("chats" in done.stdout) == conversations and "GPU time: " in done.stderr
    assert (empty / "out/report.html").exists()
    assert not [path for path in empty.rglob("*") if path.is_file() and b"private question" in path.read_bytes()]


def test_the_load_doubles_on_one_boot_until_throughput_stops_growing_and_resumes(folder):
    flags = ("sweep", *TOY, *BRIEF, "--", "--slots", 2, "--tpot-ms", 10)
    infersweep(*flags, cwd=folder)
    concs = [row["conc"] for row in rows_of(folder / "out")]
    assert concs[:3] == [1, 2, 4] and len(concs) <= 5 and boots(folder) == 1
    again = infersweep(flags[0], "--resume", *flags[1:], cwd=folder).stderr
    assert again.count("already measured") == len(concs) and boots(folder) == 1


def test_each_varied_value_has_its_curve_and_the_saved_config_repeats_them(folder):
    done = infersweep("sweep", *TOY, *BRIEF, "--conc", 2, "--vary", "--tpot-ms=4,20", "--save-config", cwd=folder)
    rows = rows_of(folder / "out")
    assert [row["infersweep"]["varied"] for row in rows] == ["--tpot-ms 4", "--tpot-ms 20"]
    assert "--tpot-ms 20, against --tpot-ms 4" in done.stdout and "worse" in done.stdout
    again = shlex.split(done.stderr.partition("To repeat it there: infersweep")[2].splitlines()[0])
    infersweep("check", cwd=folder)
    infersweep(*again, "--out", "again", cwd=folder)
    assert [row["infersweep"]["fingerprint"] for row in rows_of(folder / "again")] == [
        row["infersweep"]["fingerprint"] for row in rows
    ]
    assert "exists already" in infersweep("sweep", *TOY, "--save-config", cwd=folder, expect=1).stderr


def test_a_varied_flag_in_capitals_is_no_variable(folder):
    shown = infersweep("sweep", *TOY, "--vary", "-O=1,3", "--vary", "MODE=a,b", "--dry-run", cwd=folder).stdout
    assert shown.count("-O 3") == shown.count("MODE=b") == 2 and "-O=" not in shown


def test_images_are_not_varied_where_none_would_run(folder):
    flags = ("sweep", *TOY, "--vary", "image=lab/vllm:1,lab/vllm:2", "--dry-run")
    assert "as --image too" in infersweep(*flags, cwd=folder, expect=2).stderr
    assert "# image lab/vllm:2" in infersweep(*flags, "--image", "lab/vllm:1", cwd=folder).stdout


def test_the_rates_of_an_open_loop_share_a_curve(folder):
    done = infersweep("sweep", *TOY, *BRIEF, "--request-rate", 20, 30, "--duration", 2, cwd=folder)
    assert done.stdout.count("tok/s/user") == 1 and "request rate" in done.stdout
    assert [
        row["request_throughput"]
        for row in json.loads(infersweep("show", "out", "--format", "json", cwd=folder).stdout)
    ] == pytest.approx([20, 30])


def test_a_trace_is_replayed_and_its_content_is_in_the_fingerprint(folder):
    (trace := folder / "day.csv").write_text(AZURE)
    flags = ("sweep", *TOY, "--dataset-path", "day.csv", "--time-scale", 20)
    infersweep(*flags, "--save-config", cwd=folder)
    (row,) = rows_of(folder / "out")
    assert row["infersweep"]["requests"]["completed"] == 3 and "day" in row["infersweep"]["workload"]
    infersweep("check", cwd=folder)
    trace.write_text(AZURE.replace(",600", ",601"))
    assert "is measured again" in infersweep(*flags, "--resume", cwd=folder).stderr
    trace.write_text(AZURE.replace(",600", ",x"))
    assert "day.csv:3" in infersweep("check", cwd=folder, expect=1).stderr


def test_a_data_set_too_long_for_the_context_costs_no_boot(folder):
    (folder / "day.csv").write_text(AZURE)
    said = infersweep("sweep", *TOY, "--dataset-path", "day.csv", "--max-model-len", 1050, cwd=folder, expect=1).stderr
    assert "day.csv:2: needs a context of 1,105" in said and not (folder / "out").exists()


def test_a_capacity_is_below_what_the_server_can_finish_and_gives_whole_replicas(folder):
    flags = ("--slo", "p90_ttft_ms=2000", "--duration", 2, "--max-error-pct", 30, "--max-minutes", 0.3, "--json")
    more = ("--isl", 8, "--osl", 10, "--range-ratio", 1, "--target-rps", 100, "--gpus", 2, "--price", 3)
    with queue_server(slots=4, tpot_ms=10) as url:
        found = json.loads(infersweep("capacity", *TOY, *flags, *more, "--endpoint", url, cwd=folder).stdout)
    rate = found["max_request_rate"]
    assert 0 < rate <= 4 / 0.1 and found["gpus_needed"] == 2 * -(-100 // rate)
    assert found["cost_per_hour"] == 3 * found["gpus_needed"]
    assert "Capacity of" in (folder / "out/report.html").read_text()


def test_where_no_rate_passes_it_says_so_and_fails(folder):
    flags = ("--slo", "p90_ttft_ms=1", "--isl", 8, "--osl", 4, "--duration", 1)
    assert "No request rate passes" in infersweep("capacity", *TOY, *flags, cwd=folder, expect=1).stdout
    assert boots(folder) == 1


def test_rungs_past_saturation_are_skipped_and_are_not_missing(tmp_path):
    engine = ENGINE | {"flags": ENGINE["flags"] | {"--slots": 1, "--tpot-ms": 10}}
    recipe = {"load": {"range-ratio": 1}}
    root = toy_repository(
        tmp_path, "", {"toy": toy_config((1, 2, 4, 8, 16), osl=8)}, [recipe], {"engines/paced.yaml": dump(engine)}
    )
    done = run_toy(root, "--frontier-only", "--no-evals")
    assert results_of(root / "out")[-1]["reasons"][0]["code"] == "skipped" and len(rows_of(root / "out")) < 5
    shown = infersweep("show", "out", cwd=root).stdout
    assert "skipped point" in shown and "missing" not in shown + done.stdout
    infersweep("collect", "out", "--out", "collected", cwd=root)
    run_toy(root, "--resume", "--no-evals")
    assert len(rows_of(root / "out")) == 5
