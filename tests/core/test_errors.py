import pytest

from infersweep.core.errors import suggestion


@pytest.mark.parametrize(
    ("seen", "known", "expected"),
    [
        ("p99_ttft", ["p90_ttft_ms", "p99_ttft_ms"], 'did you mean "p99_ttft_ms"?'),
        ("DP_ATTN", ["dp-attn", "dcp-size"], 'did you mean "dp-attn"?'),
        ("zzz", ["b", "a"], "choose from a, b"),
    ],
)
def test_a_suggestion_ignores_case_and_the_kind_of_dash(seen, known, expected):
    assert suggestion(seen, known) == expected
