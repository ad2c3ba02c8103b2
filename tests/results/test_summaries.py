"""A point reads the same from its results, its row and its CSV line, and a row keeps to the published schema."""

import json
from dataclasses import replace

import pytest
from jsonschema import validate

from infersweep.core.point import Component, MultiNode, Parallelism, Role
from infersweep.core.schema import load_schema
from infersweep.formats.agg_row import point_row, read_row, result_row, row_hash
from infersweep.formats.extension import Extension, extended
from infersweep.results.loading import load
from infersweep.results.store import RunFolder
from infersweep.results.summaries import summary_of, valid_repeats
from tests.support import ROOT, infersweep
from tests.support.stored_runs import plan_of, result_of
from tests.support.sweeps import rows_of, run_toy, toy_repository

DISAGG = MultiNode(Role(Parallelism(tp=2), 1), Role(Parallelism(tp=4), 2), True, "nixl")


def assert_alike(results):
    assert valid_repeats(results)
    for repeats in valid_repeats(results):
        row = json.loads(json.dumps(point_row(repeats)))
        direct, read = summary_of(repeats, "here"), read_row(row, "here")
        assert row_hash(direct) == row_hash(read)
        assert direct.metrics == pytest.approx(read.metrics)
        assert replace(direct.provenance, host="") == replace(read.provenance, host="")
        assert (
            replace(read, **{name: getattr(direct, name) for name in ("metrics", "provenance", "topology", "source")})
            == direct
        )
        validate(row["infersweep"], load_schema("row") | {"additionalProperties": False})


def test_a_released_run_gives_the_summaries_of_its_rows():
    assert_alike(RunFolder(ROOT / "tests/compat/v1/run").results())


@pytest.mark.parametrize("point", [{}, {"topology": DISAGG}, {"spec_decoding": "mtp", "router": Component("router")}])
def test_any_deployment_gives_the_summary_of_its_row(point):
    assert_alike(
        [replace(result_of(planned), repeat=repeat) for planned in plan_of(4, **point).points for repeat in (0, 1)]
    )


def test_the_published_schema_has_every_field_of_the_type():
    assert list(load_schema("row")["properties"]) == list(Extension.__annotations__)


@pytest.mark.slow
def test_goodput_reaches_every_output(tmp_path, paced_binary):
    recipe = {"match": {"model-prefix": "toy"}, "load": {"goodput": {"ttft": 60_000}}}
    root = toy_repository(tmp_path / "repo", paced_binary, recipes=[recipe])
    run_toy(root, "--no-evals")
    assert_alike(RunFolder(root / "out").results())
    rates = rows_of(root / "out")[0]["infersweep"]["metrics"]
    assert rates["request_goodput"] == pytest.approx(rates["request_throughput"]) and rates["request_goodput"] > 0
    assert "good req/s" in infersweep("show", root / "out").stdout
    assert '"request_goodput"' in (root / "out/report.html").read_text()
    (tmp_path / "points.csv").write_text(infersweep("show", root / "out", "--format", "csv").stdout)
    assert load(tmp_path / "points.csv").summaries[0].metrics["request_goodput"] == rates["request_goodput"]


@pytest.mark.parametrize("version", [1, 1.0, "1"])
def test_a_format_version_may_be_spelled_as_any_number_is(version):
    row = result_row(result_of(plan_of(4).points[0]))
    assert read_row(extended(row, {"format_version": version}), "here").valid
