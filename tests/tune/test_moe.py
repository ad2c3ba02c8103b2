"""`tune moe` through the real command, on a stand-in engine and a stand-in kernel."""

import json
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, infersweep, write_files
from tests.support.docker import IMAGE, docker_engine
from tests.support.sweeps import dump
from tests.tune.conftest import LLAMA_70B, OFFLINE
from tests.tune.toy_moe_kernel import best_rows

pytestmark = pytest.mark.slow

UP = "E=8,N=64,device_name=Toy,dtype=fp8_w8a8,block_shape=[128,128].json"
DOWN = UP.replace(".json", "_down.json")


@pytest.fixture
def moe(workshop):
    config = LLAMA_70B | {"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2}
    write_files(workshop.root, {"model/config.json": json.dumps(config)})
    how = {"python": [sys.executable], "kernel": "toy_moe_kernel:Kernel", "folder-variable": "TOY_MOE_DIR"}
    workshop.engine(tuning={"moe": how}, env={"PYTHONPATH": str(Path(__file__).parent)})
    workshop.env["TOY_MOE_CONFIGS"] = UP
    return workshop.task(**OFFLINE, model={"path": "model"})


def tiles(workshop, name):
    return json.loads((workshop.root / "out/moe-configs" / name).read_text())


def test_generated_files_become_a_recipe_only_after_their_ab(moe):
    decision = moe.run("--generate-only", "--search-minutes", "5", command="moe")
    assert (decision["verdict"], decision["recommended_configuration"], len(moe.boots)) == (None, None, 1)
    assert "not deployable" in moe.done.stdout
    assert not (moe.root / "out/winner").exists()
    for tokens, tile in tiles(moe, UP).items():  # 256 columns are faster still, and wrong
        assert tile == {"BLOCK_SIZE_M": best_rows(int(tokens)), "BLOCK_SIZE_N": 128}
    assert tiles(moe, "E=1,N=1,device_name=Toy.json") == {}

    decision = moe.run("--resume", command="moe")
    assert (decision["verdict"], decision["moe_tiles"][0]["deployable"]) == ("keep", True)
    assert decision["micro_speedup"] > 2
    assert [trial["stage"] for trial in decision["trials"]].count("kernel") == 1
    assert "it loaded the tuned files" in moe.done.stdout
    winner = moe.root / "out/winner"
    write_files(winner, {"engines/tunable.yaml": (moe.root / "engines/tunable.yaml").read_text()})
    plan = infersweep(
        "run",
        "full-sweep",
        "--config-files",
        "configs/tuned-master.yaml",
        "--no-evals",
        "--dry-run",
        "--json",
        cwd=winner,
    )
    assert f"moe-configs/{UP}" in json.loads(plan.stdout)["jobs"][0]["launch"]["servers"][0]["files"]


def test_the_search_and_its_files_work_inside_a_container(moe):
    lent = {"/lib", "/lib64", "/usr", sys.base_prefix, sys.prefix, str(ROOT / "tests")}  # the image has no Python
    mounts = [*(f"{each}:{each}:ro" for each in sorted(lent)), f"{moe.root}/model:{moe.root}/model:ro"]
    fleet = {"kind": "docker", "vendor": "none", "min-free-gb": 0, "mounts": mounts}
    recipe = {"env": {"TOY_MOE_CONFIGS": UP, "TPOT_MS": 50}}
    write_files(moe.root, {"runners/box.yaml": dump(fleet), "benchmarks/boxed.yaml": dump(recipe)})
    moe.task(slo=None, search=OFFLINE["search"] | {"saturate": False}, model={"path": "model"}, engine={"image": IMAGE})
    with docker_engine() as docker:
        decision = moe.run("--fleet", "box", command="moe", env=docker.env, launched_by=docker.infersweep)
        assert docker.containers() == []
    assert decision["verdict"] == "keep"
    assert "it loaded the tuned files" in moe.done.stdout


def test_a_down_file_is_made_only_from_real_routing(moe):
    moe.env["TOY_MOE_CONFIGS"] = DOWN
    refused = moe.tune("moe", "task.yaml", "--out", "out", "--yes", expect=1)
    assert "needs real routing" in refused.stderr
    assert not (moe.root / "out/moe-configs").exists()
    write_files(moe.root, {"ids/layer0.pt": "ids"})
    moe.run("--resume", "--generate-only", "--topk-ids-dir", "ids", command="moe")
    assert tiles(moe, UP)["4096"] == {"BLOCK_SIZE_M": 64, "BLOCK_SIZE_N": 128}
    assert tiles(moe, DOWN)["4096"] == {"BLOCK_SIZE_M": 64, "BLOCK_SIZE_N": 64}
    assert len(moe.boots) == 1


def test_files_that_the_engine_does_not_load_are_reverted(moe):
    engine = moe.root / "engines/tunable.yaml"
    engine.write_text(engine.read_text().replace("TOY_MOE_DIR", "UNHEEDED"))
    decision = moe.run("--trials", "3", command="moe")
    assert decision["verdict"] == "revert"
    assert "does not say that it loaded" in decision["reason"]


def test_a_log_that_misses_nothing_costs_no_search(moe):
    decision = moe.run(command="moe", env={"TOY_MOE_CONFIGS": ""}, expect=1)
    assert "misses no config" in decision["reason"]
    assert len(decision["trials"]) == 1
