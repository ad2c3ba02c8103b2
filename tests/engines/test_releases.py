"""An engine's flags are held to the release in its image's tag."""

import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infersweep.core.launch import Launch
from infersweep.core.repository import Repository
from infersweep.core.stored import from_plain
from infersweep.engines.catalog import Catalog
from infersweep.engines.releases import AcceptedFlags, add_to_flag_list, flags_by_release, read_flag_list
from infersweep.formats.matrix_row import points_of
from infersweep.formats.srt_slurm import recipe_for
from infersweep.launch.fleets import find_fleet
from infersweep.plan.matrix import expand
from infersweep.plan.selection import Selection
from tests.support import ROOT, infersweep, write_files
from tests.support.sweeps import RUN_TOY, dump, multi_node_config, toy_config

CATALOG = Catalog.load(Repository(ROOT))
VLLM, SGLANG = "vllm/vllm-openai:v0.27.1", "lmsysorg/sglang:v0.5.17-cu130"
ATOM = "rocm/atom:rocm7.2.3_ubuntu24.04_py3.12_pytorch_release_2.10.0_atom"


def check(root, config, recipe, expect):
    files = {"configs/toy-master.yaml": dump({"toy": config}), "configs/runners.yaml": "labels: {local: [local_0]}"}
    return infersweep("check", cwd=write_files(root, files | {"benchmarks/toy.yaml": recipe}), expect=expect).stderr


@pytest.mark.slow
@pytest.mark.parametrize("evals", [["--all-evals"], ["--evals-only", "--eval-task", "swebench_lite"]])
def test_every_shipped_launch_has_only_flags_of_its_image_s_release(evals):
    masters = ["--config-files", "configs/nvidia-master.yaml", "configs/amd-master.yaml"]
    jobs = json.loads(infersweep("run", "full-sweep", *masters, *evals, "--dry-run", "--json", cwd=ROOT).stdout)["jobs"]
    assert [job["reason"] for job in jobs if not job["launch"] and "srt-slurm" not in job["reason"]] == []
    judged = set()
    for launch in (from_plain(job["launch"], Launch) for job in jobs if job["launch"]):
        releases = CATALOG.engine(launch.engine).releases
        judged.add((launch.engine, releases.release_of(launch.image) in flags_by_release(releases, CATALOG.flag_lists)))
        assert CATALOG.unknown_flags(launch) == []
    assert judged == {("vllm", True), ("sglang", True), ("atom", True), ("trt", False)}  # no list ships for trt


def test_every_shipped_srt_slurm_recipe_has_only_flags_of_its_image_s_release():
    repository, releases = Repository(ROOT), CATALOG.engine("sglang").releases
    points = points_of(expand(Selection(tuple(repository.master_files), repository.runners_file, multinode=True)))
    listed, srt = flags_by_release(releases, CATALOG.flag_lists), find_fleet(repository, "h200-slurm", None).srt_slurm
    assert points
    for point in points:
        recipe, accepted = recipe_for(point, repository, srt), listed[releases.release_of(point.deployment.image)]
        assert {f"--{name}" for role in ("prefill", "decode") for name in recipe.args(role)} <= accepted.flags


@pytest.mark.parametrize(
    ("engine", "image", "version", "release"),
    [
        ("vllm", VLLM, [0, 27, 1], "0.27.1"),
        ("vllm", "mirror.example:5000/vllm/vllm-openai-rocm:v0.21.0-ubuntu2404", [0, 21, 0], "0.21.0"),
        ("vllm", "vllm/vllm-openai:nightly-dev-x86_64-cu13.0.1-426e59f", [], None),
        ("vllm", "nvcr.io#nvidia/ai-dynamo/vllm-runtime:1.6.1", [], None),
        ("sglang", "lmsysorg/sglang:v0.5.14-cu130@sha256:" + "5e" * 32, [0, 5, 14], "0.5.14"),
        ("sglang", "lmsysorg/sglang:v0.5.15.post1-cu130", [0, 5, 15], "0.5.15.post1"),
        ("sglang", "lmsysorg/sglang-rocm:v0.5.16-rocm720-mi35x-20260730", [0, 5, 16], None),
        ("sglang", "nvcr.io/nvidia/sglang:26.05-py3", [], None),
        ("atom", f"{ATOM}20260511", [20260511], "20260511"),
        ("atom", f"{ATOM}0.1.3", [0, 1, 3], "0.1.3"),
        ("trt", "nvcr.io#nvidia/tensorrt-llm/release:1.3.0rc18", [1, 3, 0], "1.3.0rc18"),
        ("llamacpp", "localhost:5000/own/engine:cu12.4-v2.5", [2, 5], "2.5"),
    ],
)
def test_only_an_engine_s_own_images_tell_its_release(engine, image, version, release):
    releases = CATALOG.engine(engine).releases
    assert (releases.version_of(image), releases.release_of(image)) == (version, release)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("framework", "image", "recipe", "said"),
    [
        (
            "vllm",
            VLLM,
            "flags:\n  --seed: 1\n  --max-num-sequences: 8",
            'toy.yaml:3: "toy": vllm 0.27.1 has no flag --max-num-sequences; did you mean "--max-num-seqs"?',
        ),
        ("vllm", VLLM, "when: '{{ conc == 2 }}'\nflags: {--enforce-eagre: true}", "--enforce-eager"),
        ("vllm", VLLM, "match: {kind: eval}\nflags: {--enforce-eagre: true}", "--enforce-eager"),
        ("sglang", "lmsysorg/sglang:v1.0.1", "flags: {--cuda-graph-max-bs: 8}", "(it is in 0.5.12 to 0.5."),
        ("sglang", SGLANG, "flags: {--page_size: 1}", 'did you mean "--page-size"'),
        ("atom", f"{ATOM}20260511", "flags: {--no-enable_prefix_caching: true}", "atom 20260511 has no flag"),
    ],
)
def test_check_names_a_flag_that_the_release_lacks(tmp_path, framework, image, recipe, said):
    assert check(tmp_path, toy_config(framework=framework, image=image), recipe, expect=1).count(said) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("framework", "image", "flags"),
    [
        ("vllm", VLLM, {"--max_num_seqs": 8, "--compilation-config.cudagraph_mode": "NONE", "-O3": True}),
        ("vllm", VLLM, {"--gpu-memory-util": 0.9, "--no-async-scheduling": True, "--gone": None}),
        ("vllm", "vllm/vllm-openai:v9.9.9", {"--max-num-sequences": 8}),
        ("vllm", "vllm/vllm-openai:nightly", {"--max-num-sequences": 8}),
        ("sglang", "lmsysorg/sglang-rocm:v0.5.16-rocm720-mi35x-20260730", {"--from-main": True}),
    ],
)
def test_other_spellings_that_the_parser_takes_and_unknown_releases_pass(tmp_path, framework, image, flags):
    assert "warning" not in check(tmp_path, toy_config(framework=framework, image=image), dump({"flags": flags}), 0)


@pytest.mark.slow
def test_what_stands_before_the_engine_is_not_its_flags_and_a_dry_run_names_the_rest(tmp_path):
    engine = {"extends": "vllm", "command": ["numactl", "--cpunodebind=0", "vllm", "serve"]}
    write_files(tmp_path, {"engines/vllm.yaml": dump(engine)})
    said = check(tmp_path, toy_config(framework="vllm", image=VLLM), "flags: {--sead: 1}", expect=1)
    assert "--sead" in said and "cpunodebind" not in said
    assert "has no flag --sead" in infersweep(*RUN_TOY, "--dry-run", cwd=tmp_path).stderr


@pytest.mark.slow
def test_of_a_wrapper_s_flags_only_a_likely_typo_is_mentioned(tmp_path):
    recipe = dump({"match": {"role": "decode"}, "flags": {"--dyn-reasoning-parser": "x", "--mem-fraction-statik": 1}})
    said = check(tmp_path, multi_node_config(image=SGLANG), recipe, expect=0)
    assert "warning: benchmarks/toy.yaml:5" in said and "--mem-fraction-static" in said and "--dyn-" not in said
    assert "toy.yaml:5" in check(tmp_path, multi_node_config(image=SGLANG, framework="sglang-disagg"), recipe, expect=1)


ARGPARSE = """
import argparse
serve = (top := argparse.ArgumentParser()).add_subparsers().add_parser("serve", allow_abbrev=False)
serve.add_argument("--fast", action=argparse.BooleanOptionalAction)
serve.add_argument("--older", help=argparse.SUPPRESS)
top.parse_args()
"""
CLICK = """
import click
flags = [click.Option(["--fast/--no-fast"]), click.Option(["--older"], hidden=True)]
click.Group(commands=[click.Command("serve", params=flags)])()
"""


@pytest.mark.slow
@pytest.mark.parametrize("source", [ARGPARSE, CLICK], ids=["argparse", "click"])
def test_a_release_s_flags_are_recorded_from_its_own_parser_and_then_held_to(tmp_path, source):
    releases = {"parser": ["-m", "toy_engine", "serve"], "flag-list": "toy"}
    engine = {"command": ["python3", "-m", "toy_engine", "serve"], "releases": releases}
    write_files(tmp_path, {"toy_engine.py": f"{source}\nopen('served', 'w')", "engines/paced.yaml": dump(engine)})
    config, recipe = (
        toy_config(image="own/toy:v2.10"),
        dump({"flags": {"--no-fast": True, "--older": 1, "--fas": True}}),
    )
    check(tmp_path, config, recipe, expect=0)
    assert "needs --release" in infersweep("flags", "paced", cwd=tmp_path, expect=2).stderr
    infersweep("flags", "paced", "--release", "v2.10", cwd=tmp_path, env={"PATH": f"{sys.prefix}/bin"})
    (fault,) = check(tmp_path, config, recipe, expect=1).splitlines()
    assert fault.endswith('toy 2.10 has no flag --fas; did you mean "--fast"?')
    assert not (tmp_path / "served").exists()


@pytest.mark.slow
@given(
    st.dictionaries(
        st.from_regex(r"[0-9]{1,8}(\.[0-9]{1,2}){0,2}(rc1)?", fullmatch=True),
        st.builds(AcceptedFlags, st.frozensets(st.sampled_from(["--a", "--b_c", "--no-d", "--1"])), st.booleans()),
        max_size=3,
    )
)
def test_a_list_gives_back_each_release_that_was_added(tmp_path_factory, listed):
    path = tmp_path_factory.mktemp("flags") / "toy.yaml"
    for release, accepted in listed.items():
        add_to_flag_list(path, release, accepted)
    assert read_flag_list(path) == listed
