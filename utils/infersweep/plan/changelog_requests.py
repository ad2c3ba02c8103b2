"""New changelog entries, with their patterns resolved to config keys."""

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from infersweep.core.errors import Fault, refuse, suggestion
from infersweep.core.yamlfile import Document
from infersweep.plan.changelog import Change, ChangelogEntry
from infersweep.plan.configs import Masters
from infersweep.plan.selection import SCENARIO_TYPES


@dataclass(frozen=True)
class ChangelogRequest:
    document: Document
    index: int
    keys: list[str]

    @property
    def entry(self) -> ChangelogEntry:
        entry: ChangelogEntry = self.document.data[self.index]
        return entry

    @property
    def scenario_types(self) -> list[str]:
        return [name for name in SCENARIO_TYPES if name in self.entry.get("scenario-type", SCENARIO_TYPES)]

    def fault(self, message: str) -> Fault:
        return self.document.fault([self.index], message)


def matching_keys(pattern: str, keys: Iterable[str]) -> list[str]:
    """Only `*` is special in the changelog."""
    glob = pattern.replace("[", "[[]").replace("?", "[?]")
    return [key for key in keys if fnmatchcase(key, glob)]


def no_match(pattern: str, masters: Masters) -> str:
    return f'no config matches "{pattern}"; {suggestion(pattern, masters.configs)}'


def requests_of(change: Change, masters: Masters) -> list[ChangelogRequest]:
    document = change.head.document
    requests, faults = [], []
    for index in change.added:
        keys: list[str] = []
        for position, pattern in enumerate(document.data[index]["config-keys"]):
            if not (found := matching_keys(pattern, masters.configs)):
                faults.append(document.fault([index, "config-keys", position], no_match(pattern, masters)))
            keys += found
        requests.append(ChangelogRequest(document, index, list(dict.fromkeys(keys))))
    refuse(faults)
    return requests


def selected_scenarios(requests: Iterable[ChangelogRequest]) -> dict[str, set[str]]:
    selected: dict[str, set[str]] = {}
    for request in requests:
        for key in request.keys:
            selected.setdefault(key, set()).update(request.scenario_types)
    return selected
