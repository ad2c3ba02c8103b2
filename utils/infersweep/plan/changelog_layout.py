"""The changelog's bytes: history stays exact and entries go at the end, so that branches merge without guessing."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise, takewhile, zip_longest

from infersweep.core.errors import Fault, refuse
from infersweep.plan.changelog import Change, Changelog, PullRequest, is_canonical, is_placeholder

_ENTRY_START = "- config-keys:"
_LINK_START = "  pr-link:"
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


def new_entries(change: Change, links: dict[int, str] | None = None) -> dict[int, str]:
    """Each appended entry's lines as written, with the new comments above it, and with `links` put in."""
    lines = relinked(change.head, links or {})
    old_notes = {line.strip() for line in takewhile(_is_note, reversed(change.base.lines))} - {""}
    starts = []
    for index in change.appended:
        start = change.head.start(index)
        while start and _is_note(lines[start - 1]) and lines[start - 1].strip() not in old_notes:
            start -= 1
        starts.append(start)
    texts = ("".join(lines[start:end]) for start, end in pairwise([*starts, len(lines)]))
    trimmed = (re.sub(r"\A\s*\n", "", text[: len(text.rstrip())] + _line_end(text)) for text in texts)
    return dict(zip(change.appended, trimmed, strict=True))


def _line_end(text: str) -> str:
    """What follows the last word on its line."""
    return text[len(text.rstrip()) :].partition("\n")[0] + "\n"


def relinked(log: Changelog, links: dict[int, str]) -> list[str]:
    """The file's lines, with the links of some entries replaced."""
    lines = list(log.lines)
    for index, link in links.items():
        number = (log.document.line([index, "pr-link"]) or 1) - 1
        if not lines[number].lstrip().startswith("pr-link:"):
            refuse([log.document.fault([index, "pr-link"], "pr-link shares its line; give it a line of its own")])
        lines[number] = f"{lines[number].partition('pr-link:')[0]}pr-link: {link}\n"
    return lines


def _fault_at_difference(log: Changelog, wanted: bytes, message: str) -> Fault:
    pairs = zip_longest(wanted.splitlines(keepends=True), log.content.splitlines(keepends=True))
    return Fault(log.document.path, next(number for number, (a, b) in enumerate(pairs, start=1) if a != b), message)


def _append_faults(change: Change) -> Iterator[Fault]:
    base, head = change.base, change.head
    if not head.content.startswith(base.content):
        yield _fault_at_difference(
            head, base.content, f"history differs from {base.document.path} in spacing or encoding; {_FIX}"
        )
        return
    if found := re.compile(rb"[\r\t\0]").search(head.content, len(base.content)):
        name = {b"\r": "a carriage return", b"\t": "a tab", b"\0": "a NUL"}[found[0]]
        line = head.content.count(b"\n", 0, found.start()) + 1
        yield Fault(head.document.path, line, f"holds {name}; save it as UTF-8 with spaces and LF line ends")
        return
    wanted = appended_to(base.content, new_entries(change).values())
    if head.content != wanted and (base.content or change.appended):  # a new file may be only comments
        rule = "only entries may be appended, each after one empty line, and the file ends in one newline"
        yield _fault_at_difference(head, wanted, f"{rule}; {_FIX}")
    for index in change.appended:
        if not head.lines[head.start(index)].startswith(_ENTRY_START):
            yield head.document.fault([index], f'an entry starts with "{_ENTRY_START}" in the first column; reorder it')


def _correction_faults(change: Change) -> Iterator[Fault]:
    base, head = change.base, change.head
    if change.appended:
        message = "a corrected link and new entries are in one change; make them two pull requests"
        yield head.document.fault([change.corrected[0], "pr-link"], message)
        return
    link_lines = {head.document.line([index, "pr-link"]) for index in change.corrected}
    pairs = zip_longest(base.content.split(b"\n"), head.content.split(b"\n"))
    for number, (old, new) in enumerate(pairs, start=1):
        if old != new and not (number in link_lines and new and new.startswith(_LINK_START.encode())):
            yield Fault(head.document.path, number, f"a link correction may change pr-link lines only; {_FIX}")
            return


def _link_faults(change: Change, pull: PullRequest | None) -> Iterator[Fault]:
    for index in change.appended:
        link = change.head.entries[index]["pr-link"]
        if not is_placeholder(link) and not (link.lower() == pull.url.lower() if pull else is_canonical(link)):
            own = pull.url if pull else "https://github.com/OWNER/REPO/pull/NUMBER"
            yield change.head.document.fault([index, "pr-link"], f'pr-link is "{link}"; write XXX, or {own}')


def layout_faults(change: Change, pull: PullRequest | None = None) -> list[Fault]:
    faults = _correction_faults(change) if change.corrected else _append_faults(change)
    return [*faults, *_link_faults(change, pull)]


def laid_out(change: Change) -> bytes:
    """The change made on the base's exact bytes."""
    base, head = change.base, change.head
    content = base.content
    if change.corrected:
        content = "".join(relinked(base, {i: head.entries[i]["pr-link"] for i in change.corrected})).encode()
    return appended_to(content, new_entries(change).values())
