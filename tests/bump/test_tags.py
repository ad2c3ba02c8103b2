"""Which tag follows which, through the command and Debian's real registry."""

import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infersweep.workspace.bump.tags import DOCKER_HUB, Image, Tag
from tests.bump.support import config, proposals, repository
from tests.support import infersweep, shared
from tests.support.registry import push, real_registry

ATOM = "rocm7.2.4_ubuntu24.04_py3.12_pytorch_release_2.10.0_atom"
# A tag, the one to propose, and others that are listed.
CASES = [
    ("v0.9.2", "v0.10.1.1", "v0.10.1 v0.11.0rc1 v0.11.0-cu130 v0.12 0.13.0 latest nightly v0.9.10"),
    ("v0.5.8.post1-cu130", "v0.5.12.post2-cu130", "v0.5.12-cu130 v0.5.13-cu130-amd64 v0.5.13-cu129 v0.5.13rc2-cu130"),
    ("v0.5.2rc2-cu126", "v0.5.2-cu126", "v0.5.2rc10-cu126 v0.5.1.post3-cu126"),
    ("1.3.0rc9", "1.3.0rc23.post1", "1.3.0rc23 1.2.1 gpt-oss-dev 1.3.0.dev9"),
    ("1.3.0-dev.1-cuda13", "1.3.0-dev.10-cuda13", "1.3.0-dev.2-cuda13 1.4.0-deepseek-v4-dev.1-cuda13"),
    (
        "v0.5.16-rocm720-mi35x-20260726",
        "v0.5.17-rocm720-mi35x-20260818",
        "v0.5.17-rocm720-mi35x-20260813 v0.5.18-rocm720-mi30x-20260901 v0.5.16-rocm720-mi35x-20260901",
    ),
    ("nightly-dev-cu13-20260528-0abe6a85", "nightly-dev-cu13-20260815-12345678", "nightly-dev-20260901-c0b6474b"),
    ("nightly_202606101403", "nightly_202606101500", "nightly_20260610 latest"),
    (f"{ATOM}0.1.2.post", f"{ATOM}0.1.10", f"{ATOM}0.1.3 {ATOM}20260511 {ATOM.replace('7.2.4', '7.3.0')}0.1.3"),
    ("25.08-py3", "26.01-py3", "25.12-py3 26.02-py3-igpu"),
    ("server-cuda-b9999", "server-cuda-b10002", "server-cuda server-b10003"),
    ("v1.0.0", None, "v1.1.0rc1 v0.9.9 v1.0.0rc3"),
    ("nightly-20260528-0abe6a85", None, "nightly-20260528-fabe6a85"),
]
SKIPPED = {
    "@sha256:" + "0" * 64: "digest",
    ":v1.0.0@sha256:" + "0" * 64: "digest",
    ":latest": "no order",
    ":nightly-3ee2df30337a301164c46ae444b76ee67e71c106": "no order",
    ":nightly-dev-arm64-cu13.0.1-426e59f": "no order",
    ":vllm-x86_64-cu13-0.25.1-7a33ba9": "no order",
    ":sglang-0.5.9-rocm720-mi35x-mori-0227-2": "no order",
    ":dev-ubuntu22.04": "no order",
    ":v1.0.0-qwen3_5": "for one model",
    "-qwen3.5:1.0.0": "for one model",
    ":qwen35": "for one model",
    "": "no image with a tag",
}


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with real_registry(tmp_path_factory.mktemp("registry")) as address:
        yield address


@pytest.mark.slow
def test_the_newest_of_the_same_flavour_is_proposed_from_a_real_registry_in_plain_http(host, tmp_path, closed_port):
    for number, (tag, newest, others) in enumerate(CASES):
        push(host, f"lab/engine{number}", [tag, newest or tag, *others.split()])
    configs = {f"c{number}": config(f"{host}/lab/engine{number}:{case[0]}") for number, case in enumerate(CASES)}
    configs |= {"unknown": config(f"{host}/lab/typo:1.0.0"), "down": config(f"{closed_port}/lab/engine0:1.0.0")}
    env = {"INFERSWEEP_REGISTRY_MIRROR": "", "HTTP_PROXY": f"http://{closed_port}", "NO_PROXY": "", "no_proxy": ""}
    found = proposals(repository(tmp_path, configs), env=env)
    unknown, down = found.pop("unknown"), found.pop("down")
    assert [each.get("new_image", "").rpartition(":")[2] or None for each in found.values()] == [c[1] for c in CASES]
    assert found["c1"]["reason"] == "later releases come only in other flavours, such as v0.5.13-cu129"
    assert {unknown["status"], down["status"]} == {"degraded"}
    assert "404 for lab/typo" in unknown["reason"] and "could not be reached" in down["reason"]


@pytest.mark.slow
def test_what_has_no_successor_is_left_alone_with_its_reason_and_no_request(registry, tmp_path):
    images = {f"lab/engine{end}": reason for end, reason in SKIPPED.items()} | {"/images/a:1.0.sqsh": "no image"}
    found = proposals(repository(tmp_path, {f"c{number}": config(image) for number, image in enumerate(images)}))
    assert [each["image"] for each in found.values()] == list(images)
    for each in found.values():
        assert each["status"] == "skipped" and images[each["image"]] in each["reason"]
    assert not registry.seen
    assert "lab/engine:latest (c2): its tag has no order" in infersweep("bump", cwd=tmp_path).stdout


@pytest.mark.slow
def test_each_of_inferencexs_images_is_understood_or_skipped_with_a_reason(host, tmp_path):
    files = sorted(shared("inferencex/configs").glob("*-master.yaml"))
    written = {image for path in files for image in re.findall(r'(?m)^  image: "?([^"\s]+)', path.read_text())}
    for image in map(Image.parse, written):
        push(host, image.name, [image.tag])
    flags = ["--config-files", *files, "--runner-config", files[0].with_name("runners.yaml"), "--mirror", host]
    found = proposals(tmp_path, *flags).values()
    assert sum(len(each["configs"]) for each in found) == 208
    for each in found:
        assert each["status"] != "degraded" and (each["reason"] or each["new_image"] != each["image"]), each
        is_plain_release = re.search(r":v?\d+\.\d+\.\d+(rc\d+)?(\.post\d)?(-(cu|rocm|ubuntu)[\w-]+)?$", each["image"])
        assert each["status"] != "skipped" or not is_plain_release, each


@pytest.mark.parametrize(
    ("text", "registry_host", "name"),
    [
        ("nginx:1", DOCKER_HUB, "library/nginx"),
        ("docker.io/vllm/vllm-openai:1", DOCKER_HUB, "vllm/vllm-openai"),
        ("docker://nvcr.io#nvidia/tensorrt-llm/release:1", "nvcr.io", "nvidia/tensorrt-llm/release"),
        ("localhost/engine:1", "localhost", "engine"),
        ("[::1]:5000/engine:1", "[::1]:5000", "engine"),
    ],
)
def test_a_registry_is_read_as_docker_and_enroot_write_it(text, registry_host, name):
    assert Image.parse(text) == Image(registry_host, name, "1")


@given(st.lists(st.tuples(*[st.integers(0, 30)] * 3), min_size=1, unique=True), st.sampled_from(["", "-cu130"]))
def test_releases_are_ordered_by_their_numbers(releases, suffix):
    steps = (".dev1", "rc2", "rc10", "rc10.post1", "", ".post1")
    first, *rest = [f"v{a}.{b}.{c}{step}{suffix}" for a, b, c in sorted(releases) for step in steps]
    later = Tag.parse(first).newer(random.Random(0).sample(rest, len(rest)))
    assert [tag.text for tag in later] == rest and len({tag.flavour for tag in later}) == 1


@pytest.mark.slow
@given(st.lists(st.text('0123456789abrcv.-_\n"٣', max_size=20)))
def test_no_listed_text_breaks_the_order_or_leaves_a_tags_alphabet(texts):
    listed = ["1.0.0", *texts, *(f"1.0.0{text}" for text in texts)]  # text alone is seldom a release
    later = [tag.text for tag in Tag.parse("0.0.0rc0").newer(listed)]
    assert "1.0.0" in later and all(re.fullmatch(r"[\w.-]+", text, re.ASCII) for text in later)
