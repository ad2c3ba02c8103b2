"""Which files are recipes, and what a recipe can put into a launch besides flags."""

import json

import pytest

from infersweep.core.errors import InputError
from infersweep.core.point import Parallelism
from infersweep.core.repository import Repository
from infersweep.engines.catalog import Catalog, catalog_faults
from infersweep.formats.eval_result import Thresholds
from infersweep.plan.jobs import plan_jobs
from tests.support import write_files
from tests.support.launches import point_of
from tests.support.sweeps import dump, run_toy, toy_repository


def rendered(root, recipe, point=None, files=None):
    repository = Repository(write_files(root, {"benchmarks/r.yaml": dump(recipe)} | (files or {})))
    return Catalog.load(repository).render(point or point_of())


@pytest.mark.parametrize("name", ["benchmarks/x.yaml", "benchmarks/site/x.yml"])
@pytest.mark.parametrize(
    ("text", "is_recipe"),
    [
        ("admin: {port: 1}\nstatic_resources: {}\n", False),
        ("apiVersion: v1\nkind: Pod\nspec: {}\n---\nkind: Service\n", False),
        ("name: x\nenv: {A: b}\nservices: {}\n", False),
        ("{{- if .Values.x }}\nreplicas: {{ .Values.n }}\n", False),
        ("- a\n- b\n", False),
        ("mach: {tp: 8}\nflag: {--x: 1}\n", True),
        ("Match: {tp: 8}\n", True),
        ("arguments: {--max-num-seqs: 4}\n", True),
        ("- --max-num-seqs 4\n", True),
        ("model-prefix: dsr1\nenv: {A: b}\n", True),
        ("lod: {seed: 1}\n", True),
        ("match: {tp: 8\nflags: {}\n", True),
    ],
)
def test_other_yaml_is_left_alone_and_a_mistyped_recipe_is_caught(tmp_path, name, text, is_recipe):
    assert bool(catalog_faults(Repository(write_files(tmp_path, {name: text})))) == is_recipe


def test_inferencexs_place_for_thresholds_is_read_and_fingerprinted(tmp_path):
    def fingerprint(score):
        write_files(tmp_path, {"utils/evals/thresholds.yaml": f"default: {{gsm8k: {score}}}\n"})
        assert Thresholds.of(Repository(tmp_path)).least("tiny", "gsm8k") == score
        return plan_jobs([point_of(is_eval=True)], Repository(tmp_path))[0].points[0].fingerprint

    assert fingerprint(0.5) != fingerprint(0.99)


def test_files_setup_sidecars_and_a_router_are_in_the_launch_and_its_fingerprint(tmp_path):
    def fingerprint(recipe, template="{{ x }}"):
        rendered(tmp_path, recipe, files={"t.jinja": template})
        return plan_jobs([point_of()], Repository(tmp_path))[0].points[0].fingerprint

    copied = {"files": {"t.jinja": {"from": "t.jinja"}}}
    parts = [
        {"vars": {}},
        copied,
        {"setup": "true"},
        {"sidecars": {"a": {"command": ["a"]}}},
        {"router": "vllm-router"},
    ]
    assert len({*map(fingerprint, parts), fingerprint(copied, "{{ y }}")}) == len(parts) + 1
    made = {"files": {"c.json": {"data": {"conc": "{{ conc }}"}}, "n.txt": "tp {{ tp }}"}}
    (server,) = rendered(tmp_path, [copied, made], point_of(conc=4), {"t.jinja": "{{ x }}\r\n"}).launch.servers
    assert server.files | {"c.json": json.loads(server.files["c.json"])} == {
        "t.jinja": "{{ x }}\r\n",
        "c.json": {"conc": 4},
        "n.txt": "tp 1",
    }


@pytest.mark.parametrize(("name", "message"), [("none.txt", "no such file"), ("../x", "outside the repository")])
def test_a_file_that_cannot_be_had_is_named_with_its_line(tmp_path, name, message):
    with pytest.raises(InputError, match=f"r.yaml:2: .*{message}"):
        rendered(tmp_path, {"files": {"a": {"from": name}}})


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ({"env": {"A": "{{ port_of('stor') }}"}, "sidecars": {"store": {"command": ["x"]}}}, 'did you mean "store"'),
        ({"sidecars": {"server": {"command": ["x"]}}}, "another name"),
        ({"flags": {"--tp-size": None}}, "follows from the config"),
        ({"flags": {"--ep-size": 2}}, "follows from the config"),
        ({"flags": {"--dp-size": 8}}, "follows from the config"),
        ({"flags": {"--port": None}}, "follows from the config"),
        ({"flags": {"--ep-size": None, "--pp-size": 1, "--tp-size": "{{ tp }}"}}, None),
    ],
)
def test_a_recipe_may_drop_or_repeat_a_reserved_flag_only_where_the_gpus_stay_the_same(tmp_path, recipe, message):
    made = rendered(tmp_path, recipe, point_of(Parallelism(8, ep=8), framework="sglang"))
    assert message in made.reason if message else "ep-size" not in made.launch.servers[0].command


@pytest.mark.slow
def test_a_setup_is_refused_where_it_would_outlast_the_job(tmp_path, paced_binary):
    toy_repository(tmp_path, paced_binary, recipes=[{"setup": "touch installed"}])
    assert "would outlast the job" in run_toy(tmp_path, expect=1).stderr and not (tmp_path / "installed").exists()
