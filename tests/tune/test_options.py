"""Reading flags from --help."""

import argparse
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from infersweep.core.repository import Repository
from infersweep.core.schema import schema_faults
from infersweep.core.yamlfile import read_yaml
from infersweep.engines.catalog import Catalog
from infersweep.engines.engine import BUILTIN_FOLDER
from infersweep.tune.trial.options import HelpOption, flags_in, parse_help

BOXED = """
╭─ Options ───────────────────────────────────────────────────────────╮
│ --compile    --no-compile             Compile. [default: no-compile] │
│ --dtype                     TEXT      Wraps onto a line that names   │
│                                       --compile. [default: auto]     │
│ --reasoning                 [on|off]  Mode.                          │
╰──────────────────────────────────────────────────────────────────────╯
"""
WORDS = st.lists(st.sampled_from(["fast", "--other-flag", "-x", "KV", "cache.", "(see", "docs)"]), max_size=30)
FLAGS = st.dictionaries(
    st.from_regex(r"--[a-g]{2,9}([-_][a-z0-9]{1,9}){0,3}", fullmatch=True),
    st.tuples(st.sampled_from(["switch", "pair", "value", "choice", "list"]), WORDS),
    min_size=4,
    max_size=8,
)
KINDS = {
    "switch": {"action": "store_true"},
    "pair": {"action": argparse.BooleanOptionalAction},
    "value": {"default": 7},
    "choice": {"choices": ["fp8_e4m3", "auto"]},
    "list": {"nargs": "+"},
}


@settings(max_examples=25)
@given(FLAGS)
def test_whatever_argparse_prints_is_read_back(flags):
    parser = argparse.ArgumentParser(
        "serve", formatter_class=lambda prog: argparse.ArgumentDefaultsHelpFormatter(prog, width=400), add_help=False
    )
    for flag, (kind, words) in flags.items():
        parser.add_argument(flag, help=" ".join(["Sets", *words]), **KINDS[kind])
    options = {option.name: option for option in parse_help(parser.format_help())}
    assert list(options) == list(flags)
    for flag, (kind, _) in flags.items():
        assert options[flag].takes_value == (kind not in ("switch", "pair"))
        assert options[flag].choices == (("fp8_e4m3", "auto") if kind == "choice" else ())
        assert kind != "value" or options[flag].default == "7"


@given(st.text(" -\n,{}[]|│abN:(", max_size=120))
def test_garbage_is_no_crash(text):
    assert all(option.spellings for option in parse_help(text))


def test_typers_boxes():
    assert parse_help(BOXED) == [
        HelpOption(("--compile", "--no-compile"), False, default="no-compile"),
        HelpOption(("--dtype",), True, default="auto"),
        HelpOption(("--reasoning",), True, ("on", "off")),
    ]


def test_vllms_hidden_negation_and_a_deprecated_flag():
    caching, old, new = parse_help(
        "CacheConfig:\n  --enable-prefix-caching, --disable-prefix-caching\n        Whether. (default: None)\n"
        "  --steps STEPS   Deprecated. Has no effect.\n  --tp N, -t N   Replaces the deprecated --steps.\n"
    )
    assert caching.spelled("--no-enable-prefix-caching")
    assert (old.deprecated, new.deprecated, new.spellings) == (True, False, ("--tp", "-t"))


def test_the_flags_of_a_command():
    assert flags_in(["serve", "m", "-tp", "8", "--eager", "--chunk", "-1", "--last"]) == {
        "-tp": "8",
        "--eager": True,
        "--chunk": "-1",
        "--last": True,
    }


@pytest.mark.slow
def test_the_real_llama_server_has_every_flag_that_its_engine_file_tunes(llama, tmp_path):
    options = parse_help(subprocess.run([llama.server, "--help"], capture_output=True, text=True, check=True).stdout)
    by_name = {flag: option for option in options for flag in option.spellings}
    assert len(options) > 200
    assert by_name["-fa"] == HelpOption(("-fa", "--flash-attn"), True, ("on", "off", "auto"), "auto")
    assert "q8_0" in by_name["--cache-type-k"].choices
    assert (by_name["--no-mmap"].takes_value, by_name["--defrag-thold"].deprecated) == (False, True)
    assert set(Catalog.load(Repository(tmp_path)).engine("llamacpp").tuning["parameters"]) <= set(by_name)


@pytest.mark.parametrize("engine", ["sglang", "vllm", "atom", "trt", "llamacpp", "transformers"])
def test_each_builtin_tuning_section_is_valid(engine):
    document = read_yaml(BUILTIN_FOLDER / f"{engine}.yaml")
    assert document.data["tuning"]["parameters"]
    assert not schema_faults(document, "engine")
