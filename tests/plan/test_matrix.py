import json
import subprocess
import sys

import pytest

from infersweep.cli.selection import parse_selection
from infersweep.core.errors import UsageError
from infersweep.formats.matrix_row import points_of
from infersweep.plan.jobs import choose_canary
from infersweep.plan.matrix import expand
from tests.plan.support import WORKERS, agentic, config, fixed, four_kinds, write_configs
from tests.support import ROOT

FILES = ["--config-files", "configs/toy-master.yaml"]


@pytest.fixture
def matrix(command, tmp_path):
    def run(flags, configs=None, subcommand="full-sweep", expect=0):
        write_configs(tmp_path, configs or four_kinds())
        done = command("matrix", subcommand, *FILES, *flags.split(), cwd=tmp_path, expect=expect)
        return json.loads(done.stdout or "null"), done.stderr

    return run


@pytest.fixture
def points(tmp_path, monkeypatch):
    def run(flags, configs=None, **options):
        monkeypatch.chdir(write_configs(tmp_path, configs or four_kinds()))
        return points_of(expand(parse_selection(["full-sweep", *FILES, *flags.split()])), **options)

    return run


def test_the_script_expands_our_own_configs():
    flags = "--model-prefix dsr1 --framework sglang --runner-type h200 --min-conc 4 --max-conc 4 --seq-lens 8k1k"
    script = [sys.executable, "utils/matrix_logic/generate_sweep_configs.py", "full-sweep"]
    argv = [*script, "--config-files", "configs/nvidia-master.yaml", *flags.split()]
    done = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True, check=True)
    assert {(row["conc"], row["exp-name"], row["runner"]) for row in json.loads(done.stdout)} == {
        (4, "dsr1_8k1k", "h200")
    }
    assert done.stderr == ""


def test_a_row_of_each_node_count(matrix):
    entry = {"tp": 4, "kv-offloading": "dram", "kv-offload-backend": {"name": "cache"}, "conc-list": [6]}
    rows, _ = matrix("", {"a": config(agentic(entry)), "b": config(fixed({"conc-list": [8, 32], **WORKERS}))})
    sizes = {"pp": 1, "dcp-size": 1, "pcp-size": 1}
    shared = {"image": "example/engine:1", "model": "example/Toy", "model-prefix": "toy", "precision": "fp8"}
    shared |= {"framework": "vllm", "spec-decoding": "none"}
    assert rows[0] == shared | sizes | entry_row(entry)
    assert rows[1] == shared | {role: sizes | worker for role, worker in WORKERS.items()} | {
        **{"runner": "h100", "isl": 8192, "osl": 1024, "max-model-len": 9472, "conc": [8, 32], "disagg": False},
        **{"exp-name": "toy_8k1k", "run-eval": True, "eval-conc": 32},
    }


def entry_row(entry):
    return {name: value for name, value in entry.items() if name != "conc-list"} | {
        **{"runner": "cluster:h100-a", "ep": 1, "dp-attn": False, "conc": 6, "total-cpu-dram-gb": 1199},
        **{"duration": 3600, "scenario-type": "agentic-coding", "exp-name": "toy_tp4_conc6_kvdram-cache"},
        "run-eval": False,
    }


@pytest.mark.parametrize(
    ("flags", "concs"),
    [
        ("", [4, 8, 16, 32, 64, [32, 8, 64], 8, 2, [32], [16]]),
        ("--min-conc 10", [10, 20, 40, 64, [32, 64], [32], [16]]),
        ("--max-conc 20", [4, 8, 16, 20, [8], 8, 2, [16]]),
        ("--max-conc 3", [3, [3], 2]),
        ("--min-conc -1", [8, 2, [32], [16]]),
        ("--step-size 4 --single-node --scenario-type fixed-seq-len", [4, 16, 64]),
        ("--trim-conc", [4, [8], 2, [16]]),
        ("--evals-only", [32, 64, [32, 8, 64], 8, [32]]),
        ("--all-evals --multi-node", [[8, 32, 64], [16, 32]]),
        ("--model-prefix toy-sf --model-prefix toy-sa toy-ma", [8, 2, [32], [16]]),
        ("--model=toy-mf --runner-node h100", [[32, 8, 64], [32, 8, 64]]),
    ],
)
def test_concurrencies(matrix, flags, concs):
    assert [row["conc"] for row in matrix(flags)[0]] == concs


def test_named_configs_come_in_the_order_given(matrix):
    rows, _ = matrix("--config-keys toy-sa toy-?f toy-sa --conc 64 8", subcommand="test-config")
    assert [row["conc"] for row in rows] == [8, 8, 64, [8, 64]]
    assert 'did you mean "toy-sf"' in matrix("--config-keys toy_sf", subcommand="test-config", expect=1)[1]


def test_all_evals_covers_every_length(matrix):
    configs = {
        "a": config(fixed({"tp": 1, "conc-list": [2]}, isl=1024)),
        "b": config(fixed({"conc-list": [2], **WORKERS}, isl=64)),
    }
    assert [(row["isl"], row["eval-only"]) for row in matrix("--all-evals", configs)[0]] == [(1024, True), (64, True)]


@pytest.mark.parametrize(
    ("flags", "fields", "words"),
    [
        ("--seq-lens 8k1k", {}, "lets 4 agentic rows through"),
        ("--max-ep 2", {}, "lowers ep to 2 in 1 config"),
        ("--max-tp 1", {}, "do not apply to the 5 multi-node or agentic rows"),
        ("--max-conc 3", {}, "do not list: 3"),
        ("--framework vlm", {}, 'did you mean "vllm"'),
        ("", {"runner": "h10"}, 'runner "h10" is not a label'),
    ],
)
def test_surprises_are_warned_of(matrix, flags, fields, words):
    configs = four_kinds() | {"ep": config(fixed({"tp": 8, "ep": 8, "conc-list": [4]}), **fields)}
    assert words in matrix(flags, configs)[1]


@pytest.mark.parametrize(
    "flags",
    ["--step-size 1", "--min-conc 8 --max-conc 4", "--no-evals --all-evals", "--m 1", "--precision", "--conc 4"],
)
def test_bad_usage(matrix, flags):
    assert matrix(flags, expect=2)[0] is None
    with pytest.raises(UsageError):
        parse_selection(["full-sweep", *FILES, *flags.split()])


@pytest.mark.parametrize(
    ("flags", "asked"),
    [
        ("--model-prefix toy-sf --min-conc 32", [("throughput", 32), ("throughput", 64), ("eval", 64)]),
        ("--model-prefix toy-mf", [("throughput", 32), ("throughput", 8), ("throughput", 64), ("eval", 64)]),
        ("--multi-node --all-evals", [("eval", 8), ("eval", 32), ("eval", 64), ("eval", 32)]),
        ("--model-prefix toy-sa", [("agentic", 8), ("agentic", 2)]),
        ("--model-prefix toy-sa --evals-only", [("eval", 8)]),
    ],
)
def test_the_points_that_rows_ask_for(points, flags, asked):
    assert [(point.kind, point.conc) for point in points(flags)] == asked


def test_max_conc_ignores_filters_and_trimming(points):
    assert [point.max_conc for point in points("--max-conc 16 --trim-conc --no-evals")] == [64, 64, 8, 32]


def test_the_fast_mode_beats_a_duration_and_spares_evals(points):
    options = {"duration_s": 60, "agentx_fast": True}
    assert [point.workload.duration_s for point in points("--model-prefix toy-sa", **options)] == [1200, 1200]
    assert [point.workload.duration_s for point in points("--model-prefix toy-sa --evals-only", **options)] == [60]


def test_the_canary_is_the_cheapest_single_node_throughput_point(points):
    short = config(fixed({"tp": 1, "conc-list": [8, 4]}, {"tp": 2, "conc-list": [4]}, isl=1024))
    assert str(choose_canary(points("", four_kinds() | {"short": short}))) == "short 1k1k tp1 conc 4"
    assert choose_canary(points("--model-prefix toy-mf toy-sa")) is None
    assert choose_canary(points("--evals-only")) is None
