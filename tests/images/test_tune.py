"""Tuning images. Of the stand-in's two switches, one is faster and right, and one is faster still and wrong."""

import base64
import json

import numpy as np
import pytest
import yaml

from infersweep.loadgen.image_checks import why_unlike
from tests.support import infersweep, write_files
from tests.support.images import ENGINE, images_config, images_repository
from tests.support.sweeps import dump

RIGHT, WRONG = "--use_torch_compile", "--use_vae_channels_last_format"
TASK = {"objective": {"metric": "images_per_gpu"}, "search": {"window_s": 0.1, "max_cv_pct": 50}}


def tune(root, *args, **options):
    return infersweep("tune", *args, cwd=root, **options)


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["xdit", "toy-server"])
def test_the_winner_is_the_fastest_whose_images_still_match(tmp_path, framework):
    switches = {"help": [*ENGINE, "--help"], "parameters": {name: {"family": "kernels"} for name in (RIGHT, WRONG)}}
    server = {"command": ENGINE, "flags": {"--port": "{{ port }}"}, "tuning": switches}
    recipes = [{"flags": {"--step-ms": 100 if framework == "toy-server" else 15}}]
    root = images_repository(tmp_path, {"toy": images_config(framework=framework)}, recipes)
    write_files(root, {"task.yaml": dump(TASK), "engines/toy-server.yaml": dump(server)})
    tune(root, "run", "task.yaml", "--config-key", "toy", "--out", "out", "--yes")
    recipe = yaml.safe_load(next((root / "out/winner/benchmarks").iterdir()).read_text())
    assert recipe["flags"] == {RIGHT: True} and "image_width == 64" in recipe["when"]
    assert "unlike the baseline's" in (root / "out/decision.json").read_text()
    assert not list(root.rglob("*.png"))


@pytest.mark.slow
def test_a_plan_for_xdit_needs_only_a_model(tmp_path):
    flags = ["--model", "example/Toy", "--framework", "xdit", "--ulysses", 4, "--gpu-type", "h100", "--json"]
    plan = json.loads(tune(tmp_path, "plan", *flags).stdout)
    assert plan["task"]["objective"]["metric"] == "images_per_gpu"
    assert "--width 1024" in plan["baseline"]["command"] and "@@CALLS@@" not in plan["baseline"]["command"]
    commands = [each["command"] for each in plan["candidates"]]
    assert any("--ulysses_degree 2 --ring_degree 2" in each for each in commands)
    assert not any("--cache_method" in each for each in commands)


@pytest.mark.slow
def test_a_written_task_reads_back(tmp_path):
    tune(tmp_path, "init", "--model", "example/Toy", "--image-size", "512x256")
    plan = json.loads(tune(tmp_path, "plan", "task.yaml", "--json").stdout)
    assert "sglang-diffusion images-512x256-20steps tp1 conc 1" in plan["point"]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--framework xdit --isl 8", "workload.isl has no effect on images"),
        ("--framework xdit --slo p99_ttft_ms=5", "p99_ttft_ms is not measured of images"),
        ("--framework xdit --method steady", "neither a steady method"),
        ("--framework xdit --image-size big", "WIDTHxHEIGHT"),
        ("--objective images_per_gpu", "images_per_gpu is not measured of tokens"),
        ("--steps 4", "workload.steps has no effect on tokens"),
    ],
)
@pytest.mark.slow
def test_a_task_mixes_no_tokens_with_images(tmp_path, flags, said):
    assert said in tune(tmp_path, "plan", "--model", "example/Toy", *flags.split(), expect=2).stderr


@pytest.mark.parametrize("contrast", [6, 60])
def test_images_match_whatever_their_contrast(contrast):
    def sample(pixels):
        return [base64.b64encode(pixels.clip(0, 255).round().astype(np.uint8).tobytes()).decode()]

    picture, another, noise = np.random.default_rng(0).normal(0, contrast, (3, 256, 3))
    baseline = sample(128 + picture)
    assert why_unlike(sample(128 + picture + noise / 5), baseline) is None
    for wrong in (128 + another, 0 * picture, 128 + 0 * picture, 128 + picture + noise):
        assert why_unlike(sample(wrong), baseline)
    assert why_unlike([], baseline)
