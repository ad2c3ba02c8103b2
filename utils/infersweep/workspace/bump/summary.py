"""Proposals in words, for a terminal or a pull request, and as JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict

from infersweep.core.messages import count
from infersweep.formats.fields import Json
from infersweep.report.document import Block, Folded, Heading, Items, Line, Link, shortened
from infersweep.workspace.bump.proposals import Proposal, Status
from infersweep.workspace.bump.review import Changes, Review

_IN_TERMINAL, _IN_PULL_REQUEST = 10, 150
_NO_BACKLINK = "https://redirect.github.com"  # a link to github.com would show up in the engine's pull request
_TITLES = {Status.CURRENT: "Current", Status.SKIPPED: "Left alone", Status.DEGRADED: "Degraded: not looked up"}


def _findings(proposal: Proposal, review: Review) -> Iterator[str]:
    yield f"Configs: {', '.join(proposal.keys)}"
    if proposal.reason:
        yield f"Note: {proposal.reason}"
    if review.dropped_flags is None:
        yield "Flags: not checked, since those of the new image are not known"
    else:
        yield from [f"Dropped flag: {each}" for each in review.dropped_flags] or ["Flags: none of ours is dropped"]
    yield from (f"By hand: {each}" for each in review.by_hand)
    if isinstance(changes := review.upstream, Changes):
        merged = f"{count(changes.total, 'pull request')} from {changes.base} to {changes.head}"
        yield f"{changes.repository}: {len(changes.pulls):,} of {merged} name these models, GPUs or features"
    else:
        yield f"Pull requests: {'degraded' if changes.degraded else 'not listed'}: {changes.reason}"


def for_terminal(proposal: Proposal, review: Review) -> Iterator[Block]:
    yield Heading(f"{proposal.image} -> {proposal.new_tag}")
    pulls = review.upstream.pulls if isinstance(review.upstream, Changes) else ()
    yield Items([*_findings(proposal, review), *shortened(list(map(str, pulls)), _IN_TERMINAL)])


def for_pull_request(proposal: Proposal, review: Review) -> Iterator[Block]:
    yield Items(list(_findings(proposal, review)))
    if isinstance(changes := review.upstream, Changes) and changes.pulls:
        shown, url = changes.pulls[:_IN_PULL_REQUEST], f"{_NO_BACKLINK}/{changes.repository}/pull"
        lines = [Line([Link(str(pull), f"{url}/{pull.number}")]) for pull in shown]
        yield Folded(f"{len(shown):,} of them, those on models first", lines)


def of_the_rest(proposals: Sequence[Proposal]) -> Iterator[Block]:
    """List the images that have no newer one, with the reasons."""
    for status, title in _TITLES.items():
        if own := [each for each in proposals if each.status == status]:
            yield Heading(title)
            yield Items([f"{each.image} ({', '.join(each.keys)}): {each.reason}" for each in own])


def tally(proposals: Sequence[Proposal]) -> str:
    sizes = {status: sum(each.status == status for each in proposals) for status in Status}
    parts = (f"{size} {status}" for status, size in sizes.items() if size)
    return ", ".join([count(len(proposals), "image"), *parts])


def as_json(proposal: Proposal, review: Review | None) -> Json:
    fields = {"image": proposal.image, "configs": proposal.keys, "status": proposal.status, "reason": proposal.reason}
    return fields | ({"new_image": proposal.new_image, **asdict(review)} if review else {})
