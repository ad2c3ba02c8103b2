"""A session's folder, and the two records in it: what was asked, and how it ended. All else derives from them."""

import fcntl
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from infersweep.core import stored
from infersweep.core.errors import InfersweepError, tolerating_damage
from infersweep.core.launch import Server
from infersweep.core.messages import warn
from infersweep.core.point import Point
from infersweep.core.result import Environment, Result
from infersweep.formats.fields import Json
from infersweep.formats.kernel_trace import Profile
from infersweep.results.store import RunFolder
from infersweep.tune.moe.configs import MOE_CONFIGS, MoeConfigs, TunedTiles
from infersweep.tune.patches.patch import PATCHES, PatchVerdict
from infersweep.tune.search.acquisition import Finalist
from infersweep.tune.search.baseline import Baseline
from infersweep.tune.search.budget import StopReason
from infersweep.tune.search.confirm import Verdict
from infersweep.tune.search.critic import Review
from infersweep.tune.search.projected import ProjectionRecord
from infersweep.tune.search.trials import Journal, Trial
from infersweep.tune.task import TuneTask
from infersweep.tune.trial.diagnosis import Bottleneck
from infersweep.tune.trial.discovery import AuditEntry
from infersweep.tune.trial.forecast import SettingForecast
from infersweep.tune.trial.hot_kernel import HotKernel
from infersweep.tune.trial.planner import QUANTIZED


@dataclass(frozen=True)
class TuningSession:
    id: str
    started_at: str  # ISO 8601, UTC
    task: TuneTask
    point: Point
    repository: str
    fleet: str | None
    environment: Environment
    fingerprint: str  # the baseline's
    weights: str
    command: str = "run"  # of `infersweep tune`
    options: Json = field(default_factory=dict)  # those of the command's own that a resume needs


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class Recommendation:
    point: Point
    servers: tuple[Server, ...]
    recipe: Json
    files: dict[str, str]  # for a pull request, by their path in `winner/`


@dataclass
class Findings:
    """All that a session learnt besides its trials."""

    baseline: Baseline | None = None
    diagnosis: list[Bottleneck] = field(default_factory=list)
    profile: Profile | None = None
    moe_configs: MoeConfigs | None = None
    audit: tuple[AuditEntry, ...] = ()
    forecasts: list[SettingForecast] = field(default_factory=list)
    on_other_gpu: SettingForecast | None = None
    notes: list[str] = field(default_factory=list)
    degraded: list[str] = field(default_factory=list)
    upstream: list[str] = field(default_factory=list)  # the engine's newer pull requests that concern the task
    projection: ProjectionRecord | None = None
    hot_kernel: HotKernel | None = None
    patches: list[PatchVerdict] = field(default_factory=list)
    tiles: list[TunedTiles] = field(default_factory=list)


@dataclass(frozen=True)
class Ending:
    trials: int  # the last number in the journal at the time; a later one means that the session was resumed since
    stop_reason: StopReason
    stop_detail: str
    verdict: Verdict
    recommendation: Recommendation | None
    reviews: tuple[Review, ...]
    finalists: tuple[Finalist, ...]
    findings: Findings


@dataclass(frozen=True)
class TuningFolder:
    path: Path

    @property
    def session_file(self) -> Path:
        return self.path / "session.json"

    @property
    def ending_file(self) -> Path:
        return self.path / "ending.json"

    @property
    def decision_file(self) -> Path:
        return self.path / "decision.json"

    @property
    def report_file(self) -> Path:
        return self.path / "report.md"

    @property
    def log_file(self) -> Path:
        return self.path / "tune.log"

    @property
    def trials_folder(self) -> Path:
        return self.path / "trials"

    @property
    def winner_folder(self) -> Path:
        return self.path / "winner"

    @property
    def taken(self) -> list[Path]:
        """What a new session would overwrite."""
        files = (self.ending_file, self.decision_file, self.report_file, self.log_file)
        return [
            path
            for path in (
                *files,
                self.trials_folder,
                self.winner_folder,
                *map(self.path.joinpath, (QUANTIZED, PATCHES, MOE_CONFIGS)),
            )
            if path.exists()
        ]

    @property
    def alive(self) -> bool:
        """Whether a run holds the folder's lock."""
        try:
            with (self.path / ".lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def session(self) -> TuningSession:
        if not self.session_file.exists():
            log = f"; its log is {self.log_file}" if self.log_file.exists() else "; name the --out of a `tune run`"
            raise InfersweepError(f"{self.path} holds no tuning session (no session.json){log}")
        return stored.load(self.session_file, "tuning-session", TuningSession)

    def save_session(self, session: TuningSession) -> None:
        stored.save(self.session_file, "tuning-session", session)

    def ending(self) -> Ending | None:
        """None also for a damaged one: a resume works it out again from the trials."""
        if self.ending_file.exists():
            with tolerating_damage(lambda error: warn(f"{error}; the session counts as interrupted")):
                return stored.load(self.ending_file, "tuning-ending", Ending)
        return None

    def save_ending(self, ending: Ending) -> None:
        stored.save(self.ending_file, "tuning-ending", ending)

    def journal(self) -> Journal:
        return Journal(self.trials_folder)

    def results(self, trials: Iterable[Trial]) -> list[Result]:
        return [result for trial in trials for result in RunFolder(self.trials_folder / trial.name).results()]
