"""JSON and CSV past the limits, through the real command with its memory capped."""

import gzip
import json
import os
import resource
import subprocess
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infersweep.core import limits
from infersweep.core.errors import InputError
from infersweep.core.files import parse_json, read_csv_text, read_json, read_jsonl, read_text
from tests.support import INFERSWEEP
from tests.support.rows import row, save


def refusal(path):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (256 * limits.MIB,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    done = subprocess.run([*INFERSWEEP, "show", path], capture_output=True, text=True, preexec_fn=cap)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    return done.stderr


def zeros_packed(mebibytes):
    """A gzip file may be many members in a row."""
    return gzip.compress(b"0," * (limits.MIB // 2)) * mebibytes


@pytest.mark.slow
def test_a_gzip_bomb_is_refused_early_even_below_the_size_limit(tmp_path):
    (tmp_path / "rows.json.gz").write_bytes(zeros_packed(900))
    assert "rows.json.gz: unpacks to more than the limit of 200 times its size" in refusal(tmp_path / "rows.json.gz")
    with pytest.raises(InputError, match="200 times its size"):
        next(read_jsonl(tmp_path / "rows.json.gz"))


def test_a_gzip_file_that_unpacks_past_the_size_limit_is_never_held(tmp_path):
    (tmp_path / "rows.csv.gz").write_bytes(zeros_packed(50))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="larger than the limit of 40 MiB"):
            read_text(tmp_path / "rows.csv.gz", limit=40 * limits.MIB)
        assert tracemalloc.get_traced_memory()[1] < 10 * limits.MIB
    finally:
        tracemalloc.stop()


def test_a_file_past_the_size_limit_is_not_read(tmp_path):
    os.truncate(save(tmp_path / "rows.json", [row()]), limits.DATA_FILE_BYTES + 1)
    assert "larger than the limit of 1024 MiB" in refusal(tmp_path / "rows.json")


def test_a_file_of_just_the_limit_is_read(tmp_path):
    (tmp_path / "text.gz").write_bytes(zeros_packed(2))
    assert len(read_text(tmp_path / "text.gz", limit=2 * limits.MIB)) == 2 * limits.MIB


@pytest.mark.slow
def test_a_file_within_the_limits_but_not_the_memory_ends_in_a_message(tmp_path):
    (tmp_path / "rows.json").write_text("[" + "{}," * 8_000_000 + "{}]")
    assert "out of memory" in refusal(tmp_path / "rows.json")


@pytest.mark.parametrize("depth", [990, 2_000_000])
def test_deep_nesting_is_refused(tmp_path, depth):
    (tmp_path / "rows.json").write_text(json.dumps([row(note="X")]).replace('"X"', "[" * depth + "]" * depth))
    assert "nested more than 64 levels deep" in refusal(tmp_path / "rows.json")


@pytest.mark.parametrize("leaf", ["1", "NaN", '"[[["'])
@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a": ', "}")])
def test_nesting_is_counted_exactly(tmp_path, leaf, opening, closing):
    path = tmp_path / "deep.json"
    path.write_text(opening * 64 + leaf + closing * 64)
    assert read_json(path)
    path.write_text(opening * 65 + leaf + closing * 65)
    with pytest.raises(InputError, match="64 levels"):
        read_json(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[1,\n2,\n]", "f:3: .* a comma stands before the closing ]"),
        ("// exported\n[]", "f:1: .* is a comment"),
        ('[{"a": 1', "cut short"),
        ('{"a": 1},\n{"a": 2}', "f:1: .* follows a whole value"),
        ("9" * 5000, "thousands of digits"),
    ],
)
def test_broken_json_is_told_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        parse_json(text, "f")


@pytest.mark.slow
@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\0\r")), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])
)
def test_unicode_is_never_taken_for_windows_1252(tmp_path_factory, text, encoding):
    (path := tmp_path_factory.getbasetemp() / "saved.csv").write_bytes(f"name\n{text}".encode(encoding))
    assert read_csv_text(path) == f"name\n{text}"


@pytest.mark.parametrize("text", ["café", "“µs” \N{EN DASH} 5 €", "§±÷"])
def test_windows_1252_is_read_wherever_its_first_accent_stands(tmp_path, text):
    (path := tmp_path / "saved").write_bytes(('{"a": "plain"}\r\n' * 9999 + f'{{"a": "{text}"}}').encode("cp1252"))
    assert read_csv_text(path).endswith(f'"plain"}}\n{{"a": "{text}"}}')
    assert list(read_jsonl(path))[-1] == (10_000, {"a": text})


def test_the_members_of_an_array_keep_their_lines(tmp_path):
    (path := tmp_path / "records.json").write_text('\n[\n {"a": "],\\n"}, {\n"a": NaN}\n\n , [2]]\n')
    assert [line for line, _ in read_jsonl(path)] == [3, 3, 6]
