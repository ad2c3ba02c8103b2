"""Small master files and scratch git repositories."""

import subprocess

import yaml

from tests.support import write_files

RUNNERS = """\
labels:
  h100: [h100-a_0, h100-b_0]
  cluster:h100-a: [h100-a_0]
hardware:
  cluster:h100-a: {available-cpu-dram-mib: 3_000_000, gpus-per-node: 8}
"""
WORKERS = {
    "prefill": {"num-worker": 1, "tp": 4, "ep": 1, "dp-attn": False},
    "decode": {"num-worker": 2, "tp": 8, "ep": 8, "dp-attn": True},
}


def fixed(*entries, isl=8192):
    return {"fixed-seq-len": [{"isl": isl, "osl": 1024, "search-space": list(entries)}]}


def agentic(*entries):
    return {"agentic-coding": [{"dram-utilization": 0.8, "search-space": list(entries)}]}


def config(scenarios, **fields):
    first = next(iter(scenarios.values()))[0]["search-space"][0]
    return {
        "image": "example/engine:1",
        "model": "example/Toy",
        "model-prefix": "toy",
        "precision": "fp8",
        "framework": "vllm",
        "runner": "cluster:h100-a" if "agentic-coding" in scenarios else "h100",
        "multinode": "prefill" in first,
        "scenarios": scenarios,
    } | fields


def four_kinds():
    return {
        "toy-sf": config(fixed({"tp": 2, "conc-start": 4, "conc-end": 64})),
        "toy-mf": config(fixed({"conc-list": [32, 8, 64], **WORKERS})),
        "toy-sa": config(agentic({"tp": 4, "kv-offloading": "none", "conc-list": [8, 2]})),
        "toy-ma": config(agentic({"conc-list": [32, 16], **WORKERS})),
    }


def write_configs(root, configs):
    master = configs if isinstance(configs, str) else yaml.safe_dump(configs, sort_keys=False)
    return write_files(root, {"configs/toy-master.yaml": master, "configs/runners.yaml": RUNNERS})


def entry(key, link="XXX", more=""):
    return f'- config-keys:\n    - "{key}"\n  description:\n    - "Change {key}"\n{more}  pr-link: {link}\n'


def link(number):
    return f"https://github.com/acme/sweeps/pull/{number}"


class Scratch:
    """A git repository on the branch main."""

    def __init__(self, root):
        self.root = root
        self.changelog = root / "perf-changelog.yaml"
        self.git("init", "-qb", "main")

    def git(self, *args, check=True):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
        return subprocess.run(["git", *identity, *args], cwd=self.root, check=check, capture_output=True, text=True)

    def commit(self, changelog=None):
        if changelog is not None:
            self.changelog.write_bytes(changelog if isinstance(changelog, bytes) else changelog.encode())
        self.git("add", "-A")
        self.git("commit", "-qm", "Change", "--allow-empty")

    def advance_main(self, changelog=None, configs=None):
        self.git("switch", "-q", "main")
        if configs:
            write_configs(self.root, configs)
        self.commit(changelog)
        self.git("switch", "-q", "pr")


# History is uneven, as real history is: a key that is gone, trailing spaces, a wide gap.
FIRST, SECOND = entry("gone", link(1)) + "  \n\n", entry("older", link(2))
HISTORY = FIRST + SECOND
