"""What a person should know before sweeping a newer image: dropped flags, work left by hand, upstream's changes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from infersweep.core import limits
from infersweep.core.errors import InfersweepError
from infersweep.core.files import read_bytes
from infersweep.core.messages import count
from infersweep.core.point import Point
from infersweep.core.repository import Repository
from infersweep.core.yamlfile import Document, leaves, read_yaml
from infersweep.engines.catalog import Catalog
from infersweep.engines.releases import Releases, flags_by_release
from infersweep.engines.upstream import MergedPull, PullSource, naming, topics_of
from infersweep.plan.fingerprint import InputFiles
from infersweep.plan.routing import Routes
from infersweep.workspace.bump.edits import mentions, recipe_names
from infersweep.workspace.bump.proposals import Proposal
from infersweep.workspace.bump.tags import Tag, retagged


@dataclass(frozen=True)
class Changes:
    """The engine's merged pull requests between two refs that name something of the configs'."""

    repository: str
    base: str
    head: str
    total: int
    pulls: Sequence[MergedPull]


@dataclass(frozen=True)
class NoChanges:
    reason: str
    degraded: bool = False  # GitHub did not answer


@dataclass(frozen=True)
class Review:
    dropped_flags: list[str] | None  # None where the new release's flags are not known
    by_hand: list[str]
    upstream: Changes | NoChanges


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield each line that is no comment, after its place."""
    text = read_bytes(path, limits.YAML_FILE_BYTES).decode(errors="replace")
    lines = enumerate(text.split("\n"), start=1)
    return ((f"{path}:{number}", line) for number, line in lines if not line.lstrip().startswith("#"))


def _recipe_flags(recipe: Document) -> Iterator[tuple[str, str]]:
    """srt-slurm makes a flag of each key under `sglang_config.ROLE`, `vllm_config.ROLE` or `roles.ROLE.args`."""
    for location, _ in leaves(recipe.data):
        for place in range(2, len(location)):
            section, role, key = location[place - 2 : place + 1]
            if section in ("sglang_config", "vllm_config") or (role == "args" and "roles" in location):
                yield f"{recipe.path}:{recipe.line(location[: place + 1])}", f"--{key}".replace("_", "-")


def _with_others(places: Sequence[str]) -> str:
    return places[0] + (f" and {count(len(places) - 1, 'other place')}" if places[1:] else "")


def _git_ref(releases: Releases, image: str) -> str | None:
    tag = Tag.parse(image.rpartition(":")[2])
    return (tag and tag.commit) or releases.git_tag_of(image)


class Reviewer:
    def __init__(self, repository: Repository, merged_pulls: PullSource, runners_file: Path | None = None) -> None:
        self._repository, self._merged_pulls = repository, merged_pulls
        self._catalog, self._routes = Catalog.load(repository), Routes(repository, runners_file=runners_file)
        self._inputs = InputFiles(repository)

    def review(self, proposal: Proposal) -> Review:
        tops = list({(point.config_key, point.deployment, point.workload): point for point in proposal.points}.values())
        kept = {name: self._repository.srt_slurm_recipe(name) for name in recipe_names(proposal.configs)}
        recipes = [read_yaml(path, defer_faults=True) for path in dict.fromkeys(kept.values()) if path]
        files = sorted({path for point in tops for path in self._files_of(point)} - {*kept.values()})
        releases = self._releases(proposal)
        dropped = self._dropped_flags(proposal, releases, tops, recipes, files)
        by_hand = list(self._by_hand(proposal, releases, recipes, files))
        if elsewhere := [name for name, path in kept.items() if not path]:
            by_hand.append(f"Recipes that are kept elsewhere may name the old image: {_with_others(elsewhere)}")
        knows_old = releases.release_of(proposal.image) in flags_by_release(releases, self._catalog.flag_lists)
        if dropped is not None and not knows_old and (recipes or any(path.suffix == ".sh" for path in files)):
            by_hand.append("The old image's flags are not known, so one that was dropped long ago may go unnoticed")
        return Review(dropped, by_hand, self._changes(proposal, releases))

    def _releases(self, proposal: Proposal) -> Releases:
        """Find the configs' engine. One that only a site's script knows, such as llmd-vllm, may use another's image."""
        engines = self._catalog.engines
        own = [engines[name] for config in proposal.configs if (name := config.fields["framework"]) in engines]
        own.sort(key=lambda engine: not engine.releases.flag_list)  # SGLang's image has its diffusion server too
        others = [engine for engine in engines.values() if engine.releases.images != Releases().images]
        knowing = (engine.releases for engine in (*own, *others) if engine.releases.version_of(proposal.image))
        return next(knowing, own[0].releases if own else Releases())

    def _files_of(self, point: Point) -> Iterator[Path]:
        """The scripts and fleet files through which a point is launched."""
        rendered = self._catalog.render(point)
        names = self._inputs.of(point, rendered, self._routes.of(point.runner, rendered.claimed)).digests
        paths = (self._repository.root / name for name in names)
        return (path for path in paths if path.suffix in (".sh", ".yaml", ".yml") and path.is_file())

    def _launch_flags(self, point: Point, tag: str) -> Iterator[tuple[str, str]]:
        """Yield the flags that the point's launch would have with this tag, and that its release lacks."""
        point = replace(point, deployment=replace(point.deployment, image=retagged(point.deployment.image, tag)))
        rendered = self._catalog.render(point)
        if rendered.launch and self._routes.of(point.runner, rendered.claimed).launched:
            for unknown in self._catalog.unknown_flags(rendered.launch):
                source = self._catalog.source_of(point, unknown.flag)
                yield source or f"the engine {point.deployment.framework}", unknown.flag

    def _dropped_flags(
        self, proposal: Proposal, releases: Releases, points: list[Point], recipes: list[Document], files: list[Path]
    ) -> list[str] | None:
        listed = flags_by_release(releases, self._catalog.flag_lists)
        old, new = (releases.release_of(each) for each in (proposal.image, proposal.new_image))
        if not (accepted := listed.get(new or "")):
            return None
        # A script has other programs' flags too, so one counts only if the engine once had it.
        had = {flag for release, each in listed.items() if release == old or old not in listed for flag in each.flags}
        lines = (line for path in files for line in _lines(path))
        written = [(place, flag) for place, line in lines for flag in re.findall(r"(?<![\w-])--\w[\w-]*", line)]
        written += [each for recipe in recipes for each in _recipe_flags(recipe)]
        spelled = ((place, releases.normalize_flag(flag)) for place, flag in written)
        found = [(place, flag) for place, flag in spelled if flag in had and not accepted.has(flag)]
        for point in [*points, *(replace(each, is_eval=True) for each in points)]:
            found += self._launch_flags(point, proposal.new_tag)
        places: dict[str, list[str]] = {}
        for place, flag in dict.fromkeys(found):
            places.setdefault(flag, []).append(place)
        return [f"{flag}, at {_with_others(own)}" for flag, own in sorted(places.items())]

    def _by_hand(
        self, proposal: Proposal, releases: Releases, recipes: list[Document], files: list[Path]
    ) -> Iterator[str]:
        if named := [place for path in files for place, line in _lines(path) if mentions(line, proposal.image)]:
            yield f"The old image is also named at {_with_others(named)}"
        old = {releases.release_of(proposal.image), proposal.image.rpartition(":")[2]}
        stated = [
            f"{recipe.path}:{recipe.line(location)}"
            for recipe in recipes
            for location, value in leaves(recipe.data)
            if "frameworks" in location and str(value) in old
        ]
        if stated:
            yield f"identity.frameworks states the old release at {_with_others(stated)}"

    def _changes(self, proposal: Proposal, releases: Releases) -> Changes | NoChanges:
        base, head = _git_ref(releases, proposal.image), _git_ref(releases, proposal.new_image)
        if not releases.repository:
            return NoChanges("the engine's file names no releases.repository")
        if not (base and head):
            return NoChanges("the tags do not tell the engine's releases")
        if base == head:
            return NoChanges(f"both images follow {base}")
        try:
            pulls = self._merged_pulls(releases.repository, base, head)
        except InfersweepError as error:
            return NoChanges(str(error), degraded=True)
        return Changes(releases.repository, base, head, len(pulls), naming(pulls, topics_of(proposal.points)))
