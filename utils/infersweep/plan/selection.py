"""Which rows of the master configs are wanted: the flags of `full-sweep` and `test-config` as a value."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from infersweep.core.errors import UsageError, suggestion
from infersweep.core.repository import Repository
from infersweep.core.workloads import NAMED_LENGTHS, WORKLOADS, Agentic, FixedLength

FIXED = FixedLength.scenario
AGENTIC = Agentic.scenario
SCENARIO_TYPES = tuple(WORKLOADS)


class Evals(StrEnum):
    DEFAULT = "default"
    NONE = "no-evals"
    ONLY = "evals-only"
    ALL = "all-evals"


@dataclass(frozen=True)
class Selection:
    """An empty filter keeps everything."""

    config_files: tuple[Path, ...] = ()
    runner_config: Path = Repository().runners_file
    scenario_types: tuple[str, ...] = ()
    seq_lens: tuple[str, ...] = ()
    runner_node_filter: str = ""
    evals: Evals = Evals.DEFAULT
    trim_conc: bool = False
    # test-config, which is what having config keys means
    config_keys: tuple[str, ...] = ()
    concs: tuple[int, ...] = ()
    added_concs: tuple[int, ...] = ()  # measured too, whatever the configs list
    # full-sweep
    model_prefixes: tuple[str, ...] = ()
    precisions: tuple[str, ...] = ()
    frameworks: tuple[str, ...] = ()
    runner_types: tuple[str, ...] = ()
    multinode: bool | None = None
    step_size: int = 2
    min_conc: int | None = None
    max_conc: int | None = None
    max_tp: int | None = None
    max_ep: int | None = None

    def __post_init__(self) -> None:
        if self.step_size <= 1:
            raise UsageError(f"--step-size is {self.step_size}; it multiplies the concurrency, so give 2 or more")
        if self.min_conc is not None and self.max_conc is not None and self.min_conc > self.max_conc:
            raise UsageError(f"--min-conc {self.min_conc} is above --max-conc {self.max_conc}; swap them")
        for given, known in ((self.seq_lens, tuple(NAMED_LENGTHS)), (self.scenario_types, SCENARIO_TYPES)):
            if unknown := [name for name in given if name not in known]:
                raise UsageError(f'cannot select "{unknown[0]}"; {suggestion(unknown[0], known)}')

    def wants(self, scenario_type: str) -> bool:
        return not self.scenario_types or scenario_type in self.scenario_types
