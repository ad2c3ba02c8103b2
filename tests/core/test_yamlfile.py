import json
import resource
import subprocess

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from infersweep.core import limits
from infersweep.core.errors import InputError
from infersweep.core.yamlfile import parse_yaml, read_yaml
from tests.plan.support import write_configs
from tests.support import INFERSWEEP, shared

TEXT = st.text(max_size=12)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(10**17), 10**17)
    | st.floats(allow_nan=False, allow_infinity=False)
    | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=4),
    max_leaves=12,
)


def refusal(text):
    with pytest.raises(InputError) as caught:
        parse_yaml(text, "f.yaml")
    return str(caught.value)


@given(VALUES, st.booleans())
def test_reads_what_pyyaml_writes(value, flow):
    read = parse_yaml(yaml.safe_dump(value, default_flow_style=flow), "f.yaml").data
    assert json.dumps(read, sort_keys=True) == json.dumps(value, sort_keys=True)


@given(st.lists(st.sampled_from([*"[]{}:,-?|>'\"#\t\n\n  ", "&a ", "*a", "<<: ", "!!int ", "1", "0x", "k: ", "---\n"])))
def test_any_text_is_read_or_refused(pieces):
    try:
        document = parse_yaml("".join(pieces), "f.yaml")
    except InputError as error:
        assert error.faults
    else:
        json.dumps(document.data)
        document.line(["k", 0])


@pytest.mark.slow
def test_agrees_with_pyyaml_on_real_files():
    for path in shared("inferencex").rglob("*.yaml"):
        assert read_yaml(path).data == yaml.load(path.read_text(), yaml.CSafeLoader)


@pytest.mark.parametrize(
    "text", ["010", "1:30", "2026-01-31", "no", "On", "0x10", "1024_8192", ".nan", "12e45", "9" * 5000]
)
def test_surprising_values_stay_as_written(text):
    assert parse_yaml(f"{text[:99]}: {text}", "f.yaml").data == {text[:99]: text}


def test_aliases_give_copies_and_merges_give_way():
    data = parse_yaml("a: &a {x: [1], y: 2}\nb: &b {y: 3, z: 4}\nc: {z: 5, <<: [*a, *b]}", "f.yaml").data
    assert data["c"] == {"x": [1], "y": 2, "z": 5}
    assert data["c"]["x"] is not data["a"]["x"]


def test_lines_follow_aliases_and_fall_back_on_the_parent():
    document = parse_yaml("a: &x\n  - 1\n  - k: 2\nb: *x\nc: &x 3\n", "f.yaml")
    places = [["b"], ["b", 1, "k"], ["a", 0, "absent"], ["a", 9], ["c", 0], ["absent"]]
    assert [document.line(place) for place in places] == [4, 3, 2, 1, 5, 1]


def test_every_duplicate_key_is_named():
    assert refusal("a: 1\nb:\n  tp: 4\n  'tp': 8\na: 2\n").splitlines() == [
        'f.yaml:4: duplicate key "tp", first on line 3; keep one',
        'f.yaml:5: duplicate key "a", first on line 1; keep one',
    ]


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("a:\n\tb: 1", 2, "tabs"),
        ("a:\n  b:\xa01\n  c: 2", 2, "no-break spaces on line 2"),
        ("files:\n  a.py:\n    from:\xa0b.py", 3, "a no-break space follows the colon"),
        ("a: 1\nb: {{ conc }}", 2, "needs quotes"),
        ("a:\n  - *b200", 2, "quotes if it is a pattern"),
        ("a: &a [*a]", 1, "no complete anchor"),
        ("a: 1\n---\nb: 2", 3, "second document"),
        ("a: 1\nb: !!python/object/apply:os.getcwd []", 2, "tag"),
        ("a: é\nb: \x01", 2, "U+0001"),
        ("a: 1\nb: c: d", 2, "'b: c: d'"),
        ("a: 1\n<<<<<<< HEAD\nb: 1\n=======\nb: 2\n>>>>>>> main\n", 2, "merge conflict"),
    ],
)
def test_refusals_name_the_line_and_the_cause(text, line, words):
    message = refusal(text)
    assert message.startswith(f"f.yaml:{line}: ")
    assert words in message


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_files_as_windows_saves_them(tmp_path, encoding):
    (tmp_path / "f.yaml").write_bytes("a: 混合\r\n\r\nb: |\r\n  x\r\n".encode(encoding))
    document = read_yaml(tmp_path / "f.yaml")
    assert (document.data, document.line(["b"])) == ({"a": "混合", "b": "x\n"}, 3)


def doubling(first, template, times):
    return "\n".join(
        [f"a0: &a0 {first}", *(f"a{n + 1}: &a{n + 1} {template.replace('*', f'*a{n}')}" for n in range(times))]
    )


def huge_matrix():
    config = "{image: i, model: m, model-prefix: p, precision: q, framework: f, runner: h100, multinode: false"
    entry = f"&e {{tp: 1, conc-start: 1, conc-end: {2**50}}}"
    space = ", ".join([entry, *["*e"] * (limits.MATRIX_ROWS // 50)])
    return f"k: {config}, scenarios: {{fixed-seq-len: [{{isl: 1, osl: 1, search-space: [{space}]}}]}}}}"


PAST_THE_LIMITS = {
    "brackets": lambda: "[" * 1_000_000,
    "dashes": lambda: "- " * 200_000 + "x",
    "deep by aliases": lambda: doubling("x", "[*]", 2000),
    "alias bomb": lambda: doubling("[x]", "[*, *, *, *]", 40),
    "merge bomb": lambda: doubling("{x: 1}", "{<<: [*, *], a: *, b: *}", 40),
    "long text by aliases": lambda: doubling("x" * limits.MIB, "[*, *]", 12),
    "large file": lambda: "# " + "x" * limits.YAML_FILE_BYTES,
    "huge matrix": huge_matrix,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PAST_THE_LIMITS)
def test_limits_hold_within_little_memory(name, tmp_path):
    write_configs(tmp_path, PAST_THE_LIMITS[name]())
    done = subprocess.run(
        [*INFERSWEEP, "matrix", "full-sweep", "--config-files", "configs/toy-master.yaml"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (256 * limits.MIB,) * 2),
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("error: ")
    assert "the limit" in done.stderr


@pytest.mark.parametrize("before", ["", "Here is the file:\n"])
def test_a_markdown_fence_is_named(before):
    assert "Markdown code fence" in refusal(f"{before}```yaml\nflags:\n  --a: 1\n```\n")
