import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infersweep.core.errors import InputError
from infersweep.core.tables import format_csv, parse_table, read_table

CLEAN = "model,isl,mean_ttft_ms\nqwen3.5,1024,12.5\ndsr1,8192,1.234\n"
SAVED = {
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "blank rows": ("\n" + CLEAN.replace("\n", "\n,,\n\n")).encode(),
    "pipes": CLEAN.replace(",", " | ").encode(),
    "decimal comma": b"sep=;\nmodel;isl;mean_ttft_ms\nqwen3.5;1.024;12,5\ndsr1;8 192;1,234\n",
    "quoted thousands": b'model,isl,mean_ttft_ms\nqwen3.5,"1,024",12.5\ndsr1,"8,192",1.234\n',
    "header case": CLEAN.replace("mean_ttft_ms", " Mean TTFT ms").replace("isl", "ISL").encode(),
    "title": ("Results, week 3\nby the lab,,\n\n" + CLEAN).encode(),
    "two files joined, each with a bom": CLEAN.replace("dsr1", "\ufeffmodel,isl,mean_ttft_ms\ndsr1").encode(
        "utf-8-sig"
    ),
    "two files joined": CLEAN.replace("dsr1", "model,isl,mean_ttft_ms\ndsr1").encode(),
}


@pytest.mark.parametrize("required", [(), ("model", "isl")])
@pytest.mark.parametrize("way", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, way, required):
    (tmp_path / "t.csv").write_bytes(SAVED[way])
    rows = read_table(tmp_path / "t.csv", required).rows
    assert [(row.text("model"), row.whole("isl"), row.number("mean_ttft_ms")) for row in rows] == [
        ("qwen3.5", 1024, 12.5),
        ("dsr1", 8192, 1.234),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b\n\nx;1,234\n", r't.csv:3: b is "1,234", which could be 1.234 or 1234'),
        ("a;b\nx;1.234\n", "could be 1.234 or 1234"),
        ('a,b\n"two\nlines",1\nx,fast\n', 't.csv:4: b is "fast"'),
        ("a,b\nx,inf\n", 'b is "inf"'),
        ("a,b\nx,1,5\n", "t.csv:2: has 3 cells under a header of 2"),
        ("a,c\nx,1\n", "has no column b; its header is: a, c"),
        ("a,b,B\nx,1,2\n", "two columns named b"),
        ("\n\n", "is empty"),
    ],
)
def test_what_cannot_be_read_is_named(text, message):
    with pytest.raises(InputError, match=message):
        [row.number("b") for row in parse_table(text, "t.csv", ("a", "b")).rows]


@pytest.mark.parametrize("cells", ["02/03/2026 24/03/2026", "3/2/26 3/24/26", "02.03.2026 03.03.2026"])
def test_a_column_of_dates_shows_its_own_order(cells):
    first, _ = parse_table("date\n" + cells.replace(" ", "\n"), "t.csv", ["date"]).rows
    assert first.local_date("date").isoformat() == "2026-03-02"


def test_telemetry_has_units_gaps_and_a_cut_last_row():
    table = parse_table("timestamp, power.draw [W]\n1, 75.01 W\n2, [N/A]\n3", "t.csv")
    assert [row.number("power.draw [w]", unit="W") for row in table.rows] == [75.01, None, None]
    assert table.ends_mid_line


def test_text_does_not_become_a_formula():
    assert format_csv(["a", "b"], [["=1+1", -2.5], ["@x", True]]) == "a,b\n'=1+1,-2.5\n'@x,true\n"


@given(st.lists(st.tuples(st.text("ab =+-@'\",;\n|").map(str.strip), st.floats(-1e12, 1e12)), max_size=5))
def test_what_we_write_reads_back(rows):
    table = parse_table(format_csv(["name", "value"], rows), "t.csv", ("name", "value"))
    assert [(row.text("name"), row.number("value")) for row in table.rows] == rows


@given(st.text('ab,;\t"\n 1.e-\0'))
def test_any_text_gives_a_table_or_a_message(text):
    try:
        table = parse_table(text, "t.csv")
        numbers = [row.number(name) for row in table.rows for name in table.header]
    except InputError as error:
        assert str(error).startswith("t.csv")
    else:
        assert all(number is None or isinstance(number, float) for number in numbers)
