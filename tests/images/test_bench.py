"""`bench --backend openai-images` against the stand-in."""

import json
import threading
from contextlib import ExitStack

import pytest

from tests.support import infersweep
from tests.support.image_engine import Server, parser
from tests.support.queue_server import logged


@pytest.fixture
def bench(tmp_path):
    def run(*flags, server=(), expect=0):
        started = stack.enter_context(Server(parser().parse_args([*server, "--log", str(tmp_path / "log")])))
        threading.Thread(target=started.serve_forever, args=(0.02,), daemon=True).start()
        stack.callback(started.shutdown)
        usual = ["--backend", "openai-images", "--image-size", "64x32", "--steps", 1, "--result-filename", "raw.json"]
        done = infersweep("bench", "--base-url", started.url, *usual, *flags, cwd=tmp_path, expect=expect)
        return json.loads((tmp_path / "raw.json").read_text()), done

    with ExitStack() as stack:
        yield run


@pytest.mark.slow
def test_the_raw_result_counts_images(bench, tmp_path):
    body = '{"guidance_scale": 3.5, "output_format": null}'
    raw, done = bench("--images-per-request", 3, "--max-concurrency", 2, "--num-warmups", 1, "--extra-body", body)
    assert (raw["completed"], raw["total_images"], raw["model_id"]) == (20, 60, "example/Toy")
    assert raw["images_per_second"] == pytest.approx(60 / raw["duration"])
    assert "images/s" in done.stdout and "tok" not in done.stdout
    sent = logged(tmp_path / "log")
    assert len({each["prompt"] for each in sent}) == len(sent) == 21
    asked = {"n": 3, "size": "64x32", "num_inference_steps": 1, "response_format": "b64_json", "guidance_scale": 3.5}
    assert sent[0].items() >= {"path": "/v1/images/generations", **asked}.items() and "output_format" not in sent[0]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log", "raw.json"]
    (shown,) = json.loads(infersweep("show", "raw.json", "--format", "json", cwd=tmp_path).stdout)
    assert (shown["workload"], shown["images_per_gpu"]) == ("images-64x32-1steps-n3", raw["images_per_second"])


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("few", "the reply has 1 image, where 2 were asked for"),
        ("size", "an image is 32x32, where 64x32 was asked for"),
        ("garbage", "no whole PNG"),
        ("cut", "no whole PNG"),
        ("url", "no images in data[].b64_json"),
        ("error", "HTTP 500"),
    ],
)
@pytest.mark.slow
def test_a_bad_reply_is_a_failed_request(bench, fault, said):
    raw, done = bench("--images-per-request", 2, server=["--fault", fault, "--every", "5"], expect=1)
    assert (raw["completed"], raw["total_images"]) == (8, 16)
    assert "2 of 10 requests failed" in done.stderr and said in done.stderr


@pytest.mark.parametrize(("every", "valid"), [("1", False), ("5", True)], ids=["NaN", "a safety filter"])
@pytest.mark.slow
def test_a_point_whose_images_are_mostly_black_is_invalid(bench, every, valid):
    raw, done = bench(server=["--fault", "black", "--every", every], expect=0 if valid else 1)
    assert (raw["completed"], raw["infersweep"]["valid"]) == (10, valid)
    assert ("10 of 10 images came out black" in done.stderr) != valid


def test_a_header_that_the_server_quotes_is_kept_out_of_the_result(bench):
    raw, done = bench("--header", "X-Tenant=dummy-of-the-lab", server=["--fault", "error"], expect=1)
    assert "tenant" in done.stderr and "dummy-of-the-lab" not in done.stdout + done.stderr + json.dumps(raw)


def test_a_warm_up_that_fails_whole_ends_the_point(bench, tmp_path):
    bench("--num-warmups", 2, server=["--fault", "size"], expect=1)
    assert len(logged(tmp_path / "log")) == 2


@pytest.mark.slow
def test_a_silent_server_is_given_up(bench):
    raw, _ = bench("--idle-timeout", 0.2, server=["--fault", "hang"], expect=1)
    assert raw["infersweep"]["requests"]["by_cause"] == {"abandoned": 9, "stall": 1}


@pytest.mark.slow
def test_an_open_loop_does_not_wait_for_replies(bench, tmp_path):
    raw, _ = bench("--request-rate", 1000, "--num-prompts", 5, server=["--step-ms", "200"])
    assert raw["p99_e2el_ms"] > 900 and raw["max_concurrency"] is None
    # Latency runs from when a request was due, so only the server can tell a client that waited.
    *_, fourth, fifth = logged(tmp_path / "log")
    assert fifth["came"] < fourth["answered"]


@pytest.mark.slow
def test_a_duration_ends_the_sending(bench):
    raw, _ = bench("--duration", 0.5, server=["--step-ms", "200"])
    assert 1 <= raw["completed"] <= 3


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--backend openai-images", "go together"),
        ("--backend vllm --image-size 8x8", "go together"),
        ("--steps 4", "go with --image-size"),
        ("--image-size 1024", "WIDTHxHEIGHT"),
        ("--image-size 0x8", "WIDTHxHEIGHT"),
        ("--image-size 8x8 --random-input-len 5", "--random-input-len has no effect on images"),
        ("--image-size 8x8 --num-prompts 0", "must be from 1"),
        ('--image-size 8x8 --extra-body {"n":2}', "the extra body sets n"),
    ],
)
def test_flags_that_make_no_sense_are_refused_before_any_request(closed_port, flags, said):
    where = "--model", "m", "--base-url", f"http://{closed_port}"
    assert said in infersweep("bench", *where, *flags.split(), expect=2).stderr
