"""Whatever a row's fields hold, every reader gives an answer or a message."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from infersweep.core.errors import InputError
from infersweep.formats.results_csv import flat_csv, flatten
from infersweep.formats.row_files import read_rows
from infersweep.report import listing
from infersweep.report.comparison import comparison_blocks, comparison_json
from infersweep.report.document import as_markdown, as_text
from infersweep.report.markdown import results_markdown
from infersweep.report.page import payload, public_text
from infersweep.report.trends import trend_blocks
from infersweep.results.compare import compare
from infersweep.results.query import Limits, best
from infersweep.results.trends import trends
from tests.support.rows import eval_row, row

NUMBERS = [-1, 0, 1e-320, 1e308, 10**30, float("nan")]
ODD = st.sampled_from([*NUMBERS, None, "", " ", "x", "7", True, False, [], [None, -1, 2], [{}], {"a": 1}])
FIELDS = [*row(), "num_gpus", "prefill_tp", "num_decode_gpu", "request_metrics", "router", "date", "avg_power_w"]
FIELDS += ["request_rate", "burstiness", "mtp", "median_intvty", "kv_dtype"]
OURS = ["valid", "reasons", "repeats", "requests", "environment", "command", "changelog", "projected", "intervals"]
OURS += ["load", "prompts", "warnings", "method_version", "corrected_tpot_ms", "fingerprint", "finished_at", "host"]


@pytest.mark.slow
@settings(max_examples=200)
@given(
    st.dictionaries(st.sampled_from(FIELDS), ODD, max_size=2),
    st.dictionaries(st.sampled_from([*OURS, "extra"]), ODD | st.fixed_dictionaries({"tput_per_gpu": ODD}), max_size=2),
)
def test_an_odd_row_never_ends_in_a_traceback(fields, ours):
    plain = row(date="2026-01-01")
    try:
        odd = read_rows([row(ours=ours, date="2026-01-02") | fields, eval_row(**fields)])
    except InputError as error:
        assert str(error).startswith("results row")
        return
    records = [*read_rows([plain]).summaries, *odd.summaries]
    comparison = compare(read_rows([plain]), odd)
    limits = Limits(min_interactivity=1)
    blocks = listing.winners(best(records, limits), records, limits, listing.View(prices={"h200": 1}))
    texts = [as_text(blocks + trend_blocks(trends(records))), flat_csv(list(map(flatten, records)))]
    texts += [results_markdown(odd), as_markdown(comparison_blocks(comparison))]
    assert all(text.endswith("\n") for text in texts)
    assert len(json.loads(payload(odd, {}, public_text(odd)))["points"]) == odd.summaries[0].valid
    assert json.loads(json.dumps(comparison_json(comparison), allow_nan=False))["regressed"] == comparison.regressed
