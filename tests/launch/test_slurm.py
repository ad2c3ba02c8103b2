import json
import os
import re
import signal
import subprocess
import sys
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from infersweep.core.errors import InfersweepError
from infersweep.core.launch import Span
from infersweep.launch.base import Cancelled
from infersweep.launch.leftovers import remove_leftovers
from infersweep.launch.slurm import EnrootSettings, SlurmFleet, SlurmLauncher, image_file, import_image
from infersweep.launch.slurm_commands import SlurmSettings
from tests.support import INFERSWEEP, eventually, infersweep, stand_ins, write_files
from tests.support.launches import (
    WEB_SERVER,
    job_of,
    kill_with_supervisors,
    point_of,
    processes_naming,
    python_server,
)
from tests.support.queue_server import ENGINE
from tests.support.sweeps import RUN_TOY, dump, rows_of, run_toy, toy_config, toy_repository
from tests.tune.conftest import COMMAND, OFFLINE, Workshop

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("slurm")]


def launcher_of(enroot=None, vendor=None, **slurm):
    settings = SlurmSettings(**{"gpus_per_node": 4, "partition": "gpu"} | slurm)
    return SlurmLauncher(SlurmFleet("test", vendor=vendor, min_free_gb=0, slurm=settings, enroot=enroot))


def variables(log):
    """What a test server printed. Ask while it lives: srun forwards output a moment late, and drops it when killed."""
    eventually(lambda: "GET /health" in log.read_text())
    return dict(line.split("=", 1) for line in log.read_text().splitlines() if "=" in line)


def two_roles(concs, prefill, decode):
    return {"isl": 16, "osl": 8, "search-space": [{"conc-list": concs, "prefill": prefill, "decode": decode}]}


def test_a_tuning_session_runs_each_trial_in_an_allocation(cluster, tmp_path):
    _, python = cluster.fake_drivers(tmp_path)
    workshop = Workshop(tmp_path / "repo")
    fleet = {"kind": "slurm", "min-free-gb": 0, "slurm": {"gpus-per-node": 4, "python": str(python)}}
    write_files(workshop.root, {"runners/lab.yaml": dump(fleet)})
    workshop.engine(command=["sh", "-c", 'echo allocation $SLURM_JOB_ID; exec "$@"', "sh", *COMMAND])
    workshop.task(slo=None, search=OFFLINE["search"] | {"saturate": False}, hardware={"gpu_type": "h100"})
    decision = workshop.run("--fleet", "lab")
    assert decision["recommended_configuration"]["flags"] == {"--turbo": True}
    logs = [path.read_text() for path in workshop.root.glob("out/trials/*/jobs/**/server.log")]
    assert len({re.search(r"allocation (\d+)", log)[1] for log in logs}) == len(decision["trials"])
    assert not processes_naming(workshop.root)


def test_a_sweep_of_real_llama_cpp_runs_on_one_node_and_across_both(cluster, llama, tmp_path):
    _, python = cluster.fake_drivers(tmp_path)
    router = {
        "command": [sys.executable, str(Path(stand_ins.__file__).with_name("router.py")), "{{ host }}", "{{ port }}"],
        "registry": "sglang-router",
        **{f"each-{role}": [f"--{role}", "http://{{ host }}:{{ port }}"] for role in ("prefill", "decode")},
    }
    engine = {
        "extends": "llamacpp",
        "command": [str(llama.server)],
        "version-command": [str(llama.server), "--version"],
    }
    worker = {"num-worker": 1, "ep": 1, "dp-attn": False}
    both = {"fixed-seq-len": [two_roles([2], worker | {"tp": 4}, worker | {"tp": 2})]}
    configs = {
        "one-node": toy_config([1, 2], isl=16, osl=8, framework="llamacpp"),
        "two-nodes": toy_config(
            framework="llamacpp-disagg", multinode=True, disagg=True, kv_p2p_transfer="none", scenarios=both
        ),
    }
    recipe = {
        "match": {"model-prefix": "toy"},
        "vars": {"weights": str(llama.gguf)},
        "flags": {"--threads": 1, "--parallel": 2},
        "prefix-cache": False,
        "load": {"prompt-format": "text", "tokenizer": str(llama.tokenizer), "requests-per-conc": 10},
    }
    files = {
        "engines/llamacpp.yaml": dump(engine),
        "engines/llamacpp-disagg.yaml": dump(engine | {"multi-node": {"router": router}}),
        "runners/lab.yaml": dump({"kind": "slurm", "slurm": {"gpus-per-node": 4, "python": str(python)}}),
    }
    root = toy_repository(tmp_path / "repo", "unused", configs, [recipe], files)
    run_toy(root, "--no-evals", env={"RUNNER_NAME": "lab_3"})

    *single, spread = sorted(rows_of(root / "out"), key=lambda row: (row["num_gpus"], row["conc"]))
    assert [(row["conc"], row["power_valid"], round(row["avg_power_w"])) for row in single] == [
        (1, 1, 100),
        (2, 1, 100),
    ]
    assert (spread["num_prefill_gpu"], spread["num_decode_gpu"], spread["power_valid"]) == (4, 2, 1)
    assert (round(spread["prefill_avg_power_w"]), round(spread["decode_avg_power_w"])) == (115, 205)
    assert spread["infersweep"]["environment"]["engine_version"].startswith("version")
    (archive,) = root.glob("out/jobs/*/multinode_server_logs.tar.gz")
    with tarfile.open(archive) as logs:
        for name in ("prefill.log", "decode.log"):
            assert b"eval time" in logs.extractfile(name).read()
    assert not processes_naming(root)
    assert run_toy(root, "--no-evals", "--resume", env={"RUNNER_NAME": "lab_4"}).stderr.count("already measured") == 3


def test_a_worker_spans_both_nodes_and_meets_itself(cluster, context):
    meet = "import socket, sys, time; leader = (sys.argv[3], int(sys.argv[4]))\n"
    leader = meet + "print(socket.create_server(leader).accept()[0].recv(99).decode())" + WEB_SERVER
    follower = meet + (
        "import os\nwhile (link := socket.socket()).connect_ex(leader): time.sleep(0.05)\n"
        "link.send(f\"FOLLOWER={os.environ['SLURMD_NODENAME']}\".encode()); time.sleep(100)"
    )
    span = Span(*((*python_server(code).argv, "@@LEADER_ADDRESS@@", "@@DIST_PORT@@") for code in (leader, follower)))
    with launcher_of().boot(job_of(python_server(gpus=8, span=span)), context) as running:
        assert running.wait_ready() is None
        ours = {process.pid for process in psutil.Process().children(recursive=True)}
        listening = (each for each in psutil.net_connections("tcp") if each.status == psutil.CONN_LISTEN)
        listeners = {each.laddr.ip for each in listening if each.pid in ours}
        seen = variables(context.folder / "server.log")
    assert (seen["SLURMD_NODENAME"], seen["FOLLOWER"], seen["CUDA_VISIBLE_DEVICES"]) == ("n1", "n2", "0,1,2,3")
    assert listeners == {"127.0.0.1"}


def test_an_mpi_worker_is_one_step_with_a_task_for_each_gpu(cluster, context):
    rank = "import os, time; print('rank', os.environ['SLURM_PROCID'], flush=True)\n"
    argv = python_server(rank + "if os.environ['SLURM_PROCID'] != '0': time.sleep(100)" + WEB_SERVER).argv
    job = job_of(python_server(gpus=4, span=Span(argv, argv, mpi=True)))
    with launcher_of(gpus_per_node=2, srun_args=("--mpi=none",)).boot(job, context) as running:
        assert running.wait_ready() is None
        eventually(lambda: (context.folder / "server.log").read_text().count("rank ") == 4)


def test_jobs_that_share_a_node_keep_to_the_gpus_that_slurm_gave_them(cluster, context, tmp_path):
    gpus, python = cluster.fake_drivers(tmp_path, "amd")
    launcher = launcher_of(vendor="amd", exclusive=False, exclude=("n2",), python=str(python), interface="lo")
    job, other = job_of(python_server(gpus=2)), replace(context, folder=tmp_path / "other")
    with launcher.boot(job, other), launcher.boot(job, context) as running:
        assert running.wait_ready() is None
        seen = variables(context.folder / "server.log")
    samples = (context.folder / "gpu_metrics.csv").read_text()
    assert (seen["ROCR_VISIBLE_DEVICES"], seen["HIP_VISIBLE_DEVICES"]) == ("2,3", "0,1")
    assert [uuid in samples for uuid in gpus["n1"].uuids] == [False, False, True, True]


def test_a_busy_gpu_on_the_second_node_refuses_the_job(cluster, context, tmp_path):
    gpus, python = cluster.fake_drivers(tmp_path)
    gpus["n2"].occupy(1, pid=os.getpid())
    job = job_of(python_server(gpus=4, replicas=2))
    with pytest.raises(InfersweepError, match=f"node n2: GPU 1 .*process {os.getpid()}"):
        launcher_of(python=str(python)).boot(job, context).__enter__()
    assert not (context.folder / "server-0.log").exists()


def test_a_neighbour_that_takes_the_port_during_the_boot_is_not_measured(cluster, context, paced):
    loading = "import time; time.sleep(100)"
    with launcher_of().boot(job_of(python_server(gpus=4), python_server(loading, "decode", 4)), context) as running:
        paced(port=running.url.rpartition(":")[2])
        assert "is not the decode that we started" in running.wait_ready().detail


def test_doctor_reaches_the_controller(cluster, tmp_path):
    write_files(tmp_path, {"runners/lab.yaml": "{kind: slurm, slurm: {gpus-per-node: 4}}"})
    checks = json.loads(infersweep("doctor", "--fleet", "lab", "--json", cwd=tmp_path).stdout)["checks"]
    (version,) = (check["detail"] for check in checks if check["name"] == "slurm")
    assert version == cluster.run("sinfo", "--version").split()[-1]


def test_what_slurm_refuses_is_quoted(cluster, context):
    with pytest.raises(InfersweepError, match=r"(?i)invalid partition"):
        launcher_of(partition="h200").boot(job_of(python_server()), context).__enter__()


def test_a_short_command_runs_on_a_node(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    launcher, job = launcher_of(), job_of(python_server())
    assert launcher.output_of(job, ["sh", "-c", "echo job $SLURM_JOB_ID"]).split()[-1].isdecimal()
    with pytest.raises(InfersweepError, match="exited with code 3"):
        launcher.output_of(job, ["sh", "-c", "exit 3"])


def test_a_death_on_a_node_gives_its_code_and_log(cluster, context):
    with launcher_of().boot(job_of(python_server("print('out of memory'); exit(3)")), context) as running:
        detail = running.wait_ready().detail
    assert "exited with code 3" in detail
    assert "out of memory" in detail


def test_cancelling_while_queued_leaves_the_neighbour_alone(cluster, context):
    neighbour = cluster.run("sbatch", "--parsable", "-N2", "--exclusive", "-o/dev/null", "-Jtheirs", "--wrap=sleep 200")
    eventually(lambda: cluster.queue("%t") == ["R"])
    threading.Thread(target=lambda: (eventually(lambda: "PD" in cluster.queue("%t")), context.cancel.set())).start()
    with pytest.raises(Cancelled):
        launcher_of().boot(job_of(python_server()), context).__enter__()
    assert cluster.queue() == ["theirs"]
    cluster.run("scancel", neighbour.strip())
    eventually(lambda: not cluster.queue())


@contextmanager
def measuring(tmp_path, paced_binary):
    """A sweep in mid-measurement on a node, whose engine has left a daemon that ignores SIGTERM."""
    daemon = f"(setsid sh -c 'trap \"\" TERM; while :; do sleep 1; done' {tmp_path}/daemon &)"
    engine = {"command": ["sh", "-c", f"{daemon}; exec {paced_binary} --port {{{{ port }}}} --tpot-ms 9000"]}
    files = {"engines/paced.yaml": dump(engine), "runners/lab.yaml": "{kind: slurm, slurm: {gpus-per-node: 4}}"}
    root = toy_repository(tmp_path / "repo", paced_binary, files=files)
    with subprocess.Popen([*INFERSWEEP, *RUN_TOY, "--out", "out", "--fleet", "lab"], cwd=root) as harness:
        try:
            eventually(lambda: any(log.read_text() for log in root.glob("out/jobs/*/server.log")), 120)
            yield harness
        finally:
            harness.kill()


def test_cancelling_leaves_nothing_in_the_queue_and_no_process(cluster, tmp_path, paced_binary):
    with measuring(tmp_path, paced_binary) as harness:
        assert processes_naming(tmp_path / "daemon")
        harness.send_signal(signal.SIGINT)
        assert harness.wait(90) == 130
    assert not cluster.queue()
    assert not processes_naming(tmp_path)


def test_sigkill_of_the_harness_alone_gives_the_nodes_back(cluster, tmp_path, paced_binary):
    with measuring(tmp_path, paced_binary) as harness:
        harness.kill()
    eventually(lambda: not cluster.queue() and not processes_naming(tmp_path), 90)


def test_after_sigkill_the_leftover_job_is_removed(cluster, tmp_path, paced_binary):
    with measuring(tmp_path, paced_binary) as harness:
        kill_with_supervisors(harness, watchdogs=True)
    assert cluster.queue()
    assert remove_leftovers()
    assert not cluster.queue()
    assert not processes_naming(tmp_path)


def test_an_image_is_imported_once_for_two_jobs_and_no_secret_is_an_argument(enroot, context, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_abcdef123")
    settings = EnrootSettings(str(tmp_path / "images"))
    launcher = launcher_of(settings)
    job = job_of(
        python_server(files={"options.yaml": ""}), points=[point_of(runner="local", image="nvcr.io/nvidia/trt:1.2")]
    )
    image = image_file(settings, "nvcr.io#nvidia/trt:1.2")
    image.parent.mkdir()
    image.write_bytes(b"hsqs" + b"\xff" * 100)  # cut short by an earlier crash
    assert launcher.environment(job).engine_version is None

    def boot(name):
        with launcher.boot(job, replace(context, folder=context.folder / name)) as running:
            assert running.wait_ready() is None
            return variables(context.folder / name / "server.log")["HF_TOKEN"]

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(boot, "ab")) == ["[secret]"] * 2
    assert (enroot / "imports").read_text() == "docker://nvcr.io#nvidia/trt:1.2\n"
    assert launcher.environment(job).engine_version
    steps = (enroot / "steps").read_text()
    assert "hf_abcdef123" not in steps
    assert {step["image"] for step in map(json.loads, steps.splitlines())} == {str(image)}
    assert json.dumps([str(context.folder / "a/launch/server")] * 2 + ["ro"]) in steps


def test_a_missing_image_is_refused_before_any_gpu_is_allocated(enroot, context, tmp_path):
    launcher = launcher_of(EnrootSettings(str(tmp_path / "images"), import_on="node"))
    with pytest.raises(InfersweepError, match=r"(?s)org/missing:1 is missing.*404"):
        launcher.boot(job_of(python_server(), points=[point_of(image="org/missing:1")]), context).__enter__()
    assert not (context.folder / "slurm.log").exists()
    assert [path.suffix for path in (tmp_path / "images").iterdir()] == [".lock"]


@pytest.mark.parametrize(
    ("image", "uri"),
    [
        ("lmsysorg/sglang:v0.5.14@sha256:5e", "docker://lmsysorg/sglang:sha256:5e"),
        ("host:5000/own/engine@sha256:5e", "docker://host:5000#own/engine:sha256:5e"),
    ],
)
def test_a_digest_takes_the_tag_s_place_for_enroot(enroot, context, tmp_path, image, uri):
    settings = EnrootSettings(str(tmp_path / "images"))
    import_image(launcher_of(settings).fleet, image, context)
    assert (enroot / "imports").read_text() == f"{uri}\n"


@pytest.mark.parametrize(("more", "asked"), [((), "MinMemoryNode=0"), (("--mem-per-cpu=1",), "MinMemoryCPU=1M")])
def test_whole_nodes_come_with_all_their_memory_unless_the_site_says_how_much(cluster, context, more, asked):
    with launcher_of(salloc_args=more).boot(job_of(python_server()), context):
        assert asked in cluster.run("scontrol", "show", "job", *cluster.queue("%i")).split()


def test_a_node_s_gpus_are_held_against_the_label_and_its_driver_against_a_result(cluster, tmp_path, paced_binary):
    _, python = cluster.fake_drivers(tmp_path)
    files = {
        "runners/lab.yaml": dump({"kind": "slurm", "slurm": {"gpus-per-node": 4, "python": str(python)}}),
        "configs/runners.yaml": dump({"labels": {"h100": ["lab_0"], "h200": ["lab_1"]}}),
    }
    configs = {runner: toy_config([1], runner=runner) for runner in ("h100", "h200")}
    root = toy_repository(tmp_path / "repo", paced_binary, configs, files=files)
    assert "has 1 x NVIDIA H100" in run_toy(root, "--fleet", "lab", expect=1).stderr
    (row,) = rows_of(root / "out")
    driver = row["infersweep"]["environment"]["driver"]
    assert row["hw"] == "h100" and driver

    for path in root.glob("out/results/*.json"):
        path.write_text(path.read_text().replace(driver, "1.0"))
    said = run_toy(root, "--fleet", "lab", "--resume", "--runner-type", "h100").stderr
    assert f"the driver was 1.0 and is {driver}" in said


def test_a_step_is_watched_and_profiled(cluster, tmp_path):
    files = {"engines/queue.yaml": dump(ENGINE), "runners/lab.yaml": "{kind: slurm, slurm: {gpus-per-node: 4}}"}
    flags = (
        "--model example/Toy --framework queue --fleet lab --prompt-format ids --isl 32 --osl 20 --conc 16 --out out"
    )
    done = infersweep(
        "sweep", *flags.split(), "--duration", 4, "--max-error-pct", 0, "--profile", cwd=write_files(tmp_path, files)
    )
    assert (
        rows_of(tmp_path / "out")[0]["infersweep"]["diagnosis"][0]["code"] == "queueing" and "nvjet_gemm" in done.stderr
    )
