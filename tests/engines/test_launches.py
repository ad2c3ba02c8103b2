"""Engines and recipes, seen through `run --dry-run`."""

import json

import pytest
import yaml

from tests.support import ROOT, infersweep, write_files
from tests.support.sweeps import RUN_TOY, dump, toy_config

pytestmark = pytest.mark.slow


def plan(root, configs, recipes=None, files=None, flags=()):
    write_files(root, {"configs/toy-master.yaml": dump(configs), "configs/runners.yaml": "labels: {local: [local_0]}"})
    write_files(root, ({"benchmarks/toy.yaml": dump(recipes)} if recipes else {}) | (files or {}))
    return json.loads(infersweep(*RUN_TOY, "--dry-run", "--json", *flags, cwd=root).stdout)["jobs"]


def server(job):
    assert job["launch"], job["reason"]
    return job["launch"]["servers"][0]


def command(job):
    return " ".join(server(job)["argv"]) + " "


DPA = {"tp": 8, "ep": 8, "dp-attn": True}
MTP = {"spec-decoding": "mtp"}
EXPRESSED = {
    "vllm-tp-pp": (
        "vllm",
        {"tp": 4, "pp": 2},
        ["--tensor-parallel-size 4 --pipeline-parallel-size 2", "--max-model-len 304"],
    ),
    "vllm-dpa": ("vllm", DPA, ["--tensor-parallel-size 1", "--data-parallel-size 8", "--enable-expert-parallel"]),
    "vllm-cp": (
        "vllm",
        {"tp": 4, "dcp-size": 2, "pcp-size": 2},
        ["--decode-context-parallel-size 2", "--prefill-context-parallel-size 2"],
    ),
    "vllm-mtp": ("vllm", MTP, ['--speculative-config {"method":"mtp","num_speculative_tokens":1}']),
    "sglang-dpa": (
        "sglang",
        DPA,
        ["--tensor-parallel-size 8 --ep-size 8 --dp-size 8 --enable-dp-attention", "--context-length 304"],
    ),
    "sglang-mtp": ("sglang", MTP, ["--speculative-num-steps 1", "--speculative-num-draft-tokens 2"]),
    "trt": ("trt", {"tp": 4, "pp": 2, "ep": 2}, ["--tp_size 4 --pp_size 2 --ep_size 2 --max_seq_len 304"]),
    "atom": ("atom", DPA | MTP, ["-tp 8 --enable-expert-parallel --enable-dp-attention", "--method mtp"]),
    "llamacpp": ("llamacpp", {}, ["--hf-repo example/Toy", "--ctx-size 1216"]),
    "transformers": ("transformers", {}, ["transformers serve example/Toy --continuous-batching"]),
}
REFUSED = {
    "vllm-part-ep": ("vllm", {"tp": 8, "ep": 2}, "ep 2 must be 1 or 8"),
    "vllm-no-drafter": ("vllm", {"spec-decoding": "draft_model"}, "name the drafter"),
    "sglang-pcp": ("sglang", {"pcp-size": 2}, "cannot express pcp 2"),
    "trt-dcp": ("trt", {"tp": 2, "dcp-size": 2}, "cannot express dcp 2"),
    "atom-pp": ("atom", {"pp": 2}, "cannot express pp 2"),
    "llamacpp-ep": ("llamacpp", {"ep": 2}, "cannot express ep 2"),
    "transformers-tp": ("transformers", {"tp": 2}, "cannot express tp 2"),
    "misspelt": ("vlm", {}, 'did you mean "vllm"'),
}


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    configs = {
        key: toy_config(framework=engine, entry=entry) for key, (engine, entry, _) in (EXPRESSED | REFUSED).items()
    }
    configs["sglang-1"] = toy_config(framework="sglang", image="lmsysorg/sglang:v1.0.1-cu130", entry=DPA)
    configs["trt-options"] = toy_config(framework="trt", entry=DPA | MTP)
    configs["shell"] = toy_config(framework="vllm", model="a b; {{ 6 * 7 }} $(id)")
    configs["blank"] = toy_config(framework="vllm", model="@@PORT@@")
    return {job["points"][0]["config_key"]: job for job in plan(tmp_path_factory.mktemp("engines"), configs)}


@pytest.mark.parametrize("key", EXPRESSED)
def test_a_setting_reaches_the_engines_flags(jobs, key):
    for expected in EXPRESSED[key][2]:
        assert f"{expected} " in command(jobs[key])
    assert [point["conc"] for point in jobs[key]["points"]] == [1, 2, 4]


@pytest.mark.parametrize("key", REFUSED)
def test_a_setting_that_cannot_be_expressed_refuses_only_its_job(jobs, key):
    assert jobs[key]["launch"] is None
    assert REFUSED[key][2] in jobs[key]["reason"]


def test_sglang_1_gets_its_own_spelling_of_dp_attention(jobs):
    assert "--attn-dp-size 8 " in command(jobs["sglang-1"])
    assert {"--dp-size", "--enable-dp-attention"}.isdisjoint(server(jobs["sglang-1"])["argv"])


def test_trt_reads_its_options_from_a_file(jobs):
    trt = server(jobs["trt-options"])
    ((name, text),) = trt["files"].items()
    assert trt["argv"][-2:] == ["--extra_llm_api_options", f"@@DIR@@/{name}"]
    assert yaml.safe_load(text) == {
        "enable_attention_dp": True,
        "speculative_config": {"decoding_type": "MTP", "num_nextn_predict_layers": 1},
    }


def test_config_text_stays_text(jobs):
    assert server(jobs["shell"])["argv"][2] == "a b; {{ 6 * 7 }} $(id)"
    assert "@@PORT@@" in jobs["blank"]["reason"]


def test_speculation_is_measured_with_the_chat_template(jobs):
    assert [jobs[key]["points"][0]["load"]["chat_template"] for key in ("vllm-mtp", "vllm-dpa")] == [True, False]


def test_recipes_apply_from_general_to_specific(tmp_path):
    recipes = [
        {"match": {"framework": "vllm", "precision": "fp8"}, "flags": {"--a": 2, "--gone": None}, "env": {"B": 2}},
        {
            "match": {"framework": "vllm"},
            "flags": {"--a": 1, "--gone": True, "--many": [1, "x"]},
            "env": {"A": "1", "B": 1},
        },
        {"match": {"hardware": ["h100", "h200"]}, "flags": {"--hopper": True}},
        {"match": {"precision": "fp4"}, "flags": {"--other": True}},
        {"when": "{{ isl > 16 }}", "flags": {"-sc": {"extra": "{{ osl }}"}}, "vars": {"draft_tokens": 3}},
    ]
    (job,) = plan(tmp_path, {"toy": toy_config(framework="vllm", runner="cluster:h200-x", entry=MTP)}, recipes)
    assert command(job).endswith('"num_speculative_tokens":3,"extra":16} --a 2 --many 1 x --hopper ')
    assert server(job)["env"] == {"A": "1", "B": "2"}


@pytest.mark.parametrize(("value", "boots"), [("{{ conc }}", [[1], [2]]), ("{{ max_conc }}", [[1, 2]])])
def test_sizing_by_conc_boots_per_point_and_by_max_conc_once(tmp_path, value, boots):
    recipe = {"flags": {"--max-num-seqs": value}}
    jobs = plan(tmp_path, {"toy": toy_config(framework="vllm")}, recipe, flags=["--max-conc", 2])
    assert [[point["conc"] for point in job["points"]] for job in jobs] == boots
    assert [server(job)["argv"][-1] for job in jobs] == (["1", "2"] if len(boots) == 2 else ["4"])


def test_llamacpp_gives_every_slot_the_whole_context(tmp_path):
    (job,) = plan(tmp_path, {"toy": toy_config(framework="llamacpp", model="/m.gguf")}, {"flags": {"-np": 10}})
    assert "--model /m.gguf " in command(job)
    assert "--ctx-size 3040 --parallel 10 " in command(job)


@pytest.mark.parametrize(
    ("recipe", "reason"),
    [
        ({"flags": {"-tp": 8}}, "--tensor-parallel-size follows from the config"),
        ({"flags": {"--port": 1}}, "--port follows from the config"),
        ({"options": {"a": 1}}, "reads no options file"),
    ],
)
def test_a_recipe_that_cannot_hold_refuses_the_job(tmp_path, recipe, reason):
    (job,) = plan(tmp_path, {"toy": toy_config(framework="vllm")}, recipe)
    assert reason in job["reason"]


def test_one_file_adds_or_extends_an_engine(tmp_path):
    files = {
        "engines/mine.yaml": "command: [my-server, '{{ model }}']\nsettings: {tp: {flags: {--gpus: '{{ tp }}'}}}",
        "engines/fork.yaml": "extends: vllm\ncommand: [fork]",
    }
    configs = {name: toy_config(framework=name, entry={"tp": 2}) for name in ("mine", "fork")}
    mine, fork = plan(tmp_path, configs, files=files)
    assert command(mine) == "my-server example/Toy --gpus 2 "
    assert command(fork).startswith("fork --host ")
    assert "--tensor-parallel-size 2 " in command(fork)


def test_all_faults_of_recipes_and_engines_come_at_once(tmp_path):
    plan(tmp_path, {"toy": toy_config(framework="vllm")})
    files = {
        "benchmarks/a.yaml": "flags:\n  --a: '{{ max_con }}'\n  --b: '{{ 1 + }}'\n"
        "env:\n  HF_TOKEN: hf_abcdefgh\nvars: {tp: 2}",
        "benchmarks/b.yaml": "match: {frameworks: vllm}",
        "engines/c.yaml": "extends: vlm",
    }
    said = infersweep(*RUN_TOY, "--dry-run", cwd=write_files(tmp_path, files), expect=1).stderr
    for expected in (
        'a.yaml:2: unknown variable "max_con"',
        "a.yaml:3:",
        "a.yaml:5: HF_TOKEN",
        "a.yaml:6:",
        "b.yaml:1:",
        "c.yaml:1:",
    ):
        assert expected in said
    assert "hf_abcdefgh" not in said


def test_every_single_node_config_of_ours_has_a_launch():
    files = [f"configs/{name}-master.yaml" for name in ("nvidia", "amd", "local")]
    done = infersweep("run", "full-sweep", "--config-files", *files, "--single-node", "--dry-run", "--json", cwd=ROOT)
    jobs = json.loads(done.stdout)["jobs"]
    assert [job["reason"] for job in jobs if not job["launch"]] == []
    assert {job["launch"]["engine"] for job in jobs} == {"vllm", "sglang", "trt", "atom", "llamacpp"}
