"""What is refused in a master file, and how it is said."""

import pytest

from tests.plan.support import WORKERS, agentic, config, fixed, write_configs
from tests.support import infersweep

MATRIX = ["matrix", "full-sweep", "--config-files", "configs/toy-master.yaml"]
ONE = {"tp": 2, "conc-list": [4]}
MANY = {"conc-list": [4], **WORKERS}
DRAM = ONE | {"kv-offloading": "dram", "kv-offload-backend": {"name": "cache"}}
ROUTER = {"router": {"name": "r", "version": "1"}}


def test_all_faults_come_in_one_pass(tmp_path):
    master = """\
toy:
  image: example/engine:1
  modle: example/Toy
  model-prefix: 3.10
  precision: fp8
  framework: vllm
  runner: h100
  multinode: false
  scenarios:
    fixed-seq-len:
      - isl: 1024
        osl: 1024
        search-space:
          - {tp: 4, tp: 8, conc-list: [4]}
          - {tp: 4, dp_attn: true, conc-list: [4]}
          - {tp: 4, conc-start: 8, conc-end: 4}
"""
    write_configs(tmp_path, master)
    (tmp_path / "configs/runners.yaml").write_text("labels:\n  h100: []\n")
    done = infersweep(*MATRIX, cwd=tmp_path, expect=1)
    assert done.stdout == ""
    assert done.stderr.replace("configs/", "").splitlines() == [
        "error: runners.yaml:2: h100 is empty, but must be filled in",
        'toy-master.yaml:3: unknown key "modle"; did you mean "model"?',
        'toy-master.yaml:4: model-prefix is 3.10, but must be text; write "3.10" in quotes',
        'toy-master.yaml:14: duplicate key "tp", first on line 14; keep one',
        'toy-master.yaml:15: unknown key "dp_attn" in a single-node fixed-seq-len entry; did you mean "dp-attn"?',
        "toy-master.yaml:16: conc-start 8 is above conc-end 4; swap them",
    ]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (config(fixed(ONE | {"tp": "2"})), 'tp is "2"'),
        (config(fixed(ONE | {"tp": 0})), "at least 1"),
        (config(fixed(ONE | {"ep": -1})), "at least 1"),
        (config(fixed(ONE | {"conc-end": 8})), "keep the list or the range"),
        (config(fixed({"tp": 2, "conc-start": 8})), "only conc-start"),
        (config(fixed(ONE | {"dcp-size": 4})), "does not divide"),
        (config(fixed(ONE), disagg=True), "single-node config"),
        (config(fixed(ONE), multinode=True), 'lacks "prefill"'),
        (config(fixed(ONE | ROUTER), **ROUTER), "keep one of them"),
        (config(fixed(ONE), router={"name": "r", "version": "image:x"}), "not an image"),
        (config(fixed(ONE)) | {"scenarios": {"fixed-seq-len": []}}, "scenarios is empty"),
        (config(agentic(DRAM) | {"fixed-seq-len": None}), "must be a list"),
        (config(fixed(MANY, MANY | {"kv-p2p-transfer": "nixl"}), disagg=True), "kv-p2p-transfer is missing"),
        (config(fixed(MANY | {"decode": WORKERS["decode"] | {"hardware": "b200"}})), "only decode has hardware"),
        (config(agentic(DRAM), runner="h100"), "cluster:<name>"),
        (config(agentic(DRAM), runner="cluster:other"), "under hardware"),
        (config(agentic(DRAM | {"tp": 16})), "must fit in the 8"),
        (config(agentic(DRAM | {"kv-offloading": "none"})), "without kv-offloading: dram"),
        (config({"agentic-coding": [{"search-space": [DRAM]}]}), "no dram-utilization"),
        (config(fixed(ONE)) | {"scenarios": {"fixed-seq-len": [7, {"search-space": [None]}]}}, "must be a mapping"),
    ],
)
def test_refused(fields, words, command, tmp_path):
    done = command(*MATRIX, cwd=write_configs(tmp_path, {"toy": fields}), expect=1)
    assert done.stderr.startswith("configs/toy-master.yaml:")
    assert words in done.stderr


def test_a_key_in_two_files_names_both(command, tmp_path):
    write_configs(tmp_path, {"toy": config(fixed(ONE))})
    (tmp_path / "other.yaml").write_text("\n" + (tmp_path / "configs/toy-master.yaml").read_text())
    done = command(*MATRIX, "other.yaml", cwd=tmp_path, expect=1)
    assert done.stderr.startswith('other.yaml:2: config "toy" is already at configs/toy-master.yaml:1')
