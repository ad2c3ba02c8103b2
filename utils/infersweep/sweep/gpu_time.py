"""What a run cost in GPU time, and what it saved."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from infersweep.core.result import Result
from infersweep.results.points import group


def _gpu_s(results: Iterable[Result], part: str) -> float:
    return sum(each.point.deployment.gpus * each.seconds.get(part, 0) for each in results)


def _spoken(seconds: float) -> str:
    unit, size = next(each for each in (("h", 3600), ("min", 60), ("s", 0)) if seconds >= 2 * each[1])
    return f"{seconds / (size or 1):,.1f} {unit}"


def _savings(results: Sequence[Result], measured: Sequence[Result]) -> dict[str, float]:
    own = {each.key for each in measured}
    ran = [each for each in measured if each.seconds]
    steady = (each for each in ran if each.measurement.classic_s)
    jobs = group((each for each in ran if not each.environment.endpoint), lambda each: each.job_id).values()
    usual_s = fmean(each.seconds.get("measure", 0) for each in ran) if ran else 0
    return {
        "the steady method": sum(
            each.point.deployment.gpus * ((each.measurement.classic_s or 0) - each.seconds["measure"])
            for each in steady
        ),
        "shared boots": sum(
            _gpu_s(job, "boot") * (len({each.planned.fingerprint for each in job}) - 1) for job in jobs
        ),
        "earlier results": 3600 * sum(each.gpu_hours for each in results if each.key not in own),
        "skipped points": sum(each.point.deployment.gpus * usual_s for each in measured if each.is_skipped),
    }


def gpu_time(results: Sequence[Result], measured: Sequence[Result]) -> str:
    """`measured` are those of the results that this run did not take over. The savings are estimates."""
    booting_s, measuring_s = _gpu_s(measured, "boot"), _gpu_s(measured, "measure")
    used = f"GPU time: {_spoken(booting_s + measuring_s)}, of which {_spoken(booting_s)} booting."
    saved = [f"{_spoken(seconds)} by {how}" for how, seconds in _savings(results, measured).items() if seconds >= 1]
    return f"{used} Saved about {', '.join(saved)}." if saved else f"{used} Nothing was saved."
