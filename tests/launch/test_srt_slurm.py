import signal
import subprocess
from contextlib import nullcontext
from dataclasses import replace

import pytest
import yaml

from infersweep.core.errors import InfersweepError, InputError
from infersweep.core.http import fetch
from infersweep.core.point import Component, KvOffload, MultiNode, Parallelism, Role
from infersweep.core.repository import Repository
from infersweep.core.workloads import FixedLength
from infersweep.engines.layers import merged
from infersweep.formats.matrix_row import points_of
from infersweep.formats.srt_slurm import SrtSlurmSettings, recipe_for
from infersweep.launch.fleets import find_fleet, job_faults, launcher_for
from infersweep.launch.srt_slurm import SrtJob
from infersweep.plan.jobs import plan_jobs
from infersweep.plan.matrix import expand
from infersweep.plan.selection import Selection
from tests.support import INFERSWEEP, ROOT, eventually, write_files
from tests.support.launches import job_of, point_of
from tests.support.slurm import write_program
from tests.support.stand_ins import install
from tests.support.sweeps import RUN_TOY, dump, multi_node_config, results_of, rows_of, run_toy, toy_repository

RECIPE_FILE = "benchmarks/multi_node/srt-slurm-recipes/toy.yaml"
RECIPE = {
    "name": "toy",
    "model": {"path": "toy", "container": "example/engine:1", "precision": "fp8"},
    "resources": {"prefill_workers": 1, "gpus_per_prefill": 1, "decode_workers": 2, "gpus_per_decode": 2},
    "backend": {"type": "sglang", "sglang_config": {"decode": {"tp-size": 2}}},
    "benchmark": {"type": "sa-bench", "isl": 32, "osl": 16, "concurrencies": "1x2x4x8"},
}
# The telemetry fields of two releases. The stand-in refuses what their loaders refuse.
SCHEMAS = {
    "v1.0.58": "class TelemetryConfig:\n    provider: str = 'scraper'\n    default_frequency: float = 5.0\n",
    "v1.0.68": "class TelemetryConfig:\n    default_frequency: float = 1.0\nclass Other:\n    provider: str = ''\n",
}
SETTINGS = SrtSlurmSettings("a" * 40, "/no/checkout")


def point(selector="", framework="dynamo-sglang", decode=None, **more):
    prefill = Role(Parallelism(), 1, settings=(f"CONFIG_FILE=recipes/toy.yaml{selector}",))
    topology = MultiNode(prefill, decode or Role(Parallelism(tp=2), 2), True)
    return point_of(topology, framework=framework, workload=FixedLength(32, 16), **more)


def resolve(tmp_path, recipe, row):
    return recipe_for(row, Repository(write_files(tmp_path, {RECIPE_FILE: dump(recipe)})), SETTINGS)


def test_the_power_fleets_share_one_pin_and_their_recipes_agree_with_their_rows():
    repository = Repository(ROOT)
    labels = yaml.safe_load(repository.runners_file.read_text())["labels"]
    selection = Selection(tuple(repository.master_files), repository.runners_file, multinode=True)
    points = [each for each in points_of(expand(selection)) if each.config_file]
    pins, used = {}, set()
    for each in points:
        for fleet in (find_fleet(repository, None, node) for node in labels[each.runner]):
            recipe, srt = recipe_for(each, repository, fleet.srt_slurm), fleet.srt_slurm
            pins[fleet.name] = srt.pin
            used.add(recipe.document.path)
            assert recipe.section("telemetry")["enabled"] and recipe.section("dynamo")["version"]
            assert recipe.section("telemetry", "dcgm_exporter")["container_image"] in srt.containers
            assert recipe.section("model")["path"] in srt.model_paths
            assert recipe.section("resources")["gpus_per_node"] == fleet.slurm.gpus_per_node
            assert recipe.served_model(srt.model_paths) == each.deployment.model
    assert set(pins) == {"gb200-slurm", "gb300-slurm", "h200-slurm"}
    (pin,) = set(pins.values())
    assert used == set((ROOT / RECIPE_FILE).parent.rglob("*.yaml"))
    homes = [path for folder in ("runners", "benchmarks", "configs", ".github") for path in (ROOT / folder).rglob("*")]
    assert {path.stem for path in homes if path.is_file() and pin.encode() in path.read_bytes()} == set(pins)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": {"container": "example/engine:2"}}, "the image is example/engine:2 here and example/engine:1"),
        ({"resources": {"decode_workers": 3}}, "decode workers is 3 here and 2"),
        ({"resources": {"gpus_per_prefill": 4}}, "GPUs of a prefill worker is 4"),
        ({"backend": {"sglang_config": {"decode": {"ep-size": 2}}}}, "decode ep is 2 here and 1"),
        ({"backend": {"sglang_config": {"decode": {"enable-dp-attention": True}}}}, "decode dp-attn is True"),
        ({"backend": {"sglang_config": {"decode": {"speculative-algorithm": "EAGLE"}}}}, "speculation"),
        ({"backend": {"type": "vllm"}}, "the engine is vllm"),
        ({"benchmark": {"isl": 1024}}, "isl is 1024 here and 32"),
        ({"resources": "lots", "model": None}, "prefill workers is 0"),
    ],
)
def test_a_recipe_that_disagrees_with_its_row_is_refused(tmp_path, change, message):
    resolve(tmp_path, RECIPE, point())
    with pytest.raises(InputError, match=message):
        resolve(tmp_path, merged(RECIPE, change), point())


def test_check_finds_the_disagreement_without_a_cluster(tmp_path):
    fleet = (ROOT / "runners/h200-slurm.yaml").read_text()
    repository = Repository(write_files(tmp_path, {RECIPE_FILE: dump(RECIPE), "runners/h200-slurm.yaml": fleet}))
    jobs = plan_jobs([point(runner="h200"), point(runner="h200", precision="fp4")], repository)
    (fault,) = job_faults(repository, {tmp_path / "runners/h200-slurm.yaml": jobs})
    assert "the precision is fp8 here and fp4" in fault.message


@pytest.mark.parametrize(
    ("framework", "engine", "args"),
    [
        ("dynamo-vllm", "vllm", {"data-parallel-size": 4, "enable-expert-parallel": True}),
        ("dynamo-sglang", "sglang", {"tp": 4, "dp": 4, "enable-dp-attention": True, "moe-a2a-backend": "deepep"}),
        (
            "dynamo-trt",
            "trtllm",
            {"tensor_parallel_size": 4, "moe_expert_parallel_size": 4, "enable_attention_dp": True},
        ),
    ],
)
def test_each_engine_spells_wide_expert_parallelism_its_own_way(tmp_path, framework, engine, args):
    roles = {"prefill": {"workers": 1}, "decode": {"workers": 1, "args": args}}
    recipe = {"schema": 2, "model": RECIPE["model"], "benchmark": RECIPE["benchmark"], "engine": engine, "roles": roles}
    wide = Role(Parallelism(tp=4, ep=4, dp_attention=True), 1)
    assert resolve(tmp_path, recipe, point(framework=framework, decode=wide)).engine == engine


VARIANTS = {
    "base": RECIPE,
    "override_three": {"resources": {"decode_workers": 3}, "name": None},
    "zip_override_more": {"resources": {"decode_workers": [4, 5], "gpus_per_decode": [2]}},
}


@pytest.mark.parametrize(("selector", "workers"), [(":base", 2), (":override_three", 3), (":zip_override_more[1]", 5)])
def test_a_selector_chooses_one_variant(tmp_path, selector, workers):
    recipe = resolve(tmp_path, VARIANTS, point(selector, decode=Role(Parallelism(tp=2), workers)))
    assert ("name" in recipe.data) == (workers != 3)


@pytest.mark.parametrize("selector", ["", ":override_tree", ":zip_override_more", ":zip_override_more[2]", ":base[0]"])
def test_a_selector_that_is_not_one_variant_is_refused(tmp_path, selector):
    with pytest.raises(InputError, match="variant"):
        resolve(tmp_path, VARIANTS, point(selector))


def test_a_controller_that_never_answers_again_is_given_up_on(context, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(write_program(tmp_path / "squeue", "#!/bin/sh\nexit 1").parent))
    assert not SrtJob("ours", "7", tmp_path, context).has_ended()
    monkeypatch.setattr("infersweep.launch.srt_slurm._MAX_SILENCE_S", -1)
    assert SrtJob("ours", "7", tmp_path, context).has_ended()


def moving(transfer, framework="dynamo-sglang", **more):
    row = point(framework=framework, **more)
    topology = replace(row.deployment.topology, kv_p2p_transfer=transfer)
    return replace(row, deployment=replace(row.deployment, topology=topology))


def on(engine, **prefill):
    return {"backend": {"type": engine, f"{engine}_config": {"prefill": prefill, "decode": {"tp-size": 2}}}}


@pytest.mark.parametrize(
    ("change", "row", "message"),
    [
        ({}, point(router=Component("sglang-router")), "the router is dynamo-router here and sglang-router"),
        ({}, point(kv_offload=KvOffload(Component("hicache"), 9)), "the offload backend is absent here and hicache"),
        (on("vllm"), moving("mori", "dynamo-vllm"), "the KV transfer is another here and mori"),
        (
            on("trtllm", cache_transceiver_config={"backend": "MPI"}),
            moving("nixl", "dynamo-trt"),
            "the KV transfer is mpi here and nixl",
        ),
        (
            {"model": {"container": "lmsysorg/sglang:v0.5.17-cu130"}},
            point(image="lmsysorg/sglang:v0.5.17-cu130"),
            "default Dynamo cannot start",
        ),
    ],
)
def test_a_recipe_must_run_the_parts_that_its_row_names(tmp_path, change, row, message):
    with pytest.raises(InputError, match=message):
        resolve(tmp_path, merged(RECIPE, change), row)


def test_a_recipe_that_is_silent_on_the_kv_transfer_gets_its_row_s(tmp_path):
    row = moving("nixl", router=Component("dynamo-router"), kv_offload=KvOffload(Component("hicache"), 9))
    recipe = resolve(tmp_path, merged(RECIPE, on("sglang", enable_hierarchical_cache=True)), row)
    assert [recipe.args(role)["disaggregation-transfer-backend"] for role in ("prefill", "decode")] == ["nixl"] * 2


def test_a_recipe_that_holds_a_secret_is_refused(tmp_path):
    with pytest.raises(InputError, match="HF_TOKEN would be stored"):
        resolve(tmp_path, RECIPE | {"environment": {"HF_TOKEN": "opensesame"}}, point())


def test_a_job_s_last_words_hold_no_secret(context, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_abcdef123")
    write_files(tmp_path, {"sweep_7.log": "export HF_TOKEN=hf_abcdef123\n"})
    assert SrtJob("ours", "7", tmp_path, context).ending("engine_exited").detail.endswith("export HF_TOKEN=[secret]")


@pytest.fixture
def srt_repository(request, enroot, tmp_path, paced_binary):
    """Makes a repository whose fleet has a pinned checkout of the srtctl stand-in."""
    checkout = write_files(
        tmp_path / "srt-slurm", {"src/srtctl/core/schema.py": getattr(request, "param", SCHEMAS["v1.0.68"])}
    )
    install("srtctl", checkout / ".venv/bin/srtctl", paced_binary)
    git = ["git", "-C", checkout, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init", "-q"], ["add", "src"], ["commit", "-qm", "Begin"]):
        subprocess.run([*git, *step], check=True)
    head = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()

    def make(pin=head, **fleet):
        srt = {"POWER_SRT_SLURM_PIN": pin, "checkout": str(checkout), "containers": {"dcgm-exporter": "org/dcgm:4"}}
        fleet |= {"kind": "slurm", "min-free-gb": 0, "slurm": {"gpus-per-node": 4}, "srt-slurm": srt}
        config = multi_node_config(settings=["CONFIG_FILE=recipes/toy.yaml"])
        files = {RECIPE_FILE: dump(RECIPE), "runners/lab.yaml": dump(fleet | {"enroot": {"images": f"{tmp_path}/i"}})}
        return toy_repository(tmp_path / "repo", paced_binary, {"toy": config}, files=files)

    return make


@pytest.mark.slow
@pytest.mark.xdist_group("slurm")
class TestOnSlurm:
    @pytest.mark.parametrize("srt_repository", SCHEMAS.values(), ids=SCHEMAS, indirect=True)
    def test_a_row_runs_its_own_ladder_with_power_from_the_pinned_producer(self, srt_repository):
        root = srt_repository()
        run_toy(root, "--require-power", env={"RUNNER_NAME": "lab_1"})
        rows = sorted(rows_of(root / "out"), key=lambda row: row["conc"])
        assert [(row["conc"], row["prefill_avg_power_w"], row["decode_avg_power_w"]) for row in rows] == [
            (2, 600, 400),
            (4, 600, 400),
        ]
        (job,) = root.glob("out/jobs/*")
        assert len(list(job.glob("LOGS/*/results_*.json"))) == 2
        assert (job / "power-producer-sha.txt").read_text().strip() in (root / "runners/lab.yaml").read_text()

    def test_a_job_that_breaks_off_keeps_its_finished_points(self, srt_repository):
        root = srt_repository(env={"CRASH_AT_CONC": 4})
        run_toy(root, "--fleet", "lab", env={"HF_TOKEN": "dummy-hf", "GH_TOKEN": "dummy-gh"}, expect=1)
        assert "given: HF_TOKEN\n" in next(root.glob("out/jobs/*/LOGS/sweep_*.log")).read_text()
        finished, lost = results_of(root / "out")
        assert (finished["reasons"], finished["power"]["power_valid"]) == ([], 0)
        assert "exited with code 137" in lost["reasons"][-1]["detail"]

    def test_a_cancelled_job_keeps_its_finished_points_and_its_logs(self, srt_repository, tmp_path):
        root = srt_repository(env={"HANG_AT_CONC": 4})
        with subprocess.Popen([*INFERSWEEP, *RUN_TOY, "--out", "out", "--fleet", "lab"], cwd=root) as run:
            eventually(lambda: list(tmp_path.glob("srt-slurm/outputs/*/logs/hanging")), 120)
            run.send_signal(signal.SIGINT)
        assert [row["conc"] for row in rows_of(root / "out")] == [2]
        assert list(root.glob("out/jobs/*/LOGS/sweep_*.log"))

    def test_an_eval_job_is_served_for_our_own_client_and_then_cancelled(self, srt_repository, cluster, context):
        job = job_of(points=[point(is_eval=True)])
        launcher = launcher_for(job, Repository(srt_repository()), "lab", None)
        assert launcher.launch_for(job).served_model == "toy"
        with launcher.boot(job, context) as running:
            assert running.wait_ready() is None
            assert fetch(f"{running.url}/health").status == 200
        assert not cluster.queue()

    def test_a_checkout_at_another_commit_is_refused(self, srt_repository, context):
        job = job_of(points=[point(is_eval=True)])
        with pytest.raises(InfersweepError, match=f"POWER_SRT_SLURM_PIN in .* is {'b' * 40}"):
            launcher_for(job, Repository(srt_repository(pin="b" * 40)), "lab", None).boot(job, context).__enter__()


def aggregated(workers, sizes, *settings, **more):
    own = Role(sizes, workers, settings=("CONFIG_FILE=recipes/toy.yaml", *settings))
    return point_of(MultiNode(own, Role(Parallelism(), 0)), workload=FixedLength(32, 16), **more)


def one_engine(engine, gpus, args, container="dynamo-alias", precision="fp8"):
    backend = {"type": engine, f"{engine}_config": {"aggregated": args}}
    model = {"path": "toy", "container": container, "precision": precision}
    return RECIPE | {"model": model, "resources": {"agg_workers": 1, "gpus_per_agg": gpus}, "backend": backend}


@pytest.mark.parametrize(
    ("workers", "tp", "fits"), [(1, 16, True), (1, 1, True), (1, 4, True), (4, 4, True), (2, 1, False)]
)
def test_data_parallelism_is_understood_however_a_config_writes_it(tmp_path, workers, tp, fits):
    args = {"tensor-parallel-size": 4, "data-parallel-size": 4, "enable-expert-parallel": True}
    row = aggregated(workers, Parallelism(tp, ep=16, dp_attention=True), framework="vllm", precision="fp4")
    with nullcontext() if fits else pytest.raises(InputError, match="agg workers is 1 here and 2"):
        resolve(tmp_path, one_engine("vllm", 16, args, precision="mxfp4"), row)


@pytest.mark.parametrize(
    ("engine", "framework", "args", "forced"),
    [
        ("vllm", "vllm", {"speculative-config": '{"method": "mtp"}'}, '"synthetic_acceptance_length":2.5'),
        ("sglang", "sglang", {"speculative-algo": "EAGLE"}, "SGLANG_SIMULATE_ACC_LEN: '2.5'"),
        ("trtllm", "trt", {"speculative_config": {"decoding_type": "MTP"}}, "ACCEPTED_TOKENS: '1.5'"),
    ],
)
def test_a_rows_synthetic_acceptance_reaches_the_recipe_and_no_eval(tmp_path, engine, framework, args, forced):
    settings = ("SYNTHETIC_ACCEPTANCE=true", "SYNTHETIC_ACCEPTANCE_LENGTH=2.5")
    row = aggregated(1, Parallelism(), *settings, framework=framework, spec_decoding="mtp")
    recipe = one_engine(engine, 1, args)
    assert forced in dump(resolve(tmp_path, recipe, row).data)
    assert resolve(tmp_path, recipe, replace(row, is_eval=True)).data == recipe
    with pytest.raises(InfersweepError, match="give the mean acceptance length"):
        resolve(tmp_path, recipe, aggregated(1, Parallelism(), settings[0], framework=framework, spec_decoding="mtp"))


def test_a_recipe_pins_srt_slurm_for_its_own_rows_alone(tmp_path):
    rows = [replace(point(), config_key="pinned"), replace(point(conc=8), config_key="other")]
    before = plan_jobs(rows, Repository(write_files(tmp_path, {RECIPE_FILE: dump(RECIPE)})))[0].points
    write_files(tmp_path, {"benchmarks/pin.yaml": dump({"match": {"config-key": "pinned"}, "srt-slurm-pin": "b" * 40})})
    pinned, other = plan_jobs(rows, Repository(tmp_path))
    assert (pinned.points[0] != before[0], other.points[0] == before[1]) == (True, True)
    site = replace(SETTINGS, checkout="/srt/{pin}")
    assert [site.for_job(job).checkout for job in (pinned, other)] == [f"/srt/{'b' * 40}", f"/srt/{'a' * 40}"]
    with pytest.raises(InfersweepError, match="a checkout for each commit"):
        SETTINGS.for_job(pinned)
