import json
from itertools import count
from pathlib import Path

import pytest
import yaml

from infersweep.core.errors import InfersweepError
from infersweep.core.launch import BLANK
from infersweep.core.point import Component, MultiNode, Parallelism, Role
from infersweep.core.repository import Repository
from infersweep.engines.catalog import Catalog
from infersweep.launch.layout import Node, gpus_by_node, place, placements_of
from tests.support import write_files
from tests.support.launches import point_of

FRAMEWORKS = ["dynamo-sglang", "dynamo-vllm", "dynamo-trt", "sglang-disagg", "vllm-disagg"]
NO_DECODE = Role(Parallelism(), 0)
# Two prefill workers that share a node of four GPUs, and a decode worker on two more nodes.
DISAGG = MultiNode(Role(Parallelism(tp=2), 2), Role(Parallelism(tp=8, ep=8, dp_attention=True), 1), True, "nixl")


@pytest.fixture
def rendered(tmp_path):
    def render(framework, topology=DISAGG, **more):
        return Catalog.load(Repository(tmp_path)).render(point_of(topology, framework=framework, **more))

    return render


def processes(rendered):
    assert rendered.launch, rendered.reason
    placements, ports = placements_of(rendered.launch, 4), count(1000)
    nodes = [Node(f"n{n}", f"node{n}", lambda: next(ports)) for n in range(len(gpus_by_node(placements)))]
    return {process.placement.name: process for process in place(placements, nodes, Path("/job"))}


def value(process, flag):
    return process.server.argv[process.server.argv.index(flag) + 1]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_every_worker_gets_its_own_gpus_and_no_blank_is_left(rendered, framework):
    placed = processes(rendered(framework))
    workers = {
        name: (each.placement.node, list(each.placement.gpus)) for name, each in placed.items() if each.placement.gpus
    }
    whole = [0, 1, 2, 3]
    assert workers == {
        "prefill-0": (0, [0, 1]),
        "prefill-1": (0, [2, 3]),
        "decode": (1, whole),
        "decode-node1": (2, whole),
    }
    assert list(placed)[-1] == "router"
    for each in placed.values():
        assert not BLANK.search(each.server.command + repr(each.server.files))


def test_the_sglang_router_is_told_each_worker_and_bootstrap_port(rendered):
    placed = processes(rendered("sglang-disagg"))
    prefill = [placed["prefill-0"], placed["prefill-1"]]
    wanted = [
        word for each in prefill for word in ("--prefill", each.url, value(each, "--disaggregation-bootstrap-port"))
    ]
    assert list(placed["router"].server.argv[-9:]) == ["--pd-disaggregation", *wanted, "--decode", placed["decode"].url]
    assert len(set(wanted)) == 5
    leader, follower = placed["decode"], placed["decode-node1"]
    assert value(leader, "--dist-init-addr") == value(follower, "--dist-init-addr")
    assert value(follower, "--dist-init-addr").startswith("node1:")
    assert [value(follower, flag) for flag in ("--nnodes", "--node-rank", "--host")] == ["2", "1", "node2"]
    assert [value(each, "--tensor-parallel-size") for each in (prefill[0], leader)] == ["2", "8"]
    assert "--nnodes" not in prefill[0].server.argv


def test_dynamo_workers_find_the_services(rendered):
    placed = processes(rendered("dynamo-vllm"))
    for name in ("prefill-1", "decode", "router"):
        assert placed[name].server.env["ETCD_ENDPOINTS"] == value(placed["etcd"], "--advertise-client-urls")
        assert placed[name].server.env["NATS_SERVER"] == f"nats://node0:{value(placed['nats'], '--port')}"
    assert json.loads(value(placed["decode"], "--kv-transfer-config"))["kv_role"] == "kv_consumer"
    assert ["--headless" in placed[name].server.argv for name in ("decode", "decode-node1")] == [False, True]
    assert "--port" not in placed["decode"].server.argv


def test_a_tensorrt_worker_on_two_nodes_is_one_mpi_job(rendered):
    placed = processes(rendered("dynamo-trt"))
    assert (placed["decode"].placement.mpi, placed["prefill-0"].placement.mpi) == (True, False)
    assert placed["decode"].server.argv[4:8] == ("trtllm-llmapi-launch", "python3", "-m", "dynamo.trtllm")
    options = yaml.safe_load(placed["decode"].server.files["decode-options.yaml"])
    assert options == {"enable_attention_dp": True, "cache_transceiver_config": {"backend": "NIXL"}}


@pytest.mark.parametrize("framework", ["sglang", "vllm", "trt"])
def test_a_plain_engine_spans_nodes_without_a_router(rendered, framework):
    placed = processes(rendered(framework, MultiNode(Role(Parallelism(tp=4, pp=2), 1), NO_DECODE)))
    assert list(placed) == ["server", "server-node1"]


def test_aggregated_replicas_go_behind_the_router(rendered):
    placed = processes(rendered("vllm-disagg", MultiNode(Role(Parallelism(tp=4), 2), NO_DECODE)))
    assert placed["router"].server.argv[-3:] == ("--worker-urls", placed["server-0"].url, placed["server-1"].url)
    assert "--kv-transfer-config" not in placed["server-0"].server.argv


def test_recipes_reach_the_role_that_they_name(rendered, tmp_path):
    recipes = [
        {"flags": {"--trust-remote-code": True}},
        {"match": {"role": "decode"}, "flags": {"--max-running-requests": "{{ gpus * 8 }}"}},
        {"match": {"role": "router"}, "flags": {"--policy": "round_robin"}},
    ]
    write_files(tmp_path, {"benchmarks/tiny.yaml": yaml.safe_dump(recipes)})
    flags = {"--trust-remote-code", "--max-running-requests", "--policy"}
    placed = processes(rendered("sglang-disagg"))
    assert [flags & set(placed[name].server.argv) for name in ("prefill-0", "decode", "router")] == [
        {"--trust-remote-code"},
        {"--trust-remote-code", "--max-running-requests"},
        {"--policy"},
    ]
    assert value(placed["decode"], "--max-running-requests") == "64"


def with_settings(*settings):
    return MultiNode(DISAGG.prefill, Role(Parallelism(tp=4), 1, settings=settings), True)


def test_additional_settings_are_exported_as_text(rendered):
    decode = processes(rendered("sglang-disagg", with_settings("DECODE_MTP_SIZE=3", "A={{ 1 }}"), spec_decoding="mtp"))
    assert decode["decode"].server.env["A"] == "{{ 1 }}"
    assert value(decode["decode"], "--speculative-num-steps") == "3"


@pytest.mark.parametrize(
    ("framework", "topology", "more", "reason"),
    [
        ("dynamo-sglang", with_settings("CONFIG_FILE=recipes/a.yaml"), {}, "CONFIG_FILE recipes/a.yaml needs"),
        ("sglang-disagg", with_settings("PREFILL_IMAGE=other"), {}, "PREFILL_IMAGE needs"),
        ("sglang-disagg", DISAGG, {"router": Component("llm-d-router")}, "not the router"),
        ("vllm-disagg", MultiNode(DISAGG.prefill, DISAGG.decode, True, "mori"), {}, "not mori"),
        ("sglang", DISAGG, {}, "no router for several workers"),
        ("sglang-disagg", MultiNode(DISAGG.prefill, DISAGG.decode), {}, "disagg: true"),
    ],
)
def test_what_we_cannot_launch_says_why(rendered, framework, topology, more, reason):
    found = rendered(framework, topology, **more)
    assert found.launch is None
    assert reason in found.reason


@pytest.mark.parametrize(
    ("topology", "message"),
    [(Parallelism(tp=8), "cannot span nodes"), (MultiNode(Role(Parallelism(tp=6), 1), NO_DECODE), "fill them all")],
)
def test_a_worker_that_does_not_fit_the_nodes_is_refused(rendered, topology, message):
    with pytest.raises(InfersweepError, match=message):
        processes(rendered("vllm", topology))
