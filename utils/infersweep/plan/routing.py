"""Which fleets may take a point, and by which file: a site's script, or a YAML file."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from infersweep.core.point import fleet_of, hardware_of
from infersweep.core.repository import Repository
from infersweep.core.schema import read_checked

_THIS_HOST = ""


@dataclass(frozen=True)
class Route:
    files: tuple[Path, ...]  # of every fleet that the point's label or --fleet can reach
    scripts: tuple[Path, ...]  # that may take it in this run
    launched: bool  # infersweep itself may launch it

    @property
    def script_names(self) -> tuple[str, ...]:
        return tuple(f"runners/{path.name}" for path in self.scripts)


class Routes:
    def __init__(
        self, repository: Repository, fleet: str | None = None, runners_file: Path | None = None, endpoint: bool = False
    ) -> None:
        """`fleet` is the one that the user chose, which then takes every job. With an `endpoint`, none does."""
        runners_file = runners_file or repository.runners_file
        self._repository, self._chosen, self._endpoint = repository, fleet, endpoint
        self._labels = read_checked(runners_file, "runners").data["labels"] if runners_file.exists() else {}
        self.of = cache(self._route)

    def _fleets_of(self, runner: str) -> set[str]:
        """A label that runners.yaml does not list could be any fleet, or this host. A script is for its own GPUs."""
        if runner in self._labels:
            return {fleet_of(node) for node in self._labels[runner]}
        if any(runner in nodes for nodes in self._labels.values()):
            return {fleet_of(runner)}
        files, scripts = self._repository.fleet_files, self._repository.fleet_scripts
        own = {name for name in scripts if hardware_of(name) == hardware_of(runner)}
        return own | (files.keys() - scripts.keys()) if own else {*files, _THIS_HOST}

    def _route(self, runner: str, claimed: bool) -> Route:
        reachable = self._fleets_of(runner)
        takers = {_THIS_HOST} if self._endpoint else {self._chosen} if self._chosen else reachable
        files = {name: self._repository.fleet_file(name, claimed) for name in sorted(reachable | takers)}
        scripts = tuple(path for name, path in files.items() if name in takers and path and path.suffix == ".sh")
        return Route(tuple(filter(None, files.values())), scripts, launched=len(scripts) < max(len(takers), 1))
