"""A site that keeps its own scripts: what they are given, what their fingerprints hold, and moving off them."""

import json

import pytest

from infersweep.core.repository import Repository
from infersweep.formats.matrix_row import points_of
from infersweep.plan.configs import masters_in
from infersweep.plan.jobs import plan_jobs
from infersweep.plan.matrix import expand_configs
from infersweep.plan.selection import Evals, Selection
from tests.github.standin.state import git
from tests.support import infersweep, write_files
from tests.support.sweeps import RUN_TOY, dump, multi_node_config, rows_of, run_toy, toy_config, toy_repository
from tests.support.telemetry import raw_result

LAUNCHER = """
STEM="${EXP_NAME%%_*}_${PRECISION}_h200"
SUFFIX=$([[ "$SPEC_DECODING" == mtp ]] && echo _mtp)
# bash benchmarks/retired.sh
echo "$CONC" >>"$GITHUB_WORKSPACE/seen.txt"
docker run -v "$GITHUB_WORKSPACE/patches:/patches" "$IMAGE" \\
    bash -c "bash /work/benchmarks/${SCENARIO_SUBDIR}${STEM}${SUFFIX}.sh"
"""
LIBRARY = """
serve() {
    cd "$ROOT/benchmarks/parts" && bash ./submit.sh
}
replay() (
    pip install -e "$ROOT/utils/replayer"
    python3 -m utils.agents.aggregate
)
run_toy() {
    cat "$ROOT/data/called_by_name.txt"
}
"""
SITE = {
    "configs/runners.yaml": dump({"labels": {"h200": ["h200-lab_0"], "b200": ["b200-lab_0"]}}),
    "runners/launch_h200-lab.sh": LAUNCHER,
    "runners/launch_b200-lab.sh": "bash benchmarks/fixed_seq_len/toy_fp8_b200.sh",
    "benchmarks/lib.sh": LIBRARY,
    "benchmarks/fixed_seq_len/toy_fp8_h200.sh": 'source "$(dirname "$0")/../lib.sh"\nserve\nrun_${MODEL_PREFIX}\n',
    "benchmarks/agentic/toy_fp8_h200.sh": ". benchmarks/lib.sh; replay",
    "benchmarks/parts/submit.sh": 'python3 ../../utils/client/main.py; . "$HERE/server_${FRAMEWORK}.sh"',
    "benchmarks/parts/server_vllm.sh": "yq .memory models.yaml",
    "utils/client/main.py": "import helper\nopen(Path(__file__).parent / 'data' / 'prompts.json')",
    "utils/agents/aggregate.py": "from .backends import vllm",
}
FIXED = [
    *("runners/launch_h200-lab.sh", "patches/deep/fix.diff", "benchmarks/lib.sh", "benchmarks/parts/submit.sh"),
    *("benchmarks/fixed_seq_len/toy_fp8_h200.sh", "benchmarks/parts/server_vllm.sh", "benchmarks/parts/models.yaml"),
    *("utils/client/main.py", "utils/client/helper.py", "utils/client/data/prompts.json", "data/called_by_name.txt"),
]
REPLAY = [
    *FIXED[:3],
    "benchmarks/agentic/toy_fp8_h200.sh",
    "utils/agents/aggregate.py",
    "utils/agents/backends/vllm.py",
]
NEITHER = [
    *("runners/launch_b200-lab.sh", "benchmarks/fixed_seq_len/toy_fp8_b200.sh", "benchmarks/retired.sh", "seen.txt"),
    *("benchmarks/fixed_seq_len/other_fp8_h200.sh", "benchmarks/parts/server_sglang.sh", "utils/client/test_main.py"),
    *("utils/client/unrelated.py", "patches/README.md", "patches/test_fix.py"),
]
AGENTIC = {"agentic-coding": [{"search-space": [{"tp": 1, "kv-offloading": "none", "conc-list": [2]}]}]}
CONFIGS = {
    "fixed": toy_config((1, 2), runner="h200", framework="vllm"),
    "replay": toy_config(runner="cluster:h200", framework="vllm", scenarios=AGENTIC),
}


def jobs_in(root):
    masters = masters_in(Repository(root))
    rows = expand_configs(masters, masters.configs.values(), Selection(evals=Evals.NONE))
    return plan_jobs(points_of(rows), Repository(root))


def fingerprints(root):
    return {job.first.config_key: job.points[0].fingerprint for job in jobs_in(root)}


def changed_by(root, edit):
    before = fingerprints(root)
    edit()
    return {key for key, fingerprint in fingerprints(root).items() if before[key] != fingerprint}


def commit(root):
    for words in (
        ["init", "--quiet", "-b", "main"],
        ["add", "--all"],
        ["commit", "--quiet", "--allow-empty", "-m", "."],
    ):
        git(root, *words)


@pytest.fixture
def site(tmp_path):
    files = dict.fromkeys(FIXED + REPLAY + NEITHER[:3] + NEITHER[4:], "a: 1\n") | SITE
    return write_files(tmp_path / "site", files | {"configs/toy-master.yaml": dump(CONFIGS), "perf-changelog.yaml": ""})


@pytest.mark.slow
@pytest.mark.parametrize("in_git", [False, True])
def test_a_fingerprint_holds_what_the_job_can_reach_and_no_more(site, in_git):
    if in_git:
        commit(site)
    for name in dict.fromkeys(FIXED + REPLAY + NEITHER):
        wanted = {key for key, names in (("fixed", FIXED), ("replay", REPLAY)) if name in names}
        text = (site / name).read_text() if (site / name).exists() else ""
        assert changed_by(site, lambda: (site / name).write_text(f"{text}\n# more\n")) == wanted, name  # noqa: B023
    assert not changed_by(site, lambda: write_files(site, {"benchmarks/all.yaml": "flags: {--max-num-seqs: 9}"}))


@pytest.mark.slow
def test_a_submodules_commit_counts_whether_or_not_it_is_checked_out(site, tmp_path):
    commit(library := write_files(tmp_path / "library", {"setup.py": ""}))
    commit(site)
    git(site, "submodule", "--quiet", "add", library, "utils/replayer")
    commit(site)
    git(tmp_path, "clone", "--quiet", site, "bare")
    assert fingerprints(tmp_path / "bare") == fingerprints(site)
    assert "warning" not in infersweep("changelog", "check", cwd=write_files(site, {"note.txt": ""})).stderr
    assert changed_by(site, lambda: commit(site / "utils/replayer")) == {"replay"}
    assert changed_by(site, lambda: (site / "utils/replayer/setup.py").write_text("edited")) == {"replay"}
    assert 'config "replay" has a changed' in infersweep("changelog", "check", cwd=site).stderr


@pytest.mark.slow
def test_a_dry_run_names_the_script_and_prints_no_command(site):
    printed = infersweep(*RUN_TOY, "--no-evals", "--dry-run", cwd=site).stdout
    assert printed.count("the site's script runners/launch_h200-lab.sh takes it") == 3 and "vllm serve" not in printed
    jobs = json.loads(infersweep(*RUN_TOY, "--no-evals", "--dry-run", "--json", cwd=site).stdout)["jobs"]
    assert {(job["launch"], *job["scripts"]) for job in jobs} == {(None, "runners/launch_h200-lab.sh")}
    assert "vllm serve" in infersweep(*RUN_TOY, "--dry-run", "--fleet", "local", cwd=site).stdout


def test_a_script_gets_an_allocation_for_each_row(site):
    config = multi_node_config((2, 4), runner="cluster:h200")
    (entry,) = config["scenarios"]["fixed-seq-len"][0]["search-space"]
    config["scenarios"]["fixed-seq-len"][0]["search-space"].append(entry | {"conc-list": [512]})
    config["scenarios"]["agentic-coding"] = [{"search-space": [entry | {"conc-list": [64, 96]}]}]
    write_files(site, {"configs/toy-master.yaml": dump({"several": config})})
    assert [[each.point.conc for each in job.points] for job in jobs_in(site)] == [[2, 4], [512], [64], [96]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipes", "moved"),
    [
        ([], []),
        ([{"match": {"framework": "paced"}, "flags": {"--tpot-ms": 2}}], []),
        ([{"match": {"config-key": "toy"}, "boot-timeout-s": 99}], []),
        ([{"match": {"config-key": "toy"}, "flags": {"--tpot-ms": 2}, "claim": False}], []),
        ([{"match": {"config-key": "toy"}, "flags": {"--tpot-ms": 2}}], [1, 2]),
        ([{"match": {"config-key": "toy"}, "when": "{{ conc == 2 }}", "env": {"A": 1}}], [2]),
        ([{"match": {"model-prefix": "toy"}, "claim": True}], [1, 2]),
    ],
)
def test_a_config_stays_on_the_script_until_a_recipe_claims_it(tmp_path, paced_binary, recipes, moved):
    fleet = {"runners/local.yaml": "kind: process\n", "runners/launch_local.sh": 'echo "$CONC" >>seen.txt; exit 1'}
    toy_repository(tmp_path, paced_binary, {"toy": toy_config((1, 2))}, recipes, fleet | {"seen.txt": ""})
    told = infersweep("check", cwd=tmp_path).stderr
    assert f"local: {2 - len(moved)} on launch_local.sh, {len(moved)} claimed by recipes" in told
    run_toy(tmp_path, expect=int(len(moved) < 2))
    assert [row["conc"] for row in rows_of(tmp_path / "out")] == moved
    assert (tmp_path / "seen.txt").read_text().split() == [str(conc) for conc in (1, 2) if conc not in moved]


def srt_site(root, binary, gpus):
    """A row of tp 1 and ep 8 at concurrency 24, whose recipe runs 28."""
    config = multi_node_config((24,), ["CONFIG_FILE=recipes/toy.yaml"], 100, 50, framework="dynamo-vllm")
    entry = config["scenarios"]["fixed-seq-len"][0]["search-space"][0]
    entry["prefill"] |= {"ep": 8, "dp-attn": True}
    resources = {"prefill_workers": 1, "gpus_per_prefill": gpus, "decode_workers": 2, "gpus_per_decode": 2}
    files = {
        "benchmarks/multi_node/srt-slurm-recipes/toy.yaml": dump(
            {"resources": resources, "benchmark": {"concurrencies": "28x99"}}
        ),
        "runners/launch_local.sh": 'cp raw.json "${RESULT_FILENAME}_c28_gpus_12_ctx_8_gen_4.json"',
        "raw.json": json.dumps(raw_result(max_concurrency=28, model_id="example/Toy")),
        "benchmarks/toy.yaml": "[]",
    }
    return toy_repository(root, binary, {"toy": config}, files=files)


@pytest.mark.slow
def test_what_an_srt_slurm_recipe_ran_is_published_as_it_ran(tmp_path, paced_binary):
    assert "runs conc 28, 99, and toy lists 24" in infersweep("check", cwd=srt_site(tmp_path, paced_binary, 8)).stderr
    run_toy(tmp_path)
    (row,) = rows_of(tmp_path / "out")
    assert (row["conc"], row["num_prefill_gpu"], row["prefill_tp"]) == (28, 8, 1)
    assert row["tput_per_gpu"] == pytest.approx(raw_result()["total_token_throughput"] / 12)
    run_toy(tmp_path, "--reuse-from", "out", out="again")
    assert rows_of(tmp_path / "again") == [row]


@pytest.mark.slow
def test_check_names_a_recipe_whose_gpus_would_void_its_results(tmp_path, paced_binary):
    told = infersweep("check", cwd=srt_site(tmp_path, paced_binary, 4), expect=1).stderr
    assert "toy.yaml: gives the prefill GPUs as 4, and toy as 8" in told
