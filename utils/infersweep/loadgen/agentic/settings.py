"""What a recipe's `agentic` section says, and the trace file that it names."""

from dataclasses import dataclass
from pathlib import Path

from infersweep.core.job import AGENTIC_MAX_FAILED_SHARE
from infersweep.core.load import LoadSettings
from infersweep.core.stored import from_plain
from infersweep.engines.engine import snake_keys
from infersweep.loadgen.hub_files import HubFile, download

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
        advice = "name a local file with --traces, or in a recipe as `agentic: {traces: FILE}`"
        path = download(HubFile(name, _DATASET_FILE, self.revision), advice)
        return path, {"hf_dataset_name": name, "hf_revision": path.parent.name}

    def trace_revision(self, model_prefix: str) -> str | None:
        """`DATASET@COMMIT`, learned without a download. None for a file, whose content is in the fingerprint."""
        if self.traces:
            return None
        return HubFile(self._dataset_of(model_prefix), _DATASET_FILE, self.revision).identity

    def _dataset_of(self, model_prefix: str) -> str:
        return self.dataset or _FULL_DATASET + ("" if model_prefix.lower() in _MILLION_TOKEN_MODELS else "-256k")
