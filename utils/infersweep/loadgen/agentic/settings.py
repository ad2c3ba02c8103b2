"""What a recipe's `agentic` section says, and the trace file that it names."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from infersweep.core.errors import InfersweepError
from infersweep.core.job import AGENTIC_MAX_FAILED_SHARE
from infersweep.core.load import LoadSettings
from infersweep.core.stored import from_plain
from infersweep.engines.engine import snake_keys

_FULL_DATASET = "semianalysisai/cc-traces-weka-062126"
_MILLION_TOKEN_MODELS = ("dsv4", "glm5.2", "minimaxm3", "kimik3")
_DATASET_FILE = "traces.jsonl"


@dataclass(frozen=True)
class ReplaySettings:
    traces: str | None = None  # a file, which wins over `dataset`
    dataset: str | None = None
    revision: str | None = None
    skip_too_long: bool = False
    warmups_per_lane: int = 10
    warmup_timeout_s: float = 1800
    tree_idle_cap_s: float = 300
    system_idle_cap_s: float = 10
    grace_s: float = 30
    max_failed_share: float = AGENTIC_MAX_FAILED_SHARE

    @classmethod
    def of(cls, load: LoadSettings) -> "ReplaySettings":
        return from_plain(snake_keys(load.agentic), cls)

    def locate(self, root: Path, model_prefix: str) -> tuple[Path, dict[str, str]]:
        """The trace file, downloaded if need be, and how a row names it."""
        if self.traces:
            return root / self.traces, {"file": Path(self.traces).name}
        name = self._dataset_of(model_prefix)
        path = _download(name, self.revision)
        return path, {"hf_dataset_name": name, "hf_revision": path.parent.name}

    def trace_revision(self, model_prefix: str) -> str | None:
        """`DATASET@COMMIT`, learned without a download. None for a file, whose content is in the fingerprint."""
        if self.traces:
            return None
        name = self._dataset_of(model_prefix)
        return f"{name}@{_commit(name, self.revision) or 'unknown'}"

    def _dataset_of(self, model_prefix: str) -> str:
        return self.dataset or _FULL_DATASET + ("" if model_prefix.lower() in _MILLION_TOKEN_MODELS else "-256k")


@cache
def _commit(dataset: str, revision: str | None) -> str | None:
    """The one that a download would give: the Hub's, or without the Hub that of the copy in the cache."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    with suppress(Exception):  # as in `_download`
        url = hf_hub_url(dataset, _DATASET_FILE, repo_type="dataset", revision=revision)
        return get_hf_file_metadata(url).commit_hash
    with suppress(ValueError):  # no name of a data set, which the download will say
        if isinstance(found := try_to_load_from_cache(dataset, _DATASET_FILE, None, revision, "dataset"), str):
            return Path(found).parent.name
    return None


@cache  # all points of a run replay one revision
def _download(dataset: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(dataset, _DATASET_FILE, repo_type="dataset", revision=revision))
    except Exception as error:  # the Hub's client passes on those of whichever HTTP library it uses
        seen = str(error).strip().partition("\n")[0]
        raise InfersweepError(
            f"cannot fetch {_DATASET_FILE} of the data set {dataset} from the Hugging Face Hub ({seen}); "
            "name a local file with --traces, or in a recipe as `agentic: {traces: FILE}`"
        ) from None
