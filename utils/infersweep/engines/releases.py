"""Which release of an engine an image holds, and which flags that release accepts."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from infersweep.core.errors import suggestion
from infersweep.core.files import write_atomic
from infersweep.core.schema import read_checked

SHIPPED_LISTS = Path(__file__).with_name("builtin") / "flags"
_LIST_VERSION = 1  # the one that flags.schema.json takes
_ANY_VERSION = r":(?:[^/:]*?[^a-z0-9./:])??v?(\d+(?:\.\d+)+)[^/]*$"  # the first dotted number of a tag
# A date or a commit after the version marks a build of the main branch, which may have newer flags.
_LATER_BUILD = re.compile(r"nightly|dev|(?<![0-9a-z])[0-9a-f]{7,}(?![0-9a-z])")
_TYPO_SIMILARITY, _TYPO_CHARACTERS = 0.9, 2  # a wrapper's --dyn-tool-call-parser is no typo of --tool-call-parser


def git_tag_in(version: str) -> str | None:
    """Name the tag of the first release in a text, such as what an engine prints for its version."""
    found = re.search(r"\d+(?:\.\d+)+(?:rc\d+)?(?:\.post\d+)?", version)
    return f"v{found[0]}" if found else None


@dataclass(frozen=True)
class Releases:
    """The `releases` section of an engine's file."""

    images: tuple[str, ...] = (_ANY_VERSION,)  # each finds the release in an image's name, as its first group
    parser: tuple[str, ...] = ()  # the Python program whose flags are listed
    flag_list: str | None = None
    underscores: bool = False  # the parser reads --a_b as --a-b
    repository: str | None = None  # on GitHub, where release 1.2.3 is the tag v1.2.3

    def normalize_flag(self, flag: str) -> str:
        """Spell a flag as the parser reads it. After a dot come the keys of its value."""
        name, dot, keys = flag.partition(".")
        return name.replace("_", "-") + dot + keys if self.underscores else flag

    def _found_in(self, image: str) -> re.Match[str] | None:
        name = image.partition("@")[0].replace("#", "/")
        return next(filter(None, (re.search(pattern, name) for pattern in self.images)), None)

    def version_of(self, image: str) -> list[int]:
        """The release that the image holds or follows; empty where its name does not say."""
        found = self._found_in(image)
        numbers = re.match(r"\d+(?:\.\d+)*", found[1]) if found else None
        return [int(part) for part in numbers[0].split(".")] if numbers else []

    def git_tag_of(self, image: str) -> str | None:
        """The repository's tag of the release that the image holds or follows."""
        found = self._found_in(image)
        return git_tag_in(found[1]) if found else None

    def release_of(self, image: str) -> str | None:
        """The release that the image holds exactly."""
        found = self._found_in(image)
        return found[1] if found and not _LATER_BUILD.search(found.string[found.end(1) :]) else None


@dataclass(frozen=True)
class AcceptedFlags:
    """The long flags of one release."""

    flags: frozenset[str]
    abbreviations: bool  # argparse takes the start of a flag for the whole, where only one starts so

    def has(self, flag: str) -> bool:
        return flag in self.flags or (self.abbreviations and sum(each.startswith(flag) for each in self.flags) == 1)


@dataclass(frozen=True)
class UnknownFlag:
    flag: str
    message: str
    certain: bool  # False for a wrapper, such as Dynamo's worker, which has flags of its own


@cache
def read_flag_list(path: Path) -> dict[str, AcceptedFlags]:
    """Read the flags that each release accepts."""
    if not path.exists():
        return {}
    data = read_checked(path, "flags").data
    common = frozenset(data["in-all"])
    return {
        release: AcceptedFlags(common.union(own["also"]), own["abbreviations"])
        for release, own in data["releases"].items()
    }


def add_to_flag_list(path: Path, release: str, accepted: AcceptedFlags) -> None:
    listed = read_flag_list(path) | {release: accepted}
    common = frozenset.intersection(*(each.flags for each in listed.values()))
    in_order = sorted(listed, key=lambda name: [int(number) for number in re.findall(r"\d+", name)])
    releases: dict[str, Any] = {
        name: {"abbreviations": listed[name].abbreviations, "also": sorted(listed[name].flags - common)}
        for name in in_order
    }
    data = {"format-version": _LIST_VERSION, "in-all": sorted(common), "releases": releases}
    text = yaml.safe_dump(data, sort_keys=False, default_flow_style=None, width=100)
    write_atomic(path, f"# The flags that each release's parser accepts. `infersweep flags` writes this file.\n{text}")
    read_flag_list.cache_clear()


def flags_by_release(releases: Releases, own_lists: Path) -> Mapping[str, AcceptedFlags]:
    """Return the flags that each release accepts. A repository's own record of a release wins over ours."""
    if not releases.flag_list:
        return {}
    name = f"{releases.flag_list}.yaml"
    return read_flag_list(SHIPPED_LISTS / name) | read_flag_list(own_lists / name)


def unknown_flags(
    releases: Releases, listed: Mapping[str, AcceptedFlags], image: str, argv: Iterable[str]
) -> Iterator[UnknownFlag]:
    """Yield the flags of a command that the image's release lacks. A release that is not listed is not judged."""
    release, words = releases.release_of(image), list(argv)
    if not (accepted := listed.get(release or "")):
        return
    program = next((word for word in releases.parser if word != "-m"), None)
    start = next((place for place, word in enumerate(words) if Path(word).name == program), None)
    certain = start is not None
    for word in (word for word in words[start:] if word.startswith("--") and word != "--"):
        flag = re.split(r"[.=]", releases.normalize_flag(word))[0]
        if accepted.has(flag):
            continue
        others = [name for name, each in listed.items() if flag in each.flags]
        as_long = [each for each in accepted.flags if abs(len(each) - len(flag)) <= _TYPO_CHARACTERS]
        if certain or others or difflib.get_close_matches(flag, as_long, 1, _TYPO_SIMILARITY):
            elsewhere = f" (it is in {' to '.join(dict.fromkeys([others[0], others[-1]]))})" if others else ""
            seen = f"{releases.flag_list} {release} has no flag {word}{elsewhere}"
            yield UnknownFlag(word, f"{seen}; {suggestion(flag, accepted.flags)}", certain)
