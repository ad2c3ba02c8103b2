"""The kinds of fleet: reading a fleet's file, and choosing a job's fleet and launcher."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from functools import cache
from importlib import import_module
from pathlib import Path

from infersweep.core.errors import Fault, InfersweepError, InputError, UsageError, refuse, suggestion
from infersweep.core.files import read_text
from infersweep.core.job import Job
from infersweep.core.limits import YAML_FILE_BYTES
from infersweep.core.point import fleet_of
from infersweep.core.repository import Repository
from infersweep.core.schema import key_of, load_schema, read_checked, schema_faults, structure
from infersweep.core.yamlfile import Document, parse_yaml
from infersweep.launch.base import ExternalLauncher, Launcher
from infersweep.launch.fleet import Fleet

THIS_HOST = "local"
THIS_HOSTS_DOCKER = "docker"
_SCRIPT = "script"  # the one kind whose file is no YAML


def fleet_kinds() -> list[str]:
    """List the kinds of fleet. The schema's `kind` is the one table of them."""
    return [*load_schema("fleet")["properties"]["kind"]["enum"], _SCRIPT]


def fleet_class(kind: str) -> type[Fleet]:
    found: type[Fleet] = import_module(f"infersweep.launch.{kind}").FLEET
    return found


def _keys_of(kind: str) -> set[str]:
    return {key_of(field) for field in fields(fleet_class(kind))}


def _foreign_sections(document: Document) -> Iterator[Fault]:
    kind = document.data["kind"]
    for key in document.data.keys() - _keys_of(kind):
        owner = next(other for other in fleet_kinds() if key in _keys_of(other))
        yield document.fault([key], f'"{key}" has no effect on a {kind} fleet; remove it, or set "kind: {owner}"')


@cache
def _parse_fleet(name: str, path: Path, text: str) -> Fleet:
    """Build a fleet once for each text of its file, so that all jobs share what it learns of its nodes."""
    document = parse_yaml(text, path, defer_faults=True)
    refuse(schema_faults(document, "fleet"))
    kind = fleet_class(document.data["kind"])
    refuse([*_foreign_sections(document), *kind.file_faults(document)])
    return structure(document.data | {"name": name, "path": path}, kind)


def read_fleet(name: str, path: Path) -> Fleet:
    if path.suffix == ".sh":
        return fleet_class(_SCRIPT)(name, _SCRIPT, path)
    return _parse_fleet(name, path, read_text(path, YAML_FILE_BYTES))


def _fleet_of_runner(repository: Repository, runner_name: str | None) -> str | None:
    return name if (name := fleet_of(runner_name or "")) in repository.fleet_files else None


def find_fleet(repository: Repository, fleet: str | None, runner_name: str | None, claimed: bool = True) -> Fleet:
    """Read the fleet that is named, else the one that the runner's name begins with, else `local`."""
    name = fleet or _fleet_of_runner(repository, runner_name) or THIS_HOST
    if path := repository.fleet_file(name, claimed):
        return read_fleet(name, path.absolute())
    if fleet == THIS_HOSTS_DOCKER:
        return fleet_class("docker")(fleet)
    if fleet and fleet != THIS_HOST:
        known = {*repository.fleet_files, THIS_HOST}
        raise UsageError(f'no fleet "{fleet}" in {repository.root / "runners"}; {suggestion(fleet, known)}')
    return fleet_class("process")(THIS_HOST)


def require_chosen_fleet(job: Job, repository: Repository, runner_name: str | None) -> None:
    """Refuse to let this host stand in, without --fleet, for the fleets to which the job's label belongs."""
    if _fleet_of_runner(repository, runner_name) or not repository.runners_file.exists():
        return
    label, labels = job.first.runner, read_checked(repository.runners_file, "runners").data["labels"]
    fleets = sorted({fleet_of(node) for node in labels.get(label, [label])})
    if fleets and THIS_HOST not in fleets and set(fleets) <= set(repository.fleet_files):
        seen = f'RUNNER_NAME "{runner_name}" begins with no fleet\'s name' if runner_name else "no fleet was chosen"
        raise InfersweepError(
            f'the runner "{label}" belongs to the fleet {" or ".join(fleets)}, and {seen}; pass --fleet {fleets[0]}, '
            f"or --fleet {THIS_HOST} for the engine that is installed on this host"
        )


def launcher_for(
    job: Job, repository: Repository, fleet: str | None, runner_name: str | None
) -> Launcher | ExternalLauncher:
    return find_fleet(repository, fleet, runner_name, job.claimed).launcher(job, repository)


def job_faults(repository: Repository, jobs: Mapping[Path, Sequence[Job]]) -> list[Fault]:
    """Ask the fleet of each file what keeps the jobs that it may take from running on it."""
    fleets = ((read_fleet(path.stem.removeprefix("launch_"), path), own) for path, own in jobs.items())
    return list(dict.fromkeys(fault for fleet, own in fleets for fault in fleet.job_faults(own, repository)))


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
