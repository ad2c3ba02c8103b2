import json
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from infersweep.engines.layers import merged
from tests.support import INFERSWEEP, infersweep, write_files
from tests.support.sweeps import dump, toy_config

COMMAND = [sys.executable, "-S", str(Path(__file__).with_name("tunable_engine.py"))]
ENGINE = {
    "command": COMMAND,
    "flags": {"--model": "{{ weights }}", "--port": "{{ port }}"},
    "dialect": {"keep-alive": False},
    "served-model": "paced",  # as the reference server lists itself
    "settings": {
        "tp": {"flags": {"--tp": "{{ tp }}"}},
        "mtp": {"flags": {"--drafts": "{{ draft_tokens }}"}},
        "acceptance-length": {"flags": {"--accept": "{{ acceptance_length }}"}},
    },
    "tuning": {
        "help": [*COMMAND, "--help"],
        "families": {"layout": "tp", "scheduling": "trace"},
        "parameters": {
            "--turbo": {"family": "scheduling"},
            "--graphs": {"family": "scheduling"},
            "--huge-batch": {"family": "scheduling"},
            "--fast-math": {"family": "kernels", "kernel": "attention", "speedup": 2},
            "--kv-dtype": {"family": "memory", "lossy": True},
            "--pool": {"family": "memory", "values": [0.5, 0.95]},
            "--deadlock": {"family": "backend"},
            "--old-graphs": {"family": "scheduling"},
            "--from-the-future": {"family": "cache"},
            "TOY_SWITCH": {"family": "backend", "values": [1, 0]},
        },
        "metrics": {"waiting": "toy_waiting"},
        "torch-profile": {"flags": {"--trace-dir": "{{ trace_dir }}"}},
        "moe-tuner": {"command": ["tune-moe", "{{ weights }}"], "down-command": ["tune-moe-sep", "--tp", "{{ tp }}"]},
    },
}
# Each flag that helps doubles the speed, and the noise limits are wide, so that a loaded machine changes no verdict.
TASK = {
    "name": "toy",
    "engine": {"framework": "tunable"},
    "model": {"path": "example/Toy", "model_class": "toy", "precision": "fp8"},
    "hardware": {"gpu_type": "cpu"},
    "workload": {"isl": 8, "osl": 8, "conc": 2, "range_ratio": 1},
    "slo": {"p99_ttft_ms": 1500},
    "objective": {"metric": "output_tput_per_gpu", "min_improvement_pct": 30},
    "budget": {"trials": 12},
    "scope": {"only": ["--turbo"]},
    "search": {"window_s": 0, "min_waves": 1, "warmup_waves": 0, "max_cv_pct": 90},
}
OFFLINE = {"slo": None, "search": {"deployment_mode": "offline_throughput"}}
LLAMA_70B = {
    "model_type": "llama",
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}


@dataclass
class Workshop:
    """A sweep repository with the stand-in engine and a task."""

    root: Path

    def __post_init__(self):
        files = {
            "engines/tunable.yaml": ENGINE,
            "benchmarks/toy.yaml": {"load": {"prompt-format": "ids"}},
            "configs/toy-master.yaml": {"toy-key": toy_config((1, 2), 8, 8, framework="tunable", runner="cpu")},
            "configs/runners.yaml": {"labels": {"cpu": ["cpu_0"]}},
        }
        write_files(self.root, {name: dump(data) for name, data in files.items()})
        self.env = {"BOOTS_FILE": str(self.root / "boots.jsonl"), "TPOT_MS": "50"}
        self.task()

    def task(self, **groups):
        data = {name: value for name, value in merged(TASK, groups).items() if value is not None}
        (self.root / "task.yaml").write_text(dump(data))
        return self

    def tune(self, *args, env=None, launched_by=INFERSWEEP, **options):
        return infersweep("tune", *args, cwd=self.root, env=self.env | (env or {}), command=launched_by, **options)

    def engine(self, **sections):
        write_files(self.root, {"engines/tunable.yaml": dump(merged(ENGINE, sections))})
        return self

    def run(self, *flags, out="out", command="run", **options):
        self.done = self.tune(command, "task.yaml", "--out", out, "--yes", *flags, **options)
        return self.decision(out)

    def decision(self, out="out"):
        return json.loads((self.root / out / "decision.json").read_text())

    @property
    def boots(self):
        path = self.root / "boots.jsonl"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


@pytest.fixture
def workshop(tmp_path):
    return Workshop(tmp_path)


@pytest.fixture(scope="module")
def module_workshop(tmp_path_factory):
    return Workshop(tmp_path_factory.mktemp("workshop"))
