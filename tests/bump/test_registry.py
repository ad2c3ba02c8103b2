"""Paging, tokens and rate limits, against the stand-in."""

import pytest

from tests.bump.support import NEW, VLLM, config, contents, proposals, repository
from tests.support import infersweep, write_files


@pytest.mark.slow
@pytest.mark.parametrize(("service", "uses", "tokens"), [("stand-in", 1000, 1), (None, 1, 3)])
def test_every_page_is_read_with_an_anonymous_token_that_is_renewed(registry, tmp_path, service, uses, tokens):
    registry.service, registry.uses_per_token = service, uses
    netrc = write_files(tmp_path, {"netrc": "machine 127.0.0.1 login me password private"}) / "netrc"
    root = repository(tmp_path, {"qwen": config(), "older": config(f"{VLLM}:v0.27.0")})
    assert {each["new_image"] for each in proposals(root, env={"NETRC": str(netrc)}).values()} == {NEW}
    assert [login for path, login in registry.seen if path == "/token"] == [None] * tokens


@pytest.mark.slow
@pytest.mark.parametrize("status", [429, 503])
def test_a_short_refusal_is_waited_out(registry, tmp_path, status):
    registry.faults = dict.fromkeys((3, 4), (status, {}, {"Retry-After": "0"}))
    assert proposals(repository(tmp_path))["qwen"]["new_image"] == NEW


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ((429, {}, {"Retry-After": "21600"}), "rate limit"),
        ((200, b"<html>Sign in", {}), "is it a registry?"),
        ((200, {"tags": "v9.0.0"}, {}), "is it a registry?"),
        ((200, b'{"tags": ["v9', {"Content-Length": 99}), "no whole JSON"),
        ((403, {}, {}), "private"),
    ],
)
@pytest.mark.slow
def test_a_list_that_breaks_off_proposes_nothing_and_the_rest_goes_on(registry, tmp_path, fault, said):
    registry.faults, registry.tags["lab/other"] = {4: fault}, ["1.0.0", "1.1.0"]  # the last page of the first image
    root = repository(tmp_path, {"qwen": config(), "other": config("lab/other:1.0.0")})
    found = proposals(root, "--write")
    assert found["qwen"]["status"] == "degraded" and said in found["qwen"]["reason"]
    master = contents(root)["configs/gpu-master.yaml"]
    assert b"lab/other:1.1.0" in master and b"v0.27.1" in master


def test_a_registry_that_wants_a_login_is_named(registry, tmp_path):
    registry.faults = {1: (401, {}, {"WWW-Authenticate": 'Basic realm="lab"'})}
    assert "wants a login" in proposals(repository(tmp_path))["qwen"]["reason"]


def test_a_mirror_with_a_login_is_refused_and_not_repeated(tmp_path, closed_port):
    done = infersweep("bump", "--mirror", f"http://me:private@{closed_port}", cwd=repository(tmp_path), expect=2)
    assert "no registry's address" in done.stderr and "private" not in done.stderr
