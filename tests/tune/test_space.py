"""What the built-in engines offer to the search, on each kind of device."""

import json

import pytest
import yaml

from infersweep.core.errors import UsageError
from infersweep.core.repository import Repository
from infersweep.tune.commands import target_of
from infersweep.tune.preview import proposal
from infersweep.tune.trial.preflight import Preflight
from tests.support import write_files
from tests.support.gpus import FakeGpus
from tests.support.sweeps import dump

R1 = {"path": "deepseek-ai/DeepSeek-R1", "precision": "fp8"}


def target(root, framework, gpu="h200", model=R1, tp=8, **groups):
    task = {"model": model, "hardware": {"gpu_type": gpu, "tp": tp}, "engine": {"framework": framework}, **groups}
    return target_of(None, task, None, Repository(root))


def candidates(*args, **groups):
    return proposal(target(*args, **groups))["candidates"]


def settings(*args, **groups):
    return [each["setting"] for each in candidates(*args, **groups)]


@pytest.mark.parametrize("framework", ["vllm", "sglang", "atom", "trt"])
def test_mtp_and_its_depth_are_tried_once_the_acceptance_is_stated(tmp_path, framework):
    found = settings(tmp_path, framework, model=R1 | {"draft_acceptance": 0.8})
    assert {"spec-decoding": "mtp", "draft-tokens": "2"} in found
    assert {"dp-attn": True} in found
    plan = proposal(target(tmp_path, framework))
    assert "mtp" not in json.dumps(plan["candidates"])
    assert "draft_acceptance" in next(each["reason"] for each in plan["audit"] if each["name"] == "mtp")


def test_a_dense_model_without_a_head_gets_pp_and_neither_mtp_nor_dp_attention(tmp_path):
    found = settings(tmp_path, "vllm", model={"path": "meta-llama/Llama-3.3-70B", "draft_acceptance": 0.8})
    assert {"pp": "2", "tp": "4"} in found
    assert not {"spec-decoding", "dp-attn", "ep"} & {name for each in found for name in each}


@pytest.mark.parametrize("framework", ["vllm", "sglang"])
@pytest.mark.parametrize(
    ("gpu", "wanted", "unwanted"),
    [
        ("mi355x", ["aiter"], ["flashinfer", "fa3", "deep_gemm", "deepep", "symm", "trtllm"]),
        ("h200", ["deep_gemm"], ["aiter", "rocm", "trtllm"]),
        ("b200", ["trtllm"], ["aiter", "fa3", "flashmla"]),
        ("cpu", [], ["aiter", "flashinfer", "triton", "cuda", "reduce", "symm"]),
    ],
)
def test_nothing_is_proposed_that_the_device_lacks(tmp_path, framework, gpu, wanted, unwanted):
    text = json.dumps(settings(tmp_path, framework, gpu)).lower()
    assert [word for word in wanted + unwanted if word in text] == wanted


@pytest.mark.parametrize(
    ("framework", "name"),
    [
        ("vllm", "--kv-offloading-size"),
        ("sglang", "--hicache-size"),
        ("trt", "options.kv_cache_config.host_cache_size"),
    ],
)
def test_a_tiered_cache_is_tried_only_where_prompts_share_a_prefix(tmp_path, framework, name):
    assert any(name in each for each in settings(tmp_path, framework, workload={"prefix_len": 512}))
    assert not any(name in each for each in settings(tmp_path, framework))


def test_an_option_of_tensorrt_llm_goes_into_its_file_with_its_type(tmp_path):
    setting = {"options.cuda_graph_config.enable_padding": "true", "options.cuda_graph_config.max_batch_size": "64"}
    assert setting in settings(tmp_path, "trt")
    (server,) = target(tmp_path, "trt").planner.servers(setting)
    assert yaml.safe_load(*server.files.values()) == {
        "cuda_graph_config": {"enable_padding": True, "max_batch_size": 64}
    }


def test_bundles_come_first_and_lose_what_belongs_to_other_hardware(tmp_path):
    flags = {"--chunked-prefill-size": 12345, "--attention-backend": "aiter", "--enable-mixed-chunk": True}
    recipe = {"match": {"hardware": "mi355x"}, "flags": flags, "env": {"SGLANG_USE_AITER": 1}}
    write_files(tmp_path, {"benchmarks/amd.yaml": dump(recipe)})
    borrowed, ours, *_ = settings(tmp_path, "sglang", workload={"conc": 256})
    assert borrowed == {"--chunked-prefill-size": "12345", "--enable-mixed-chunk": True}
    assert ours == {"dp-attn": True, "ep": "8"}


def test_offline_the_engines_own_limit_of_sequences_stays(tmp_path):
    assert {"--max-num-seqs": "64"} in settings(tmp_path, "vllm")
    assert {"--max-num-seqs": "64"} not in settings(tmp_path, "vllm", search={"deployment_mode": "offline_throughput"})


@pytest.mark.parametrize(
    ("framework", "exclude", "words"),
    [
        ("vllm", ["lm_head"], "--quantization fp8"),
        (
            "vllm",
            ["lm_head", "gate"],
            """--quantization fp8_per_tensor --quantization-config '{"ignore":["lm_head","gate"]}'""",
        ),
        ("sglang", ["lm_head", "gate"], "SGLANG_FP8_IGNORED_LAYERS=lm_head,gate"),
        ("atom", ["lm_head"], """{"global_quant_config":"ptpc_fp8","exclude_layer":["lm_head"]}"""),
    ],
)
def test_each_engine_quantises_with_layers_left_out(tmp_path, framework, exclude, words):
    model = {"path": "meta-llama/Llama-3.3-70B", "quantize": {"scheme": "fp8", "exclude": exclude}}
    found = target(tmp_path, framework, model=model, search={"quality": {"set": "q.jsonl"}})
    assert next(each.status for each in Preflight(found, searching=False).checks() if each.name == "quantiser") == "ok"
    (server,) = found.planner.servers({"quantize": "fp8"})
    assert words in server.command
    assert ("--quantization-config" in server.argv) == ("--quantization-config" in words)


def test_a_limit_on_the_cost_needs_a_price(tmp_path):
    with pytest.raises(UsageError, match="needs a price"):
        target(tmp_path, "vllm", slo={"cost_per_million_tokens": 1})


@pytest.mark.slow
def test_doctor_says_what_joins_the_gpus(workshop):
    done = workshop.task(hardware=None).tune("doctor", "task.yaml", env=FakeGpus(workshop.root, 3).env)
    assert "NVLink joins 0-1; PCIe across NUMA nodes joins 0-2, 1-2" in done.stdout
