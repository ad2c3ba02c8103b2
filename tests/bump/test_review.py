"""Dropped flags, and the engine's merged pull requests."""

import re
import time

import pytest

from infersweep.core.point import Deployment, Parallelism
from infersweep.engines.releases import SHIPPED_LISTS, read_flag_list
from infersweep.engines.upstream import model_topic
from infersweep.github.client import RestClient
from infersweep.github.upstream import Upstream
from tests.bump.support import NEW, QWEN, VLLM, config, proposals, repository
from tests.github.standin.server import Reply
from tests.support import infersweep
from tests.support.sweeps import dump, multi_node_config

COMPARE = "repos/compare-commits-with-basehead"
FILLER = [f"Tidy the docs (#{number})" for number in range(1000, 1150)]
HISTORY = {
    "v0.27.0": (None, ["Start", "Qwen3.5 arrives (#1)"]),
    "v0.27.1": ("v0.27.0", ["Fix Qwen3.5 on Hopper (#2) (#3)"]),
    "v0.28.0": (
        "v0.27.0",
        [
            "Fix Qwen3.5 on Hopper (#2)",
            "[Model] Faster qwen3_5 attention (#4)\n\nAlso see (#99)",
            "Qwen2.5-VL on B200 with NVFP4 (#5)",
            *FILLER,
            "Merge pull request #6 from someone/branch\n\nSM90 GEMM",
            'Revert "Fuse FP8 scales (#1)" (#7)',
            "Prepare a deep step (#8)",
            "DeepEP for MTP (#9)",
            "Qwen3.5 with no pull request",
        ],
    ),
}


@pytest.mark.slow
def test_the_pull_requests_between_the_releases_that_name_the_config_come_models_first(registry, hub, tmp_path):
    hub.add_upstream("vllm-project/vllm", HISTORY)
    root = repository(tmp_path, {"qwen": config(), "wide": config(entry={"tp": 2, "ep": 2})})
    upstream = proposals(root, "--config-keys", "qwen", env={"GH_TOKEN": "", "PATH": "/usr/bin"})["qwen"]["upstream"]
    assert (upstream["base"], upstream["head"], upstream["total"]) == ("v0.27.1", "v0.28.0", 156)
    assert [(each["number"], *each["names"]) for each in upstream["pulls"]] == [(4, "qwen3.5"), (6, "h200"), (7, "fp8")]
    assert "#9 DeepEP for MTP (expert parallelism)" in infersweep("bump", cwd=root).stdout


def test_a_history_that_several_images_share_is_read_once(hub):
    hub.add_upstream(
        "lab/engine",
        {"v1": (None, ["Start"]), "v2": ("v1", ["A (#1)"]), "v3": ("v2", ["B (#2)"]), "v4": ("v3", FILLER * 2)},
    )
    upstream = Upstream(RestClient(hub.url, None))
    found = [[pull.number for pull in upstream.merged_pulls("lab/engine", base, "v4")] for base in ("v2", "v1", "v3")]
    assert [numbers[300:] for numbers in found] == [[2], [2, 1], []] and found[2] == found[1][:300]
    assert len(hub.calls) == 4 + 1 + 1 + 3  # the pages for each base, and what each has of its own


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["could not be reached", "rate limit", "finds no v0.27.1"])
def test_without_github_the_proposal_stands_and_its_list_is_degraded(registry, hub, tmp_path, closed_port, trouble):
    limit = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(time.time()) + 3000)}
    hub.faults[COMPARE] = [Reply(403, {"message": "API rate limit exceeded"}, limit)] * (trouble == "rate limit")
    env = {"GITHUB_API_URL": f"http://{closed_port}"} if "reached" in trouble else {}
    done = infersweep("bump", "--write", cwd=repository(tmp_path), env=env)
    assert re.search(f"Pull requests: degraded: .*{trouble}", " ".join(done.stdout.split()))
    assert NEW in (tmp_path / "configs/gpu-master.yaml").read_text()


@pytest.mark.parametrize(
    ("model", "prefix", "named", "others"),
    [
        (
            "deepseek-ai/DeepSeek-V4-Pro",
            "dsv4",
            "[DSV4]|DeepseekV4ForCausalLM|deepseek_v4|DeepSeek MLA",
            "DeepSeek-V3.2|dsv41",
        ),
        (
            "nvidia/DeepSeek-R1-0528-NVFP4-v2",
            "dsr1",
            "DeepSeek R1|DSv3 router|deepseek-v3",
            "DeepSeek-V3.2|DeepSeek V4",
        ),
        ("openai/gpt-oss-120b", "gptoss", "GPT-OSS|gpt_oss|gpt-oss-20b", "GPT-2|gptq"),
        ("meta-llama/Meta-Llama-3.1-8B", "llama8b", "Llama 3.1|Llama models", "Llama-4|ollama"),
        ("Qwen/Qwen3-8B", "small", "Qwen3-32B|qwen3", "Qwen3.5|Qwen2"),
        ("zai-org/GLM-5.2-FP8", "glm5.2", "GLM-5.2|glm52", "GLM-4.5"),
        ("stabilityai/stable-diffusion-3.5-large", "sd3.5", "Stable Diffusion 3.5|SD3.5", "Stable sort"),
        ("black-forest-labs/FLUX.1-dev", "flux1", "FLUX.1|Flux attention", "FLUX.2"),
        ("/models/8B(ours)", "8b", "8B", "18B"),
    ],
)
def test_a_model_is_known_by_the_names_that_people_give_it(model, prefix, named, others):
    topic = model_topic(Deployment("", model, prefix, "fp8", "vllm", Parallelism()))
    assert [title for title in f"{named}|{others}".split("|") if topic.is_in(title)] == named.split("|")


@pytest.fixture
def dropped(registry):
    """Flags that vLLM 0.27.1 has, and its newest listed release lacks."""
    listed = read_flag_list(SHIPPED_LISTS / "vllm.yaml")
    registry.tags[VLLM].append("v0.36.0")
    return sorted(flag for flag in listed["0.27.1"].flags if not listed["0.36.0"].has(flag))


@pytest.mark.slow
def test_a_recipes_dropped_flag_is_named_unless_it_is_for_old_releases_alone(dropped, tmp_path):
    old_only = {"when": "{{ image_version < [0, 28] }}", "flags": {dropped[1]: True}}
    recipes = [{"flags": {"--max-num-seqs": 8, dropped[0]: True}}, old_only]
    found = proposals(repository(tmp_path, files={"benchmarks/qwen.yaml": dump(recipes)}))
    assert found["qwen"]["dropped_flags"] == [f"{dropped[0]}, at benchmarks/qwen.yaml:3"]


@pytest.mark.slow
def test_dropped_flags_are_found_in_a_sites_scripts_and_srt_slurm_recipes(dropped, tmp_path):
    srt = "benchmarks/multi_node/srt-slurm-recipes/a.yaml"
    files = {
        "runners/launch_h200.sh": f"# {dropped[2]}\ndocker run --rm $IMAGE vllm serve {dropped[0]}=1 --port 1\n",
        srt: dump({"backend": {"vllm_config": {"decode": {"port": 1, dropped[1][2:]: [1, 2]}}}, dropped[2][2:]: 1}),
    }
    own = multi_node_config(
        settings=["CONFIG_FILE=recipes/a.yaml"], image=f"{VLLM}:v0.27.1", **QWEN | {"framework": "llmd"}
    )
    found = proposals(repository(tmp_path, {"own": own}, files))["own"]
    assert found["dropped_flags"] == [f"{dropped[0]}, at runners/launch_h200.sh:2", f"{dropped[1]}, at {srt}:5"]


@pytest.mark.slow
def test_a_release_whose_flags_are_not_known_is_not_called_safe(registry, tmp_path):
    registry.tags[VLLM].append("v9.0.0")
    assert "Flags: not checked" in infersweep("bump", cwd=repository(tmp_path)).stdout
