"""Docker fleets on a real engine, through the real command."""

import json
import os
import re
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support import eventually, infersweep, program, write_files
from tests.support.docker import IMAGE, LOCKED_MEMORY, SERVER, UNPRIVILEGED_IMAGE, Docker, docker_engine
from tests.support.gpus import FakeGpus
from tests.support.launches import kill_with_supervisors
from tests.support.stand_ins import install
from tests.support.sweeps import RUN_TOY, dump, paced_engine, results_of, rows_of, toy_config, toy_repository
from tests.support.traces import agentic_config, replay_files

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("docker")]

NEIGHBOUR = "somebody-elses"
NEVER_READY = "echo started; while sleep 1; do :; done"


@pytest.fixture(scope="module")
def docker():
    with docker_engine() as engine:
        engine("run", "--detach", "--init", "--network=none", "--name", NEIGHBOUR, "--entrypoint=sleep", IMAGE, "9999")
        yield engine
        engine("rm", "--force", NEIGHBOUR)


@dataclass
class Box:
    """A repository with a Docker fleet."""

    docker: Docker
    root: Path
    env: dict

    def prepare(self, before="", configs=None, fleet=None, engine=None, recipes=(), files=None):
        """`before` is a line of shell that the container runs before it serves."""
        own = paced_engine(SERVER) | {"command": ["sh", "-c", f'{before}\nexec {SERVER} "$@"', "sh"]} | (engine or {})
        fleet = {"kind": "docker", "min-free-gb": 0} | (fleet or {})
        more = {"engines/paced.yaml": dump(own), "runners/box.yaml": dump(fleet)} | (files or {})
        toy_repository(self.root, SERVER, configs, recipes, more)
        return self

    def with_gpus(self, **options):
        """Fake ones. What `docker run` was asked is then in `served`."""
        gpus = FakeGpus(self.root.parent, counters=False, **options)
        stand_in = install("docker", self.root.parent / "bin/docker", program("docker"), self.root.parent / "calls")
        self.env |= gpus.env | {"PATH": f"{stand_in.parent}{os.pathsep}{self.env['PATH']}"}
        return gpus

    @property
    def served(self):
        calls = map(json.loads, (self.root.parent / "calls").read_text().splitlines())
        return [words for words in calls if "--name" in words]

    def run(self, *flags, **options):
        words = [*RUN_TOY, "--out", "out", "--fleet", "box", *flags]
        return infersweep(*words, command=self.docker.infersweep, cwd=self.root, env=self.env, **options)

    def start(self):
        argv = [*self.docker.infersweep, *RUN_TOY, "--out", "out", "--fleet", "box"]
        run = subprocess.Popen(argv, cwd=self.root, env=os.environ | self.env)
        eventually(lambda: "started" in self.log, 120)
        return run

    @property
    def log(self):
        logs = (path for name in ("server", "script") for path in self.root.glob(f"out/jobs/*/{name}.log"))
        return "".join(path.read_text() for path in logs)


@pytest.fixture
def box(docker, tmp_path):
    yield Box(docker, tmp_path / 'a,"b', dict(docker.env))
    left = set(docker.containers()) - {NEIGHBOUR}
    if left:
        docker("rm", "--force", *left)
    assert not left and docker.containers() == [NEIGHBOUR]


def values(words, option):
    return [words[place + 1] for place, word in enumerate(words) if word == option]


def test_a_default_fleet_gives_valid_points_within_the_daemon_s_limits(box, docker):
    box.prepare('echo "locked $(ulimit -Hl) stack $(ulimit -s)"').run()
    assert [(row["conc"], row["infersweep"]["valid"]) for row in rows_of(box.root / "out")] == [
        (1, True),
        (2, True),
        (4, True),
    ]
    assert f"locked {LOCKED_MEMORY // 1024} stack 65536" in box.log
    image_id = docker("image", "inspect", "--format", "{{.Id}}", IMAGE)
    assert {result["environment"]["engine_version"] for result in results_of(box.root / "out")} == {image_id}
    assert box.run("--resume").stderr.count("already measured") == 3


def test_an_image_whose_user_is_not_root_can_read_its_files_and_write_the_model_cache(box, tmp_path):
    weights = write_files(tmp_path / "hub", {"blobs/1": "{}\n", "snapshots/main/README": ""}) / "snapshots/main"
    (weights / "config.json").symlink_to("../../blobs/1")
    before = 'set -e; exec 2>&1; touch "$HF_HUB_CACHE/weights"; '
    before += 'cat "$OPTIONS" "$WEIGHTS/config.json"; ! touch "$OPTIONS"; set -- $1 $2'
    env = {"OPTIONS": "{{ dir }}/server-options.yaml", "WEIGHTS": "{{ weights }}"}
    engine = {"options-flag": "--options", "options": {"speed": "high"}, "env": env}
    configs = {"toy": toy_config([1], image=UNPRIVILEGED_IMAGE, model=str(weights))}
    box.prepare(before, configs, engine=engine).run()
    assert "speed: high\n{}\n" in box.log and "Read-only file system" in box.log
    assert (tmp_path / "cache/container-hub/weights").exists()


def test_a_container_gets_secrets_by_name_and_no_other_variable(box):
    box.with_gpus()
    box.env |= {"HF_TOKEN": "hf_abcdef123", "UNRELATED": "stays outside"}
    box.prepare("env", {"toy": toy_config([1])}, recipes=[{"env": {"MODE": "a b=c"}}]).run()
    assert {"HF_TOKEN=[secret]", "MODE=a b=c"} <= set(box.log.splitlines())
    assert "UNRELATED" not in box.log
    assert "hf_abcdef123" not in box.log + str(box.served)


def test_a_parallel_sweep_gives_each_container_its_own_gpus(box):
    gpus = box.with_gpus(count=4)
    box.prepare(configs={f"tp{tp}": toy_config([2], osl=400, entry={"tp": tp}) for tp in (1, 2)}).run("--parallel")
    asked = sorted(value for words in box.served for value in values(words, "--gpus"))
    assert asked == [f'"device={gpus.uuids[0]},{gpus.uuids[1]}"', f"device={gpus.uuids[2]}"]
    assert {row["tp"]: round(row["avg_power_w"]) for row in rows_of(box.root / "out")} == {2: 305, 1: 320}
    assert all(result["shared_host"] for result in results_of(box.root / "out"))


def test_an_amd_container_gets_only_the_render_nodes_of_its_gpus(box):
    box.with_gpus(count=4, vendor="amd")
    box.env["ROCR_VISIBLE_DEVICES"] = "2,3"
    box.prepare(configs={"toy": toy_config([1], entry={"tp": 2})}, fleet={"vendor": "amd"}).run()
    (words,) = box.served
    assert values(words, "--device") == ["/dev/kfd", "/dev/dri/renderD144", "/dev/dri/renderD152"]
    assert "--gpus" not in words


def test_kv_offload_gets_shared_memory_of_its_own_size_that_goes_with_the_container(box):
    offload = {"kv-offloading": "dram", "kv-offload-backend": {"name": "native"}}
    setting = {"shared-memory": {"gb": "{{ dram_gb }}", "file-prefix": "toy_offload_"}}
    engine = {"settings": {"kv-offload-native": setting}}
    before = "df -m /dev/shm; touch /dev/shm/toy_offload_1; exit 3"
    box.prepare(before, {"toy": agentic_config(entry=offload)}, engine=engine, files=replay_files(box.root))
    box.run("--no-evals", expect=1)
    assert int(box.log.splitlines()[1].split()[1]) * 2**20 > 65e9  # one GPU's share of half of 1,000,000 MiB
    assert not Path("/dev/shm/toy_offload_1").exists()


@pytest.mark.parametrize(
    ("fleet", "image", "message"),
    [
        ({}, "127.0.0.1:9/example/typo:1", "example/typo:1 is missing: docker pull exited"),
        ({"docker": {"pull": False}}, "example/typo:1", "is not on this host"),
        ({"min-free-gb": 10**9}, IMAGE, "GB free"),
        ({"mounts": ["/no/such/models"]}, IMAGE, "/no/such/models does not exist"),
        ({}, "--privileged", "is not the name of an image"),
    ],
)
def test_what_is_known_to_fail_is_refused_before_the_boot(box, fleet, image, message):
    assert message in box.prepare("echo started", {"toy": toy_config([1], image=image)}, fleet).run(expect=1).stderr
    assert [reason["code"] for reason in results_of(box.root / "out")[0]["reasons"]] == ["launch_refused"]
    assert not box.log


def test_a_writable_mount_inside_the_checkout_is_refused(box, tmp_path):
    box.root = tmp_path / "repo"
    assert "root's files" in box.prepare(fleet={"mounts": [f"{box.root}/configs"]}).run(expect=1).stderr


def test_a_flag_that_the_image_s_release_lacks_is_refused_before_the_pull(box):
    configs = {"toy": toy_config([1], framework="vllm", image="127.0.0.1:9/vllm/vllm-openai:v0.27.1")}
    said = box.prepare(configs=configs, recipes=[{"flags": {"--max-num-seq-len": 1}}]).run(expect=1).stderr
    assert "vllm 0.27.1 has no flag --max-num-seq-len" in said and "pulling" not in said
    assert results_of(box.root / "out")[0]["reasons"][0]["cause"] == "unknown_flag"


def test_an_image_without_the_engine_says_so(box):
    box.prepare(configs={"toy": toy_config([1])}, engine={"command": ["vllm"]}).run(expect=1)
    assert results_of(box.root / "out")[0]["reasons"][0]["cause"] == "program_missing"


def test_flags_are_asked_inside_the_image(box, tmp_path):
    answer = json.dumps({"flags": ["--from-the-image"], "abbreviations": False})
    shell = write_files(tmp_path, {"bash": f"#!/bin/sh\necho 'infersweep-flags {answer}'"}) / "bash"
    shell.chmod(0o755)
    box.prepare(fleet={"mounts": [f"{shell}:/bin/bash:ro"]})
    infersweep("flags", "vllm", "--image", IMAGE, "--release", "9.9", "--fleet", "box", cwd=box.root, env=box.env)
    assert "--from-the-image" in (box.root / "engines/flags/vllm.yaml").read_text()


@pytest.mark.parametrize("before", [NEVER_READY, f"trap '' TERM; {NEVER_READY}"], ids=["willing", "stubborn"])
def test_cancelling_removes_the_container(box, docker, before):
    with box.prepare(before).start() as run:
        run.send_signal(signal.SIGINT)
    assert (run.returncode, docker.containers()) == (130, [NEIGHBOUR])


@pytest.mark.parametrize("kill", [subprocess.Popen.kill, kill_with_supervisors], ids=["alone", "with its supervisors"])
def test_the_container_ends_when_the_harness_is_killed(box, docker, kill):
    with box.prepare(NEVER_READY).start() as run:
        kill(run)
    eventually(lambda: docker.containers() == [NEIGHBOUR], 60)


def test_a_neighbour_that_takes_the_port_during_the_boot_is_not_measured(box, docker):
    with box.prepare(f"echo $2; {NEVER_READY}", {"toy": toy_config([1])}).start() as run:
        docker(
            "run", "-d", "--name=thief", "--network=host", "--entrypoint", SERVER, IMAGE, "--port", box.log.split()[0]
        )
    docker("rm", "--force", "thief")
    assert (run.returncode, results_of(box.root / "out")[0]["reasons"][0]["cause"]) == (1, "port_in_use")


def test_when_all_its_guards_are_killed_too_the_next_run_removes_only_that_container(box, docker):
    with box.prepare(f"trap '' TERM; {NEVER_READY}").start() as run:
        infersweep("ci", "clean-up", env=box.env)
        assert len(docker.containers()) == 2
        kill_with_supervisors(run, watchdogs=True)
    assert len(docker.containers()) == 2
    assert "removed a leftover of a killed run: 1 container" in box.prepare().run("--resume").stderr


def test_a_cancelled_script_s_container_is_removed_although_its_shell_ignores_signals(box, docker):
    script = f"docker run --rm --network=none --volume \"$PWD:/w\" --entrypoint sh {IMAGE} -c '{NEVER_READY}'"
    box.prepare(files={"runners/launch_box.sh": script})
    (box.root / "runners/box.yaml").unlink()
    with box.start() as run:
        docker("create", "--name=editor", f"--volume={box.root}:/w", IMAGE)
        run.send_signal(signal.SIGINT)
    assert sorted(docker.containers()) == ["editor", NEIGHBOUR]
    docker("rm", "editor")


def test_a_recipes_files_setup_and_sidecar_reach_the_container_and_end_with_it(box):
    sidecar = {"command": [SERVER, "--port", "{{ port }}"]}
    files = {"chat.jinja": {"from": "templates/chat.jinja"}, "store.json": {"data": {"port": "{{ port_of('store') }}"}}}
    setup = ["cat {{ dir }}/chat.jinja {{ dir }}/store.json", "echo {{ model }} >/patched; export SEEN=$(cat /patched)"]
    recipe = {"files": files, "setup": setup, "sidecars": {"store": sidecar, "quiet": {"command": ["sleep", "999"]}}}
    configs = {"toy": toy_config((1,), model="a/b;touch$IFS/ran")}
    before = 'echo "saw $SEEN"; [ ! -e /ran ] || exit 1'
    box.prepare(before, configs, recipes=[recipe], files={"templates/chat.jinja": "{{ messages }} {% raw"}).run()
    assert "{{ messages }} {% raw" in box.log and "saw a/b;touch$IFS/ran" in box.log
    assert re.search(r'"port": "\d+"', box.log) and "/patched" in rows_of(box.root / "out")[0]["infersweep"]["command"]
    assert len(box.docker("ps", "--all", "--quiet").split()) == 1  # the neighbour


def test_what_a_container_compiles_is_there_for_the_next_boot_of_its_image(box, tmp_path):
    before = (
        "cat $TRITON_CACHE_DIR/kernel; busybox mkdir -p $TRITON_CACHE_DIR; echo compiled > $TRITON_CACHE_DIR/kernel"
    )
    fleet = {"hf-cache": str(tmp_path / "hub")}
    box.prepare(before, {"toy": toy_config((1,), image=IMAGE)}, fleet).run("--no-evals")
    assert "compiled\n" not in box.log
    box.prepare(before, {"toy": toy_config((1,), image=IMAGE)}, fleet, recipes=[{"flags": {"--tpot-ms": 2}}]).run(
        "--no-evals", "--resume"
    )
    assert "compiled\n" in box.log and len(list(tmp_path.glob("hub/.compiled/*/triton/kernel"))) == 1


def test_a_containers_trace_is_kept(box):
    trace = json.dumps([{"cat": "kernel", "name": "gemm", "ts": 0, "dur": 5}])
    before = (
        f"""(while sleep 0.2; do [ -e "$TRACES/a.trace.json" ] || echo '{trace}' > "$TRACES/a.trace.json"; done) &"""
    )
    engine = {"tuning": {"torch-profile": {"env": {"TRACES": "{{ trace_dir }}"}}}}
    done = box.prepare(before, {"toy": toy_config((1,), image=IMAGE)}, engine=engine).run("--no-evals", "--profile")
    assert "100.0%  gemm" in done.stderr and list(box.root.glob("out/jobs/*/profile_*/server-a.trace.json"))


def test_sweep_runs_an_image_with_no_fleet_file(box):
    box.prepare()
    subject = f"--model example/Toy --image {IMAGE} --framework paced"
    flags = f"sweep {subject} --prompt-format ids --isl 32 --osl 16 --conc 2 --out out"
    infersweep(*flags.split(), command=box.docker.infersweep, cwd=box.root, env=box.env)
    (row,) = rows_of(box.root / "out")
    assert (row["image"], row["infersweep"]["environment"]["fleet"]) == (IMAGE, "docker")
