"""The key of a job whose servers other machines can reach."""

import os
import re
import sys

import pytest

from tests.support.launches import BEYOND_LOOPBACK
from tests.support.sweeps import dump, paced_engine, rows_of, run_toy, toy_config, toy_repository

pytestmark = pytest.mark.slow


def run_with_recorder(root, binary, takes, **options):
    """The engine writes down what it was given, where no log's blanking reaches."""
    script = f'echo "$TOY_API_KEY $*" > {root}/given; exec {sys.executable} -m http.server -b "$1" "$2"'
    engine = paced_engine(binary) | {"command": ["sh", "-c", script, "engine", "{{ host }}", "{{ port }}"]}
    engine |= {"flags": {}, "health": "/", "api-key": takes}
    toy_repository(root, binary, {"toy": toy_config([1])}, files={"engines/paced.yaml": dump(engine)})
    run_toy(root, expect=1, **options)
    return re.findall("[0-9a-f]{48}", (root / "given").read_text())


@pytest.mark.parametrize("takes", ["TOY_API_KEY", "--api-key"])
def test_each_job_gets_a_key_of_its_own_that_no_file_holds(tmp_path, paced_binary, takes):
    keys = [run_with_recorder(tmp_path / name, paced_binary, [takes], command=BEYOND_LOOPBACK) for name in "ab"]
    assert [len(each) for each in keys] == [1, 1] and keys[0] != keys[1]
    assert not [path for path in (tmp_path / "a/out").rglob("*.*") if keys[0][0].encode() in path.read_bytes()]


def test_a_server_on_loopback_gets_none(tmp_path, paced_binary):
    assert run_with_recorder(tmp_path, paced_binary, ["TOY_API_KEY"]) == []


def test_the_real_llama_cpp_is_measured_with_its_key(tmp_path, llama):
    config = toy_config([1], isl=4, osl=4, model=llama.model, framework="llamacpp", precision="int8")
    toy_repository(tmp_path, "unused", {"smol": config}, [{"vars": {"weights": str(llama.gguf)}}])
    run_toy(tmp_path, command=BEYOND_LOOPBACK, env={"PATH": f"{llama.server.parent}{os.pathsep}{os.environ['PATH']}"})
    assert rows_of(tmp_path / "out")[0]["infersweep"]["requests"]["completed"] == 4
    assert "api_keys: ****" in next(tmp_path.glob("out/jobs/*/server.log")).read_text()
