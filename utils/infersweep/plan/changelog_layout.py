"""The changelog's bytes: history stays exact and entries go at the end, so that branches merge without guessing."""

import re
from collections.abc import Iterable, Iterator
from itertools import takewhile, zip_longest

from infersweep.core.errors import Fault, refuse
from infersweep.plan.changelog import Change, Changelog, PullRequest, is_canonical, is_placeholder

_FIX = "run `infersweep changelog check --fix`"


def appended_to(content: bytes, entries: Iterable[str]) -> bytes:
    """The exact bytes, then each entry after one empty line."""
    for entry in entries:
        if content and not content.endswith(b"\n\n"):
            content += b"\n" if content.endswith(b"\n") else b"\n\n"
        content += entry.encode()
    return content


def _is_note(line: str) -> bool:
    return not line.strip() or line.startswith(("#", "---"))


def _start_with_notes(change: Change, lines: list[str], index: int) -> int:
    """Find where an entry starts, with the new comments above it."""
    old_notes = {line.strip() for line in change.base.lines if _is_note(line)} - {""}
    start = change.head.start(index)
    while start and _is_note(lines[start - 1]) and lines[start - 1].strip() not in old_notes:
        start -= 1
    return start


def new_entries(change: Change, links: dict[int, str] | None = None) -> dict[int, str]:
    """Each added entry's lines as written, with the new comments above it, and with `links` put in."""
    lines, texts = relinked(change.head, links or {}), {}
    for index in change.added:
        end = change.head.start(index + 1)
        if index + 1 in change.added:
            end = _start_with_notes(change, lines, index + 1)
        elif index + 1 in change.kept:
            end -= len(list(takewhile(_is_note, reversed(lines[:end]))))
        text = "".join(lines[_start_with_notes(change, lines, index) : end])
        texts[index] = re.sub(r"\A\s*\n", "", text[: len(text.rstrip())] + _line_end(text))
    return texts


def _line_end(text: str) -> str:
    """What follows the last word on its line."""
    return text[len(text.rstrip()) :].partition("\n")[0] + "\n"


def relinked(log: Changelog, links: dict[int, str]) -> list[str]:
    """The file's lines, with the links of some entries replaced."""
    lines = list(log.lines)
    for index, link in links.items():
        number = (log.document.line([index, "pr-link"]) or 1) - 1
        if not lines[number].lstrip("- ").startswith("pr-link:"):
            refuse([log.document.fault([index, "pr-link"], "pr-link shares its line; give it a line of its own")])
        lines[number] = f"{lines[number].partition('pr-link:')[0]}pr-link: {link}\n"
    return lines


def _fault_at_difference(log: Changelog, wanted: bytes, message: str) -> Fault:
    pairs = zip_longest(wanted.splitlines(keepends=True), log.content.splitlines(keepends=True))
    return Fault(log.document.path, next(number for number, (a, b) in enumerate(pairs, start=1) if a != b), message)


def link_faults(change: Change, pull: PullRequest | None = None) -> Iterator[Fault]:
    for index in change.added:
        link = change.head.entries[index]["pr-link"]
        if not is_placeholder(link) and not (link.lower() == pull.url.lower() if pull else is_canonical(link)):
            own = pull.url if pull else "https://github.com/OWNER/REPO/pull/NUMBER"
            yield change.head.document.fault([index, "pr-link"], f'pr-link is "{link}"; write XXX, or {own}')


def laid_out(change: Change, links: dict[int, str] | None = None) -> bytes:
    """The change made on the base's exact bytes, with `links` put into its new entries."""
    base, content = change.base, change.base.content
    if change.corrected:
        content = "".join(relinked(base, change.corrected)).encode()
    return appended_to(content, new_entries(change, links).values())


def untidiness(change: Change) -> Fault | None:
    """Find where the head departs from the layout that lets branches merge. It stops no sweep."""
    base, head = change.base, change.head
    if inserted := [index for index in change.added if change.kept and index < change.kept[-1]]:
        return head.document.fault([inserted[0]], f"this new entry stands above older ones; {_FIX}, which moves it")
    if head.content == (wanted := laid_out(change)) or not (base.content or change.added):  # it may be only comments
        return None
    if change.corrected or head.content.startswith(base.content):
        rule = "entries are appended, each after one empty line, with LF line ends and one at the file's end"
        return _fault_at_difference(head, wanted, f"{rule}; {_FIX}")
    return _fault_at_difference(
        head, wanted, f"history differs from {base.document.path} in spacing or encoding; {_FIX}"
    )
