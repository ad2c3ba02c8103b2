"""Master configs and runners.yaml, read and validated."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infersweep.core.errors import Fault, InfersweepError, InputError, refuse
from infersweep.core.repository import Repository
from infersweep.core.schema import schema_faults
from infersweep.core.yamlfile import Document, Location, read_yaml
from infersweep.plan.config_rules import broken_rules
from infersweep.plan.selection import SCENARIO_TYPES


@dataclass(frozen=True)
class Config:
    """One key of a master file."""

    key: str
    document: Document

    @property
    def fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = self.document.data[self.key]
        return fields

    def entries(self) -> Iterator["Entry"]:
        """In the order of their rows: fixed-sequence blocks first."""
        for scenario_type in SCENARIO_TYPES:
            for block_index, block in enumerate(self.fields["scenarios"].get(scenario_type, ())):
                for index, fields in enumerate(block["search-space"]):
                    location = (self.key, "scenarios", scenario_type, block_index, "search-space", index)
                    yield Entry(self, scenario_type, block, fields, location)


@dataclass(frozen=True)
class Entry:
    """One element of a search space."""

    config: Config
    scenario_type: str
    block: dict[str, Any]
    fields: dict[str, Any]
    location: Location

    @property
    def multinode(self) -> bool:
        return "prefill" in self.fields

    def fault(self, message: str) -> Fault:
        return self.config.document.fault(self.location, message)


@dataclass(frozen=True)
class Masters:
    """Every config in master order, and the runners that they name."""

    configs: dict[str, Config]
    runners: Document

    @property
    def labels(self) -> dict[str, list[str]]:
        labels: dict[str, list[str]] = self.runners.data["labels"]
        return labels


def _master_faults(document: Document) -> list[Fault]:
    faults = schema_faults(document, "master")
    if isinstance(document.data, dict):
        for key, fields in document.data.items():
            faults += [document.fault((key, *where), message) for where, message in broken_rules(key, fields)]
    return faults


def _merged(documents: Sequence[Document], faults: list[Fault]) -> dict[str, Config]:
    configs: dict[str, Config] = {}
    for document in documents:
        for key in document.data if isinstance(document.data, dict) else ():
            first = configs.setdefault(key, Config(key, document)).document
            if first is not document and first.path == document.path:
                faults.append(Fault(document.path, None, "is given twice; name each file once"))
            elif first is not document:
                message = f'config "{key}" is already at {first.path}:{first.line([key])}; rename one of them'
                faults.append(document.fault([key], message))
    return configs


def inspect_masters(files: Sequence[Path], runners_file: Path) -> tuple[Masters, list[Fault]]:
    """What could be read, and every fault of every file. Only the keys can be trusted if there is a fault."""
    faults: list[Fault] = []

    def attempt(path: Path) -> Document | None:
        try:
            return read_yaml(path, defer_faults=True)
        except InputError as error:
            faults.extend(error.faults)
            return None

    documents = [document for path in files if (document := attempt(path))]
    faults += [fault for document in documents for fault in _master_faults(document)]
    if runners := attempt(runners_file):
        faults += schema_faults(runners, "runners")
    return Masters(_merged(documents, faults), runners or Document(runners_file, {"labels": {}})), faults


def load_masters(files: Sequence[Path], runners_file: Path) -> Masters:
    masters, faults = inspect_masters(files, runners_file)
    refuse(faults)
    return masters


def require_master_files(repository: Repository) -> list[Path]:
    if not repository.master_files:
        advice = "run this in a sweep repository, or make one with `infersweep init`"
        raise InfersweepError(f"{repository.root.absolute()} has no configs/*-master.yaml; {advice}")
    return repository.master_files


def masters_in(repository: Repository) -> Masters:
    return load_masters(repository.master_files, repository.runners_file)
