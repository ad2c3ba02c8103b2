"""Reading which pull requests an engine merged between two refs. Only its repository and the refs are sent."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from infersweep.engines.upstream import MergedPull
from infersweep.github.api import Commit, GitHub
from infersweep.github.client import GitHubError, RestClient

# A cherry-pick that had a pull request of its own ends in both numbers.
_SQUASHED = re.compile(r"(?P<title>.*?)(?P<numbers>(?: \(#\d{1,9}\))+) *(?:\n|$)")
_MERGED = re.compile(r"Merge pull request (?P<numbers>#\d{1,9}) .*\n+(?P<title>.+)")


def _pulls(commits: Iterable[Commit]) -> Iterator[tuple[list[int], str]]:
    for commit in commits:
        if found := _MERGED.match(commit.commit.message) or _SQUASHED.match(commit.commit.message):
            yield [int(number) for number in re.findall(r"\d+", found["numbers"])], found["title"]


class Upstream:
    def __init__(self, client: RestClient) -> None:
        self._client = client
        self._read: dict[tuple[str, str], list[Commit]] = defaultdict(list)  # the longest history of each head

    def _commits(self, repository: str, base: str, head: str) -> list[Commit]:
        """A release is hundreds of commits, and GitHub rations requests, so a straight history is read only once."""
        known, commits = self._read[repository, head], []
        places = {commit.sha: place for place, commit in enumerate(known)}
        for commit in GitHub(self._client, repository).commits_between(base, head):
            if commit.sha in places:
                commits += known[places[commit.sha] :]
                break
            commits.append(commit)
        if len(commits) > len(known) and all(len(commit.parents) == 1 for commit in commits):
            self._read[repository, head] = commits
        return commits

    def merged_pulls(self, repository: str, base: str, head: str) -> list[MergedPull]:
        """Newest first, less those that were picked onto the branch of the base's release."""
        try:
            new = list(_pulls(self._commits(repository, base, head)))
        except GitHubError as error:
            if error.status != 404:
                raise
            raise GitHubError(f"GitHub finds no {base} or no {head} in {repository}", error.status) from None
        own = GitHub(self._client, repository).commits_between(head, base)
        picked = {number for numbers, _ in _pulls(own) for number in numbers}
        return [MergedPull(numbers[-1], title) for numbers, title in reversed(new) if picked.isdisjoint(numbers)]
