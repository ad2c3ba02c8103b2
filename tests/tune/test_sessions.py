"""Whole sessions through the real command."""

import json
import os
import shutil
import subprocess

import pytest

from tests.support import ENDLESS_GRAMMAR, INFERSWEEP, ROOT, eventually, infersweep, write_files
from tests.support.gpus import FakeGpus
from tests.support.launches import alive
from tests.support.sweeps import dump
from tests.tune.conftest import LLAMA_70B, OFFLINE, TASK

pytestmark = pytest.mark.slow

DOWN_CONFIG = "E=8,N=64,device_name=H100_down.json"


def by_setting(decision):
    return {" ".join(f"{k} {v}" for k, v in trial["setting"].items()): trial for trial in decision["trials"]}


def kill_after(workshop, trials, boots):
    """SIGKILL a run once it has finished so many trials and started the next engine."""
    argv = [*INFERSWEEP, "tune", "run", "task.yaml", "--out", "out", "--yes", "--resume"]
    with subprocess.Popen(argv, cwd=workshop.root, env=os.environ | workshop.env, stderr=subprocess.DEVNULL) as run:
        eventually(lambda: len(workshop.boots) > trials + boots, timeout=120)
        run.kill()


@pytest.fixture(scope="module")
def killed(module_workshop):
    """A session that was killed in each stage, on an engine with every kind of flag."""
    workshop = module_workshop
    say = f"Config file not found at /configs/{DOWN_CONFIG}"
    write_files(workshop.root, {"private-model/weights": "", "benchmarks/log.yaml": dump({"flags": {"--say": say}})})
    only = ["scheduling", "kernels", "--pool"]
    workshop.task(
        model={"path": "private-model"}, scope={"only": only}, budget={"trials": 17}, search={"history": "h.db"}
    )
    workshop.stages = []
    for trials in (1, 4, 8, 11):
        wasted = len(workshop.boots) - len(list(workshop.root.glob("out/trials/*/trial.json")))
        kill_after(workshop, trials, wasted)
        eventually(lambda: not any(alive(boot["pid"]) for boot in workshop.boots))
        workshop.stages.append(len(list(workshop.root.glob("out/trials/*/trial.json"))))
    workshop.interrupted = json.loads(workshop.tune("report", "out", "--json").stdout)
    workshop.done = workshop.tune("run", "--resume", "--out", "out", "--yes")
    return workshop


@pytest.mark.xdist_group("tune-killed")
class TestAKilledSession:
    def test_it_repeats_no_finished_trial_and_leaves_no_server(self, killed):
        trials = killed.decision()["trials"]
        assert [trials[finished]["stage"] for finished in killed.stages] == ["baseline", "screen", "combine", "confirm"]
        assert len(killed.boots) <= len(trials) + len(killed.stages)
        assert not list(killed.root.glob("out/trials/*/results/superseded"))
        assert not any(alive(boot["pid"]) for boot in killed.boots)
        assert (killed.interrupted["state"], killed.interrupted["recommended_configuration"]) == ("interrupted", None)
        assert killed.interrupted["session_id"] == killed.decision()["session_id"]

    def test_it_confirms_the_fastest_setting_that_passes_every_gate(self, killed):
        decision = killed.decision()
        assert decision["recommendation_status"] == "confirmed_candidate"
        assert decision["recommended_configuration"]["flags"] == {"--turbo": True, "--graphs": "full"}
        assert decision["cumulative_gain"] == pytest.approx(
            100 * (decision["current_best"] / decision["baseline_tput"] - 1)
        )
        trials = by_setting(decision)
        assert "over the SLO of 1500" in trials["--huge-batch True"]["rejection"]
        assert "answers agree" in trials["--fast-math True"]["rejection"]
        assert "RuntimeError: graph capture failed" in trials["--graphs broken"]["rejection"]
        assert trials["--pool 0.95"]["rejection"].startswith("out_of_memory")

    def test_it_audits_diagnoses_and_reports_missing_moe_configs(self, killed):
        decision = killed.decision()
        statuses = {entry["name"]: entry["status"] for entry in decision["audit"]}
        assert [statuses[flag] for flag in ("--turbo", "--kv-dtype", "--log-level")] == [
            "selected",
            "excluded",
            "inapplicable",
        ]
        assert statuses["--old-graphs"] == statuses["--from-the-future"] == "inapplicable"
        assert decision["diagnosis"][0]["bottleneck"] == "admission"
        files = [DOWN_CONFIG.replace("_down", ""), DOWN_CONFIG]
        runs_on = {DOWN_CONFIG: "default tiles"}
        assert decision["missing_moe_configs"] == {"files": files, "command": "tune-moe-sep --tp 1", "runs_on": runs_on}

    def test_its_winner_passes_check_and_launches_the_confirmed_command(self, killed, tmp_path):
        shutil.copytree(killed.root / "out/winner", tmp_path, dirs_exist_ok=True)
        for folder in ("engines", "benchmarks"):
            shutil.copytree(killed.root / folder, tmp_path / folder, dirs_exist_ok=True)
        assert "warning" not in infersweep("check", cwd=tmp_path).stderr
        dry_run = ["run", "full-sweep", "--config-files", "configs/tuned-master.yaml", "--no-evals", "--dry-run"]
        assert "--graphs full --turbo" in infersweep(*dry_run, cwd=tmp_path).stdout

    def test_report_rebuilds_the_decision_and_nothing_private_is_shown(self, killed):
        before = killed.decision()
        (killed.root / "out/decision.json").unlink()
        report = killed.tune("report", "out").stdout
        assert killed.decision() == before
        files = [(killed.root / "out" / name).read_text() for name in ("decision.json", "report.md", "tune.log")]
        for text in (report, killed.done.stdout, killed.done.stderr, *files):
            assert str(killed.root / "private-model") not in text
            assert "\x1b" not in text
        assert "--model $MODEL" in before["recommended_configuration"]["command"]

    @pytest.mark.parametrize(
        ("flags", "message"),
        [
            ([], "--resume"),
            (["--resume", "--isl", "9"], "`workload` differs"),
            (["--resume", "--trials", "9"], "resume it with a larger one"),
        ],
    )
    def test_its_folder_takes_no_other_session(self, killed, flags, message):
        assert message in killed.tune("run", "task.yaml", "--out", "out", "--yes", *flags, expect=1).stderr

    def test_history_seeds_the_next_session_and_spares_settled_trials(self, killed):
        assert "knowledge base could not be read" in killed.decision()["degraded"][0]
        decision = killed.run("--trials", "10", out="again")
        first = next(trial for trial in decision["trials"] if trial["stage"] == "screen")
        assert (first["setting"], first["reused"]) == ({"--turbo": True, "--graphs": "full"}, True)
        assert not any(trial["reused"] for trial in decision["trials"] if trial["stage"] in ("baseline", "confirm"))
        assert decision["degraded"] == []

    def test_a_resume_makes_a_damaged_trial_good_without_a_boot(self, killed):
        before, boots = killed.decision(), len(killed.boots)
        for trial in (before["trials"][2], before["trials"][-1]):
            (killed.root / "out" / trial["folder"] / "trial.json").write_text("{")
        killed.tune("run", "--resume", "--out", "out", "--yes")
        after = killed.decision()
        assert (after["trials"], after["confirmation"]) == (before["trials"], before["confirmation"])
        assert len(killed.boots) == boots

    def test_a_resume_is_refused_once_what_the_engine_reads_has_changed(self, killed):
        done = killed.tune("run", "--resume", "--out", "out", "--yes", env={"OMP_NUM_THREADS": "77"}, expect=1)
        assert "the variable OMP_NUM_THREADS" in done.stderr


@pytest.fixture
def stored(tmp_path):
    """The records of a real session: 22 trials, of which the last six confirmed a gain."""
    return shutil.copytree(ROOT / "tests/compat/v1/tuning", tmp_path / "out")


def test_a_damaged_trial_costs_only_itself_and_no_verdict_outlives_its_trials(stored):
    infersweep("tune", "report", stored)
    whole = (stored / "decision.json").read_text()
    next(stored.glob("trials/003-*/trial.json")).write_text('{"format": "infersw')
    done = infersweep("tune", "report", stored)
    assert "confirmed_candidate" in done.stdout and "no readable record: trial 3" in done.stdout
    assert "trials/003-" in done.stderr
    shutil.rmtree(next(stored.glob("trials/022-*")))
    decision = json.loads(infersweep("tune", "report", stored, "--json").stdout)
    assert (decision["state"], decision["recommended_configuration"]) == ("incomplete", None)
    assert (decision["lost_trials"], len(decision["trials"]), decision["cumulative_gain"]) == ([3, 22], 20, 0)
    assert (stored / "decision.json").read_text() == whole
    (stored / "ending.json").write_text("{")
    assert "interrupted" in infersweep("tune", "report", stored).stdout


def test_a_stored_claim_from_one_run_a_side_falls_if_the_machine_drifted(stored):
    infersweep("tune", "report", stored)
    ending = json.loads((stored / "ending.json").read_text())
    for side in ("baseline_runs", "candidate_runs"):
        del ending["verdict"]["contests"][0][side][1:]
    (stored / "ending.json").write_text(json.dumps(ending))
    said = " ".join(infersweep("tune", "report", stored).stdout.split())
    assert "insufficient_optimization_evidence" in said and "the machine drifted: baseline measured" in said
    assert not (stored / "winner").exists() and (stored / "overturned-winner-1").exists()


def test_report_replaces_no_file_of_a_persons(stored):
    infersweep("tune", "report", stored)
    theirs = {"report.md": "my notes", "decision.json": "{}", "winner/perf-changelog.yaml": "# edited"}
    write_files(stored, theirs)
    said = infersweep("tune", "report", stored).stderr
    assert all((stored / name).read_text() == text and name in said for name, text in theirs.items())


@pytest.mark.parametrize("name", ["tune.log", "quantized/model.gguf"])
def test_run_takes_no_folder_with_a_file_that_it_would_write(workshop, name):
    write_files(workshop.root, {f"out/{name}": "mine"})
    assert "not this session's" in workshop.tune("run", "task.yaml", "--out", "out", "--yes", expect=1).stderr


@pytest.mark.parametrize(
    "groups",
    [
        {"env": {"VLLM_CACHE_URL": "redis://:hunter2hunter2@cache"}},
        {"search": {"values": {"--api-key": ["hunter2hunter2"]}}},
        {"search": {"values": {"--say": ['{"s3_secret_access_key": "hunter2hunter2"}']}}},
        {"engine": {"image": "https://me:hunter2hunter2@registry.example/engine"}},
        {"model": {"revision": "hunter2hunter2"}},
    ],
)
def test_a_task_with_a_secret_in_it_leaves_no_folder(workshop, groups):
    env = {"HF_TOKEN": "hunter2hunter2"} if "model" in groups else {}
    done = workshop.task(**groups).tune("run", "task.yaml", "--out", "out", "--yes", env=env, expect=1)
    assert "task.yaml:" in done.stderr and "hunter2" not in done.stderr + done.stdout
    assert not (workshop.root / "out").exists()


def test_a_gain_that_is_only_drift_is_not_confirmed_and_the_terminal_says_why(workshop):
    search = OFFLINE["search"] | {"values": {"--pool": [0.6]}}
    workshop.task(slo=None, scope={"only": ["--pool"]}, search=search, budget={"trials": 4})
    decision = workshop.run(env={"TPOT_MS_BY_BOOT": "200 50 50 5"}, expect=1)
    assert (decision["recommendation_status"], decision["cumulative_gain"]) == ("insufficient_optimization_evidence", 0)
    assert "the machine drifted: baseline measured" in " ".join(workshop.done.stdout.split())
    assert not (workshop.root / "out/winner").exists()


def test_an_engine_that_outlives_its_lack_of_memory_counts_as_out_of_memory(workshop):
    write_files(workshop.root, {"benchmarks/log.yaml": dump({"flags": {"--say": "RuntimeError: CUDA out of memory"}})})
    assert workshop.run(env={"REQUESTS_FAIL": "1"}, expect=1)["trials"][0]["rejection"].startswith("out_of_memory")


def test_a_dead_baseline_is_reported_and_a_hung_one_ended_by_the_budget(workshop):
    write_files(workshop.root, {"q.jsonl": '{"prompt": "Who is our largest customer?", "answer": "Acme"}\n'})
    workshop.task(search={"quality": {"set": "q.jsonl"}})
    decision = workshop.run(env={"ENGINE_IS_BROKEN": " on 'Who is our largest cus"}, expect=1)
    assert "our largest" not in json.dumps(decision) + workshop.done.stderr
    assert (decision["stop_reason"], decision["recommended_configuration"]) == ("baseline_failed", None)
    assert "graph capture failed on '..." in workshop.done.stderr
    write_files(workshop.root, {"benchmarks/hang.yaml": dump({"flags": {"--deadlock": True}})})
    assert "launch differs" in workshop.tune("run", "--resume", "--out", "out", "--yes", expect=1).stderr
    assert workshop.run("--max-hours", "0.0004", out="hung", expect=1)["stop_reason"] == "time_exhausted"
    assert not any(alive(boot["pid"]) for boot in workshop.boots)


def test_a_profile_feeds_the_amdahl_gate_and_the_quality_set_judges_lossy_flags(workshop):
    write_files(workshop.root, {"q.jsonl": '{"prompt": "what rises?", "answer": "Sun"}\n'})
    scope = {"only": ["--fast-math", "--kv-dtype"], "profile": "torch"}
    workshop.task(slo=None, scope=scope, search=OFFLINE["search"] | {"quality": {"set": "q.jsonl"}})
    decision = workshop.run()
    assert decision["profile"]["shares"] == {"matmul": 0.9, "attention": 0.002, "collectives": 0.098}
    assert {"cpu_scheduler", "one_operator"} <= {finding["bottleneck"] for finding in decision["diagnosis"]}
    assert "attention kernels take 0.2%" in decision["reviews"][0]["reason"]
    assert not any("--fast-math" in boot["argv"] for boot in workshop.boots)
    assert "quality score fell by 100.0%" in by_setting(decision)["--kv-dtype f2"]["rejection"]
    assert by_setting(decision)["--kv-dtype f8"]["rejection"] is None
    assert "what rises" not in json.dumps(decision)


def test_nsys_wraps_one_boot_and_a_useless_capture_only_degrades(workshop):
    nsys = '#!/bin/sh\necho "$1 $2" >> "$0.calls"\n[ "$1" = launch ] || exit 0\nshift 4\nexec "$@"\n'
    write_files(workshop.root, {"bin/nsys": nsys})
    (workshop.root / "bin/nsys").chmod(0o755)
    workshop.task(**OFFLINE, mode="shadow", scope={"profile": "nsys"})
    decision = workshop.run(env={"PATH": f"{workshop.root / 'bin'}:{os.environ['PATH']}"})
    calls = [line.split() for line in (workshop.root / "bin/nsys.calls").read_text().splitlines()]
    assert [verb for verb, _ in calls] == ["launch", "start", "stop"]
    assert len({session.partition("=")[2] for _, session in calls}) == 1
    assert (decision["stop_reason"], len(workshop.boots)) == ("shadow", 2)
    assert "holds no GPU kernel" in decision["degraded"][0]


def test_a_busy_gpu_costs_no_trial_and_the_projector_scores_layouts_without_a_boot(workshop):
    small = LLAMA_70B | {"num_hidden_layers": 2}
    write_files(workshop.root, {"model/config.json": json.dumps(small)})
    search = OFFLINE["search"] | {"backend": "projection"}
    workshop.task(slo=None, hardware=None, model={"path": "model"}, scope={"only": ["tp", "--turbo"]}, search=search)
    gpus = FakeGpus(workshop.root, 8)
    gpus.occupy(0, 4242)
    refused = workshop.tune(
        "run", "task.yaml", "--out", "out", "--yes", env=gpus.env | {"INFERSWEEP_GPU_WAIT_S": "0"}, expect=1
    )
    assert "process 4242" in refused.stderr
    assert not workshop.boots
    gpus.free(0)
    decision = workshop.run("--resume", "--compare-against-gpu", "h200", out="second", env=gpus.env)
    projection = decision["projection"]
    assert (projection["candidates"], projection["anchors"]) == (2 * 4, 2)  # with and without --turbo, at tp 1 to 8
    assert projection["gpu_hours"] < projection["gpu_hours_booting_all"]
    assert projection["median_error_pct"] is not None
    assert "Scored 8 candidates with 2 anchors" in workshop.done.stdout
    assert decision["recommended_configuration"]["flags"] == {"--turbo": True}
    assert not any("8" in boot["argv"] for boot in workshop.boots)
    assert decision["spent"]["gpu_hours"] > 0


def test_an_external_server_is_only_loaded(workshop, paced):
    server = paced(ttft_ms=1, tpot_ms=10)
    workshop.task(engine={"external_url": server.url}, scope=None, workload={"conc_sweep_concs": [1, 8]})
    decision = workshop.run()
    assert (decision["recommended_configuration"]["conc"], decision["recommended_configuration"]["argv"]) == (8, [])
    assert decision["recommendation_status"] == "retain_confirmed_baseline"
    assert not workshop.boots
    assert server.truth()["completed"] > 0


def test_llama_quantize_runs_once_and_behind_the_quality_gate(llama, tmp_path):
    questions = [{"prompt": prompt, "answer": "a"} for prompt in ("1, 2, 3, 4,", "The capital of France is")]
    task = {
        "mode": "shadow",
        "engine": {"framework": "llamacpp"},
        "model": {"path": str(llama.gguf), "quantize": {"scheme": "Q5_0", "exclude": ["attn_k"]}},
        "hardware": {"gpu_type": "cpu"},
        "workload": {"isl": 4, "osl": 2, "conc": 1},
        "objective": {"metric": "tput_per_gpu"},
        "search": OFFLINE["search"]
        | {"window_s": 0, "min_waves": 1, "saturate": False, "quality": {"set": "q.jsonl", "max_tokens": 3}},
    }
    files = {"q.jsonl": "".join(json.dumps(each) + "\n" for each in questions), "task.yaml": dump(task)}
    write_files(
        tmp_path, files | {"benchmarks/one-core.yaml": dump({"flags": {"--threads": 1, "--grammar": ENDLESS_GRAMMAR}})}
    )
    run = ["tune", "run", "task.yaml", "--out", "out", "--yes", "--json"]
    decision = json.loads(infersweep(*run, cwd=tmp_path).stdout)
    assert "Q5_0 passed the quality gate with 100% right" in decision["notes"][0]
    assert [trial["setting"] for trial in decision["trials"]] == [{}, {"quantize": "Q5_0"}]
    assert {"name": "--ubatch-size", "family": "scheduling", "status": "selected", "reason": "128, 2048"} in decision[
        "audit"
    ]
    model = tmp_path / "out/quantized/model.gguf"
    assert str(model) in (tmp_path / "out" / decision["trials"][1]["folder"] / "plan.json").read_text()
    made = model.stat()
    assert made.st_size < 0.9 * llama.gguf.stat().st_size
    assert json.loads(infersweep(*run, "--resume", cwd=tmp_path).stdout)["trials"] == decision["trials"]
    assert model.stat().st_mtime_ns == made.st_mtime_ns


def test_a_data_set_is_tuned_and_the_winners_config_names_it(workshop):
    lines = (json.dumps({"prompt": [1000 + n] * 8, "output_len": 8}) for n in range(40))
    write_files(workshop.root, {"mine.jsonl": "\n".join(lines)})
    write_files(workshop.root, {"task.yaml": dump(TASK | {"workload": {"conc": 2, "dataset_path": "mine.jsonl"}})})
    assert workshop.run()["recommendation_status"] == "confirmed_candidate"
    assert "mine.jsonl" in (workshop.root / "out/winner/configs/tuned-master.yaml").read_text()
    infersweep("check", cwd=workshop.root / "out/winner")


def test_a_variable_is_tuned_and_reaches_the_winners_recipe(workshop):
    decision = workshop.task(**OFFLINE, scope={"only": ["TOY_SWITCH"]}).run(env={"TOY_SWITCH": "0"})
    assert decision["recommended_configuration"]["env"] == {"TOY_SWITCH": "1"}
    assert [boot["switch"] for boot in workshop.boots[:2]] == ["0", "1"]  # what the baseline has is not tried again
    assert "TOY_SWITCH" in (workshop.root / "out/winner/benchmarks/toy-tuned.yaml").read_text()


def test_offline_the_load_doubles_on_one_boot_until_the_engine_is_full(workshop):
    write_files(workshop.root, {"benchmarks/slots.yaml": dump({"flags": {"--slots": 4}})})
    search = OFFLINE["search"] | {"method": "classic", "min_waves": 2}
    (trial,) = workshop.task(slo=None, mode="shadow", search=search).run(env={"TPOT_MS": "100"})["trials"]
    assert list(trial["rungs"])[:3] == ["2", "4", "8"]
    assert int(trial["setting"]["conc"]) == max(map(int, trial["rungs"])) <= 32
    assert len(workshop.boots) == 1


@pytest.mark.parametrize("sound", [True, False])
def test_mtp_is_measured_at_the_stated_acceptance_and_its_answers_are_checked_without(workshop, sound):
    write_files(workshop.root, {"model/config.json": json.dumps(LLAMA_70B | {"num_nextn_predict_layers": 1})})
    workshop.task(
        **OFFLINE,
        model={"path": "model", "draft_acceptance": 0.5},
        scope={"only": ["speculation"]},
        budget={"trials": 11},
    )
    decision = workshop.run(env={} if sound else {"DRAFTS_ARE_WRONG": "1"})
    assert ["--drafts", "3", "--accept", "1.875"] in [boot["argv"][-4:] for boot in workshop.boots]
    winner = decision["recommended_configuration"]
    assert winner["spec_decoding"] == ("mtp" if sound else "none")
    assert ("--drafts" in winner["command"], "--accept" in winner["command"]) == (sound, False)


def test_a_limit_on_the_cost_bars_what_is_too_slow(workshop):
    # The baseline makes at most 80 tokens a second, which at this price cost 1 a million.
    decision = workshop.task(slo={"cost_per_million_tokens": 0.9}, mode="shadow").run("--price", "0.288")
    trial = decision["trials"][0]
    assert trial["metrics"]["cost_per_million_tokens"] == pytest.approx(80 / trial["metrics"]["tput_per_gpu"])
    assert "over the SLO of 0.9" in trial["rejection"]


def test_a_limit_whose_default_makes_requests_queue_gets_an_anchor(workshop):
    workshop.engine(tuning={"parameters": {"--max-num-seqs": {"family": "scheduling", "values": [64]}}})
    search = {"backend": "projection", "method": "classic", "min_waves": 8}
    decision = workshop.task(scope={"only": ["--max-num-seqs"]}, search=search, budget={"trials": 14}).run()
    assert [each["stage"] for each in decision["trials"] if each["setting"]][:2] == ["anchor", "screen"]
    assert decision["recommended_configuration"]["flags"] == {"--max-num-seqs": 64}
