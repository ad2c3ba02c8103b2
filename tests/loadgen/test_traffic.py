"""Conversations, traces and pasted commands, through `bench`."""

import gzip
import json
import random

import pytest

from infersweep.formats.request_traces import read_request_trace
from infersweep.formats.sharegpt import exchanges_in
from infersweep.loadgen.hub_files import HubFile
from tests.support import infersweep, shared
from tests.support.queue_server import logged, queue_server
from tests.support.traffic import AZURE, BURSTGPT, MOONCAKE, sharegpt


@pytest.fixture
def bench(tmp_path):
    def run(*flags, data=None, name="data.txt", expect=0, **server):
        (log := tmp_path / "log").write_text("")
        if data:
            (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
            flags = (*flags, "--dataset-path", name)
        with queue_server(log=log, slots=64, **server) as url:
            done = infersweep(
                "bench", "--base-url", url, "--result-filename", "r.json", *flags, cwd=tmp_path, expect=expect
            )
        done.sent, result = logged(log), tmp_path / "r.json"
        done.bodies, done.text = [each["body"] for each in done.sent], result.read_text() if result.exists() else ""
        done.raw = json.loads(done.text or "{}")
        return done

    return run


@pytest.mark.slow
@pytest.mark.parametrize("data", [AZURE, BURSTGPT, MOONCAKE, gzip.compress(AZURE.encode())], ids=range(4))
def test_a_trace_is_known_by_its_content_and_replayed_with_its_lengths_and_never_early(bench, data):
    done = bench("--prompt-format", "ids", "--time-scale", 10, data=data)
    assert [(len(each["prompt"]), each["max_tokens"]) for each in done.bodies] == [(1100, 5), (600, 3), (1030, 4)]
    took_s = done.raw["benchmark_end_time_unix"] - done.raw["benchmark_start_time_unix"]
    assert took_s >= 0.8 and done.raw["infersweep"]["load"]["time_scale"] == 10


@pytest.mark.slow
def test_equal_block_ids_give_equal_prefixes_and_no_more(bench):
    first, second, third = (
        each["prompt"] for each in bench("--prompt-format", "ids", "--time-scale", 20, data=MOONCAKE).bodies
    )
    assert first[:512] == second[:512] and first[512:520] != second[512:520]
    assert first[:1024] == third[:1024] and first[1024:1030] != third[1024:]


@pytest.mark.parametrize(("key", "unit"), [("timestamp", 1000), ("timestamp_s", 1)])
@pytest.mark.slow
def test_our_own_lines_leave_at_their_times(bench, key, unit):
    lines = (json.dumps({"prompt": [1000 + n], "output_len": 2, key: 0.4 * n * unit}) for n in range(3))
    done = bench("--save-detailed", data="\n".join(lines))
    assert done.raw["infersweep"]["per_request"]["started_s"] == pytest.approx([0, 0.4, 0.8], abs=1e-3)
    # Those are the times at which they were due. The server saw when they came, the first perhaps late.
    assert done.sent[2]["at"] - done.sent[0]["at"] > 0.4


@pytest.mark.slow
def test_a_duration_cuts_a_trace_short(bench):
    assert len(bench("--prompt-format", "ids", "--time-scale", 10, "--duration", 0.6, data=AZURE).bodies) == 2


@pytest.mark.slow
def test_a_conversation_goes_on_from_the_live_reply_and_stays_out_of_the_result(bench):
    done = bench("--max-concurrency", 2, data=sharegpt(3))
    second_turns = [each["messages"] for each in done.bodies if len(each["messages"]) > 1]
    assert (len(done.bodies), len(second_turns), done.raw["completed"]) == (6, 3, 6)
    for asked, replied, again in second_turns:
        assert asked["content"].split()[-1] == again["content"].split()[-1]
        assert replied["role"] == "assistant" and replied["content"].startswith(" r")
    assert "private" not in done.text + done.stdout + done.stderr
    assert "not used" not in done.stderr  # the id of each conversation


@pytest.mark.slow
def test_an_error_that_quotes_a_prompt_is_not_kept(bench):
    done = bench("--max-concurrency", 1, data=sharegpt(3), refuse="private", expect=1)
    assert done.raw["completed"] == 0 and "private" not in done.text + done.stdout + done.stderr


@pytest.mark.slow
def test_under_vllms_name_for_it_only_first_turns_are_sent(bench):
    done = bench("--dataset-name", "sharegpt", "--num-prompts", 3, data=sharegpt(3))
    assert sorted(each["prompt"].split()[-1] for each in done.bodies) == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (AZURE.replace(",600,", ",many,"), "data.txt:3: "),
        (AZURE.replace("1100", "9000"), "data.txt:2: needs a context of 9,005 tokens"),
        (MOONCAKE.replace("[0, 3]", '"0 3"'), "data.txt:2: hash_ids must be"),
        (sharegpt(3).replace("gpt", "robot"), 'is from "robot"'),
        ("a,b\n1,2\n", "is no table with the columns"),
    ],
    ids=range(5),
)
def test_an_unsound_file_is_refused_by_line_before_any_request(bench, data, said):
    done = bench("--prompt-format", "text" if "robot" in data else "ids", data=data, context=2000, expect=1)
    assert said in done.stderr and not done.sent


@pytest.mark.slow
def test_what_is_too_long_can_be_left_out_with_a_warning(bench):
    done = bench("--prompt-format", "ids", "--skip-too-long", "--time-scale", 20, data=AZURE, context=1050)
    assert len(done.sent) == 2 and "left out 1 too long" in done.stderr


@pytest.mark.slow
def test_prefix_groups_and_length_distributions(bench):
    flags = ("--random-input-len", 200, "--isl-stddev", 100, "--random-output-len", 2, "--num-prompts", 200)
    done = bench(
        "--prompt-format", "ids", *flags, "--random-prefix-len", 50, "--prefix-groups", 3, "--max-concurrency", 8
    )
    lengths = [len(each["prompt"]) - 50 for each in done.bodies]
    assert len({tuple(each["prompt"][:50]) for each in done.bodies}) == 3
    assert sum(lengths) / 200 == pytest.approx(200, rel=0.1) and min(lengths) < 100 and max(lengths) > 400


@pytest.mark.slow
def test_a_run_bounded_by_time_outlasts_any_usual_count(bench):
    flags = ("--random-input-len", 8, "--random-output-len", 4, "--max-concurrency", 2)
    done = bench("--prompt-format", "ids", *flags, "--duration", 1)
    assert done.raw["duration"] >= 0.95 and done.raw["completed"] == len(done.sent)
    assert len({tuple(each["prompt"]) for each in done.bodies}) == len(done.sent)


@pytest.mark.slow
def test_the_flags_of_vllm_and_sglang_keep_their_meaning(bench, tmp_path):
    flags = "--backend sglang --dataset-name random-ids --tokenize-prompt --input-len 20 --random_output_len 3"
    flags += " --num-prompts 4 --warmup-requests 1 --top-p 0.5 --disable-ignore-eos --output-file lines.jsonl"
    done = bench(*flags.split(), "--header", "X-Key=s3cr3t-value", "--metadata", "hardware=h200", "tp=2")
    assert [(len(b["prompt"]), b["max_tokens"], b["top_p"], "ignore_eos" in b) for b in done.bodies] == [
        (20, 3, 0.5, False)
    ] * 5
    assert done.sent[0]["headers"]["x-key"] == "s3cr3t-value" and "s3cr3t" not in done.text
    (row,) = json.loads(infersweep("show", tmp_path / "lines.jsonl", "--format", "json").stdout)
    assert row["tput_per_gpu"] == pytest.approx(done.raw["total_token_throughput"] / 2)


@pytest.mark.parametrize("flags", ["--ramp-up-strategy linear", "--random-range-ratio 0", "--flush-cache"])
def test_a_flag_whose_meaning_differs_is_refused_by_name(bench, flags):
    assert flags.split()[0] in bench(*flags.split(), expect=2).stderr


@pytest.mark.parametrize(
    "address",
    ["hf://datasets/org/set@v1/a/b.json", "https://huggingface.co/datasets/org/set/blob/v1/a/b.json?download=true"],
)
def test_a_file_of_the_hub_is_named_by_its_address(address):
    assert HubFile.named(address) == ("org/set", "a/b.json", "v1")


@pytest.mark.parametrize(
    "name", ["AzureLLMInferenceTrace_code.csv.gz", "burstgpt.csv", "mooncake_synthetic_trace.jsonl.gz"]
)
def test_the_published_traces_are_read_to_their_last_line(name):
    path = shared(f"traffic/{name}")
    lines = (gzip.decompress(path.read_bytes()) if name.endswith("gz") else path.read_bytes()).splitlines()
    assert len(list(read_request_trace(path))) == len(lines) - ("csv" in name)


@pytest.mark.parametrize("seed", range(20))
def test_a_table_gives_the_same_requests_however_it_was_saved(tmp_path, seed):
    chance = random.Random(seed)
    rows = [
        (chance.randrange(10**5), chance.randrange(1, 999), chance.randrange(999))
        for _ in range(chance.randrange(1, 300))
    ]
    order, case = chance.sample(range(3), 3), chance.choice([str.upper, str.lower, str])
    table = [[case(name) for name in ("Timestamp", "Request tokens", "Response tokens")], *rows]
    separator, ending = chance.choice(",;\t"), chance.choice(["\n", "\r\n", "\n\n"])
    text = ending.join(separator.join(str(row[place]) for place in order) for row in table)
    content = text.encode(chance.choice(["utf-8", "utf-8-sig", "utf-16"]))
    (path := tmp_path / "trace").write_bytes(gzip.compress(content) if chance.random() < 0.5 else content)
    assert [each[1:4] for each in read_request_trace(path)] == rows


@pytest.mark.parametrize("seed", range(20))
def test_any_conversation_becomes_turns_that_end_with_the_user_and_lose_none_of_their_words(seed):
    chance = random.Random(seed)
    said = [{"from": chance.choice(["human", "gpt", "Human", "system"]), "value": f"w{n}."} for n in range(12)]
    turns = exchanges_in(said)
    assert all(turn.messages[-1]["role"] == "user" for turn in turns)
    assert all(
        each["value"] in str(turns)
        for each in said[:-1]
        if each["from"].lower() == "human" and said[-1]["from"] != "system"
    )
