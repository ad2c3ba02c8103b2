import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from infersweep.core.errors import InfersweepError
from infersweep.core.point import Parallelism
from infersweep.projection.gpus import CATALOGUE, bits_of, find_gpu
from infersweep.projection.memory import kv_bytes_per_request, legal_tp_sizes, memory_fit, weight_bytes
from infersweep.projection.models import same_model, shape_or_reason
from infersweep.projection.shapes import shape_from_config
from tests.support import shared
from tests.support.projections import anchor, ladder, query

TINY = {"num_hidden_layers": 2, "hidden_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
TINY |= {"intermediate_size": 128, "vocab_size": 100}


def test_a_dense_config_is_counted_by_hand():
    shape = shape_from_config({"text_config": TINY})
    attention, feed_forward = 2 * 64 * 64 + 2 * 64 * 32, 3 * 64 * 128
    assert shape.params == 2 * (attention + feed_forward) + 2 * 100 * 64
    assert kv_bytes_per_request(shape, Parallelism(tp=1), 1) == 2 * 2 * 32 * 2
    assert kv_bytes_per_request(shape, Parallelism(tp=1), 1, "fp8_e4m3") == 2 * 2 * 32


def test_presets_have_the_published_sizes():
    for name, facts in yaml.safe_load(shared("measured/models.yaml").read_text()).items():
        shape = shape_or_reason(name)
        assert shape == shape_or_reason(facts["name"])
        assert shape.params / 1e9 == pytest.approx(facts["params_total_b"], abs=0.01)
        assert shape.active_params / 1e9 == pytest.approx(facts["params_active_b"], abs=0.01)
        assert shape.kv_elements == facts["kv_elements_per_token"] + facts.get("index_key_elements_per_token", 0)
        assert shape.window_kv_elements == facts.get("window_kv_elements_per_request", 0)
        assert shape.state_elements == facts.get("state_elements_per_request", 0)


@pytest.mark.parametrize(("name", "billions"), [("DeepSeek-R1", 671), ("DeepSeek-V2-Lite", 15.7), ("MiniMax-M2", 229)])
def test_presets_are_found_by_name(name, billions):
    assert shape_or_reason(name).params / 1e9 == pytest.approx(billions, rel=0.005)


def test_a_checkpoints_own_config_wins_over_a_preset(tmp_path):
    folder = tmp_path / "DeepSeek-R1"
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(TINY))
    assert shape_or_reason(str(folder)).layers == shape_or_reason(str(folder / "model.gguf")).layers == 2
    assert isinstance(shape_or_reason("x" * 5000, "nobody/knows-this"), str)


KEYS = [*TINY, "head_dim", "num_experts", "num_experts_per_tok", "kv_lora_rank", "layer_types", "text_config"]


@given(st.dictionaries(st.sampled_from(KEYS), st.none() | st.integers(-2, 300) | st.text(max_size=2) | st.booleans()))
def test_any_config_gives_a_shape_or_a_clear_error(changes):
    try:
        assert shape_from_config(TINY | changes).params > 0
    except InfersweepError as error:
        assert "the model config has no" in str(error)


COMPRESSED = TINY | {"model_type": "deepseek_v4", "num_hidden_layers": 3, "compress_ratios": [0, 4, 128, 0]}
COMPRESSED |= {"num_key_value_heads": 1, "head_dim": 512, "sliding_window": 128, "q_lora_rank": 8, "o_lora_rank": 8}
COMPRESSED |= {"o_groups": 2, "index_head_dim": 128, "index_n_heads": 2, "index_topk": 16}
MLA = {"kv_lora_rank": 16, "qk_rope_head_dim": 4, "qk_nope_head_dim": 8, "v_head_dim": 8, "index_head_dim": 2}
LAYER = 2 * 2 * 16  # keys and values of one token


@pytest.mark.parametrize(
    ("config", "elements"),
    [
        ({"model_type": "mistral", "sliding_window": 100}, 2 * LAYER * 100),
        ({"model_type": "mistral", "sliding_window": 4096}, 2 * LAYER * 1024),
        ({"model_type": "qwen2", "sliding_window": 100, "use_sliding_window": False}, 2 * LAYER * 1024),
        ({"model_type": "gemma2", "sliding_window": 100, "head_dim": 16}, LAYER * (100 + 1024)),
        ({"layer_types": ["sliding_attention", "full_attention", "full_attention"], "sliding_window": 8}, LAYER * 1032),
        ({"model_type": "llama4_text", "num_hidden_layers": 4, "attention_chunk_size": 8}, LAYER * (3 * 8 + 1024)),
        (MLA | {"num_hidden_layers": 8, "index_topk_freq": 4, "index_skip_topk_offset": 3}, 1024 * (8 * 20 + 4 * 2)),
        # Windows, the groups of two layers and an indexer, and their compressors' state in float32.
        (COMPRESSED, 3 * 128 * 512 + 256 * (512 + 128) + 8 * 512 + 2 * (8 * 4 * (512 + 128) + 128 * 2 * 512)),
    ],
)
def test_a_cache_holds_what_each_layer_keeps_of_1024_tokens(config, elements):
    shape = shape_from_config({"text_config": TINY | config})
    assert kv_bytes_per_request(shape, Parallelism(tp=1), 1024) == 2 * elements


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "from_the_future"},
        {"model_type": "llama", "layer_types": ["full_attention", "conv"]},
        {"model_type": "llama", "num_kv_shared_layers": 1},
        {"model_type": "deepseek_v4"},
        {"model_type": "gemma3_text", "vocab_size": None},
        {"model_type": "nemotron_h", "hybrid_override_pattern": "M*"},
    ],
)
def test_a_config_that_cannot_be_sized_is_said_to_be_unchecked_and_no_preset_stands_in(ask, tmp_path, config):
    (folder := tmp_path / "llama70b").mkdir()
    (folder / "config.json").write_text(json.dumps(TINY | config))
    given = ask(ladder(), query(), flags=["--model-config", f"llama70b={folder}"])
    for row in (given, ask(ladder(model=folder), query(model=folder))):
        assert "memory is not checked" in row["notes"]
        assert (row["kv_fits"], row["mean_tpot_ms"]) == ("", pytest.approx(anchor()["mean_tpot_ms"]))


@pytest.mark.parametrize(
    ("how", "bits"),
    [
        ({"quant_method": "mxfp4"}, 4),
        ({"quant_method": "gptq", "bits": 8}, 8),
        ({"quant_method": "compressed-tensors", "config_groups": {"a": {"weights": {"num_bits": 4}}}}, 4),
        ({"quant_method": "compressed-tensors", "kv_cache_scheme": {"num_bits": 8}}, None),
    ],
)
def test_a_quantised_checkpoint_tells_its_width(how, bits):
    assert shape_from_config(TINY | {"quantization_config": how}).stored_bits == bits


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("/models/deepseek-ai/DeepSeek-R1-0528/", "dsr1", True),
        ("nvidia/DeepSeek-R1-0528-NVFP4-v2", "deepseek_r1", True),
        ("hub/models--openai--gpt-oss-120b/snapshots/abc", "GPTOSS", True),
        ("Org/My_Model", "my-model", True),
        (["/ckpt/run-7", "dsr1"], "DeepSeek-R1", True),
        ("DeepSeek-R1-Distill-Llama-8B", "DeepSeek-R1", False),
        ("DeepSeek-V3", "DeepSeek-R1", False),
        ("MiniMax-M2", "MiniMax-M2.5", False),
        ("gpt-oss-20b", "gptoss", False),
        (["Llama-3.1-8B", "llama"], ["Llama-3.1-70B", "llama"], False),
    ],
)
def test_model_matching(first, second, same):
    assert same_model(first, second) is same_model(second, first) is same


def test_gpus_and_formats_are_found_by_any_spelling():
    names = ["NVIDIA H100 80GB HBM3", "cluster:gb200-nv", "AMD Instinct MI355X", "b200_sxm"]
    assert [find_gpu(name).name for name in names] == ["h100", "gb200", "mi355x", "b200"]
    assert find_gpu("cpu") is None
    assert list(map(bits_of, ["nvfp4", "fp8_e5m2", "w4a16", "q8_0", "bfloat16", "auto"])) == [4, 8, 4, 8, 16, 16]
    assert CATALOGUE["b200"].flops("int4") == CATALOGUE["b200"].flops("bf16")


def test_a_gqa_cache_divides_by_kv_heads_and_an_mla_cache_only_under_dp_attention():
    def per_request(model, **sizes):
        return memory_fit(shape_or_reason(model), 1e12, Parallelism(**sizes), "fp8", 1000).kv_bytes_per_request

    assert per_request("llama70b", tp=1) == 8 * per_request("llama70b", tp=8) == 8 * per_request("llama70b", tp=16)
    assert per_request("dsr1", tp=1) == per_request("dsr1", tp=8) == 8 * per_request("dsr1", tp=8, dp_attention=True)


def test_what_fits_where():
    llama, h100 = shape_or_reason("llama70b"), CATALOGUE["h100"].memory_bytes
    assert weight_bytes(llama, "bf16") == pytest.approx(141e9, rel=0.01)
    assert not memory_fit(llama, h100, Parallelism(1), "bf16", 2048).weights_fit
    assert memory_fit(llama, h100, Parallelism(1), "bf16", 2048, weights=40e9).weights_fit
    on_four = memory_fit(llama, h100, Parallelism(4), "bf16", 2048)
    assert on_four.fits(200) and not on_four.fits(260)
    assert legal_tp_sizes(shape_or_reason("minimaxm2.5"), 16) == [1, 2, 4, 8, 16]
