"""Traces of our own, and a scratch repository that replays them."""

import json

from tests.support.sweeps import dump, toy_config, toy_repository
from tests.support.tokenizer import write_tokenizer

RUNNERS = {
    "labels": {"local": ["local_0"], "cluster:local": ["local_0"]},
    "hardware": {"cluster:local": {"available-cpu-dram-mib": 1_000_000, "gpus-per-node": 8}},
}


def call(t, ids, out=4, api_time=0.0, block_size=16, tail=0):
    return {"t": t, "type": "s", "in": len(ids) * block_size + tail, "out": out, "hash_ids": ids, "api_time": api_time}


def subagent(name, *calls):
    return {"t": calls[0]["t"], "type": "subagent", "agent_id": name, "status": "completed", "requests": list(calls)}


def session(name, *requests, block_size=16, **more):
    return {"id": name, "block_size": block_size, "hash_id_scope": "local", "requests": list(requests), **more}


def coding_session(name, first_blocks=3, gap_s=0.01, block_size=16, out=4):
    """Five turns that each add two blocks, with two subagents side by side after the second."""

    def turn(step, ids):
        return call(step * gap_s, ids, out, block_size=block_size)

    own = [turn(step, list(range(first_blocks + 2 * n))) for n, step in enumerate((0, 1, 4, 5, 6))]
    helpers = [subagent(f"helper{n}", turn(2, [n, n + 1]), turn(3, [n, n + 1, n + 2, n + 3])) for n in (100, 200)]
    return session(name, *own[:2], *helpers, *own[2:], block_size=block_size)


def jsonl(*sessions):
    return "".join(json.dumps(each) + "\n" for each in sessions)


def agentic_config(concs=(2,), entry=None, **fields):
    space = [{"tp": 1, "kv-offloading": "none", "conc-list": list(concs), **(entry or {})}]
    scenarios = {"agentic-coding": [{"dram-utilization": 0.5, "search-space": space}]}
    return toy_config(**{"runner": "cluster:local", "scenarios": scenarios} | fields)


def replay_files(root, traces=None, **recipe):
    """What makes a toy repository replay `traces.jsonl`."""
    own = {"load": {"tokenizer": str(write_tokenizer(root.parent / "tokenizer"))}}
    agentic = {"traces": "traces.jsonl", "warmups-per-lane": 2} | recipe.pop("agentic", {})
    unhurried = {"match": {"framework": "paced"}, "flags": {"--ttft-ms": 30}}  # or a busy host's client would lag
    unhurried["flags"]["--prompt-tokens"] = 96  # it counts no text, and this is about the traces' mean
    return {
        "configs/runners.yaml": dump(RUNNERS),
        "benchmarks/replay.yaml": dump(
            [own | {"agentic": agentic}, unhurried, {"match": {"kind": "agentic"}, **recipe}]
        ),
        "traces.jsonl": traces or jsonl(coding_session("a"), coding_session("b", 5)),
    }


def replay_repository(root, binary, configs=None, traces=None, files=None, **recipe):
    files = replay_files(root, traces, **recipe) | (files or {})
    return toy_repository(root, binary, configs or {"toy-agentic": agentic_config()}, files=files)
