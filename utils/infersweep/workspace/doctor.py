"""What this host can run, found without starting an engine or changing anything."""

import importlib.util
import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from infersweep.core import children
from infersweep.core.errors import InfersweepError
from infersweep.core.messages import count
from infersweep.core.repository import Repository
from infersweep.engines.engine import Engine
from infersweep.engines.installed import what_is_missing
from infersweep.engines.reading import read_engines_and_recipes
from infersweep.gpu.devices import Device, Gpus, NoDriverError, require_gpus
from infersweep.gpu.idle import occupant
from infersweep.launch.fleet import Fleet, Prerequisite
from infersweep.launch.fleets import find_fleet, fleet_class, fleet_faults, fleet_kinds, read_fleet
from infersweep.launch.inputs import engine_version
from infersweep.workloads.measurer import all_measurers

_PROBE_TIMEOUT_S = 15
_ENGINES = "Engines outside containers"


@dataclass(frozen=True)
class HostCheck:
    section: str
    name: str
    ok: bool
    detail: str
    needed: bool = False  # a run would fail without it; the rest is only what this host does not offer


def examine(repository: Repository, fleet: str | None) -> list[HostCheck]:
    """Run every check. Only the launcher of the fleet that `run` would use is tried; others are just looked for."""
    gpus, checks = _find_gpus()
    engines, _, catalog_faults = read_engines_and_recipes(repository)
    faults = fleet_faults(repository)
    chosen = None if faults else find_fleet(repository, fleet, os.environ.get("RUNNER_NAME"))
    tried = chosen.own_prerequisites() if chosen else ()
    prerequisites = (each for kind in fleet_kinds() for each in fleet_class(kind).prerequisites)
    launchers = {each: _launcher_check(each, each in tried) for each in prerequisites}
    checks += launchers.values()
    if chosen:
        fleets = {name: read_fleet(name, path) for name, path in repository.fleet_files.items()} | {chosen.name: chosen}
        checks += [_fleet_check(each, each is chosen, launchers, gpus) for _, each in sorted(fleets.items())]
    checks += [_engine_check(engine) for _, engine in sorted(engines.items())]
    checks += [_package_check(*needed) for measurer in all_measurers() for needed in measurer.needs.items()]
    return checks + [HostCheck("Files", "fault", False, str(fault), needed=True) for fault in faults + catalog_faults]


def _find_gpus() -> tuple[Gpus | None, list[HostCheck]]:
    try:
        gpus = require_gpus()
    except NoDriverError as error:
        return None, [HostCheck("GPUs", "driver", False, f"{error}; runs here measure no power")]
    return gpus, list(_gpu_checks(gpus))


def _gpu_checks(gpus: Gpus) -> Iterator[HostCheck]:
    visible = f"{len(gpus.devices)} of {count(len(gpus.installed), 'GPU')} visible"
    yield HostCheck(
        "GPUs", "driver", bool(gpus.devices), f"{gpus.vendor.upper()} {gpus.driver or 'of unknown version'}, {visible}"
    )
    for device in gpus.devices:
        busy = occupant(device)
        memory = f"{device.memory_mib:,} MiB" if device.memory_mib else "memory unknown"
        facts = [device.name, memory, _power_of(device), f"busy: {busy}" if busy else "idle"]
        yield HostCheck("GPUs", f"GPU {device.index}", not busy, ", ".join(facts))


def _power_of(device: Device) -> str:
    if (power := device.power()) is None:
        return "no power sensor"
    return f"{power.watts:.0f} W, {'no energy counter' if device.energy_j() is None else 'energy counter'}"


def _launcher_check(prerequisite: Prerequisite, tried: bool) -> HostCheck:
    name, argv = prerequisite.name, prerequisite.probe
    if missing := [program for program in (argv[0], *prerequisite.programs) if not shutil.which(program)]:
        return HostCheck("Launchers", name, False, f"{missing[0]} is not on PATH")
    if not tried:
        return HostCheck(
            "Launchers", name, True, f"{shutil.which(argv[0])} (not tried; --fleet tries a fleet's launcher)"
        )
    try:
        return HostCheck(
            "Launchers", name, True, children.run(argv, timeout_s=_PROBE_TIMEOUT_S).stdout.partition("\n")[0]
        )
    except InfersweepError as error:
        return HostCheck("Launchers", name, False, " ".join(str(error).split())[:200])


def _fleet_check(
    fleet: Fleet, chosen: bool, launchers: Mapping[Prerequisite, HostCheck], gpus: Gpus | None
) -> HostCheck:
    failed = (launchers[each] for each in fleet.own_prerequisites() if not launchers[each].ok)
    lacks = [f"{check.name} ({check.detail})" if chosen else check.name for check in failed]
    lacks += fleet.missing_here(gpus, thorough=chosen)
    kind = f"{fleet.kind}, which `run` uses" if chosen else fleet.kind
    return HostCheck("Fleets", fleet.name, not lacks, f"{kind}; needs {', '.join(lacks)}" if lacks else kind, chosen)


def _engine_check(engine: Engine) -> HostCheck:
    if missing := what_is_missing(engine):
        return HostCheck(_ENGINES, engine.name, False, missing)
    version = engine_version(engine.version_command, {}) if engine.version_command else shutil.which(engine.command[0])
    return HostCheck(_ENGINES, engine.name, bool(version), version or "its version command fails")


def _package_check(package: str, advice: str) -> HostCheck:
    found = importlib.util.find_spec(package.replace("-", "_")) is not None
    return HostCheck("Evals", package, found, "installed" if found else advice)
