"""What the engine has merged since the release that is tuned. It is looked up beside the run, which never waits."""

import threading

from infersweep.core.errors import InfersweepError
from infersweep.engines.releases import Releases, git_tag_in
from infersweep.engines.upstream import MergedPull, PullSource, naming, topics_of
from infersweep.report.document import shortened
from infersweep.tune.session import Findings
from infersweep.tune.trial.target import TuningTarget

_LISTED = 10


class UpstreamWatch:
    """Only the engine's repository and release are sent. The model and the task are matched here."""

    def __init__(self, target: TuningTarget, engine_version: str | None, merged_pulls: PullSource | None) -> None:
        self._point = target.planner.point
        # An external server may have no engine file.
        engine = target.planner.catalog.engines.get(self._point.deployment.framework)
        releases = engine.releases if engine else Releases()
        self._repository = releases.repository if merged_pulls else None
        # A container's version is its digest, and a plain process need not be the release that the image names.
        in_image = not target.task.engine.external_url and target.launcher.runs_image
        self._tag = releases.git_tag_of(self._point.deployment.image) if in_image else git_tag_in(engine_version or "")
        self._answer: list[MergedPull] | str = "GitHub had not answered when the session ended"  # or why there is none
        if not self._tag:
            self._answer = "the engine's release is not known"
        elif merged_pulls and self._repository:
            threading.Thread(target=self._ask, args=(merged_pulls, self._repository, self._tag), daemon=True).start()

    def _ask(self, merged_pulls: PullSource, repository: str, tag: str) -> None:
        try:
            self._answer = naming(merged_pulls(repository, tag, "HEAD"), topics_of([self._point]))
        except InfersweepError as error:
            self._answer = str(error)

    def add_to(self, findings: Findings) -> None:
        if not self._repository:
            return
        if isinstance(answer := self._answer, str):
            findings.degraded.append(f"the newer pull requests of {self._repository} are not listed: {answer}")
        else:
            lines = shortened(list(map(str, answer)), _LISTED)
            findings.upstream = [f"Merged in {self._repository} after {self._tag}: {line}" for line in lines]
