import pytest

from infersweep import launch
from infersweep.core.errors import UsageError
from infersweep.core.leases import take_lease
from infersweep.core.repository import Repository
from infersweep.core.schema import load_schema
from infersweep.launch.fleets import find_fleet, fleet_faults, launcher_for
from infersweep.launch.leftovers import remove_leftovers
from infersweep.workspace.doctor import examine
from tests.support import ROOT, write_files
from tests.support.launches import job_of

SLURM = "kind: slurm\nslurm: {gpus-per-node: 8}\n"


@pytest.mark.parametrize(
    ("fleet", "runner", "chosen"),
    [
        (None, "h200-cw_03_b", "SlurmLauncher"),
        ("box", "h200-cw_03", "DockerLauncher"),
        (None, "old_1", "ExternalLauncher"),
        (None, "GitHub Actions 7", "ProcessLauncher"),
        (None, None, "ProcessLauncher"),
        ("local", "box_0", "ProcessLauncher"),
    ],
)
def test_the_flag_wins_over_the_runners_name(tmp_path, fleet, runner, chosen):
    files = {"runners/h200-cw.yaml": SLURM, "runners/box.yml": "kind: docker", "runners/launch_old.sh": ""}
    assert type(launcher_for(job_of(), Repository(write_files(tmp_path, files)), fleet, runner)).__name__ == chosen


def test_a_misspelt_fleet_gets_a_suggestion():
    with pytest.raises(UsageError, match='did you mean "h200-slurm"'):
        find_fleet(Repository(ROOT), "h200-slrum", None)


def test_the_example_fleets_are_sound():
    assert len(Repository(ROOT).fleet_files) >= 7
    assert fleet_faults(Repository(ROOT)) == []


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("kind: dokcer", 1, 'did you mean "docker"'),
        ("kind: slurm\nslurm:\n  gpus-per-node: 8\n  partiton: a", 4, 'did you mean "partition"'),
        ("kind: slurm", 1, "gpus-per-node"),
        ("kind: docker\nslurm: {gpus-per-node: 8}", 2, "no effect on a docker fleet"),
        ("kind: process\nmounts: [/models]", 2, "needs containers"),
        ("kind: docker\nmounts: [models]", 2, "SOURCE:TARGET"),
        ("kind: docker\nenv:\n  HF_TOKEN: hf_abcdef123", 3, "pass-env"),
        (SLURM + "enroot: {images: /i}\nsrt-slurm: {checkout: /s, POWER_SRT_SLURM_PIN: main}", 4, "40-digit"),
    ],
)
def test_a_fault_names_its_line(tmp_path, text, line, message):
    (fault,) = fleet_faults(Repository(write_files(tmp_path, {"runners/site.yaml": text})))
    assert fault.line == line
    assert message in fault.message
    assert "hf_abcdef123" not in fault.message


def test_a_name_that_no_runner_could_select_is_a_fault(tmp_path):
    (fault,) = fleet_faults(Repository(write_files(tmp_path, {"runners/my_site.yaml": "kind: process"})))
    assert "my-site" in fault.message


def test_numbers_in_env_become_text(tmp_path):
    repository = Repository(write_files(tmp_path, {"runners/a.yaml": "kind: process\nenv: {NCCL_MNNVL_ENABLE: 1}"}))
    assert find_fleet(repository, "a", None).server_env == {"NCCL_MNNVL_ENABLE": "1"}


NEW_KIND = """
from dataclasses import dataclass

from infersweep.launch.fleet import Fleet, Prerequisite

@dataclass(frozen=True)
class PodSettings:
    name_space: str

@dataclass(frozen=True)
class FLEET(Fleet):
    pods: PodSettings | None = None
    prerequisites = (Prerequisite("pods", ("echo", "v1")),)
    removers = {"pod": lambda name: f"the pod {name}"}

    def launcher(self, job, repository):
        return self.pods.name_space
"""


def test_a_new_kind_of_fleet_is_one_module_and_its_schema(tmp_path, monkeypatch):
    files = {"pods.py": NEW_KIND, "runners/k.yaml": "kind: pods\npods: {name-space: lab}"}
    repository, keys = Repository(write_files(tmp_path, files)), load_schema("fleet")["properties"]
    monkeypatch.setattr("infersweep.launch.__path__", [*launch.__path__, str(tmp_path)])
    monkeypatch.setitem(keys, "kind", {"enum": [*keys["kind"]["enum"], "pods"]})
    monkeypatch.setitem(keys, "pods", {"type": "object"})
    assert launcher_for(job_of(), repository, "k", None) == "lab"
    assert ("pods", True, "v1") in [(each.name, each.ok, each.detail) for each in examine(repository, "k")]
    take_lease("pod", "a").abandon()
    assert remove_leftovers() == ["the pod a"]
    write_files(tmp_path, {"runners/k.yaml": "kind: docker\npods: {}"})
    assert 'set "kind: pods"' in fleet_faults(repository)[0].message


def test_the_jobs_of_a_run_share_their_fleet_until_its_file_changes(tmp_path):
    repository = Repository(write_files(tmp_path, {"runners/a.yaml": SLURM}))
    assert find_fleet(repository, "a", None).last_probe is find_fleet(repository, "a", None).last_probe
    write_files(tmp_path, {"runners/a.yaml": SLURM.replace("8", "4")})
    assert find_fleet(repository, "a", None).slurm.gpus_per_node == 4
