"""Writing the changelog. Every edit keeps history's bytes, is checked first, and is whole or not at all."""

import json
import math
from pathlib import Path

import yaml

from infersweep.core.errors import InfersweepError, InputError, refuse
from infersweep.core.files import write_atomic
from infersweep.core.git import Git
from infersweep.plan.changelog import (
    CHANGELOG_FILE,
    PLACEHOLDER,
    Change,
    Changelog,
    ChangelogEntry,
    PullRequest,
    at_revision,
    change_between,
    change_since,
    is_canonical,
    is_placeholder,
    link_of,
    read_changelog,
    substance,
)
from infersweep.plan.changelog_layout import appended_to, laid_out, link_faults, new_entries, relinked, untidiness


def _scalar(value: object) -> str:
    if not isinstance(value, str):
        return json.dumps(value)
    return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=math.inf).strip()


def entry_text(entry: ChangelogEntry) -> str:
    """An entry as the file wants it: `config-keys` first, and the link, a placeholder by default, last."""
    lines = []
    for name in sorted(entry.keys() - {"pr-link"}, key=lambda name: (name != "config-keys", name)):
        if isinstance(entry[name], list | tuple):
            lines += [f"{name}:", *(f"  - {_scalar(item)}" for item in entry[name])]
        else:
            lines.append(f"{name}: {_scalar(entry[name])}")
    link = entry.get("pr-link", PLACEHOLDER)
    lines.append(f"pr-link: {link if is_placeholder(link) or is_canonical(link) else _scalar(link)}")
    return "- " + "\n  ".join(lines) + "\n"


def _write(path: Path, content: bytes, base: Changelog, pull: PullRequest | None = None) -> None:
    refuse(link_faults(change_between(base, Changelog.parse(content, path)), pull))
    write_atomic(path, content)


def add_entry(path: Path, *entries: ChangelogEntry) -> None:
    base = read_changelog(path) if path.exists() else Changelog.parse(b"", path)
    if base.document.data == []:
        raise InputError(base.document.fault((), "nothing can be appended to []; leave the file empty instead"))
    if base.entries and not any(isinstance(each, dict) and "config-keys" in each for each in base.entries):
        raise InputError(base.document.fault((), "is not a changelog: no entry has config-keys; name another file"))
    _write(path, appended_to(base.content, map(entry_text, entries)), base)


def repair_layout(root: Path, base_ref: str, changelog_file: Path = CHANGELOG_FILE) -> bool:
    """Make the work tree's change anew on the base's bytes. Returns whether the file changed."""
    change, _ = change_since(Git(root), base_ref, None, changelog_file)
    if not untidiness(change):
        return False
    _write(root / changelog_file, laid_out(change), change.base)
    return True


def canonicalize(root: Path, base_ref: str, pull: PullRequest, changelog_file: Path = CHANGELOG_FILE) -> bool:
    """Put the pull request's URL in place of the new entries' placeholders. Returns whether the file changed."""
    change, _ = change_since(Git(root), base_ref, None, changelog_file)
    refuse(link_faults(change, pull))
    links = {index: pull.url for index in change.added if is_placeholder(change.head.entries[index]["pr-link"])}
    if links:
        _write(root / changelog_file, laid_out(change, links), change.base, pull)
    return bool(links)


def _with_entries(main: Changelog, change: Change, pull: PullRequest) -> bytes:
    known = list(map(substance, main.entries))
    own = [index for index in change.added if substance(change.head.entries[index]) not in known]
    if not own:
        raise InfersweepError("main already has every entry of this pull request; take main's file, or add an entry")
    texts = new_entries(change, dict.fromkeys(own, pull.url))
    return appended_to(main.content, (texts[index] for index in own))


def _with_links(main: Changelog, change: Change) -> bytes:
    links = {}
    for index in change.corrected:
        before, after = change.base.entries[index], change.head.entries[change.kept[index]]
        there = main.entries[index] if index < len(main.entries) else None
        if substance(there) != substance(before) or link_of(there) not in (link_of(before), link_of(after)):
            message = "main has changed this entry in another way; take main's file and correct the link again"
            raise InputError(change.head.document.fault([change.kept[index], "pr-link"], message))
        if link_of(there) != link_of(after):
            links[index] = link_of(after)
    if not (links or change.added):
        raise InfersweepError("main already has every link that this pull request corrects; take main's file")
    return "".join(relinked(main, links)).encode()


def resolve_conflict(root: Path, pull: PullRequest, changelog_file: Path = CHANGELOG_FILE) -> None:
    """During a merge of main into a branch, write main's bytes plus the branch's own change. No text is merged."""
    git = Git(root)
    if git.content(":2", changelog_file) is None or git.content(":3", changelog_file) is None:
        raise InfersweepError(f"{changelog_file} is not in conflict; run this when `git merge origin/main` stops on it")
    stages = ((":1", "the merge base"), (":2", "the branch"), (":3", "main"))
    base, branch, main = (at_revision(git, stage, changelog_file, name) for stage, name in stages)
    change = change_between(base, branch)
    refuse(link_faults(change, pull))
    if not change.added and not change.corrected:
        raise InfersweepError("this pull request adds no entry and corrects no link; take main's file")
    content = _with_links(main, change) if change.corrected else main.content
    if change.added:
        content = _with_entries(Changelog.parse(content, main.document.path), change, pull)
    _write(root / changelog_file, content, main, pull)
