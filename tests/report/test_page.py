"""The report in a real Chromium. Every test also fails on a network request, a console error or a dialog."""

import pytest

from infersweep.report.page import write_report
from infersweep.results.frontier import frontier
from infersweep.results.loading import load
from infersweep.results.points import by_series, latest
from tests.support import infersweep, shared
from tests.support.browser import chromium, drawn
from tests.support.rows import eval_row, invalid, ladder, load_shape, row, save

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("chromium")]

COMMAND = "vllm serve example/Toy --max-num-seqs 64"
POWER = {"power_metric_schema_version": 2, "power_valid": 1}
ROWS = [
    row(4, joules_per_total_token=3.0, **POWER),
    row(16, ours={"command": COMMAND, "repeats": {"n": 3, "tput_per_gpu": [700, 714.3, 735]}}),
    row(64, joules_per_total_token=99.0),  # of an older power schema
    row(16, tp=8, speed=0.5),
    invalid(128),
    row(256, ours={"projected": True, "anchors": ["tp4 conc 64"], "intervals": {"tput_per_gpu": [2000, 2300]}}),
    *ladder(hw="mi355x", framework="sglang", speed=1.2),
]
CURVES = """id => Object.fromEntries(Chart.getChart(id).data.datasets.filter(set => set.isFrontier)
    .map(set => [set.label, set.data.map(mark => %s)]))"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser, tmp_path):
    trouble = []

    def open_page(*inputs, **options):
        if inputs:
            write_report(inputs, tmp_path / "report.html")
        page = browser.new_page(**options)
        page.on(
            "request",
            lambda request: request.url.partition("#")[0].endswith("/report.html") or trouble.append(request.url),
        )
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.goto((tmp_path / "report.html").as_uri())
        return drawn(page)

    yield open_page
    for context in browser.contexts:
        context.close()
    assert not trouble


@pytest.fixture
def results(tmp_path):
    save(tmp_path / "agg_eval_all.json", [eval_row(passed=True, wrong=60, truncated=6, errored=0)])
    return save(tmp_path / "agg_bmk.json", ROWS)


def curves(page, chart="throughput", of="mark.point.conc"):
    return drawn(page).evaluate(CURVES % of, chart)


def test_filters_and_prices_change_the_charts(visit, results, tmp_path):
    infersweep("report", results, "--price", "mi355x=3.6", "-o", tmp_path / "report.html")
    page = visit()
    assert curves(page) == {
        "H200 · vllm": [64, 16, 4],
        "H200 · vllm (projected)": [256],
        "MI355X · sglang": [64, 16, 4],
    }
    assert curves(page, "energy", "mark.y") == {"H200 · vllm": [3]}
    assert curves(page, "cost", "mark.y * mark.point.tput") == {"MI355X · sglang": pytest.approx([1000] * 3)}
    page.get_by_label("H200 $/h").fill("2")
    assert len(curves(page, "cost")) == 3
    page.get_by_label("Best at").fill("100")
    assert page.locator("#ranking b").all_inner_texts() == ["857.1", "227.3", "\u2013"]
    page.get_by_role("checkbox", name="MI355X").check()
    assert list(curves(page)) == list(curves(page, "ttft")) == ["MI355X · sglang"]
    assert page.locator("#points tbody tr").count() == 3
    assert "12 of 40 requests failed" in page.inner_text("#gaps")
    assert "6 truncated" in page.inner_text("#evals")


def test_a_point_opens_by_mouse_and_by_keyboard(visit, results):
    page = visit(results)
    place = page.evaluate("Chart.getChart('throughput').getDatasetMeta(0).data[1].getCenterPoint()")
    page.click("#throughput", position=place)
    page.wait_for_selector("#details[open]")
    details = page.inner_text("#details")
    assert all(text in details for text in (COMMAND, "valid", "Spread over 3 repeats", "5.0%", "95.0% ± 0.6% passed"))
    page.keyboard.press("Escape")
    page.focus("#throughput")
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    assert all(text in page.inner_text("#details") for text in ("not measured", "tp4 conc 64", "2,300"))
    page.keyboard.press("Escape")
    page.get_by_role("checkbox", name="sglang").press("Space")
    assert list(curves(page)) == ["MI355X · sglang"]
    assert page.evaluate("document.activeElement.value") == "sglang"


def test_text_from_results_stays_text(visit, tmp_path):
    markup = "</script><img src=x onerror=alert(1)><!--<script>{{ 7 * 7 }}"
    ours = {"command": markup, "changelog": [{"description": markup, "link": "javascript:alert(1)"}]}
    rows = [row(ours=ours, infmax_model_prefix=markup, framework=markup), invalid(8, f"{markup}\n{markup}")]
    page = visit(save(tmp_path / "rows.json", [*rows, eval_row(task=markup)]))
    page.click("#points tbody button")
    assert all(markup in page.inner_text(part) for part in ("h1", "#details pre", "#gaps", "#evals", "#filters"))
    assert page.locator("img, #details a").count() == 0


def test_a_history_shows_the_entry_behind_a_step(visit, tmp_path):
    entry = {"description": "Turn on fused attention", "link": "https://example.com/pull/7"}
    runs = [row(speed=speed, ours={"finished_at": f"2026-01-0{day}"}) for day, speed in [(1, 1), (2, 1.01)]]
    runs.append(row(speed=0.808, ours={"finished_at": "2026-01-03", "changelog": [entry]}))
    infersweep("history", "add", tmp_path / "h.db", save(tmp_path / "rows.json", runs))
    page = visit(tmp_path / "h.db")
    assert " ".join(page.inner_text("#steps").split()) == "2026-01-03: \u221220.0% Turn on fused attention pull request"
    assert list(curves(page, of="mark.point.date").values()) == [["2026-01-03"]]


def test_a_run_without_a_valid_point_still_says_why(visit, tmp_path):
    page = visit(save(tmp_path / "rows.json", [invalid(4)]))
    assert "12 of 40 requests failed" in page.inner_text("#gaps")
    assert page.is_hidden("#filters")


def test_a_dark_phone_needs_no_sideways_scrolling(visit, results):
    page = visit(results, viewport={"width": 360, "height": 740}, color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(15, 19, 24)"


def test_the_frontiers_of_real_rows_are_those_of_the_command_line(visit):
    table = shared("measured/serving.csv.gz")
    page = visit(table)
    page.select_option("[name=curves]", "series")
    series = by_series(record for record in latest(load(table).summaries) if record.key[:2] == ("dsr1", "8k1k"))
    expected = sorted([float(f"{y:.6g}") for _, y in frontier(members, "typical")] for members in series.values())
    assert sorted(curves(page, of="mark.y").values()) == expected
    page.select_option("[name=model]", "")
    page.select_option("[name=workload]", "")
    assert drawn(page).inner_text("#scope").startswith("1,806 of 2,633 points")


def test_loads_have_curves_of_their_own_and_only_the_newest_answers(visit, tmp_path):
    def day(number, **ours):
        return {"finished_at": f"2026-01-0{number}", **ours}

    warned = day(2, warnings=[{"code": "text_missing", "detail": "no reply held text"}])
    rows = [row(4, 2, day(1)), row(4, 1, warned), row(4, 0.5, day(2, load=load_shape(request_rate=5)))]
    page = visit(save(tmp_path / "rows.json", rows))
    assert curves(page, of="mark.y") == {"usual load": [227.273], "request rate 5": [113.636]}
    assert "text_missing: no reply held text" in page.inner_text("#warnings")
    page.click("#points tbody tr:first-child button")
    assert "no reply held text" in page.inner_text("#details")


def test_a_link_opens_the_same_view_and_back_closes_a_point(visit, results, browser):
    page = visit(results)
    page.get_by_role("checkbox", name="MI355X").check()
    page.select_option("[name=tokens]", "output")
    page.get_by_label("Best at").fill("77")
    page.get_by_label("MI355X $/h").fill("2,50")
    page.select_option("#rank select", "cost")
    page.click("#points tbody button")
    parts = ("#scope", "#ranking", "#points", "#details")
    other = browser.new_page()
    other.goto(page.url)
    assert [drawn(other).inner_text(part) for part in parts] == [drawn(page).inner_text(part) for part in parts]
    assert other.get_by_label("MI355X $/h").input_value() == "2.5" and "/M" in other.inner_text("#ranking")
    assert curves(other, "cost", "mark.y") == curves(page, "cost", "mark.y")
    page.go_back()
    page.wait_for_selector("#details", state="hidden")
    assert list(curves(page)) == ["MI355X · sglang"]
    other.goto(other.url.partition("#")[0] + "#model=gone&tokens=x&point=999&__proto__=1")
    assert len(curves(other)) == 3


def test_a_chart_and_the_table_are_saved_to_stand_alone(visit, results, tmp_path):
    page = visit(results, color_scheme="dark")
    with page.expect_download() as picture:
        page.click("#throughput-save")
    corner = """async data => {
        const image = await createImageBitmap(new Blob([new Uint8Array(data)]));
        const context = new OffscreenCanvas(1, 1).getContext("2d");
        context.drawImage(image, 0, 0);
        return [image.width, ...context.getImageData(0, 0, 1, 1).data];
    }"""
    assert page.evaluate(corner, list(picture.value.path().read_bytes())) == [2400, 255, 255, 255, 255]
    with page.expect_download() as table:
        page.click("#points-save")
    table.value.save_as(tmp_path / "saved.csv")
    saved, original = (
        sorted(each.throughput for each in load(path).summaries if each.measured)
        for path in (tmp_path / "saved.csv", results)
    )
    assert saved == pytest.approx(original, rel=1e-5)


def test_open_loops_are_saved_with_their_layouts_their_rates_and_a_goodput_of_zero(visit, tmp_path):
    rows = [
        row(64, speed=rate, ours={"load": load_shape(request_rate=rate), "metrics": {"request_goodput": goodput}})
        for rate, goodput in ((1, 0.9), (2, 0))
    ]
    save(tmp_path / "rates.json", rows)
    page = visit(tmp_path / "rates.json")
    assert page.locator("#points tbody").get_by_text("0", exact=True).count() == 1
    with page.expect_download() as table:
        page.click("#points-save")
    table.value.save_as(tmp_path / "saved.csv")
    saved = load(tmp_path / "saved.csv").summaries
    assert sorted((each.load.request_rate, each.metrics["request_goodput"]) for each in saved) == [(1, 0.9), (2, 0)]
    assert {each.key for each in saved} == {each.key for each in load(tmp_path / "rates.json").summaries}


def test_two_launches_of_a_config_are_two_curves_and_a_point_says_what_differs(visit, tmp_path):
    found = [{"code": "queueing", "evidence": "2 ran and 2 waited", "advice": "a higher limit"}]
    for name, seqs, speed in (("a", 64, 1), ("b", 2, 0.5)):
        ours = {"command": f"vllm serve Toy --port @@PORT@@ --max-num-seqs {seqs}", "diagnosis": found * (seqs == 2)}
        save(tmp_path / f"{name}.json", [row(conc, speed=speed, ours=ours) for conc in (4, 16)])
    page = visit(tmp_path / "a.json", tmp_path / "b.json")
    assert curves(page) == {"--max-num-seqs 2": [16, 4], "--max-num-seqs 64": [16, 4]}
    page.locator("#points tbody tr", has_text="queueing").first.locator("button").click()
    page.get_by_label("Compare with").select_option(index=1)
    assert "--max-num-seqs 2 64" in " ".join(page.inner_text("#differences").split())
    assert all(text in page.inner_text("#details") for text in ("(\u221250.0%)", "2 ran and 2 waited", "--port <port>"))


def test_the_chosen_trend_stays_and_shows_the_figure_that_stepped(visit, tmp_path):
    rows = [
        row(conc, median_ttft=ttft, ours={"finished_at": f"2026-01-0{day}"})
        for conc in (4, 16)
        for day, ttft in enumerate((0.1, 0.1, 0.4), 1)
    ]
    page = visit(save(tmp_path / "rows.json", rows))
    page.select_option("#trend-choice", index=1)
    chosen = page.input_value("#trend-choice")
    page.get_by_label("Log axes").check()
    assert drawn(page).input_value("#trend-choice") == chosen
    assert page.input_value("#trend-figure") == "ttft" and "TTFT +300.0% since" in page.inner_text("#over-time")
