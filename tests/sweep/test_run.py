"""`infersweep run`, with the reference server as its engine."""

import json
import shutil
import statistics
from dataclasses import replace

import pytest

from infersweep.results.store import RunFolder, new_run_folder
from infersweep.results.summaries import aggregate
from tests.support import infersweep, write_files
from tests.support.sweeps import RUN_TOY, dump, results_of, rows_of, run_toy, toy_config, toy_repository

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def finished(tmp_path_factory, paced_binary):
    root = toy_repository(tmp_path_factory.mktemp("run"), paced_binary, {"toy": toy_config(entry={"tp": 2})})
    return root, run_toy(root)


@pytest.fixture
def root(finished, tmp_path):
    """A repository with a finished run in `out`."""
    return shutil.copytree(finished[0], tmp_path / "repo")


def boots(run_folder):
    return len(list(run_folder.glob("jobs/**/server.log")))


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_ladder_is_measured_on_one_boot(finished):
    root, done = finished
    rows = rows_of(root / "out")
    assert [row["conc"] for row in rows] == [1, 2, 4]
    assert boots(root / "out") == 1
    assert (root / "out" / "report.html").stat().st_size > 0
    assert "\x1b" not in done.stdout + done.stderr
    assert "TTFT" in done.stdout
    for row, result in zip(rows, results_of(root / "out"), strict=True):
        assert (row["hw"], row["model"], row["isl"], row["tp"], row["num_gpus"]) == ("local", "example/Toy", 32, 2, 2)
        assert row["tput_per_gpu"] == pytest.approx(result["raw"]["total_token_throughput"] / 2)
        assert row["mean_ttft"] >= 0.005
        ours = row["infersweep"]
        assert (ours["valid"], ours["reasons"], ours["requests"]["completed"]) == (True, [], 4 * row["conc"])
        assert ours["fingerprint"] == result["planned"]["fingerprint"]
        assert "--ttft-ms 5" in ours["command"]


def test_each_point_leaves_files_under_inferencex_names(finished):
    name = "toy_32_16_fp8_paced_tp2-pp1-dcp1-pcp1-ep1-dpafalse_disagg-false_spec-none_conc4_local_0.json"
    (job,) = (finished[0] / "out" / "jobs").iterdir()
    assert json.loads((job / f"agg_{name}").read_text()) == rows_of(finished[0] / "out")[2]
    assert json.loads((job / name).read_text())["max_concurrency"] == 4
    assert json.loads((job / f"power_validation_{name}").read_text())["power_valid"] is False


def test_another_run_is_never_overwritten(root):
    before = snapshot(root / "out")
    assert "--resume" in run_toy(root, expect=1).stderr
    write_files(root, {"configs/toy-master.yaml": dump({"other": toy_config(model="example/Other")})})
    assert "another run" in run_toy(root, "--resume", expect=1).stderr
    assert snapshot(root / "out") == before
    write_files(root, {"theirs/agg_bmk.json": "[1]"})
    run_toy(root, out="theirs", expect=1)
    assert rows_of(root / "theirs") == [1]


def test_resume_boots_nothing_for_a_finished_run_and_keeps_what_it_was_not_asked_for(root):
    before = rows_of(root / "out")
    run_toy(root, "--resume", "--max-conc", 1)
    assert boots(root / "out") == 1
    assert rows_of(root / "out") == before


def test_resume_measures_only_what_is_missing_or_damaged(root):
    before = {result["planned"]["point"]["conc"]: result for result in results_of(root / "out")}
    files = {conc: next(root.glob(f"out/results/{r['planned']['fingerprint'][:16]}*")) for conc, r in before.items()}
    files[2].unlink()
    files[4].write_text("{")
    run_toy(root, "--resume")
    assert [result == before[conc] for conc, result in zip(before, results_of(root / "out"), strict=True)] == [
        True,
        False,
        False,
    ]
    assert len(rows_of(root / "out")) == 3


def test_resume_restores_the_files_that_derive_from_a_finished_result(root):
    before = snapshot(root / "out/jobs")
    next(root.glob("out/jobs/*/agg_*conc2*")).unlink()
    run_toy(root, "--resume")
    assert snapshot(root / "out/jobs") == before


def test_files_that_are_not_ours_are_left_alone(root):
    write_files(root, {"out/notes/.download.partial": "mine"})
    run_toy(root, "--resume")
    assert (root / "out/notes/.download.partial").exists()


def test_a_changed_recipe_or_environment_is_measured_again(root):
    write_files(root, {"benchmarks/slower.yaml": dump({"when": "{{ conc == 4 }}", "flags": {"--ttft-ms": 60}})})
    path = next(
        path
        for path in root.glob("out/results/*.json")
        if json.loads(path.read_text())["planned"]["point"]["conc"] == 1
    )
    path.write_text(path.read_text().replace('"driver": null', '"driver": "1.0"'))
    assert run_toy(root, "--resume").stderr.count("already measured") == 1
    rows = {row["conc"]: row for row in rows_of(root / "out")}
    assert len(rows_of(root / "out")) == 3
    assert rows[4]["mean_ttft"] >= 0.06
    assert rows[1]["infersweep"]["environment"]["driver"] is None
    assert len(list(root.glob("out/results/superseded/*"))) == 1


def test_a_result_of_a_later_version_is_refused_and_left_alone(root):
    path = next(root.glob("out/results/*.json"))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    assert "upgrade infersweep" in run_toy(root, "--resume", expect=1).stderr
    assert path.exists()


def test_repeats_give_the_median_row_with_the_spread(root):
    run_toy(root, "--resume", "--repeats", 3)
    assert len(results_of(root / "out")) == 9
    for row in rows_of(root / "out"):
        spread = row["infersweep"]["repeats"]
        assert spread["n"] == len(set(spread["tput_per_gpu"])) == 3
        assert row["tput_per_gpu"] == statistics.median(spread["tput_per_gpu"])


def test_repeats_from_before_the_machine_changed_are_not_pooled(root):
    first = RunFolder(root / "out").results()[0]
    first = replace(first, environment=replace(first.environment, driver="1.0"))
    upgraded = replace(first.environment, driver="2.0")
    second = replace(first, repeat=1, environment=upgraded, finished_at="2999-01-01T00:00:00+00:00")
    (row,) = aggregate([first, second])
    assert (row["infersweep"]["repeats"]["n"], row["infersweep"]["environment"]["driver"]) == (1, "2.0")


def test_runs_that_start_together_get_a_folder_each(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len({new_run_folder() for _ in range(3)}) == 3


def test_reuse_from_another_run_boots_nothing(root):
    run_toy(root, "--reuse-from", "out", out="second")
    assert boots(root / "second") == 0
    assert rows_of(root / "second") == rows_of(root / "out")


def test_an_invalid_point_keeps_its_files_and_stays_out_of_the_rows(tmp_path, paced_binary):
    faulty = {"when": "{{ conc == 2 }}", "flags": {"--fail-every": 2, "--fail-mode": "error-event"}}
    done = run_toy(toy_repository(tmp_path, paced_binary, recipes=[faulty]), expect=1)
    assert "toy-fp8-cpu-paced 32_16 tp1 conc 2" in done.stderr.partition("missing or invalid")[2]
    assert [row["conc"] for row in rows_of(tmp_path / "out")] == [1, 4]
    row = json.loads(next(tmp_path.glob("out/jobs/*/agg_*conc2*")).read_text())
    assert (row["infersweep"]["valid"], row["infersweep"]["requests"]["completed"]) == (False, 4)


def test_a_tokenizer_that_is_not_there_costs_no_boot(tmp_path, paced_binary):
    recipe = {"load": {"prompt-format": "text", "tokenizer": "./gone"}}
    said = run_toy(toy_repository(tmp_path, paced_binary, recipes=[recipe]), expect=1).stderr
    assert boots(tmp_path / "out") == 0
    assert said.partition("missing or invalid")[2].count("./gone") == 1


def test_required_power_fails_the_run_and_leaves_throughput_standing(root):
    assert "power_invalid" in run_toy(root, "--require-power", "--max-conc", 1, out="power", expect=1).stderr
    assert [row["power_valid"] for row in rows_of(root / "power")] == [0]


def test_an_endpoint_is_neither_started_nor_stopped(tmp_path, paced_binary, paced):
    server = paced(ttft_ms=1, tpot_ms=1)
    config = toy_config(framework="unknown", model="paced")
    run_toy(toy_repository(tmp_path, paced_binary, {"toy": config}), "--endpoint", server.url)
    assert server.truth()["completed"] == 5 * (1 + 2 + 4)
    ours = rows_of(tmp_path / "out")[0]["infersweep"]
    assert (ours["command"], ours["environment"]["endpoint"]) == ("", server.url)


def test_a_dry_run_prints_the_command_and_writes_nothing(root, paced_binary):
    before = snapshot(root)
    assert (
        f"{paced_binary} --port @@PORT@@ --ttft-ms 5 --tpot-ms 1" in infersweep(*RUN_TOY, "--dry-run", cwd=root).stdout
    )
    assert snapshot(root) == before


@pytest.mark.parametrize(
    ("flags", "code", "said"),
    [
        (["--resume"], 2, "--resume needs --out"),
        (["--json"], 2, "--dry-run"),
        (["--fleet", "locl"], 2, 'did you mean "local"'),
        (["--framework", "nothing"], 1, "no row matches"),
    ],
)
def test_mistakes_are_named(finished, flags, code, said):
    assert said in infersweep(*RUN_TOY, *flags, cwd=finished[0], expect=code).stderr
    assert not (finished[0] / "results").exists()
