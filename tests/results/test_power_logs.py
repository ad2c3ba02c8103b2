"""Power from nvidia-smi and amd-smi logs."""

import gzip
import os
import re
import time

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from infersweep.formats import power_logs
from infersweep.formats.agg_row import power_fields
from infersweep.formats.power_logs import audit_log
from tests.support.stored_runs import measured
from tests.support.telemetry import START, nvidia_smi_csv, raw_result

CLEAN = nvidia_smi_csv()


@pytest.fixture
def audit(tmp_path, monkeypatch):
    def run(content, raw=None, gpus=2, written=None, **options):
        path = tmp_path / "gpu_metrics.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        if written:
            os.utime(path, (written, written))
        return audit_log(measured(raw or raw_result()), path, gpus, **options)

    with monkeypatch.context() as zone:
        zone.setenv("TZ", "UTC")
        time.tzset()
        yield run
    time.tzset()


def test_only_the_load_s_window_counts(audit):
    log = nvidia_smi_csv(lambda gpu, second: 700 if second >= 0 else 120, gpus=1, seconds=range(-60, 63))
    fields = power_fields(audit(log, raw_result(seconds=60), gpus=1).power)
    assert (fields["avg_power_w"], fields["total_gpu_energy_j"]) == (700, 42_000)


def test_the_edges_are_interpolated(audit):
    assert power_fields(audit(nvidia_smi_csv(lambda gpu, second: 100 + 10 * second)).power)["avg_power_w"] == 155


def amd_smi_csv():
    header = "timestamp,gpu,power_cap,vcn_activity,socket_power\n"
    stamps = [int(START) + second for second in range(-5, 13)]
    return "'CTRL' + 'C' to stop watching output:\n" + "".join(
        header
        + "".join(f'{stamp},{gpu},750,"[0, 0]",{300.25 + 100 * gpu + off}\n' for gpu in (0, 1) for off in (-9, 9))
        for stamp in stamps
    )


@pytest.mark.parametrize(
    "content",
    [
        pytest.param("\ufeff" + CLEAN.replace("\n", "\r\n"), id="byte-order mark and CRLF"),
        pytest.param(CLEAN.encode("utf-16"), id="UTF-16"),
        pytest.param(gzip.compress(CLEAN.encode()), id="gzip"),
        pytest.param("Power of node 7\n\n" + CLEAN.upper().replace("\n", "\n\n"), id="title, capitals, blank rows"),
        pytest.param(re.sub(r"\.(\d\d W)", r",\1", CLEAN.replace(", ", ";")), id="semicolons and decimal commas"),
        pytest.param(CLEAN.replace(" W,", ",").replace(", ", "\t"), id="tabs and no units"),
        pytest.param(re.sub(r"(\d+)/(\d+)/(\d+) ([\d:.]+)", r"\1-\2-\3T\4Z", CLEAN), id="ISO 8601"),
        pytest.param(CLEAN + CLEAN.splitlines()[-1][:15], id="half a last time"),
        pytest.param(CLEAN + CLEAN.splitlines()[-1][:29], id="half a last reading"),
        pytest.param(CLEAN.rstrip(), id="no last line end"),
        pytest.param(amd_smi_csv(), id="amd-smi with its preamble, repeated headers and repeated stamps"),
        pytest.param(re.sub(r"(?m)^(\d{10}),", r"\g<1>000,", amd_smi_csv()), id="milliseconds"),
    ],
)
def test_a_log_gives_the_same_energy_however_it_was_saved(audit, content):
    found = audit(content)
    assert found.reasons == ()
    assert power_fields(found.power)["total_gpu_energy_j"] == 7005


def with_cell(cell, seconds):
    return nvidia_smi_csv(lambda gpu, second: cell if gpu == 1 and second in seconds else 300)


@pytest.mark.parametrize(
    ("content", "reasons"),
    [
        ("", ["telemetry_file_empty"]),
        (b"\xff\xfa\xfb", ["telemetry_file_unreadable"]),
        ("a,power.limit\n1,2\n", ["timestamp_column_missing", "power_column_missing", "gpu_identity_column_missing"]),
        (CLEAN + "soon, 0, 1 W, 40\n", ["invalid_timestamp_sample"]),
        (with_cell("[N/A]", [4]), ["invalid_power_sample"]),
        (with_cell("[Unknown Error]", [4]), ["invalid_power_sample"]),
        (with_cell("-1.00 W", [4]), ["invalid_power_sample"]),
        (with_cell(0, range(-9, 20)), ["invalid_power_sample"]),
        (with_cell("[N/A]", [-4]), []),
        (CLEAN.replace(", 1, ", ", , "), ["gpu_identity_missing", "expected_gpu_count_mismatch"]),
        (nvidia_smi_csv(seconds=range(100, 110)), ["no_usable_power_samples"]),
        (nvidia_smi_csv(gpus=1), ["expected_gpu_count_mismatch"]),
        (nvidia_smi_csv(seconds=[4]), ["insufficient_power_samples"]),
        (nvidia_smi_csv(seconds=range(1, 13)), ["benchmark_window_not_bracketed"]),
        (nvidia_smi_csv(seconds=range(-3, 11)), ["benchmark_window_not_bracketed"]),
        (with_cell(None, [4, 5]), []),
        (with_cell(None, [4, 5, 6]), ["sampling_gap_exceeded"]),
        (with_cell("8e307", range(20)), ["non_finite_power_metric"]),
    ],
    ids=lambda value: "+".join(value) or "valid" if isinstance(value, list) else "",
)
def test_bad_telemetry_voids_power_with_its_reasons(audit, content, reasons):
    found = audit(content)
    assert list(found.reasons) == reasons
    assert ("avg_power_w" in power_fields(found.power)) == (not reasons)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"benchmark_end_time_unix": START}, "invalid_benchmark_window"),
        ({"duration": None}, "invalid_benchmark_window"),
        ({"duration": 10.6}, "benchmark_duration_mismatch"),
        ({"completed": 0}, "invalid_successful_query_count"),
        ({"total_input_tokens": True}, "invalid_input_token_count"),
        ({"total_output_tokens": 1.5}, "invalid_output_token_count"),
    ],
)
def test_a_bad_window_voids_power(audit, changes, reason):
    assert audit(CLEAN, raw_result(**changes)).reasons == (reason,)


@pytest.mark.parametrize("hours", [-7, 5.75])
def test_stamps_from_another_zone_are_corrected(audit, hours):
    found = audit(nvidia_smi_csv(zone_hours=hours))
    assert power_fields(found.power)["total_gpu_energy_j"] == 7005
    assert found.notes == {"zone_correction_s": -hours * 3600}


def test_a_long_log_from_another_zone_does_not_lend_its_boot_to_the_window(audit):
    log = nvidia_smi_csv(lambda gpu, second: 700 if second > -5 else 120, 1, range(-3700, 13), zone_hours=1)
    assert power_fields(audit(log, gpus=1, written=START + 12).power)["avg_power_w"] == 700


def test_a_log_that_ran_on_for_a_quarter_hour_is_not_shifted(audit):
    log = nvidia_smi_csv(lambda gpu, second: 700 if second < 20 else 120, 1, range(-5, 913))
    assert power_fields(audit(log, gpus=1, written=START + 912).power)["avg_power_w"] == 700


def test_an_earlier_job_s_log_is_not_taken_for_another_zone(audit):
    assert audit(nvidia_smi_csv(zone_hours=-1), written=START - 3588).reasons == ("no_usable_power_samples",)


@pytest.mark.parametrize("minutes", [15, 30, 45, 90])
def test_a_fresh_copy_of_an_earlier_point_s_log_is_no_zone_that_exists(audit, minutes):
    assert audit(nvidia_smi_csv(zone_hours=-minutes / 60)).reasons == ("no_usable_power_samples",)


def test_a_job_on_part_of_a_node_counts_its_own_gpus(audit):
    whole_node = nvidia_smi_csv(gpus=4)
    assert power_fields(audit(whole_node, own_gpus=["2", "3"]).power)["avg_power_w"] == 550.25
    assert audit(whole_node).reasons == ("expected_gpu_count_mismatch",)
    assert audit(CLEAN, own_gpus=["2", "3"]).valid  # a container numbers its GPUs afresh


def test_counter_snapshots_are_advisory(audit, tmp_path):
    def check(**snapshots):
        for edge, text in snapshots.items():
            (tmp_path / f"gpu_metrics_energy_{edge}.csv").write_text(f"gpu,total_energy_consumption\n{text}")
        found = audit(amd_smi_csv())
        assert found.valid
        return found.details["accumulator_check"]

    assert check() is None
    assert check(start="0,100\n1,100\n")["reason"] == "missing_end_snapshot"
    assert check(end="0,N/A\n")["reason"] == "unparseable_end_snapshot"
    assert check(end="0,5204.25\n1,6904.25\n")["relative_error"] == 0
    assert check(end="0,9000\n1,50\n").items() >= {"within_tolerance": False, "negative_delta_gpus": ["1"]}.items()


def test_a_fault_of_our_own_voids_power_rather_than_the_point(audit, monkeypatch):
    monkeypatch.setattr(power_logs, "read_log", lambda *_, **__: 1 / 0)
    found = audit(CLEAN)
    assert found.reasons == ("aggregation_internal_error",)
    assert found.details["internal_error"]["type"] == "ZeroDivisionError"


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, len(CLEAN)), st.integers(0, 60), st.text('0123456789 ,;.:/-+eW"\n\0', max_size=12))
@pytest.mark.slow
def test_any_damage_ends_in_a_verdict(audit, at, cut, inserted):
    assert "aggregation_internal_error" not in audit(CLEAN[:at] + inserted + CLEAN[at + cut :]).reasons
