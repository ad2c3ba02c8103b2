"""A short replay against the same calls of a full one."""

import json
import random

import pytest

from tests.agentic.left import records_of
from tests.support import infersweep
from tests.support.sweeps import rows_of, run_toy
from tests.support.traces import coding_session, jsonl, replay_repository

ROW = {"hw": "h200", "model": "org/Toy", "infmax_model_prefix": "toy", "framework": "vllm", "precision": "fp8", "tp": 1}
ROW |= {"conc": 8, "scenario_type": "agentic-coding", "mean_ttft": 1, "mean_tpot": 0.02}


def replay(path, minutes, speed=1.0, draw="a", cache_falls_at=10**9):
    """Its calls grow steadily longer, so that its first 20 minutes are far from its hour."""
    chance, calls = random.Random(0), round(100 * speed)
    tokens = [round(chance.uniform(0.9, 1.1) * (1000 + number)) for number in range(calls * minutes)]
    cached = [each if number < cache_falls_at else 0 for number, each in enumerate(tokens)]
    inputs, cached = ([sum(each[at : at + calls]) for at in range(0, len(each), calls)] for each in (tokens, cached))
    sums = {
        "calls": calls,
        "output_tokens": 0,
        "ttft_s": calls / speed,
        "paced_calls": calls,
        "tpot_s": calls / 50 / speed,
    }
    by_minute = {name: [value] * minutes for name, value in sums.items()} | {
        "input_tokens": inputs,
        "cached_tokens": cached,
    }
    ours = {"valid": True, "short": minutes < 60, "minutes": {"draw": draw, "step_s": 60, "luck": 0.2, **by_minute}}
    path.write_text(json.dumps([ROW | {"tput_per_gpu": sum(inputs) / 60 / minutes, "infersweep": ours}]))
    return path


def compared(*paths):
    return " ".join(infersweep("compare", *paths).stdout.split())


@pytest.mark.slow
@pytest.mark.parametrize(("speed", "verdict"), [(1, "unchanged"), (0.8, "worse"), (1.25, "better")])
def test_the_change_is_that_of_the_engine_and_not_of_the_traffic(tmp_path, speed, verdict):
    paths = replay(tmp_path / "hour.json", 60), replay(tmp_path / "short.json", 20, speed)
    (point,) = json.loads(infersweep("compare", *paths, "--json").stdout)["points"]
    assert point["throughput"]["change"] == pytest.approx(speed - 1, abs=0.005)
    assert point["verdict"] == verdict
    said = compared(*paths)
    assert f"the same {round(2000 * speed):,} calls" in said and "cache" not in said


@pytest.mark.slow
def test_a_cache_that_filled_later_is_pointed_out_and_another_draw_is_not_compared(tmp_path):
    hour = replay(tmp_path / "hour.json", 60, cache_falls_at=4000)
    assert "cache had not filled" in compared(hour, replay(tmp_path / "a.json", 20))
    assert "the same" not in compared(hour, replay(tmp_path / "b.json", 20, draw="b"))
    assert "±20%" in infersweep("show", hour).stdout


@pytest.mark.slow
def test_each_lane_plays_its_own_sessions_and_the_row_keeps_its_steps(tmp_path, paced_binary):
    root = replay_repository(tmp_path, paced_binary, files={"traces.jsonl": jsonl(*map(coding_session, "abcd"))})
    run_toy(root, "--duration-override", 3, "--no-evals")
    plays = {tuple(each["metadata"]["conversation_id"].split("/")[:2]) for each in records_of(root, 2)}
    by_lane = [{name for name, number in plays if int(number) % 2 == lane} for lane in (0, 1)]
    assert all(by_lane) and by_lane[0].isdisjoint(by_lane[1])
    (row,) = rows_of(root / "out")
    minutes = row["infersweep"]["minutes"]
    assert 0 < sum(minutes["calls"]) <= row["num_requests_successful"] and len(minutes["calls"]) == 10
    assert sum(minutes["output_tokens"]) == 4 * sum(minutes["calls"])
