"""`infersweep run --backend projection`."""

import json

import pytest

from infersweep.projection.api import project_points
from infersweep.results.loading import load
from infersweep.results.reuse import finished_in
from infersweep.results.store import RunFolder
from tests.support import infersweep, write_files
from tests.support.gpus import FakeGpus
from tests.support.projections import parse_csv, query, write_csv
from tests.support.sweeps import dump, results_of, rows_of, run_toy, toy_config, toy_repository

BACKEND = ["--backend", "projection"]
LADDER = (1, 2, 3, 4, 6, 8, 12, 16)
# One request after another would take the same time at any load, and noise would then look like a corrupt curve.
SLOWER_UNDER_LOAD = {"flags": {"--tpot-ms": "{{ 4 + conc }}"}, "load": {"requests-per-conc": 2}}


def read(path):
    return json.loads(path.read_text())


def repository(root, binary, recipes=(), concs=LADDER, **fields):
    return toy_repository(root, binary, {"toy": toy_config(concs, osl=8, **fields)}, [SLOWER_UNDER_LOAD, *recipes])


@pytest.mark.slow
def test_projected_rows_stay_apart_from_measured_ones(tmp_path, paced_binary):
    root, out = repository(tmp_path, paced_binary), tmp_path / "out"
    said = run_toy(root, *BACKEND).stdout
    measured, projected, summary = rows_of(out), read(out / "projected.json"), read(out / "projection_summary.json")
    assert sorted(row["conc"] for row in measured + projected) == list(LADDER)
    assert len(measured) == len(results_of(out)) == summary["points_measured"] < len(LADDER)
    assert not any(row["infersweep"].get("projected") for row in measured)
    for row in projected:
        assert row["infersweep"]["projected"] and row["infersweep"]["anchors"] and row["infersweep"]["intervals"]
        assert row["mean_tpot"] == pytest.approx((4 + row["conc"]) / 1000, rel=0.3)
    assert summary["misses"] and "Projection error on" in said and "GPU time" in said
    assert 0 < summary["gpu_hours"] < summary["gpu_hours_in_full"]
    assert not load(out).shortfalls and "projected" in (out / "report.html").read_text()

    assert "already holds a run" in run_toy(root, *BACKEND, expect=1).stderr
    before = results_of(out)
    run_toy(root, *BACKEND, "--resume")
    assert results_of(out) == before and read(out / "projected.json") == projected

    # The folder is an anchor store for the command and for the tuner, and its projections are no part of it.
    wanted = query(projected[0]["conc"], model="toy", hardware="local", framework="paced", tp=1, isl=32, osl=8)
    answer = infersweep("project", "--anchors", out, "--queries", write_csv(tmp_path / "q.csv", [wanted])).stdout
    assert parse_csv(answer)[0]["step"] == "conc-between"
    targets = [(planned.point, job.launch) for job in RunFolder(out).plan().jobs for planned in job.points]
    steps = [each.step for each in project_points(targets, RunFolder(out).results())]
    assert steps.count("repeat") == len(measured)

    reusable = finished_in(out, RunFolder(out).plan())
    assert {result.planned.point.conc for result in reusable} == {row["conc"] for row in measured}

    run_toy(root, "--resume")
    assert [record.verdict for record in load(out).summaries] == ["valid"] * len(LADDER)


@pytest.mark.slow
def test_earlier_anchors_and_a_limit_leave_only_the_contenders(tmp_path, paced_binary):
    run_toy(repository(tmp_path, paced_binary, concs=(1, 4, 16)), out="earlier")
    root = repository(tmp_path, paced_binary, concs=(1, 2, 4, 16, 32))
    said = run_toy(root, *BACKEND, "--anchors", "earlier", "--max-tpot-ms", "14").stdout
    concs = {row["conc"] for row in rows_of(tmp_path / "out")}
    assert 4 in concs and concs.isdisjoint({1, 32})
    assert "Best measured within the TPOT limit: toy 32_8 tp1 conc 4" in said


@pytest.mark.slow
@pytest.mark.parametrize(("model", "anchor_tp"), [("llama70b", 4), ("dsr1", 8)])
def test_anchors_run_on_four_gpus_unless_the_model_needs_more(tmp_path, paced_binary, model, anchor_tp):
    root = repository(tmp_path, paced_binary, concs=(1, 4, 16), model=model, runner="h200", entry={"tp": 8})
    write_files(root, {"configs/runners.yaml": dump({"labels": {"h200": ["h200_0"]}})})
    run_toy(root, *BACKEND, env=FakeGpus(tmp_path, 8, name="NVIDIA H200").env)
    assert {row["tp"] for row in rows_of(tmp_path / "out")} == {anchor_tp, 8}


@pytest.mark.slow
def test_a_dead_engine_is_a_failure_and_is_not_papered_over(tmp_path, paced_binary):
    root = repository(tmp_path, "/bin/false", concs=(1, 2, 4, 8))
    assert "engine_exited" in run_toy(root, *BACKEND, expect=1).stderr
    assert read(tmp_path / "out/projected.json") == rows_of(tmp_path / "out") == []


def test_its_flags_need_the_backend(tmp_path):
    assert "go with --backend projection" in run_toy(tmp_path, "--max-tpot-ms", "5", expect=2).stderr


@pytest.mark.slow
def test_against_the_real_llama_cpp(tmp_path, llama):
    concs = (1, 2, 3, 4, 5, 6, 7)
    config = toy_config(concs, isl=4, osl=6, model=llama.model, framework="llamacpp", precision="int8", runner="cpu")
    recipe = {
        "vars": {"weights": str(llama.gguf)},
        "flags": {"--parallel": 8, "--threads": 1},
        "load": {"prompt-format": "ids", "requests-per-conc": 1, "warmups-per-conc": 1, "range-ratio": 1},
    }
    files = {"configs/toy-master.yaml": {"smol": config}, "configs/runners.yaml": {"labels": {"cpu": ["cpu_0"]}}}
    write_files(tmp_path, {name: dump(data) for name, data in (files | {"benchmarks/smol.yaml": [recipe]}).items()})
    said = run_toy(tmp_path, *BACKEND)
    measured, projected = rows_of(tmp_path / "out"), read(tmp_path / "out/projected.json")
    assert sorted(row["conc"] for row in measured + projected) == list(concs)
    # On a busy machine a ladder can fall by 15%; it is then refused as an anchor, and everything is measured.
    assert projected or "its ladder is corrupt" in said.stderr
    slowest = max(row["mean_tpot"] for row in measured)
    for row in projected:
        assert slowest / 20 < row["mean_tpot"] < 1.5 * slowest and row["infersweep"]["anchors"]
    assert "Projection error on" in said.stdout
