import pytest
from hypothesis import given
from hypothesis import strategies as st

from infersweep.core.launch import Launch, Server
from infersweep.projection.regime import difference, settings_of_command, settings_of_launch, with_launch
from infersweep.projection.types import Regime

LABELLED = Regime(("dsr1",), "vllm", "h200", "fp8", "none")


def launched(command):
    return with_launch(LABELLED, settings_of_command(command))


@pytest.mark.parametrize(
    "flags",
    [
        """--speculative-config '{"method": "mtp", "num_speculative_tokens": 3}'""",
        "--speculative_config.method=mtp --speculative_config.num_speculative_tokens=3",
        "--speculative-algorithm NEXTN --speculative-num-steps 3 --speculative-num-draft-tokens 4",
        "--method mtp --num-speculative-tokens 3",
    ],
)
def test_speculation_is_read_in_each_engines_spelling(flags):
    regime = launched(f"serve {flags}")
    assert (regime.speculation, regime.draft_tokens) == ("mtp", "3")
    assert difference(regime, launched("serve")).mismatched == ("speculation",)


def test_tensorrt_keeps_its_options_in_a_file():
    options = "speculative_config: {decoding_type: MTP, num_nextn_predict_layers: 2}\nkv_cache_config: {dtype: fp8}\n"
    server = Server("server", ("trtllm-serve", "--extra_llm_api_options", "o.yaml"), files={"o.yaml": options})
    regime = with_launch(LABELLED, settings_of_launch(Launch("trt", "image", "model", (server,))))
    assert (regime.speculation, regime.draft_tokens, regime.kv_dtype) == ("mtp", "2", "fp8")
    assert "kv_dtype" in difference(regime, launched(server.command)).unverified


@pytest.mark.parametrize(
    ("command", "axis"),
    [
        ("serve --kv-cache-dtype fp8", "kv_dtype"),
        ("serve --quantization=modelopt_fp4", "expert_dtype"),
        ("serve --attention-backend trtllm_mla", "attention_backend"),
        ("VLLM_ATTENTION_BACKEND=FLASHINFER serve", "attention_backend"),
        ("serve --enforce-eager", "graph_mode"),
        ("serve --disable-cuda-graph", "graph_mode"),
        ("""serve --compilation-config '{"cudagraph_mode": "PIECEWISE"}'""", "graph_mode"),
        ("VLLM_ROCM_USE_AITER=1 serve", "kernel_switches"),
        ("serve --moe-runner-backend flashinfer_trtllm", "kernel_switches"),
    ],
)
def test_a_regime_flag_needs_its_own_anchor(command, axis):
    assert difference(launched(command), launched("serve")) == ((axis,), ())


def test_transported_flags_keep_the_regime():
    flags = [
        "--tensor-parallel-size",
        "--ep_size",
        "--max-num-seqs",
        "--chunked-prefill-size",
        "--max-running-requests",
    ]
    command = "serve --kv-cache-dtype auto --cuda-graph-max-bs 64 " + " ".join(f"{flag} 8" for flag in flags)
    assert launched(command) == launched("serve")


@given(st.text("-=' {}\":aA1", max_size=30))
def test_any_command_keeps_the_labels(command):
    assert launched(command)[:4] == LABELLED[:4]
