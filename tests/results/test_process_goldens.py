"""`process-result` against InferenceX's own output."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from tests.support import infersweep, shared

pytestmark = pytest.mark.slow

UNCHANGED = [
    "single_nvidia_valid",
    "single_amd_valid",
    "single_sampling_gap",
    "single_invalid_required",
    "single_pp_pcp_no_telemetry",
    "multi_disagg_dcgm_valid",
    "multi_aggregated_no_power",
]
# InferenceX voids the sound telemetry of these.
RECOVERED = ["single_timezone_mismatch", "multi_disagg_dcgm_gap", "multi_aggregated_dcgm_role_agg"]
OURS_OR_FREE = {"infersweep", "num_gpus", "std_intvty", "failures"}


def process(name, folder, **variables):
    """Our row and audit, then InferenceX's."""
    case = shared(f"inferencex/results/{name}")
    index = json.loads((case.parent / "cases.json").read_text())["cases"]
    (listed,) = (each for each in index if each["name"] == name)
    shutil.copytree(case / "input", folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    folder.chmod(0o700)
    env = json.loads((case / "env.json").read_text()) | variables
    infersweep("process-result", cwd=folder, env=env, expect=listed["exit_code"])
    return [
        json.loads((at / file).read_text()) for at in (folder, case / "expected") for file in listed["expected_files"]
    ]


def comparable(value):
    if isinstance(value, dict):
        return {key: comparable(each) for key, each in value.items() if key not in OURS_OR_FREE}
    return value


def close(value):
    if isinstance(value, dict):
        return {key: close(each) for key, each in value.items()}
    return pytest.approx(value, rel=1e-9) if isinstance(value, float) else value


@pytest.mark.parametrize("name", UNCHANGED)
def test_row_and_audit_are_inferencex_s(name, tmp_path):
    row, audit, their_row, their_audit = process(name, tmp_path)
    assert comparable(row) == close(comparable(their_row))
    assert comparable(audit) == close(comparable(their_audit))
    assert ("failures" in audit) == ("failures" in their_audit)
    assert {key: type(row[key]) for key in their_row} == {key: type(value) for key, value in their_row.items()}


@pytest.mark.parametrize("name", RECOVERED)
def test_sound_telemetry_that_inferencex_voids_is_kept(name, tmp_path):
    row, audit, their_row, _ = process(name, tmp_path)
    assert {key: row[key] for key in comparable(their_row)} == close(comparable(their_row) | {"power_valid": 1})
    assert audit["reasons"] == []
    assert len(audit["per_gpu_energy_j"]) == row["num_gpus"]


@pytest.mark.parametrize("name", ["multi_disagg_dcgm_gap", "multi_aggregated_dcgm_role_agg"])
def test_a_recovered_package_s_energy_is_the_integral_of_its_samples(name, tmp_path):
    row, audit, *_ = process(name, tmp_path)
    window = audit["benchmark_window"]
    times = np.linspace(window["start_time_unix"], window["end_time_unix"], 100_001)
    gpus = pd.read_csv(tmp_path / "LOGS/power/samples.csv").groupby("gpu_uuid")
    watts = sum(np.interp(times, gpu.timestamp_unix, gpu.power_w).mean() for _, gpu in gpus)
    assert row["total_gpu_energy_j"] == pytest.approx(watts * (times[-1] - times[0]), rel=1e-5)
    assert ("prefill_gpu_energy_j" in row) == row["disagg"]


def test_the_window_with_the_gap_stays_void(tmp_path):
    case = shared("inferencex/results/multi_disagg_dcgm_gap")
    (result,) = case.glob("input/LOGS/*/results_concurrency_4_*.json")
    shutil.copyfile(result, tmp_path / "gap.json")
    places = {"POWER_ARTIFACT_DIR": str(case / "input/LOGS/power"), "POWER_RESULT_ROOT": str(case / "input/LOGS")}
    env = json.loads((case / "env.json").read_text()) | places | {"RESULT_FILENAME": "gap"}
    infersweep("process-result", cwd=tmp_path, env=env)
    audit = json.loads((tmp_path / "power_validation_gap.json").read_text())
    assert (audit["reasons"], audit["metrics"]) == (["package_recompute_invalid"], {})
    assert "sample_gap_exceeded" in " ".join(audit["failures"])


def test_a_corrected_zone_gives_the_figures_of_the_right_zone(tmp_path):
    corrected, *_ = process("single_timezone_mismatch", tmp_path / "utc")
    right, *_ = process("single_timezone_mismatch", tmp_path / "west", TZ="Etc/GMT+7")
    assert corrected == close(right)
