"""The GPU time that a plan is expected to take."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from infersweep.core.job import Job
from infersweep.core.messages import count
from infersweep.github.main_state import MainState, place_of
from infersweep.plan.jobs import estimated_seconds
from infersweep.report.document import figure

_BOOT_S = 420  # a mid-sized model's; the largest take longer


@dataclass(frozen=True)
class Cost:
    gpu_hours: float
    points: int
    timed: int  # of the points, those that main has measured

    def __str__(self) -> str:
        if self.timed == self.points:
            basis = "by main's timings"
        elif self.timed:
            basis = f"by main's timings of {count(self.timed, 'point')} and a generous guess at the rest"
        else:
            basis = "by a generous guess, as main has timed none of these points"
        return f"about {figure(self.gpu_hours)} GPU-hours, {basis}" if self.points else "no GPU time"


def cost_of(jobs: Iterable[Job], main: MainState, repeats: int = 1, known: Collection[tuple[str, int]] = ()) -> Cost:
    """`known` holds the fingerprints and repeats that need no measuring."""
    gpu_hours, points, timed = 0.0, 0, 0
    for job in jobs:
        config, boot_s = main.configs.get(job.first.config_key), 0
        for planned in job.points:
            if not (lacking := sum((planned.fingerprint, repeat) not in known for repeat in range(repeats))):
                continue
            past = config.valid.get((place_of(planned), job.is_eval)) if config else None
            points, timed = points + 1, timed + bool(past)
            guess = job.deployment.gpus * estimated_seconds(planned) / 3600
            gpu_hours += lacking * (past[-1][1].gpu_hours if past else guess)
            boot_s = boot_s if past else _BOOT_S
        gpu_hours += job.deployment.gpus * boot_s / 3600
    return Cost(gpu_hours, points, timed)
