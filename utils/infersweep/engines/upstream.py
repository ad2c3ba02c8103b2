"""An engine's merged pull requests, and which of them name a deployment's model, GPU or features."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from infersweep.core.names import model_prefix_of
from infersweep.core.point import Deployment, Point, gpu_type_of

_GAP = r"[\W_]?"
_ARCHITECTURES = {
    "a100|a800": "ampere|sm_?80",
    "g?h(20|100|200|800)": "hopper|sm_?90a?",
    "g?b[12]00": "blackwell|sm_?100[af]?",
    "g?b300": "blackwell|sm_?10[03][af]?",
    "rtx(6000pro|50[89]0)": "sm_?120[af]?",
    "mi3[02][05]x": "gfx942|mi3(00|0x|25)",
    "mi35[05]x": "gfx950|mi35[05x]x?",
}
_PARALLELISM = {
    "ep": ("expert parallelism", r"(deep)?ep(lb|\d*)|expert.?parallel\w*|all.?(2|to).?all"),
    "pp": ("pipeline parallelism", r"pp\d*|pipeline.?parallel\w*"),
    "dcp": ("context parallelism", r"[dp]?cp\d*|context.?parallel\w*"),
    "pcp": ("context parallelism", r"[dp]?cp\d*|context.?parallel\w*"),
}
_SAME_ARCHITECTURE = {"deepseek r1": r"(deepseek|ds)[\W_]?v3(?![._]?\d)"}


@dataclass(frozen=True)
class MergedPull:
    number: int
    title: str
    names: tuple[str, ...] = ()  # the topics that its title names

    def __str__(self) -> str:
        return f"#{self.number} {self.title} ({', '.join(self.names)})"


# Given a repository and two of its git refs, lists what only the second has, newest first. Raises an InfersweepError.
PullSource = Callable[[str, str, str], Sequence[MergedPull]]


@dataclass(frozen=True, order=True)
class Topic:
    rank: int  # a model is 0, a GPU 1 and a feature 2
    name: str
    pattern: str

    def is_in(self, text: str) -> bool:
        return bool(re.search(rf"(?<![a-z0-9])(?:{self.pattern})", text.lower()))


def _words(pattern: str) -> str:
    return rf"(?:{pattern})(?![a-z0-9])"


def _spelled(name: str) -> str:
    """Match a name whatever stands between its letters and digits: `qwen3.5`, `Qwen3_5`, `qwen-35`."""
    end = r"(?![._]?\d)" if name[-1].isdigit() else "(?![a-z])"
    return _GAP.join(re.findall(r"[a-z]+|\d+", name)) + end


def model_topic(deployment: Deployment) -> Topic:
    """A model is named by its short name, by its family and generation, or by its family with no other generation."""
    name = re.sub(r"^(meta|nvidia)-", "", model_prefix_of(deployment.model))
    found = re.match(r"([a-z]+(?:-oss|-diffusion|-image)?)(?![a-z])[-.]?([a-z]?\d+(?:\.\d+)?(?![\d.]*[bmx]))?", name)
    family, generation = found.groups("") if found else (name, "")
    label = f"{family} {generation}".strip()
    other_generation = rf"(?!{_GAP}[a-z]?\d)" if generation else ""
    spellings = [_spelled(label), _spelled(family) + other_generation, _SAME_ARCHITECTURE.get(label)]
    spellings.append(_spelled(model_prefix_of(deployment.model_prefix)))
    return Topic(0, deployment.model_prefix, "|".join(filter(None, spellings)))


def _features(deployment: Deployment) -> Iterator[tuple[str, str]]:
    if number_format := re.search(r"(fp|int)[48]", deployment.precision.lower()):
        yield number_format[0], f"(mx|nv)?{number_format[0]}"
    if deployment.spec_decoding != "none":
        yield "speculation", r"mtp|eagle\d?|speculative|spec.?(dec\w*|v2)|draft.?model"
    if deployment.topology.disagg:
        yield "disaggregation", r"disagg\w*|p/?d|kv.?(connector|transfer)"
    if transfer := deployment.topology.kv_p2p_transfer:
        yield transfer, re.escape(transfer.lower())
    if offload := deployment.kv_offload:
        yield "KV offload", r"(kv|cpu|cache).?offload\w*|hicache|lmcache"
        if offload.backend.name != "native":
            yield offload.backend.name, re.escape(offload.backend.name.lower())
    for role in deployment.topology.roles:
        yield from (feature for size, feature in _PARALLELISM.items() if getattr(role.parallelism, size) > 1)
        if role.parallelism.dp_attention:
            yield "DP attention", r"dpa?|attention.?dp|data.?parallel\w*"


def topics_of(points: Iterable[Point]) -> list[Topic]:
    topics = set()
    for deployment, gpu in {(point.deployment, gpu_type_of(point.runner)) for point in points}:
        topics |= {model_topic(deployment), *(Topic(2, name, _words(words)) for name, words in _features(deployment))}
        if gpu:
            others = (words for gpus, words in _ARCHITECTURES.items() if re.fullmatch(gpus, gpu))
            topics.add(Topic(1, gpu, _words("|".join([gpu, *others]))))
    return sorted(topics)


def naming(pulls: Iterable[MergedPull], topics: Sequence[Topic]) -> list[MergedPull]:
    """Keep the pull requests that name a topic: first those on a model, then on a GPU, then on a feature."""
    named = ((pull, [topic for topic in topics if topic.is_in(pull.title)]) for pull in pulls)
    ranked = sorted(
        (each for each in named if each[1]),
        key=lambda each: [all(topic.rank != rank for topic in each[1]) for rank in range(3)],
    )
    return [MergedPull(pull.number, pull.title, tuple(dict.fromkeys(t.name for t in own))) for pull, own in ranked]
