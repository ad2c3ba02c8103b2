"""Which measurer takes which kind of point."""

from infersweep.core.point import Kind
from infersweep.sweep.measurer import Measurer, Task
from infersweep.sweep.throughput import ThroughputMeasurer


def measurer_for(task: Task) -> Measurer:
    if task.planned.point.kind is Kind.THROUGHPUT:
        return ThroughputMeasurer(task)
    if task.planned.point.kind is Kind.EVAL:
        from infersweep.sweep.accuracy import AccuracyMeasurer

        return AccuracyMeasurer(task)
    from infersweep.sweep.agentic import AgenticMeasurer

    return AgenticMeasurer(task)
