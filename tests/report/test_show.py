import csv
import io
import json
import re

import pytest

from infersweep.core.errors import InfersweepError
from infersweep.formats.row_files import read_rows
from infersweep.report.comparison import comparison_blocks
from infersweep.report.document import Code, Items, as_markdown, escape, figure
from infersweep.report.markdown import fitted, results_markdown
from infersweep.report.page import render
from infersweep.results import history
from infersweep.results.compare import compare
from infersweep.results.loading import load
from infersweep.results.query import Filters, Limits, best
from tests.support import infersweep
from tests.support.rows import eval_row, invalid, ladder, load_shape, row, save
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
    found = best(read_rows(ROWS).summaries, limits)
    assert [(record.key.framework, record.key.conc) for record in found] == winners


def test_a_filter_that_matches_nothing_suggests_what_would():
    with pytest.raises(InfersweepError, match='--framework sglng; did you mean "sglang"'):
        Filters({"model": ["example/*"], "framework": ["sglng"]}).apply(read_rows(ROWS))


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
    before = read_rows(ladder(range(1, 400)))
    after = read_rows([*ladder(range(1, 398)), row(398, speed=0.5), invalid(399)])
    for text, news in [
        (results_markdown(after, 4000), "12 of 40 requests failed"),
        (fitted(lambda most: comparison_blocks(compare(before, after), most), 4000), r"| tp4 | 398 | \*-50.0% |"),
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
    assert history.add(tmp_path / "h.db", load(out / "agg_bmk.json").summaries).new == 0
    fingerprint = rows[0]["infersweep"]["fingerprint"]
    stored = [result for result in load(out).results if result.valid and result.planned.fingerprint == fingerprint]
    assert sorted(history.reusable_results(tmp_path / "h.db", [fingerprint, "other"]), key=lambda r: r.repeat) == stored

    run_toy(tmp_path, "--repeats", 2, "--reuse-from", "h.db", out="again", expect=None)
    assert all(result in load(tmp_path / "again").results for result in stored)

    for path in (out / "results").glob(f"{fingerprint[:16]}-*"):
        path.unlink()
    assert "1 missing point" in infersweep("show", out).stdout
    assert [each.key.conc for each in compare(load(tmp_path / "h.db"), load(out)).broken] == [rows[0]["conc"]]


def test_small_figures_keep_three_digits():
    values = (12345.6, 47.51, 0.4734, 0.04234, 0.004216, 0)
    assert list(map(figure, values)) == ["12,346", "47.5", "0.473", "0.0423", "0.00422", "0"]


def test_limits_and_frontiers_answer_from_the_newest_result(tmp_path):
    rows = [row(date="2026-12-01"), row(speed=2, date="2025-01-05", hw="h200-old"), row(speed=3)]
    path = save(tmp_path / "rows.json", rows)
    for question in (["--min-interactivity", 50], ["--frontier"]):
        [line] = [line for line in infersweep("show", path, *question).stdout.splitlines() if "tp4" in line]
        assert {"227.3", "2026-12-01"} <= {*line.split()}


def test_a_statistic_that_was_not_recorded_is_said_to_be_so(tmp_path):
    path, limit = save(tmp_path / "rows.json", ladder()), ("--max-ttft-ms", 4000, "--statistic", "p95")
    assert "p95 of TTFT was not recorded; --statistic may be mean, median, p99" in (
        infersweep("show", path, *limit, expect=1).stderr
    )
    few = {"samples": {"ttft": 10}}
    done = infersweep(
        "show", path, save(tmp_path / "new.json", [row(framework="sglang", p95_ttft=0.2, ours=few)]), *limit
    )
    assert "left out toy 1k1k h200 vllm fp8: p95 of TTFT was not recorded" in done.stderr
    assert "sglang" in done.stdout
    assert "about the slowest one in 1 point" in " ".join(done.stdout.split())
    assert "No point within" not in done.stdout


@pytest.mark.slow
def test_warnings_and_loads_show_in_every_format_and_survive_a_csv(tmp_path):
    warnings = [{"code": "requests_failed", "detail": "2 of 40"}]
    rows = [row(ours={"load": load_shape(request_rate=5), "warnings": warnings}), row(ours={"load": load_shape()})]
    path = save(tmp_path / "rows.json", rows)
    texts = {form: infersweep("show", path, "--format", form).stdout for form in ("table", "markdown", "json", "csv")}
    for text in (*texts.values(), results_markdown(load(path))):
        assert "requests_failed: 2 of 40" in text
        assert "request rate 5" in text
    for form in ("csv", "json"):
        (tmp_path / f"copy.{form}").write_text(texts[form])
        copies, originals = (load(each).summaries for each in (tmp_path / f"copy.{form}", path))
        assert [(r.key, r.conditions, r.warnings) for r in copies] == [
            (r.key, r.conditions, r.warnings) for r in originals
        ]


def test_two_devices_under_one_label_are_two_series(tmp_path):
    names = ("NVIDIA GeForce RTX 4090", "NVIDIA GeForce RTX 5090")
    path = save(tmp_path / "rows.json", [row(hw="local", ours={"environment": {"hardware": name}}) for name in names])
    series = [line for line in infersweep("show", path).stdout.splitlines() if line.startswith("toy")]
    assert series == [f"toy 1k1k local vllm fp8 (device rtx{number})" for number in (4090, 5090)]


def test_an_old_row_answers_with_the_corrected_tpot_that_it_holds():
    ours = {"corrected_tpot_ms": {"mean": 10, "median": 10}, "repeats": {"median_intvty": [150, 153, 156]}}
    [record] = read_rows([row(mean_tpot=1 / 153, median_tpot=1 / 153, median_intvty=153, ours=ours)]).summaries
    assert record.statistic("intvty") == pytest.approx(100)
    assert record.values("median_intvty") == pytest.approx([98, 100, 102], abs=0.1)
    assert not best([record], Limits(min_interactivity=120))


@pytest.mark.slow
def test_no_data_format_holds_a_workflow_command(tmp_path):
    name = "m\n::error::from a row\n##[error]x"
    path = save(tmp_path / "r.json", [row(infmax_model_prefix=name, date="2026-01-01")])
    history.add(tmp_path / "h.db", load(path).summaries)
    for command in (("show", path), ("history", "export", tmp_path / "h.db")):
        texts = [infersweep(*command, "--format", form).stdout for form in ("json", "csv")]
        assert not re.search(r"^\s*::|##\[", "\n".join(texts), re.MULTILINE)
        assert name in json.loads(texts[0])[0].values()


def test_a_page_names_no_host_or_folder(tmp_path):
    command = "/home/ada/venv/bin/vllm serve /data/ada/weights --config=/home/ada/serve.conf --cache /home/ada"
    ours = {"command": command, "host": "gpu-7", "environment": {"endpoint": "http://box.lab.example:8000"}}
    failed = invalid(8, "box.lab.example refused /v1/completions on gpu-7; see /home/ada/run/server.log")
    page = render(read_rows([row(model="/data/ada/weights", ours=ours), failed]))
    assert not re.search(r"/ada\b|gpu-7|box\.lab", page)
    assert "…/vllm serve …/weights --config=…/serve.conf" in page
    assert "HOST refused /v1/completions" in page


def test_a_void_score_is_not_called_failed():
    text = results_markdown(read_rows([eval_row(None, infersweep={"passed": False, "void": True})]))
    assert "| no score | void |" in text
