"""Power from srt-slurm's dcgm-power package."""

import json
import shutil

import pytest

from infersweep.core.point import MultiNode, Parallelism, Role
from infersweep.formats.agg_row import power_fields
from infersweep.formats.dcgm.audit import audit_package
from tests.support.stored_runs import measured
from tests.support.telemetry import PIN, write_package


def workers(prefill, decode=0):
    return MultiNode(Role(Parallelism(), prefill), Role(Parallelism(), decode))


ONE_AND_TWO = workers(1, 2)


def audit(logs, raw, gpus=ONE_AND_TWO, pin=PIN):
    return audit_package(measured(raw), logs / "power", logs, gpus, pin)


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_energy_by_role(tmp_path):
    assert power_fields(audit(tmp_path, write_package(tmp_path)[4]).power) == {
        "power_metric_schema_version": 2,
        "power_valid": 1,
        "avg_power_w": 200,
        "avg_total_gpu_power_w": 600,
        "total_gpu_energy_j": 6000,
        "joules_per_successful_query": 150,
        "joules_per_input_token": 1.5,
        "joules_per_output_token": 3,
        "joules_per_total_token": 1,
        "prefill_gpu_energy_j": 1000,
        "prefill_avg_power_w": 100,
        "prefill_joules_per_input_token": 0.25,
        "decode_gpu_energy_j": 5000,
        "decode_avg_power_w": 250,
        "decode_joules_per_output_token": 2.5,
    }


def test_one_bad_window_does_not_void_the_other(tmp_path):
    raws = write_package(tmp_path, silent=range(3, 8))
    assert audit(tmp_path, raws[4]).explanation == "package_recompute_invalid: sample_gap_exceeded (sa-bench at 4)"
    assert power_fields(audit(tmp_path, raws[8]).power)["total_gpu_energy_j"] == 6000


def test_aggregated_workers_have_energy_and_no_role_fields(tmp_path):
    raw = write_package(tmp_path, roles=["agg", "agg"])[4]
    fields = power_fields(audit(tmp_path, raw, workers(2)).power)
    assert fields["total_gpu_energy_j"] == 3000
    assert "prefill_gpu_energy_j" not in fields
    assert audit(tmp_path, raw, workers(1, 1)).reasons == ("topology_env_mismatch",)


def test_the_pin_and_the_result_must_match(tmp_path):
    raw = write_package(tmp_path)[4]
    assert audit(tmp_path, raw, pin="").reasons == ("producer_pin_missing",)
    assert audit(tmp_path, raw, pin="b" * 40).reasons == ("producer_commit_mismatch",)
    assert audit(tmp_path, raw, workers(2, 1)).reasons == ("topology_env_mismatch",)
    assert audit(tmp_path, raw | {"max_concurrency": 5}).reasons == ("window_for_result_missing",)
    assert audit(tmp_path, raw | {"total_output_tokens": 9}).reasons == ("result_content_mismatch",)


def test_a_package_that_is_not_there(tmp_path):
    raw, manifest = write_package(tmp_path)[4], tmp_path / "power" / "manifest.json"
    manifest.write_text("[]")
    assert audit(tmp_path, raw).reasons == ("manifest_malformed",)
    manifest.unlink()
    assert audit(tmp_path, raw).reasons == ("manifest_missing",)
    shutil.rmtree(manifest.parent)
    assert audit(tmp_path, raw).reasons == ("power_artifacts_missing",)


@pytest.mark.parametrize(
    ("groups", "valid"), [((0, 1, 1), True), ((0, 0, 0), False), ((0, 1, 2), False), ((None, 1, 1), False)]
)
def test_het_groups_follow_roles(tmp_path, groups, valid):
    raw, manifest = write_package(tmp_path)[4], tmp_path / "power" / "manifest.json"
    devices = json.loads(manifest.read_text())["expected_devices"]
    for device, group in zip(devices, groups, strict=True):
        device["assignments"][0]["het_group"] = group
    edit(manifest, expected_devices=devices)
    assert audit(tmp_path, raw).reasons == (() if valid else ("topology_env_mismatch",))


MANIFEST, WINDOW = "power/manifest.json", "power/windows/results_4.json"


@pytest.mark.parametrize(
    ("file", "changes", "seen"),
    [
        (MANIFEST, {"unit": "mW"}, "unit is 'mW'"),
        (MANIFEST, {"sample_interval_seconds": 0}, "sample_interval_seconds"),
        (MANIFEST, {"reason_codes": ["exporter_launch_failed"]}, "exporter_launch_failed"),
        (MANIFEST, {"expected_devices": [{"hostname": 3}]}, "expected_devices"),
        (MANIFEST, {"sample_row_count": 1}, "sample_row_count"),
        (MANIFEST, {"scrape_count": 35}, "scrape_count"),
        (MANIFEST, {"observed_devices": []}, "observed_devices"),
        (MANIFEST, {"window_validations": []}, "window_validations"),
        (MANIFEST, {"artifact_errors": ["x"]}, "artifact_errors"),
        (MANIFEST, {"publication_valid": False}, "producer_verdict_mismatch"),
        (WINDOW, {"status": "interrupted"}, "measurement_window_incomplete"),
        (WINDOW, {"duration": "long"}, "measurement_window_malformed"),
        (WINDOW, {"clock_source": "worker"}, "measurement_window_clock_mismatch"),
        (WINDOW, {"result_path": "../results_4.json"}, "measurement_window_result_path_invalid"),
        (WINDOW, {"result_path": "other/results_4.json"}, "measurement_window_result_missing"),
        (WINDOW, {"duration": 10.1}, "measurement_window_result_mismatch"),
        (WINDOW, {"concurrency": 8}, "measurement_window_missing"),
        ("power/windows/results_8.json", {"concurrency": 4}, "measurement_window_duplicate"),
    ],
)
def test_a_false_manifest_or_window(tmp_path, file, changes, seen):
    raw = write_package(tmp_path)[4]
    edit(tmp_path / file, **changes)
    found = audit(tmp_path, raw)
    assert seen in str(found.findings)
    assert power_fields(found.power) == {"power_metric_schema_version": 2, "power_valid": 0}


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ("schema_version,", "version,", "samples_csv_header_mismatch"),
        (",7,node-0,0,GPU-0,100", ",7,node-0,0,GPU-0,N/A", "samples_csv_malformed"),
        (",7,node-0", ",6,node-0", "duplicate_sample_row"),
        ("05.0,7,node-0", "01.0,7,node-0", "timestamp_non_monotonic"),
        (",7,node-0,0,GPU-0", ",7,node-0,0,GPU-9", "gpu_uuid_changed"),
        ("node-2", "node-3", "expected_device_missing"),
        (",7,node-0", ",7,node-9", "unexpected_device"),
    ],
)
def test_damaged_samples(tmp_path, old, new, code):
    raw, samples = write_package(tmp_path)[4], tmp_path / "power" / "samples.csv"
    samples.write_text(samples.read_text().replace(old, new))
    found = audit(tmp_path, raw)
    assert found.reasons == ("package_recompute_invalid", "producer_verdict_mismatch")
    assert code in str(found.findings)
