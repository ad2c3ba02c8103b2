"""What a row says is what its launch runs, in the way that the image's release wants; or the job is refused."""

import subprocess
from dataclasses import replace

import pytest
import yaml

from infersweep.core.point import Component, KvOffload, MultiNode, Parallelism, Role
from infersweep.core.repository import Repository
from infersweep.core.workloads import Agentic, FixedLength
from infersweep.engines.catalog import Catalog
from infersweep.engines.recipes import Recipe
from infersweep.loadgen.request_queue import request_body
from tests.support import ROOT, write_files
from tests.support.launches import point_of
from tests.support.slurm import write_program

CATALOG = Catalog.load(Repository(ROOT / "tests"))  # the built-in engines, and no recipe
ATOM = "rocm/atom:rocm7.2.3_ubuntu24.04_py3.12_pytorch_release_2.10.0_atom"
DPA = Parallelism(tp=8, ep=8, dp_attention=True)
DISAGG = MultiNode(Role(Parallelism(), 1), Role(Parallelism(), 1), True, "nixl")
REPLAY = {"workload": Agentic(3600)}
SWEBENCH = {"evals": {"task": "swebench_lite"}}


def offload(backend):
    return REPLAY | {"kv_offload": KvOffload(Component(backend), 2400)}


def render(framework, recipe=None, topology=None, **more):
    point = point_of(topology or Parallelism(tp=8), framework=framework, **more)
    return CATALOG.with_recipes([Recipe.of(recipe or {}, "recipe")]).render(point)


def command(*args, **more):
    rendered = render(*args, **more)
    assert rendered.launch, rendered.reason
    return rendered.launch.servers[0].command + " "


@pytest.mark.parametrize(
    ("framework", "recipe", "facts", "reason"),
    [
        ("trt", {}, {"router": Component("dynamo-router")}, "runs a bare server, not the router"),
        ("vllm", {}, {"router": Component("sglang-router")}, "runs vllm-router, not the router"),
        ("sglang", {}, {"topology": MultiNode(Role(DPA, 1), Role(DPA, 0)), "router": Component("x")}, "not the router"),
        ("vllm", {}, {"topology": replace(DISAGG, decode=Role(DPA, 0))}, "no KV cache moves"),
        ("vllm-disagg", {}, {"topology": DISAGG, **offload("native")}, "replaces the connector"),
        ("dynamo-vllm", {}, {"topology": DISAGG, **offload("vllm-simple")}, "replaces the connector"),
        ("vllm-disagg", {"flags": {"--kv_offloading_size": 9}}, {"topology": DISAGG}, "replaces the connector"),
        ("vllm-disagg", {"flags": {"--kv-transfer-config": {"kv_connector": "X"}}}, {"topology": DISAGG}, "Nixl"),
        ("sglang-disagg", {"flags": {"--disaggregation-transfer-backend": "mori"}}, {"topology": DISAGG}, "by nixl"),
        ("dynamo-trt", {"options": {"cache_transceiver_config": {"backend": "UCX"}}}, {"topology": DISAGG}, "by nixl"),
        ("vllm", {}, offload("lmcache"), "needs an LMCache server"),
        ("vllm", {"flags": {"--kv-offloading-backend": "lmcache"}}, offload("native"), "replaces the config's"),
        ("vllm", {"env": {"VLLM_USE_SIMPLE_KV_OFFLOAD": 1}}, offload("native"), "makes the backend vllm-simple"),
        ("vllm", {"env": {"VLLM_USE_SIMPLE_KV_OFFLOAD": "0"}}, offload("vllm-simple"), "makes the backend native"),
        ("sglang", {"flags": {"--enable-hierarchical-cache": False}}, offload("hicache"), "removes the config's"),
        ("trt", {"options": {"kv_cache_config": {"host_cache_size": 0}}}, offload("native"), "removes the config's"),
        ("sglang", {}, {"model": "deepseek-ai/DeepSeek-V4-Pro", **offload("hicache")}, "set --hicache-ratio"),
        ("vllm", {"flags": {"-sc": None}}, {"spec_decoding": "mtp"}, "removes the config's speculation"),
        ("vllm", {"flags": {"-sc": {"method": "ngram"}}}, {"spec_decoding": "mtp"}, "n-gram"),
        ("sglang", {"flags": {"--speculative-algorithm": "NGRAM"}}, {"spec_decoding": "mtp"}, "n-gram"),
        ("llamacpp", {"flags": {"--spec-type": None}}, {"spec_decoding": "mtp"}, "removes the config's speculation"),
        ("llamacpp", {"flags": {"--cache-ram": 0}}, offload("native"), "removes the config's offload"),
        (
            "sglang",
            {"vars": {"sglang_1": True}},
            REPLAY | {"topology": DPA, "router": Component("sglang-router")},
            "1.0",
        ),
        ("vllm", {"flags": {"--tensor_parallel_size": 1}}, {}, "follows from the config"),
        ("vllm", SWEBENCH, {"is_eval": True}, "tool_parser"),
        ("sglang", SWEBENCH, {"is_eval": True}, "tool_parser"),
        ("dynamo-vllm", SWEBENCH, {"is_eval": True}, "--dyn-tool-call-parser"),
    ],
)
def test_what_would_not_run_as_the_row_says_is_refused(framework, recipe, facts, reason):
    rendered = render(framework, recipe, **facts)
    assert rendered.launch is None and reason in rendered.reason


@pytest.mark.parametrize(
    ("model", "image", "recipe", "wanted"),
    [
        ("Qwen/Qwen3.5-397B-A17B-FP8", "v0.5.16-cu130", {}, "--hicache-size 150 "),
        ("Qwen/Qwen3.5-397B-A17B-FP8", "v0.5.17-cu130", {}, "--hicache-size 300 "),
        ("Qwen/Qwen3.5-397B-A17B-FP8", "nightly", {"vars": {"image_version": [0, 5, 18]}}, "--hicache-size 300 "),
        ("zai-org/GLM-5.2-FP8", "v0.5.16-cu130", {}, "--hicache-size 300 "),
        ("own/hybrid", "v0.5.16-cu130", {"vars": {"hybrid_cache": True}}, "--hicache-size 150 "),
        ("deepseek-ai/DeepSeek-V4-Pro", "v0.5.17", {"flags": {"--hicache-ratio": 4}}, "-cache --hicache-ratio 4 "),
    ],
)
def test_hicache_stays_within_the_budget(model, image, recipe, wanted):
    assert command("sglang", recipe, model=model, image=f"lmsysorg/sglang:{image}", **offload("hicache")).endswith(
        wanted
    )


@pytest.mark.parametrize(
    "image", ["nvcr.io/nvidia/ai-dynamo/sglang-runtime:1.6.1", "nvcr.io/nvidia/sglang:26.05-py3", "own/x:latest"]
)
def test_another_image_s_number_is_not_sglang_s(image):
    assert "--dp-size 8 --enable-dp-attention" in command("sglang", topology=DPA, image=image)


@pytest.mark.parametrize(
    ("tag", "told"), [("20260511", False), ("0.1.2.post", False), ("0.1.3", True), ("20260601", True)]
)
def test_atom_is_told_to_turn_its_cache_off_only_since_it_has_been_on(tag, told):
    assert ("--no-enable_prefix_caching" in command("atom", {"prefix-cache": False}, image=ATOM + tag)) == told
    assert " --enable_prefix_caching" in command("atom", image=ATOM + tag, **REPLAY)


def test_atom_s_chat_requests_carry_the_limit_that_every_release_reads():
    body = request_body("m", {"messages": []}, 7, render("atom").launch.dialect.fixed_length_body)
    assert b'"max_tokens":7' in body and b"max_completion_tokens" not in body


@pytest.mark.parametrize(
    ("facts", "recipe", "chunked"),
    [
        (REPLAY, {}, True),
        ({"workload": FixedLength(8192, 8)}, {}, None),
        ({"workload": FixedLength(32768, 8)}, {}, True),
        ({"workload": FixedLength(32768, 8)}, {"flags": {"--max_num_tokens": "{{ isl + 64 }}"}}, None),
    ],
)
def test_tensorrt_chunks_prompts_that_it_would_refuse(facts, recipe, chunked):
    (text,) = render("trt", recipe | {"prefix-cache": True}, **facts).launch.servers[0].files.values()
    assert yaml.safe_load(text).get("enable_chunked_prefill") is chunked


@pytest.mark.parametrize("framework", ["trt", "dynamo-trt"])
def test_tensorrt_starts_with_what_its_image_sets_only_for_bash(framework, tmp_path):
    write_program(tmp_path / "mpirun", '#!/bin/sh\necho "$LD_LIBRARY_PATH $*"')
    (tmp_path / "init").write_text(f"export LD_LIBRARY_PATH=/tensorrt PATH={tmp_path}")
    (worker,) = render(framework, model="a $(b)").launch.workers
    said = subprocess.check_output(
        worker.argv, env={"BASH_ENV": f"{tmp_path}/init"}, stdin=subprocess.DEVNULL, text=True
    )
    assert said.startswith("/tensorrt -n 1 ") and "a $(b)" in said


def test_the_tool_parser_is_on_only_for_swe_bench_s_agent():
    parser = {"vars": {"tool_parser": "hermes"}}
    assert "--enable-auto-tool-choice --tool-call-parser hermes" in command("vllm", SWEBENCH | parser, is_eval=True)
    assert "tool" not in command("vllm", SWEBENCH | parser) + command("vllm", parser, is_eval=True)


@pytest.mark.parametrize(
    ("tag", "backend", "gb"),
    [("v0.27.1", "native", 2400), ("v0.26.0", "native", None), ("v0.27.1", "vllm-simple", None)],
)
def test_only_vllm_s_native_offload_needs_shared_memory(tag, backend, gb):
    shared = render("vllm", image=f"vllm/vllm-openai:{tag}", **offload(backend)).launch.shared_memory
    assert (shared and shared.gb) == gb


@pytest.mark.parametrize(
    ("backend", "connector"),
    [
        ("native", "OffloadingConnector"),
        ("vllm-simple", "SimpleCPUOffloadConnector"),
        ("lmcache", "LMCacheConnectorV1"),
    ],
)
def test_a_recipe_may_give_the_backend_s_own_connector_instead(backend, connector):
    flags = {"--kv-offloading-size": None, "--kv-transfer-config": {"kv_connector": connector}}
    assert connector in command("vllm", {"flags": flags}, **offload(backend))


def test_a_recipe_may_spell_the_speculation_with_dots():
    flags = {"--speculative-config": None, "--speculative-config.method": "mtp"}
    assert "--speculative-config.method mtp" in command("vllm", {"flags": flags}, spec_decoding="mtp")


def test_an_engine_file_may_replace_a_part_of_its_parent_s_router(tmp_path):
    engine = "{extends: sglang-disagg, multi-node: {router: {command: [smg, launch]}}}"
    catalog = Catalog.load(Repository(write_files(tmp_path, {"engines/own.yaml": engine})))
    router = catalog.render(point_of(DISAGG, framework="own")).launch.servers[-1].command
    assert router.startswith("smg launch --host ") and " --prefill " in router
