"""What the replay's client adds to a turn, with 100,000-token turns on 64 lanes against the reference server.

Run as `python -m tests.perf.agentx [SECONDS]`.
"""

import json
import random
import resource
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.perf.load_rig import TOKENIZER
from tests.support.paced import build_paced_server, paced_server
from tests.support.sweeps import rows_of, run_toy
from tests.support.traces import agentic_config, call, jsonl, replay_repository, session

LANES, SESSIONS, TURNS = 64, 100, 40
PROMPT_TOKENS, BLOCK_TOKENS, TTFT_MS, TPOT_MS = 100_000, 64, 200, 10
TARGET_MS, TARGET_MB = 20, 2000


def long_session(name, chance):
    """Replies of 50 to 250 tokens, and up to a second's thought between them."""
    ids = [list(range(PROMPT_TOKENS // BLOCK_TOKENS + 1 + 6 * turn)) for turn in range(TURNS)]
    starts = np.cumsum([chance.random() for _ in ids]).tolist()
    calls = (call(*each, chance.randint(50, 250), block_size=BLOCK_TOKENS) for each in zip(starts, ids, strict=True))
    return session(name, *calls, block_size=BLOCK_TOKENS)


def replay(folder, seconds):
    binary, chance = build_paced_server(folder), random.Random(0)
    traces = jsonl(*(long_session(f"s{number}", chance) for number in range(SESSIONS)))
    configs = {"long": agentic_config((LANES,))}
    root = replay_repository(folder / "repository", binary, configs, traces, load={"tokenizer": TOKENIZER})
    with paced_server(binary, ttft_ms=TTFT_MS, tpot_ms=TPOT_MS, prompt_tokens=PROMPT_TOKENS) as server:
        run_toy(root, "--endpoint", server.url, "--no-evals", "--duration-override", seconds)
    (path,) = root.glob("out/jobs/*/*/aiperf_artifacts/profile_export.jsonl")
    records = map(json.loads, path.read_text().splitlines())
    return rows_of(root / "out")[0], [each for each in records if each["metadata"]["benchmark_phase"] == "profiling"]


def main(seconds="30"):
    with tempfile.TemporaryDirectory() as folder:
        row, records = replay(Path(folder), seconds)
    lag, ttft = (
        np.array([each["metrics"][name]["value"] for each in records]) for name in ("send_lag", "time_to_first_token")
    )
    # The server's clock starts when it has read the whole request, so this is all from the moment a turn was due.
    median_ms, p99_ms = np.percentile(lag + ttft - TTFT_MS, [50, 99])
    peak_mb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000
    print(f"{len(records):,} turns; the client was {row['infersweep']['client']['busy_share']:.0%} busy")
    print(f"added to a turn's start: median {median_ms:.1f} ms, p99 {p99_ms:.1f} ms (target: p99 under {TARGET_MS})")
    print(f"peak memory: {peak_mb:,.0f} MB (target: under {TARGET_MB:,})")
    return int(p99_ms >= TARGET_MS or peak_mb >= TARGET_MB)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
