"""Asking an engine's own parser which flags it accepts, and recording the answer."""

import json
import re
from pathlib import Path

from infersweep.core.errors import InfersweepError, UsageError
from infersweep.core.files import read_text
from infersweep.core.job import Job, PlannedPoint
from infersweep.core.launch import Launch, Server
from infersweep.core.load import LoadSettings
from infersweep.core.point import Deployment, Parallelism, Point
from infersweep.core.repository import Repository
from infersweep.core.workloads import FixedLength
from infersweep.engines import parser_probe
from infersweep.engines.catalog import Catalog
from infersweep.engines.releases import AcceptedFlags, add_to_flag_list
from infersweep.launch.base import Launcher
from infersweep.launch.docker import DockerFleet, DockerLauncher
from infersweep.launch.fleets import find_fleet
from infersweep.launch.process import ProcessLauncher

_ANSWER = re.compile(rf"^{parser_probe.MARK}(.*)", re.MULTILINE)


def _launcher(repository: Repository, image: str | None, fleet_name: str | None) -> Launcher:
    if not image:
        return ProcessLauncher(find_fleet(repository, fleet_name, None))
    fleet = find_fleet(repository, fleet_name, None) if fleet_name else DockerFleet("docker")
    if not isinstance(fleet, DockerFleet):
        raise UsageError(f"fleet {fleet.name} is no Docker fleet; leave out --image, and run this inside the image")
    return DockerLauncher(fleet)


def _job(framework: str, image: str) -> Job:
    """Make a job with one GPU and no model, since a launcher runs a command where a job's engine would run."""
    what = Deployment(image, "none", "none", "none", framework, Parallelism())
    point = Point(what, FixedLength(1, 1), 1, "local", 1, "none")
    launch = Launch(framework, image, what.model, (Server("server", (), gpus=1),))
    return Job("flags", launch, (PlannedPoint(point, LoadSettings(), ""),))


def record_flags(
    repository: Repository, framework: str, image: str | None, release: str | None, fleet: str | None, folder: Path
) -> tuple[str, AcceptedFlags, Path]:
    """Ask an engine for its flags, and return the release, the flags, and the file that now lists them."""
    releases = Catalog.load(repository).engine(framework).releases
    if not (releases.parser and releases.flag_list):
        raise InfersweepError(f"engines/{framework}.yaml must give `releases.parser` and `releases.flag-list` first")
    if not (release := (release or "").removeprefix("v") or (image and releases.release_of(image))):
        seen = f"the name {image} tells no release of {framework}" if image else "an installed engine needs --release"
        raise UsageError(f"{seen}; give its number, such as --release 0.27.1")
    argv = ["python3", "-c", read_text(Path(parser_probe.__file__)), *releases.parser]
    if image:  # some images set their library path only for a shell
        argv = ["bash", "-c", 'exec "$@"', "bash", *argv]
    output = _launcher(repository, image, fleet).output_of(_job(framework, image or "none"), argv)
    if not (found := _ANSWER.search(output)):
        raise InfersweepError(f"`{' '.join(releases.parser)}` ended before it parsed any flags: {output[-2000:]}")
    answer = json.loads(found[1])
    accepted = AcceptedFlags(frozenset(answer["flags"]), answer["abbreviations"])
    path = folder / f"{releases.flag_list}.yaml"
    add_to_flag_list(path, release, accepted)
    return release, accepted, path
