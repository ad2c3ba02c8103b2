"""`process-result` on our own inputs: the row, its verdict, and mistakes."""

import json

import pytest

from infersweep.core.errors import InfersweepError
from infersweep.results import process as processing
from tests.support import infersweep, write_files
from tests.support.telemetry import DISAGG_VARIABLES, VARIABLES, VERDICTS, nvidia_smi_csv, raw_result


@pytest.fixture
def process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(raw=None, variables=VARIABLES, **changed):
        (tmp_path / f"{(variables | changed)['RESULT_FILENAME']}.json").write_text(json.dumps(raw or raw_result()))
        return processing.process(variables | changed).row

    return run


def test_the_command_writes_and_prints_a_row_with_power(tmp_path):
    (tmp_path / "point.json").write_text(json.dumps(raw_result()))
    (tmp_path / "gpu_metrics.csv").write_text(nvidia_smi_csv())
    done = infersweep("process-result", "--require-power", cwd=tmp_path, env=VARIABLES | {"TZ": "UTC", "EP_SIZE": "2"})
    row = json.loads((tmp_path / "agg_point.json").read_text())
    assert json.loads(done.stdout) == row
    assert (row["num_gpus"], row["tput_per_gpu"], row["output_tput_per_gpu"]) == (2, 300, 100)
    assert (row["mean_ttft"], row["mean_intvty"], row["p99_intvty"]) == (0.1, 50, 40)
    assert (row["total_gpu_energy_j"], row["avg_power_w"], row["joules_per_output_token"]) == (7005, 350.25, 3.5025)
    assert row["infersweep"]["requests"] == {"planned": 40, "completed": 40, "failed": 0, "by_cause": {}}


@pytest.mark.parametrize(
    ("args", "variables", "exit_code"),
    [([], {"REQUIRE_POWER": "0"}, 0), ([], {"REQUIRE_POWER": "Yes"}, 1), (["--require-power"], {}, 1)],
)
def test_missing_power_fails_only_where_required_and_after_writing(tmp_path, args, variables, exit_code):
    (tmp_path / "point.json").write_text(json.dumps(raw_result()))
    done = infersweep("process-result", *args, cwd=tmp_path, env=VARIABLES | variables, expect=exit_code)
    row = json.loads((tmp_path / "agg_point.json").read_text())
    assert (row["power_metric_schema_version"], row["power_valid"], row["tput_per_gpu"]) == (2, 0, 300)
    assert "avg_power_w" not in row
    assert "telemetry_file_missing" in done.stderr
    assert json.loads((tmp_path / "power_validation_point.json").read_text())["power_valid"] is False


def test_a_run_that_lost_half_its_requests_is_marked_and_exits_1(tmp_path):
    (tmp_path / "point.json").write_text(json.dumps(raw_result(completed=20)))
    done = infersweep("process-result", cwd=tmp_path, env=VARIABLES, expect=1)
    assert "20 of 40 requests failed" in done.stderr
    assert json.loads((tmp_path / "agg_point.json").read_text())["infersweep"]["valid"] is False


@pytest.mark.parametrize(("changes", "codes"), VERDICTS)
def test_a_result_is_held_to_our_own_rules(process, changes, codes):
    verdict = process(raw_result(**changes), RANDOM_RANGE_RATIO="0.8")["infersweep"]
    assert (verdict["valid"], [reason["code"] for reason in verdict["reasons"]]) == (not codes, codes)


def test_without_the_range_ratio_only_an_empty_reply_is_short(process):
    requests = process(raw_result(output_lens=[0, 1] + [50] * 38))["infersweep"]["requests"]
    assert requests == {"planned": 40, "completed": 39, "failed": 1, "by_cause": {"short": 1}}


def test_a_result_without_counts_says_so(process):
    assert process(raw_result(completed=None))["infersweep"]["warnings"][0]["code"] == "requests_uncounted"


def test_std_intvty_is_a_spread_of_interactivity(process):
    assert process()["std_intvty"] == pytest.approx(2.5)  # TPOT of 20 ms +- 5% is 50 tokens/s +- 5%
    ours = {"format_version": 1, "valid": True, "reasons": [], "std_intvty": 2.7}
    assert process(raw_result(infersweep=ours))["std_intvty"] == 2.7
    assert process(raw_result(std_tpot_ms=0))["std_intvty"] == 0


@pytest.mark.parametrize("unobserved", [0, None, float("nan")])
def test_a_latency_that_was_not_observed_is_absent(process, unobserved):
    row = process(raw_result(mean_tpot_ms=unobserved, std_tpot_ms=unobserved, p99_tpot_ms=unobserved))
    assert [name for name in row if "tpot" in name or "intvty" in name] == []
    assert row["mean_ttft"] == 0.1


def test_disaggregated_rows_divide_by_role(process):
    row = process(variables=DISAGG_VARIABLES)
    assert (row["tput_per_gpu"], row["output_tput_per_gpu"], row["input_tput_per_gpu"]) == (200, 100, 400)
    assert row["num_gpus"] == 3
    assert "tp" not in row


def test_aggregated_rows_have_no_decode_sizes(process):
    row = process(variables=DISAGG_VARIABLES, DECODE_GPUS="0", DECODE_NUM_WORKERS="0", DECODE_PP_SIZE="2")
    assert (row["decode_tp"], row["decode_ep"], row["decode_pp"], row["output_tput_per_gpu"]) == (0, 0, 1, 200)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"RESULT_FILENAME": "point"}, "not set: DISAGG, TP, EP_SIZE, DP_ATTENTION, IMAGE"),
        (VARIABLES | {"TP": "two", "PP_SIZE": "0"}, '(?s)TP is "two".*PP_SIZE is "0"'),
        (VARIABLES | {"DP_ATTENTION": "1"}, "must be true or false"),
        (VARIABLES | {"DISAGG": "True"}, "DISAGG is true on a single node"),
        (VARIABLES | {"ROUTER_METADATA": '{"name": "r"}'}, "ROUTER_METADATA"),
        (VARIABLES | {"RESULT_FILENAME": "../point"}, "must name a file of the working directory"),
        (DISAGG_VARIABLES | {"PREFILL_HARDWARE": "b200"}, "or neither"),
        (DISAGG_VARIABLES | {"PREFILL_GPUS": "0"}, "PREFILL_GPUS"),
    ],
)
def test_bad_variables_are_all_named(tmp_path, monkeypatch, variables, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InfersweepError, match=message):
        processing.process(variables)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("raw", [[1], {"model_id": "m"}, raw_result(max_concurrency="4"), raw_result(model_id=None)])
def test_an_unusable_raw_result_gives_an_audit_and_no_row(process, tmp_path, raw):
    with pytest.raises(InfersweepError, match=r"point\.json: is not a"):
        process(raw)
    assert json.loads((tmp_path / "power_validation_point.json").read_text())["reasons"] == ["invalid_benchmark_result"]
    assert not (tmp_path / "agg_point.json").exists()


def test_an_unwritable_row_is_in_the_audit(process, tmp_path):
    (tmp_path / "agg_point.json").mkdir()
    with pytest.raises(InfersweepError, match="cannot be written"):
        process()
    assert "aggregate_result_unwritable" in (tmp_path / "power_validation_point.json").read_text()


def test_a_name_near_the_file_system_s_limit_still_gets_its_files(process, tmp_path):
    process(RESULT_FILENAME="x" * 245)
    assert sorted(path.name[:3] for path in tmp_path.iterdir()) == ["agg", "pow", "xxx"]


@pytest.mark.parametrize(("seconds", "reasons"), [(0.21, ["window_too_short"]), (6, [])])
def test_too_short_a_window_voids_power_and_nothing_else(tmp_path, seconds, reasons):
    write_files(tmp_path, {"point.json": json.dumps(raw_result(seconds=seconds)), "gpu_metrics.csv": nvidia_smi_csv()})
    row = json.loads(infersweep("process-result", cwd=tmp_path, env=VARIABLES | {"TZ": "UTC"}).stdout)
    assert (row["infersweep"]["valid"], row["power_valid"], "avg_power_w" in row) == (True, not reasons, not reasons)
    assert json.loads((tmp_path / "power_validation_point.json").read_text())["reasons"] == reasons


@pytest.mark.parametrize("name", ["agg_point.json", "power_validation_point.json"])
@pytest.mark.parametrize("content", ['[{"hw": "h100"}]', "my notes", '{"hw": "h100", "power_valid": 1}'])
def test_another_s_file_is_never_replaced(process, tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(InfersweepError, match=f"{name} is not a .* would be lost"):
        process()
    assert (tmp_path / name).read_text() == content


@pytest.mark.slow
def test_a_row_and_its_power_give_way_only_to_valid_ones(tmp_path):
    def process(raw, expect):
        (tmp_path / "point.json").write_text(json.dumps(raw))
        said = infersweep("process-result", cwd=tmp_path, env=VARIABLES | {"TZ": "UTC"}, expect=expect).stderr
        return said, [(tmp_path / f"{kind}_point.json").read_text() for kind in ("agg", "power_validation")]

    (tmp_path / "gpu_metrics.csv").write_text(nvidia_smi_csv())
    _, first = process(raw_result(), 0)
    for worse, cause in (
        (raw_result(completed=2), "38 of 40"),
        (raw_result(start=5), "no_usable_power"),
        ([], "is not a"),
    ):
        said, files = process(worse, 1)
        assert cause in said and files == first
    assert process(raw_result(seconds=8), 0)[1] != first
