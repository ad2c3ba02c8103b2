"""A scheduler's limits move a projection, but only where they bind."""

import pytest

from infersweep.core.point import Parallelism
from infersweep.projection.projector import project
from infersweep.projection.regime import limits_of, settings_of_command
from infersweep.projection.store import AnchorStore
from infersweep.projection.types import Anchor, Layout, Limits, Query, Regime

QUERY = Query(Regime(("llama70b",), "vllm", "h200", "fp8", "none"), Layout.of(Parallelism(8)), 8192, 1024, 64)


@pytest.mark.parametrize(
    ("flags", "dp_attention", "limits"),
    [
        ("--max-num-seqs 64 --max-num-batched-tokens 8192", False, Limits()),
        ("--max-num-seqs 16 --max-num-batched-tokens 2048", False, Limits(16, 2048)),
        ("--max-num-seqs 16", True, Limits()),  # that of each rank
        ("--max-running-requests 16 --chunked-prefill-size -1", True, Limits(16)),
        ("--max_batch_size=8 --max_num_tokens 4096", False, Limits(8, 4096)),
    ],
)
def test_limits_are_read_in_each_engines_spelling(flags, dp_attention, limits):
    layout = Layout.of(Parallelism(8, dp_attention=dp_attention))
    assert limits_of(settings_of_command(f"serve {flags}"), layout, QUERY.isl, QUERY.conc) == limits


def test_a_cap_queues_requests_and_a_small_chunk_delays_the_first_token():
    store = AnchorStore([Anchor(QUERY, "measured", 25, 600)])
    free, capped, chunked = project(
        [QUERY._replace(limits=each) for each in (Limits(), Limits(16), Limits(None, 512))], store
    )
    assert capped.tpot_ms.value < free.tpot_ms.value
    assert capped.ttft_ms.value > 10 * free.ttft_ms.value
    assert chunked.ttft_ms.value > 1.5 * free.ttft_ms.value
    assert max(capped.tput_per_gpu.value, chunked.tput_per_gpu.value) < free.tput_per_gpu.value
    assert (capped.anchored, capped.tpot_ms.low) == (True, None)  # no backtest covers the step
