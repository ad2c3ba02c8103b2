"""Which measurer takes which kind of point."""

from infersweep.core.errors import InfersweepError
from infersweep.core.point import Kind
from infersweep.sweep.measurer import Measurer, Task
from infersweep.sweep.throughput import ThroughputMeasurer


def measurer_for(task: Task) -> Measurer:
    if task.planned.point.kind is Kind.THROUGHPUT:
        return ThroughputMeasurer(task)
    if task.planned.point.kind is Kind.EVAL:
        from infersweep.sweep.accuracy import AccuracyMeasurer

        return AccuracyMeasurer(task)
    raise InfersweepError(f"{task.planned.point.kind} points cannot be measured here; pass --no-evals")
