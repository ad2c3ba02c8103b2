import csv
import io
import json

import pytest

from infersweep.core.errors import InfersweepError
from infersweep.report.document import Code, Items, as_markdown, escape, figure
from infersweep.report.markdown import comparison_markdown, results_markdown
from infersweep.results import history
from infersweep.results.changes.compare import compare
from infersweep.results.reading.query import Filters, Limits, best
from infersweep.results.reading.sources import load, of_rows
from tests.support import infersweep
from tests.support.rows import eval_row, invalid, ladder, row, save
from tests.support.sweeps import rows_of, run_toy, toy_repository

# Interactivity at concurrency 4, 16 and 64 is 114, 89 and 48; sglang is a tenth faster.
ROWS = [*ladder(), *ladder(framework="sglang", speed=1.1), invalid(32, tput_per_gpu=1e6)]


@pytest.mark.parametrize(
    ("limits", "winners"),
    [
        (Limits(min_interactivity=50), [("sglang", 64), ("vllm", 16)]),
        (Limits("p99", min_interactivity=50), [("sglang", 16), ("vllm", 16)]),
        (Limits(max_ms={"ttft": 100}), [("sglang", 4), ("vllm", 4)]),
        (Limits("p90", max_ms={"ttft": 1e9}), []),
    ],
)
def test_the_best_point_is_valid_and_within_the_limits(limits, winners):
    found = best(of_rows(ROWS).records, limits)
    assert [(record.identity.framework, record.identity.conc) for record in found] == winners


def test_a_filter_that_matches_nothing_suggests_what_would():
    with pytest.raises(InfersweepError, match='--framework sglng; did you mean "sglang"'):
        Filters({"model": ["example/*"], "framework": ["sglng"]}).apply(of_rows(ROWS))


@pytest.mark.slow
def test_show_answers_in_every_format(tmp_path):
    path = save(tmp_path / "agg_bmk.json", ROWS)
    save(tmp_path / "agg_eval_all.json", [eval_row(passed=False)])
    done = infersweep("show", path, "--interactivity", 50, "--framework", "VLLM", "--price", "h200=3.6")
    assert done.stdout.splitlines()[4].split() == ["h200", "vllm", "fp8", "tp4", "16", "714.3", "89.3", "1,465", "1.40"]
    assert all(words in done.stdout for words in ("95.0% ± 0.6%  failed", "12 of 40 requests"))
    assert "left out 1 invalid point" in done.stderr
    lines = json.loads(infersweep("show", path, "--conc", "4,32", "--invalid", "--format", "json").stdout)
    assert [(line["conc"], line["valid"]) for line in lines] == [(4, True), (4, True), (32, False)]
    assert "| tp4 | 64 | 1,538 | 48.1 |" in infersweep("show", path, "--format", "markdown").stdout


def test_text_stays_text_in_a_csv_and_a_terminal(tmp_path):
    path = save(tmp_path / "r.json", [row(image='=HYPERLINK("x")', framework="\x1b[2Jvllm\n::error::x")])
    [line] = csv.DictReader(io.StringIO(infersweep("show", path, "--format", "csv").stdout))
    assert line["version"] == '\'=HYPERLINK("x")'
    text = infersweep("show", path).stdout
    assert "\x1b" not in text
    assert "\n::" not in text


def test_text_stays_text_in_markdown():
    assert escape("a|b\n<img> [x](y) `c` *d* 1k_1k") == r"a\|b &lt;img&gt; \[x\](y) \`c\` \*d\* 1k_1k"
    assert all(trigger not in escape("@team #12 https://x.io") for trigger in ("@team", "#12", "://"))
    assert as_markdown([Code("a\n```\n<b>")]) == "````\na\n```\n<b>\n````\n"
    assert as_markdown([Items(["# big", "1. one"])]) == "- \\# big\n- 1\\. one\n"


def test_a_long_comment_is_cut_to_fit_and_keeps_the_bad_news():
    before = of_rows(ladder(range(1, 400)))
    after = of_rows([*ladder(range(1, 398)), row(398, speed=0.5), invalid(399)])
    for text, news in [
        (results_markdown(after, 4000), "12 of 40 requests failed"),
        (comparison_markdown(compare(before, after), 4000), r"| tp4 | 398 | \*-50.0% |"),
    ]:
        assert len(text) <= 4000
        assert news in text
        assert "Not listed" in text


@pytest.mark.slow
def test_a_real_run_ends_in_a_table_and_enters_history(tmp_path, paced_binary):
    done = run_toy(toy_repository(tmp_path, paced_binary), "--repeats", 2, expect=None)
    out, rows = tmp_path / "out", rows_of(tmp_path / "out")
    assert rows, done.stderr
    assert f"{len(rows)} of 3 points valid." in done.stdout
    assert max(map(len, done.stdout.splitlines())) <= 80
    assert "--tpot-ms" in (out / "report.html").read_text()

    infersweep("history", "add", tmp_path / "h.db", out)
    assert history.add(tmp_path / "h.db", load(out / "agg_bmk.json").records).new == 0
    fingerprint = rows[0]["infersweep"]["fingerprint"]
    stored = [result for result in load(out).results if result.valid and result.planned.fingerprint == fingerprint]
    assert sorted(history.reusable_results(tmp_path / "h.db", [fingerprint, "other"]), key=lambda r: r.repeat) == stored

    run_toy(tmp_path, "--repeats", 2, "--reuse-from", "h.db", out="again", expect=None)
    assert all(result in load(tmp_path / "again").results for result in stored)

    for path in (out / "results").glob(f"{fingerprint[:16]}-*"):
        path.unlink()
    assert "1 missing point" in infersweep("show", out).stdout
    assert [each.identity.conc for each in compare(load(tmp_path / "h.db"), load(out)).broken] == [rows[0]["conc"]]


def test_small_figures_keep_three_digits():
    values = (12345.6, 47.51, 0.4734, 0.04234, 0.004216, 0)
    assert list(map(figure, values)) == ["12,346", "47.5", "0.473", "0.0423", "0.00422", "0"]
