"""Whether a server that somebody else started lists the model of a job."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from infersweep.core.job import Job

_ALIAS_FLAG = re.compile(r"--served[-_]model[-_]name|--alias")
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_SNAPSHOT = re.compile(r"models--(?:[^/]+?--)?([^/]+)/snapshots/[^/]+$")
# A file's format, its shard and its quantisation, as GGUF files and their repositories and tags spell them.
_GGUF_ENDING = re.compile(r"([-._:](gguf|latest|\d{5}-of-\d{5}|(ud-)?i?q\d(_[a-z0-9]{1,3})*|b?f(16|32)|mxfp4))+$")


@dataclass(frozen=True)
class Served:
    """One entry of /v1/models."""

    name: str  # which requests must carry
    root: str | None  # what vLLM loaded under that name

    def __str__(self) -> str:
        return self.name if self.root in (None, self.name) else f"{self.name} ({self.root})"

    @property
    def model(self) -> str:
        """The name that tells most. A folder's may be anything, whereas one of the Hub's is the model's."""
        return self.root if self.root and _HUB_ID.fullmatch(self.root) else self.name


def served_in(listing: bytes) -> list[Served]:
    """Empty where the answer is no list of models."""
    try:
        entries = json.loads(listing)["data"]
        return [Served(str(each["id"]), str(each["root"]) if each.get("root") else None) for each in entries]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return []


def _names_of(job: Job) -> Iterator[str]:
    """The config's, and those that its engine file and recipes give the model or its weights."""
    yield job.deployment.model
    if job.launch:
        yield job.launch.served_model
        for flag, word in (pair for worker in job.launch.workers for pair in pairwise(worker.argv)):
            is_weights = flag in ("serve", "--model", "--model-path", "--hf-repo")
            yield from [word] if is_weights or _ALIAS_FLAG.fullmatch(flag) else ()


def _bare(name: str, precision: str) -> str:
    """A model's own name, whichever owner, folder or file holds it."""
    name = name.lower().rstrip("/")
    name = found[1] if (found := _SNAPSHOT.search(name)) else name.rpartition("/")[2].rpartition("--")[2]
    return re.sub("[-_: ]", "", _GGUF_ENDING.sub("", name)).removesuffix(precision.lower())


def match(job: Job, listed: Sequence[Served]) -> Served | None:
    """The entry that is the job's model: under a name of its own if there is one, else under another spelling."""
    names = set(_names_of(job))
    bare = {_bare(name, job.deployment.precision) for name in names}

    def is_ours(each: Served) -> bool:
        return any(_bare(name, job.deployment.precision) in bare for name in (each.model, each.root) if name)

    return min(filter(is_ours, listed), key=lambda each: each.name not in names, default=None)
