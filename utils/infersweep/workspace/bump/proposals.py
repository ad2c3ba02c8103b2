"""For each image of the configs: the newest of its flavour, or why there is none to propose."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from enum import StrEnum
from functools import cache

from infersweep.core.point import Point
from infersweep.engines.upstream import model_topic
from infersweep.formats.matrix_row import points_of
from infersweep.plan.configs import Config, Masters
from infersweep.plan.matrix import expand_configs
from infersweep.plan.selection import Evals, Selection
from infersweep.results.points import group
from infersweep.workspace.bump.registry import Registry, RegistryError
from infersweep.workspace.bump.tags import Image, Tag, retagged


class Status(StrEnum):
    NEWER = "newer"
    CURRENT = "current"
    SKIPPED = "skipped"
    DEGRADED = "degraded"  # its registry did not answer


@dataclass(frozen=True)
class Proposal:
    image: str
    configs: Sequence[Config]
    points: Sequence[Point]
    status: Status
    reason: str = ""
    new_tag: str = ""

    @property
    def keys(self) -> list[str]:
        return [config.key for config in self.configs]

    @property
    def new_image(self) -> str:
        return retagged(self.image, self.new_tag)

    @property
    def title(self) -> str:
        return f"Update {self.image} to {self.new_tag}"


def _plainly(image: str) -> str:
    """Give one spelling for all the ways to write an image's registry."""
    parsed = Image.parse(image)
    return str(parsed) if parsed and parsed.tag and not parsed.has_digest else image


def _why_skipped(image: Image | None, points: Sequence[Point]) -> str | None:
    if image and image.has_digest:
        return "it is pinned by its digest"
    if not image or not image.tag:
        return "it is no image with a tag"
    name = image.name.rpartition("/")[2].replace("llama.cpp", "")
    for topic in sorted(map(model_topic, {point.deployment for point in points})):
        if topic.is_in(f"{name}:{image.tag}"):
            return f"it is a build for one model, {topic.name}, which a release may not replace"
    return None


def _other_flavours(reached: Tag, later: Sequence[Tag]) -> str:
    """A flavour ends when its CUDA becomes the default or is dropped, and its users would never hear of that."""
    release = reached.version.release
    beyond = [tag for tag in later if tag.version.release > release and tag.blanks == reached.blanks]
    if not beyond:
        return ""
    nearest = max(reversed(beyond), key=lambda tag: SequenceMatcher(None, tag.flavour, reached.flavour).ratio())
    return f"later releases come only in other flavours, such as {nearest.text}"


def _judged(image: Tag, listed: Sequence[str]) -> tuple[Status, str, str]:
    """Give the status, its reason and the new tag."""
    later = image.newer(listed)
    if own := [tag for tag in later if tag.flavour == image.flavour]:
        return Status.NEWER, _other_flavours(own[-1], later), own[-1].text
    if image.text not in listed:
        return Status.SKIPPED, "the registry lists neither this tag nor a later one of its flavour", ""
    return Status.CURRENT, _other_flavours(image, later) or "it is the newest of its flavour", ""


def proposals_for(masters: Masters, configs: Sequence[Config], mirror: str | None = None) -> Iterator[Proposal]:
    """Yield one for each image. With a `mirror`, that is asked in place of every registry."""
    registry = cache(Registry)
    tags = cache(lambda host, name: registry(mirror or host).tags(name))
    for text, own in group(configs, lambda config: _plainly(config.fields["image"])).items():
        points, image = points_of(expand_configs(masters, own, Selection(evals=Evals.NONE))), Image.parse(text)
        reason, tag = _why_skipped(image, points), image and Tag.parse(image.tag)
        if reason or not (image and tag):
            yield Proposal(text, own, points, Status.SKIPPED, reason or "its tag has no order")
            continue
        try:
            yield Proposal(text, own, points, *_judged(tag, tags(image.registry, image.name)))
        except RegistryError as error:
            yield Proposal(text, own, points, Status.DEGRADED, str(error))
