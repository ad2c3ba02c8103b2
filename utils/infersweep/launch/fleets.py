"""Choosing a job's fleet and its launcher."""

from collections.abc import Iterable

from infersweep.core.errors import Fault, InfersweepError, InputError, UsageError, suggestion
from infersweep.core.job import Job
from infersweep.core.point import Kind, Point, fleet_of, hardware_of
from infersweep.core.repository import Repository
from infersweep.core.schema import read_checked
from infersweep.launch.base import Delegate, Launcher
from infersweep.launch.docker import DockerLauncher
from infersweep.launch.fleet import Fleet, read_fleet
from infersweep.launch.process import ProcessLauncher
from infersweep.launch.slurm import SlurmLauncher
from infersweep.launch.srt_recipe import recipe_for
from infersweep.launch.srt_slurm import SrtSlurmLauncher

_THIS_HOST = Fleet("local")


def _fleet_of_runner(repository: Repository, runner_name: str | None) -> str | None:
    return name if (name := fleet_of(runner_name or "")) in repository.fleet_files else None


def find_fleet(repository: Repository, fleet: str | None, runner_name: str | None) -> Fleet:
    """The fleet that is named, else the one that the runner's name begins with, else `local`."""
    files = repository.fleet_files
    name = fleet or _fleet_of_runner(repository, runner_name) or _THIS_HOST.name
    if name in files:
        return read_fleet(name, files[name].absolute())
    if fleet and fleet != _THIS_HOST.name:
        known = {*files, _THIS_HOST.name}
        raise UsageError(f'no fleet "{fleet}" in {repository.root / "runners"}; {suggestion(fleet, known)}')
    return _THIS_HOST


def require_chosen_fleet(job: Job, repository: Repository, runner_name: str | None) -> None:
    """Without --fleet, this host is no stand-in for the fleets to which the job's label belongs."""
    if _fleet_of_runner(repository, runner_name) or not repository.runners_file.exists():
        return
    label, labels = job.first.runner, read_checked(repository.runners_file, "runners").data["labels"]
    fleets = sorted({fleet_of(node) for node in labels.get(label, [label])})
    if fleets and _THIS_HOST.name not in fleets and set(fleets) <= set(repository.fleet_files):
        seen = f'RUNNER_NAME "{runner_name}" begins with no fleet\'s name' if runner_name else "no fleet was chosen"
        raise InfersweepError(
            f'the runner "{label}" belongs to the fleet {" or ".join(fleets)}, and {seen}; pass --fleet {fleets[0]}, '
            f"or --fleet {_THIS_HOST.name} for the engine that is installed on this host"
        )


def launcher_for(job: Job, repository: Repository, fleet: str | None, runner_name: str | None) -> Launcher | Delegate:
    found = find_fleet(repository, fleet, runner_name)
    if found.kind == "script":
        return Delegate(found, repository)
    if found.srt_slurm and job.first.config_file:
        return Delegate(found, repository) if job.kind is Kind.THROUGHPUT else SrtSlurmLauncher(found, repository)
    if found.kind == "slurm":
        return SlurmLauncher(found)
    return DockerLauncher(found) if found.kind == "docker" else ProcessLauncher(found)


def srt_recipe_faults(repository: Repository, points: Iterable[Point]) -> list[Fault]:
    """Where one of our srt-slurm recipes disagrees with a row that names it, on a fleet for the row's hardware."""
    fleets = (read_fleet(*each) for each in repository.fleet_files.items())
    settings = {hardware_of(fleet.name): fleet.srt_slurm for fleet in fleets if fleet.srt_slurm}
    faults: dict[Fault, None] = {}
    for point in {(point.deployment, point.workload): point for point in points}.values():
        srt = settings.get(hardware_of(point.runner))
        if srt and point.config_file and repository.srt_slurm_recipe(point.config_file):
            try:
                recipe_for(point, repository, srt)
            except InputError as error:
                faults |= dict.fromkeys(error.faults)
    return list(faults)


def fleet_faults(repository: Repository) -> list[Fault]:
    faults: list[Fault] = []
    for name, path in repository.fleet_files.items():
        if "_" in name:
            advice = f"a runner's name is cut at its first underscore, so rename the fleet {name.replace('_', '-')}"
            faults.append(Fault(path, None, f"no runner can select this fleet: {advice}"))
        try:
            read_fleet(name, path)
        except InputError as error:
            faults += error.faults
    return faults
