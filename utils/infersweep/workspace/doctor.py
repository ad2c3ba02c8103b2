"""What this host can run, found without starting an engine or changing anything."""

import importlib.util
import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

from infersweep.core import children
from infersweep.core.errors import InfersweepError
from infersweep.core.messages import count
from infersweep.core.repository import Repository
from infersweep.engines.engine import Engine
from infersweep.engines.reading import read_engines_and_recipes
from infersweep.gpu.devices import Device, Gpus, NoDriverError, require_gpus
from infersweep.gpu.idle import occupant
from infersweep.launch.fleet import Fleet, read_fleet
from infersweep.launch.fleets import find_fleet, fleet_faults
from infersweep.launch.identity import engine_version
from infersweep.launch.scheduler import SLURM_PROGRAMS
from infersweep.launch.srt_slurm import pinned_srtctl

# For each launcher, a harmless command that only answers where the launcher works.
_PROBES = {
    "docker": ("docker", "version", "--format", "{{.Server.Version}}"),
    "slurm": ("sinfo", "--noheader", "--format", "%v"),
    "enroot": ("enroot", "version"),
    "script": ("bash", "-c", "echo bash $BASH_VERSION"),
}
_ALSO_NEEDED = {"slurm": SLURM_PROGRAMS}
_PROBE_TIMEOUT_S = 15
_ENGINES = "Engines outside containers"


@dataclass(frozen=True)
class Check:
    section: str
    name: str
    ok: bool
    detail: str
    needed: bool = False  # a run would fail without it; the rest is only what this host does not offer


def examine(repository: Repository, fleet: str | None) -> list[Check]:
    """Every check. Only the launcher of the fleet that `run` would use is tried; others are just looked for."""
    gpus, checks = _find_gpus()
    engines, _, catalog_faults = read_engines_and_recipes(repository)
    faults = fleet_faults(repository)
    chosen = None if faults else find_fleet(repository, fleet, os.environ.get("RUNNER_NAME"))
    launchers = {name: _launcher_check(name, tried=bool(chosen and name in _launchers_of(chosen))) for name in _PROBES}
    checks += launchers.values()
    if chosen:
        fleets = {name: read_fleet(name, path) for name, path in repository.fleet_files.items()} | {chosen.name: chosen}
        checks += [_fleet_check(each, each is chosen, launchers, gpus) for _, each in sorted(fleets.items())]
    checks += [_engine_check(engine) for _, engine in sorted(engines.items())]
    checks.append(_evals_check())
    return checks + [Check("Files", "fault", False, str(fault), needed=True) for fault in faults + catalog_faults]


def _find_gpus() -> tuple[Gpus | None, list[Check]]:
    try:
        gpus = require_gpus()
    except NoDriverError as error:
        return None, [Check("GPUs", "driver", False, f"{error}; runs here measure no power")]
    return gpus, list(_gpu_checks(gpus))


def _gpu_checks(gpus: Gpus) -> Iterator[Check]:
    visible = f"{len(gpus.devices)} of {count(len(gpus.installed), 'GPU')} visible"
    yield Check(
        "GPUs", "driver", bool(gpus.devices), f"{gpus.vendor.upper()} {gpus.driver or 'of unknown version'}, {visible}"
    )
    for device in gpus.devices:
        busy = occupant(device)
        memory = f"{device.memory_mib:,} MiB" if device.memory_mib else "memory unknown"
        facts = [device.name, memory, _power_of(device), f"busy: {busy}" if busy else "idle"]
        yield Check("GPUs", f"GPU {device.index}", not busy, ", ".join(facts))


def _power_of(device: Device) -> str:
    if (power := device.power()) is None:
        return "no power sensor"
    return f"{power.watts:.0f} W, {'no energy counter' if device.energy_j() is None else 'energy counter'}"


def _launcher_check(name: str, tried: bool) -> Check:
    argv = _PROBES[name]
    if missing := [program for program in (argv[0], *_ALSO_NEEDED.get(name, ())) if not shutil.which(program)]:
        return Check("Launchers", name, False, f"{missing[0]} is not on PATH")
    if not tried:
        return Check("Launchers", name, True, f"{shutil.which(argv[0])} (not tried; --fleet tries a fleet's launcher)")
    try:
        return Check("Launchers", name, True, children.run(argv, timeout_s=_PROBE_TIMEOUT_S).stdout.partition("\n")[0])
    except InfersweepError as error:
        return Check("Launchers", name, False, " ".join(str(error).split())[:200])


def _launchers_of(fleet: Fleet) -> list[str]:
    imports_here = fleet.enroot and fleet.enroot.import_on == "here"
    return [name for name in _PROBES if name == fleet.kind or (name == "enroot" and imports_here)]


def _fleet_check(fleet: Fleet, chosen: bool, launchers: Mapping[str, Check], gpus: Gpus | None) -> Check:
    """A Slurm fleet's GPUs are on other nodes, so only a boot can check those."""
    failed = (launchers[name] for name in _launchers_of(fleet) if not launchers[name].ok)
    lacks = [f"{check.name} ({check.detail})" if chosen else check.name for check in failed]
    wants_gpus_here = fleet.kind in ("process", "docker") and fleet.vendor in ("nvidia", "amd")
    if wants_gpus_here and not (gpus and gpus.vendor == fleet.vendor and gpus.devices):
        lacks.append(f"an {str(fleet.vendor).upper()} GPU")
    if chosen and fleet.srt_slurm:
        try:
            pinned_srtctl(fleet)
        except InfersweepError as error:
            lacks.append(f"srt-slurm ({error})")
    kind = f"{fleet.kind}, which `run` uses" if chosen else fleet.kind
    return Check("Fleets", fleet.name, not lacks, f"{kind}; needs {', '.join(lacks)}" if lacks else kind, chosen)


@cache
def _has_package(python: str, package: str) -> bool:
    """Asked of the engine's own interpreter, which need not be ours."""
    finds = "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))"
    try:
        return bool(children.run([python, "-c", finds, package]))
    except InfersweepError:
        return False


def _engine_check(engine: Engine) -> Check:
    """Whether it can run as a plain process. In a container fleet the image brings it."""
    command = engine.command
    if not (program := shutil.which(command[0])):
        return Check(_ENGINES, engine.name, False, f"{command[0]} is not on PATH")
    if "-m" in command[1:-1]:
        python, package = command[command.index("-m") - 1], command[command.index("-m") + 1].partition(".")[0]
        if "python" in python and not _has_package(python, package):
            return Check(_ENGINES, engine.name, False, f"{python} has no package {package}")
    version = engine_version(engine.version_command, {}) if engine.version_command else program
    return Check(_ENGINES, engine.name, bool(version), version or "its version command fails")


def _evals_check() -> Check:
    found = importlib.util.find_spec("lm_eval") is not None
    return Check("Evals", "lm-eval", found, "installed" if found else "install infersweep[evals] to measure accuracy")
