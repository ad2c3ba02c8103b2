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
    """An allowed change: entries appended, or links corrected."""

    base: Changelog
    head: Changelog
    corrected: list[int]

    @property
    def appended(self) -> range:
        return range(len(self.base.entries), len(self.head.entries))


def _rewritten_history(base: Changelog, head: Changelog) -> Fault | None:
    old, new = list(map(substance, base.entries)), list(map(substance, head.entries))
    index = next((index for index, entry in enumerate(old) if new[index : index + 1] != [entry]), None)
    if index is None:
        return None
    was = f"the entry on line {base.start(index) + 1} of {base.document.path}"
    removed = (
        f"{was} was removed; restore it, since history only grows. "
        "To undo a change, revert its other files and append an entry that says so"
    )
    if index >= len(new):
        return Fault(head.document.path, len(head.lines), removed)
    if old[index] in new[index:]:
        return head.document.fault([index], f"this entry was inserted before {was}; move it to the end of the file")
    if new[index] in old[index:]:
        return head.document.fault([index], removed)
    both = isinstance(old[index], dict) and isinstance(new[index], dict)
    edited = [name for name in new[index] if new[index][name] != old[index].get(name)] if both else []
    return head.document.fault([index, *edited[:1]], f"{was} was edited; restore it, and append a new entry instead")


def link_of(entry: Any) -> str:
    return str(entry.get("pr-link")) if isinstance(entry, dict) else ""


def change_between(base: Changelog, head: Changelog) -> Change:
    """Refuses any other change to history, and faults in the new entries."""
    if fault := _rewritten_history(base, head):
        raise InputError(fault)
    pairs = enumerate(zip(base.entries, head.entries, strict=False))
    corrected = [index for index, (old, new) in pairs if link_of(old) != link_of(new)]
    first_new = head.start(len(base.entries))
    faults = [fault for fault in head.faults if fault.line is None or fault.line > first_new]
    for index in corrected:
        if not is_canonical(link := link_of(head.entries[index])):
            message = f'an earlier pr-link became "{link}"; correct it to https://github.com/OWNER/REPO/pull/NUMBER'
            faults.append(head.document.fault([index, "pr-link"], message))
    refuse(faults)
    return Change(base, head, corrected)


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
