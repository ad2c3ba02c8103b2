"""Measuring points that each follow from the results before them."""

from collections.abc import Generator, Mapping, Sequence
from typing import Generic, TypeVar

from infersweep.core.job import Job
from infersweep.core.result import Repeats, Result

T = TypeVar("T")

# It yields a job of one point, is sent that point's result, and at last returns what it found.
Steps = Generator[Job, Result, T]


class Course(Generic[T]):
    def __init__(self, steps: Steps[T], repeats: int = 1) -> None:
        self._steps, self._repeats = steps, repeats
        self.first = next(steps)
        self.found: T | None = None
        self._waiting: Job | None = self.first

    def next_job(self, results: Sequence[Result]) -> Job | None:
        while self._waiting:
            own = [each for each in results if each.planned.fingerprint == self._waiting.points[0].fingerprint]
            if len(own) < self._repeats:
                break
            valid = [each for each in own if each.valid]
            try:
                self._waiting = self._steps.send(Repeats.of(valid).median if valid else own[0])
            except StopIteration as ending:
                self._waiting, self.found = None, ending.value
        return self._waiting


def follow_up_of(courses: Mapping[str, Course[T]], job: Job, results: Sequence[Result]) -> Job | None:
    """Ask the course of the job's curve. They go by their points' `varied`."""
    return courses[job.first.varied].next_job(results)
