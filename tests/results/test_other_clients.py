"""The result files of other benchmark clients, and comparing across labels."""

import gzip
import json

import pytest

from infersweep.formats.client_results import guidellm_table
from tests.support import infersweep, shared
from tests.support.rows import save

VLLM = {"model_id": "org/Toy", "completed": 40, "num_prompts": 40, "duration": 10.0, "max_concurrency": 4}
VLLM |= {"total_input_tokens": 40960, "total_output_tokens": 5120, "request_throughput": 4.0, "request_rate": "inf"}
VLLM |= {"output_throughput": 512.0, "total_token_throughput": 4608.0, "median_ttft_ms": 40.0, "median_tpot_ms": 8.0}


def shown(*paths):
    return json.loads(infersweep("show", *paths, "--format", "json").stdout)


def test_vllms_and_sglangs_files_give_the_same_figures(tmp_path):
    sglang = {key: value for key, value in VLLM.items() if key not in ("total_token_throughput", "model_id")}
    sglang |= {"input_throughput": 4096.0, "server_info": {"model_path": "org/Toy", "tp_size": 1}}
    (one,), (other,) = (shown(save(tmp_path / f"{n}.json", each)) for n, each in enumerate((VLLM, sglang)))
    assert one | {"origin": ""} == other | {"origin": ""}
    assert (one["isl"], one["osl"], one["tput_per_gpu"], one["median_tpot_ms"]) == (1024, 128, 4608, 8)


def test_a_run_in_which_requests_failed_is_not_valid(tmp_path):
    assert "invalid" in infersweep("show", save(tmp_path / "r.json", VLLM | {"completed": 20})).stdout


@pytest.mark.slow
def test_two_engines_compare_only_when_that_is_asked(tmp_path):
    before = save(tmp_path / "a.json", VLLM | {"framework": "vllm"})
    after = save(tmp_path / "b.json", VLLM | {"framework": "sglang", "total_token_throughput": 2304.0})
    assert "--across framework" in " ".join(infersweep("compare", before, after, expect=None).stdout.split())
    said = infersweep("compare", before, after, "--across", "framework", expect=None).stdout
    assert "vllm → sglang" in said and "-50.0%" in said


def test_aiperfs_inter_token_latency_is_our_tpot():
    export = json.loads((path := shared("peer-results/profile_export_aiperf.json")).read_text())
    (row,) = shown(path)
    assert row["mean_tpot_ms"] == pytest.approx(export["inter_token_latency"]["avg"])
    assert row["output_tput_per_gpu"] == pytest.approx(export["output_token_throughput"]["avg"])


@pytest.mark.slow
def test_guidellms_two_files_agree(tmp_path):
    of_json, of_csv = (shown(shared(f"peer-results/guidellm.{kind}")) for kind in ("json.gz", "csv"))
    assert len(of_json) == len(
        json.loads(gzip.decompress(shared("peer-results/guidellm.json.gz").read_bytes()))["benchmarks"]
    )
    for name in ("conc", "tput_per_gpu", "median_ttft_ms", "p90_ttft_ms", "p99_ttft_ms", "mean_tpot_ms"):
        assert [row[name] for row in of_csv] == pytest.approx([row[name] for row in of_json])
    infersweep("report", shared("peer-results/guidellm.csv"), "--out", tmp_path / "r.html")


def test_guidellms_table_may_be_spaced_recased_and_reordered():
    table = [
        ["Run Info", "Request Counts", "Token Throughput"],
        ["Run ID", "Successful", "Successful Output Tokens/Sec"],
        ["", "", "Mean"],
        ["a", "8", "12.5"],
    ]
    clean = guidellm_table("\n".join(map(",".join, table)), "g.csv")
    assert clean["benchmarks"][0]["metrics"]["output_tokens_per_second"]["successful"]["mean"] == "12.5"
    assert guidellm_table("\n \t\n".join(map(", ".join, table)), "g.csv") == clean
    assert guidellm_table("\n".join(";".join([*row[2:], *row[:2]]).upper() for row in table), "g.csv") == clean
