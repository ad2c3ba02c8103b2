"""perf-changelog.yaml as parsed entries, and what one version of it adds to another."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from infersweep.core import limits
from infersweep.core.errors import Fault, InfersweepError, InputError, UsageError, refuse
from infersweep.core.files import read_text
from infersweep.core.git import Git
from infersweep.core.repository import Repository
from infersweep.core.schema import schema_faults
from infersweep.core.yamlfile import Document, parse_yaml

CHANGELOG_FILE = Repository().changelog_file
PLACEHOLDER = "XXX"
ENTRY_DEFAULTS = {"evals-only": False, "all-evals": False, "append-only": False}
_EVAL_OPTIONS = ("evals-only", "all-evals", "eval-min-prefill-ep")
_REPO = r"[\w.-]+/[\w.-]+"
_LINK = re.compile(rf"https://github\.com/{_REPO}/pull/([0-9]+|{PLACEHOLDER})", re.ASCII)

ChangelogEntry = dict[str, Any]


@dataclass(frozen=True)
class PullRequest:
    repo: str
    number: int

    def __post_init__(self) -> None:
        if not re.fullmatch(_REPO, self.repo, re.ASCII) or self.number < 1:
            raise UsageError(f'"{self.repo}" and {self.number} are no pull request; give owner/name and its number')

    @property
    def url(self) -> str:
        return f"https://github.com/{self.repo}/pull/{self.number}"


def is_placeholder(link: str) -> bool:
    return link == PLACEHOLDER or bool(_LINK.fullmatch(link) and link.endswith(PLACEHOLDER))


def is_canonical(link: str) -> bool:
    return bool(_LINK.fullmatch(link)) and not is_placeholder(link)


def substance(entry: Any) -> Any:
    """An entry apart from its link and from white space."""
    if not isinstance(entry, dict):
        return entry
    fields = {name: value for name, value in entry.items() if name != "pr-link"}
    if isinstance(fields.get("description"), list):
        fields["description"] = [str(line).split() for line in fields["description"]]
    return fields


@dataclass(frozen=True)
class Changelog:
    """One version of the file. Its faults wait until it is known which entries are new: history is not judged."""

    content: bytes
    document: Document
    faults: list[Fault]

    @classmethod
    def parse(cls, content: bytes, path: Path | str) -> "Changelog":
        try:
            text = content.decode(json.detect_encoding(content))
        except UnicodeError as error:
            raise InputError(Fault(path, None, f"is not UTF-8 text ({error}); save it as UTF-8")) from None
        document = parse_yaml(text.replace("\r\n", "\n"), path, defer_faults=True)
        if document.data is None:
            return cls(content, document, [])
        faults = schema_faults(document, "changelog")
        if not isinstance(document.data, list):
            refuse(faults)
        return cls(content, document, faults + _option_faults(document))

    @property
    def entries(self) -> list[ChangelogEntry]:
        return self.document.data or []

    @cached_property
    def lines(self) -> list[str]:
        # Lines as the YAML parser counts them.
        return re.split(r"(?<=[\n\r\x85\u2028\u2029])", self.document.text or "")

    def start(self, index: int) -> int:
        """The index in `lines` at which an entry starts, or their count past the last entry."""
        return (self.document.line([index]) or 1) - 1 if index < len(self.entries) else len(self.lines)


def read_changelog(path: Path) -> Changelog:
    read_text(path, limits.YAML_FILE_BYTES)  # refuses a missing or oversized file in the usual words
    return Changelog.parse(path.read_bytes(), path)


def _option_faults(document: Document) -> list[Fault]:
    return [
        document.fault([index, option], f"an append-only entry runs no evals; remove {option}")
        for index, entry in enumerate(document.data)
        for option in _EVAL_OPTIONS
        if isinstance(entry, dict) and entry.get("append-only") and entry.get(option)
    ]


@dataclass(frozen=True)
class Change:
    """An allowed change: entries added, or links corrected."""

    base: Changelog
    head: Changelog
    kept: list[int]  # for each of the base's entries, its index in the head

    @cached_property
    def added(self) -> list[int]:
        return sorted(set(range(len(self.head.entries))).difference(self.kept))

    @cached_property
    def corrected(self) -> dict[int, str]:
        """The new link of each entry that has one, by its index in the base."""
        links = (link_of(self.head.entries[index]) for index in self.kept)
        return {index: link for index, link in enumerate(links) if link != link_of(self.base.entries[index])}


def _rewritten(base: Changelog, head: Changelog, lost: int, place: int) -> Fault:
    """Explain why the base's entry `lost` is not in the head from `place` on."""
    old, new = list(map(substance, base.entries)), list(map(substance, head.entries))
    was = f"the entry on line {base.start(lost) + 1} of {base.document.path}"
    if old[lost] in new:
        return head.document.fault([new.index(old[lost])], f"{was} was moved here; put it back in its order")
    removed = (
        f"{was} was removed; restore it, since history only grows. "
        "To undo a change, revert its other files and append an entry that says so"
    )
    if place >= len(new):
        return Fault(head.document.path, len(head.lines), removed)
    if new[place] in old[lost:]:
        return head.document.fault([place], removed)
    both = isinstance(old[lost], dict) and isinstance(new[place], dict)
    edited = [name for name in new[place] if new[place][name] != old[lost].get(name)] if both else []
    return head.document.fault([place, *edited[:1]], f"{was} was edited; restore it, and append a new entry instead")


def _kept(base: Changelog, head: Changelog) -> list[int]:
    """Find history in the head, in its order. A new entry may repeat an old one, so an equal link comes first."""
    old, new = list(map(substance, base.entries)), list(map(substance, head.entries))
    kept: list[int] = []
    for index, entry in enumerate(old):
        first = kept[-1] + 1 if kept else 0
        room = range(first, max(len(new) - len(old) + index, first) + 1)  # the rest must fit behind it
        if not (alike := [place for place in room if new[place : place + 1] == [entry]]):
            raise InputError(_rewritten(base, head, index, first))
        linked = (place for place in alike if link_of(head.entries[place]) == link_of(base.entries[index]))
        kept.append(next(linked, alike[0]))
    return kept


def link_of(entry: Any) -> str:
    return str(entry.get("pr-link")) if isinstance(entry, dict) else ""


def change_between(base: Changelog, head: Changelog) -> Change:
    """Refuses any other change to history, and faults in the new entries."""
    change = Change(base, head, _kept(base, head))
    spans = [range(head.start(index) + 1, head.start(index + 1) + 1) for index in change.added]
    faults = [fault for fault in head.faults if fault.line is None or any(fault.line in span for span in spans)]
    for index, link in change.corrected.items():
        if not is_canonical(link):
            message = f'an earlier pr-link became "{link}"; correct it to https://github.com/OWNER/REPO/pull/NUMBER'
            faults.append(head.document.fault([change.kept[index], "pr-link"], message))
    refuse(faults)
    return change


def at_revision(git: Git, revision: str, file: Path, name: str) -> Changelog:
    """Empty where the file does not exist yet."""
    return Changelog.parse(git.content(revision, file) or b"", f"{name}:{file}")


def default_base(git: Git) -> str:
    for ref in ("origin/main", "main", "origin/HEAD"):
        if git.find(ref):
            return ref
    git.commit("HEAD")
    raise InfersweepError("there is no branch main or origin/main to compare with; give --base-ref")


def change_since(git: Git, base_ref: str, head_ref: str | None, file: Path) -> tuple[Change, str]:
    """What a commit, or with None the work tree, changed since it left the base; and the commit where it left."""
    if head_ref is None:
        head = read_changelog(git.root / file)
    elif (content := git.content(git.commit(head_ref), file)) is not None:
        head = Changelog.parse(content, file)
    else:
        raise InputError(Fault(file, None, f"does not exist at {head_ref}; check --changelog-file, and commit it"))
    if re.fullmatch("0{40,64}", base_ref):  # GitHub's `before` of a first push: all that arrives is history
        return change_between(head, head), git.commit(head_ref or "HEAD")
    fork = git.merge_base(base_ref, *([head_ref] if head_ref else git.checked_out()))
    base = git.content(fork, file) or b""
    tip = git.content(git.commit(base_ref), file) or b""
    # A branch that was repaired by hand holds the base's newer entries without holding its commits.
    if tip.startswith(base) and head.content.startswith(tip):
        base = tip
    return change_between(Changelog.parse(base, f"{base_ref}:{file}"), head), fork
