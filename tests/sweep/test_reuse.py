"""When a finished point stands, and that nothing takes it away."""

import json
import os
import shutil
import sys
from dataclasses import replace

import pytest

from infersweep.core.repository import Repository
from infersweep.core.result import PROGRAM, Environment
from infersweep.launch import inputs
from infersweep.launch.docker import DockerFleet
from infersweep.launch.fleet import Fleet
from infersweep.launch.process import ProcessLauncher
from infersweep.plan.jobs import plan_jobs
from tests.support import infersweep, write_files
from tests.support.launches import point_of
from tests.support.sweeps import RUN_TOY, dump, paced_engine, results_of, rows_of, run_toy, toy_config, toy_repository
from tests.support.tokenizer import write_tokenizer

HUB = "hub/models--example--Draft/refs/main"


def scripted(root, binary, recipe=None, concs=(2,), **engine):
    """The engine is a script that ignores its flags, so that they can name anything."""
    toy_repository(root, binary, {"toy": toy_config(concs)}, [recipe] if recipe else [])
    script = f'#!/bin/sh\n[ -e "$0.broken" ] && exit 1\nexec {binary} --port "$2" --ttft-ms 1 --tpot-ms 1\n'
    engine = paced_engine(root / "engine.sh") | engine
    write_files(root, {"engine.sh": script, "engines/paced.yaml": dump(engine)})
    (root / "engine.sh").chmod(0o755)
    return root


def append(path, text="\n"):
    path.write_text(path.read_text() + text)


@pytest.mark.slow
def test_all_that_an_engine_reads_is_seen_and_named(tmp_path, paced_binary):
    root, models = tmp_path / "repository", tmp_path / "models"
    files = {"draft/params.json": "{}", "draft/original/w.pth": "1", "t.jinja": "a", "tuned/E=8.json": "1", HUB: "a"}
    write_files(models, files | {"serve.yaml": f"chat-template: {models}/t.jinja"})
    write_tokenizer(models / "tokenizer")
    recipe = {
        "flags": {"--config": f"{models}/serve.yaml", "--speculate": {"model": f"{models}/draft"}},
        "env": {"DRAFTER": "example/Draft", "TUNED_CONFIGS": f"{models}/tuned"},
        "load": {"tokenizer": f"{models}/tokenizer"},
    }
    env = {"HF_HUB_CACHE": f"{models}/hub", "NCCL_ALGO": "Ring"}
    run_toy(scripted(root, paced_binary, recipe), env=env)
    for name in ("serve.yaml", "t.jinja", "draft/original/w.pth", "tuned/E=8.json", "tokenizer/tokenizer_config.json"):
        append(models / name)
    append(models / HUB, "b")
    append(root / "engine.sh")
    env = {"HF_HUB_CACHE": f"{models}/hub", "VLLM_ATTENTION_BACKEND": "SLOW"}
    said = run_toy(root, "--reuse-from", "out", out="again", env=env).stderr
    why = said.partition("conc 2 is measured again: ")[2].partition("\n")[0]
    changed = ["file serve.yaml", "file t.jinja", "folder draft", "folder tuned", "folder tokenizer"]
    assert set(why.split("; ")) == {
        *(f"the {name} has changed" for name in [*changed, "revision of example/Draft", "engine's program"]),
        "the variable NCCL_ALGO is gone",
        "the variable VLLM_ATTENTION_BACKEND is new",
    }
    assert rows_of(root / "again")[0]["tput_per_gpu"] != rows_of(root / "out")[0]["tput_per_gpu"]


@pytest.mark.slow
def test_harmless_differences_cost_no_boot(tmp_path, paced_binary):
    weights = write_files(tmp_path / "weights", {"model.safetensors": "1"})
    recipe = {
        "flags": {"--model": str(weights), "--download-dir": "downloads", "--log-file": "engine.txt"},
        "env": {"BOOTS": str(tmp_path / "boots")},
    }
    root = write_files(scripted(tmp_path / "repository", paced_binary, recipe), {"downloads/a": "", "engine.txt": ""})
    (root / "engine.sh").write_text((root / "engine.sh").read_text().replace("exec", 'echo boot >> "$BOOTS"; exec'))
    run_toy(root)
    run_toy(root, out="second")
    write_files(root, {"downloads/b": "", "engine.txt": "more", "README.md": ""})
    (root / "benchmarks/toy.yaml").rename(root / "benchmarks/moved.yaml")
    os.utime(weights / "model.safetensors", (0, 0))
    env = {"TERM": "vt100", "GITHUB_RUN_ID": "7", "VLLM_LOGGING_LEVEL": "DEBUG", "VLLM_API_KEY": "another-key-1"}
    for out in ("out", "second"):
        assert "already measured" in run_toy(root, "--resume", out=out, env=env).stderr
    assert (tmp_path / "boots").read_text() == "boot\n" * 2


@pytest.mark.slow
def test_a_file_of_the_repository_that_a_flag_names_is_in_the_fingerprint(tmp_path, paced_binary):
    recipe = {"flags": {"--config": "serve.yaml", "--model": "weights", "--output": "seen.txt"}}
    files = {"serve.yaml": "template: t.jinja", "t.jinja": "", "weights/a.safetensors": "", "seen.txt": ""}
    root = write_files(scripted(tmp_path, paced_binary, recipe), files)

    def after_editing(*names):
        for name in names:
            append(root / name)
        done = infersweep(*RUN_TOY, "--dry-run", "--json", cwd=root)
        return json.loads(done.stdout)["jobs"][0]["points"][0]["fingerprint"]

    first = after_editing()
    assert after_editing("weights/a.safetensors", "seen.txt") == first
    assert len({first, after_editing("serve.yaml"), after_editing("t.jinja")}) == 3


def inputs_of(root, engine, fleet=None):
    write_files(root, {"engines/paced.yaml": dump(paced_engine("") | engine)})
    (job,) = plan_jobs([point_of(framework="paced")], Repository(root))
    return inputs.JobInputs(job, ProcessLauncher(fleet or Fleet("local")), root)


def test_weights_too_large_to_read_count_by_when_they_changed(tmp_path):
    with (tmp_path / "model.gguf").open("wb") as weights:
        weights.truncate(1 << 40)
    engine = {"command": ["true", f"{tmp_path}/model.gguf"]}
    before = inputs_of(tmp_path, engine).identities()
    assert inputs_of(tmp_path, engine).identities() == before
    os.utime(tmp_path / "model.gguf", (0, 0))
    assert inputs_of(tmp_path, engine).identities() != before


def test_a_file_that_is_edited_while_the_job_runs_is_recorded_as_it_was_read(tmp_path):
    write_files(tmp_path, {"serve.conf": "fast"})
    running = inputs_of(tmp_path, {"command": ["true", "serve.conf"]})
    before = running.identities()
    write_files(tmp_path, {"serve.conf": "slower"})
    assert running.identities() == before != inputs_of(tmp_path, {"command": ["true", "serve.conf"]}).identities()


@pytest.mark.parametrize("command", [[sys.executable, "-m", "toy_engine.server"], ["toy-engine"]])
def test_a_python_engine_that_is_patched_in_place_is_another_program(tmp_path, monkeypatch, command):
    installed = f"#!{sys.executable}\nimport sys\nfrom toy_engine.server import main\nsys.exit(main())\n"
    write_files(
        tmp_path, {"site/toy_engine/__init__.py": "", "site/toy_engine/kernels.py": "", "toy-engine": installed}
    )
    (tmp_path / "toy-engine").chmod(0o755)
    fleet = Fleet("local", env={"PYTHONPATH": f"{tmp_path}/site", "PATH": str(tmp_path)})
    before = inputs_of(tmp_path, {"command": command}, fleet).identities()[PROGRAM]
    append(tmp_path / "site/toy_engine/kernels.py")
    assert inputs_of(tmp_path, {"command": command}, fleet).identities()[PROGRAM] != before


def test_a_container_inherits_only_what_its_fleet_passes_and_reads_through_its_mounts(tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_USE_V1", "0")
    monkeypatch.setenv("SITE_MODE", "fast")
    write_files(tmp_path, {"host/draft/model.safetensors": ""})
    fleet = DockerFleet("box", pass_env=("SITE_MODE",), mounts=(f"{tmp_path}/host:/inside:ro",))
    seen = inputs_of(tmp_path, {"command": ["true", "/inside/draft"]}, fleet).identities()
    assert set(seen) - {PROGRAM} == {"the variable SITE_MODE", "the folder draft"}


def test_a_version_that_came_too_late_is_no_change_of_the_same_program():
    known = Environment("local", engine_version="1.0", inputs={PROGRAM: "a"})
    unknown = replace(known, engine_version=None)
    assert known.changes_since(unknown) == unknown.changes_since(known) == []
    assert len(replace(unknown, inputs={PROGRAM: "b"}).changes_since(known)) == 2


@pytest.fixture(scope="module")
def finished(tmp_path_factory, paced_binary):
    root = scripted(tmp_path_factory.mktemp("finished"), paced_binary, concs=(1, 2), command=["./engine.sh"])
    run_toy(root)
    return root


@pytest.fixture
def root(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


def rewrite_results(root, change):
    for path in root.glob("out/results/*.json"):
        change(result := json.loads(path.read_text()))
        path.write_text(json.dumps(result))


@pytest.mark.slow
def test_a_result_of_another_driver_is_not_reused(root):
    rewrite_results(root, lambda result: result["environment"].update(driver="550.1"))
    said = run_toy(root, "--reuse-from", "out", out="second").stderr
    assert (said.count("measured again: the driver was 550.1"), said.count("reused")) == (2, 0)


@pytest.mark.slow
def test_what_an_old_result_never_recorded_does_not_stop_its_resume(root):
    def as_released(result):
        known = ("fleet", "hardware", "driver", "engine_version", "model_revision", "endpoint")
        result["environment"] = {name: result["environment"][name] for name in known}
        del result["method_version"], result["private_paths"]

    rewrite_results(root, as_released)
    assert run_toy(root, "--resume", env={"NCCL_ALGO": "Ring"}).stderr.count("already measured") == 2


@pytest.mark.slow
def test_a_changed_load_is_named(root):
    write_files(root, {"benchmarks/z.yaml": dump({"load": {"range-ratio": 0.9}})})
    assert "conc 1 is measured again: its load has changed (range-ratio)" in run_toy(root, "--resume").stderr


@pytest.mark.slow
def test_finished_points_stand_where_the_engine_is_not_installed(root):
    before = rows_of(root / "out")
    (root / "engine.sh").unlink()
    assert run_toy(root, "--resume").stderr.count("already measured") == 2
    assert rows_of(root / "out") == before


@pytest.mark.slow
def test_a_failure_fails_the_run_and_replaces_no_valid_result(root):
    before = (
        rows_of(root / "out"),
        results_of(root / "out"),
        [path.read_text() for path in root.glob("out/jobs/*/agg*")],
    )
    (root / "engine.sh.broken").touch()
    said = run_toy(root, "--resume", env={"NCCL_ALGO": "Ring"}, expect=1).stderr
    assert "engine_exited" in said.partition("missing or invalid")[2]
    after = rows_of(root / "out"), results_of(root / "out"), [path.read_text() for path in root.glob("out/jobs/*/agg*")]
    assert after == before
    assert len(list(root.glob("out/results/superseded/*"))) == 2
    assert run_toy(root, "--resume").stderr.count("already measured") == 2


@pytest.mark.slow
def test_a_superseded_result_comes_back_with_its_environment(root):
    before = rows_of(root / "out")
    run_toy(root, "--resume", env={"NCCL_ALGO": "Ring"})
    assert rows_of(root / "out") != before
    assert run_toy(root, "--resume").stderr.count("reused") == 2
    assert rows_of(root / "out") == before


@pytest.mark.slow
@pytest.mark.parametrize("damage", [lambda path: path.write_text(path.read_text()[:100]), os.remove])
def test_a_lost_plan_costs_no_result(root, damage):
    before = rows_of(root / "out")
    damage(root / "out/plan.json")
    assert "--resume" in run_toy(root, expect=1).stderr
    assert "already measured" in run_toy(root, "--resume", "--max-conc", 1).stderr
    assert rows_of(root / "out") == before


@pytest.mark.slow
@pytest.mark.parametrize(
    "damage",
    [lambda text: text[:50], lambda text: json.dumps(json.loads(text) | {"raw": None}), lambda text: "[]"],
)
def test_a_damaged_result_costs_only_itself(root, damage):
    path = next(root.glob("out/results/*.json"))
    path.write_text(damage(path.read_text()))
    said = run_toy(root, "--reuse-from", "out", out="second").stderr
    assert (path.name in said, said.count("reused")) == (True, 1)
    assert run_toy(root, "--resume").stderr.count("already measured") == 1
    assert all(row["tput_per_gpu"] > 0 for row in rows_of(root / "out"))


@pytest.mark.slow
def test_somebody_elses_file_among_the_results_stays(root):
    write_files(root, {"mine/results/monday.json": '{"notes": 1}'})
    assert "monday" not in run_toy(root, out="mine").stderr
    assert (root / "mine/results/monday.json").read_text() == '{"notes": 1}'


@pytest.mark.slow
def test_what_is_published_names_no_host_and_no_folder_of_this_machine(tmp_path, paced_binary):
    weights = write_files(tmp_path / "private models/toy", {"model.safetensors": ""})
    run_toy(root := scripted(tmp_path / "repository", paced_binary, {"flags": {"--model": str(weights)}}))
    (ours,) = (row["infersweep"] for row in rows_of(root / "out"))
    assert ours["command"].startswith("$PWD/engine.sh --port")
    assert ours["command"].endswith('--model "$DIR1/toy"')
    assert "host" not in ours
    assert all(str(tmp_path) not in (root / "out" / name).read_text() for name in ("agg_bmk.json", "report.html"))


@pytest.mark.slow
def test_a_warning_is_said_with_its_point(tmp_path, paced_binary):
    recipe = {"flags": {"--fail-every": 30, "--fail-mode": "error-event"}, "load": {"min-requests": 40}}
    said = run_toy(toy_repository(tmp_path, paced_binary, {"toy": toy_config([2])}, [recipe])).stderr
    assert "\n  warning: requests_failed: " in said
