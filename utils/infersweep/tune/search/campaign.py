"""From a baseline to a verdict. It knows engines only through the lab, so a simulation can stand in for them."""

from collections.abc import Sequence
from dataclasses import dataclass

from infersweep.tune.search.baseline import Baseline
from infersweep.tune.search.budget import Stop, StopReason
from infersweep.tune.search.confirm import Confirmation, Status, Verdict
from infersweep.tune.search.critic import Critic, Review
from infersweep.tune.search.explore import Search
from infersweep.tune.search.lab import Lab
from infersweep.tune.search.outlook import Finalist
from infersweep.tune.search.space import Setting

_STOP_AT_ONCE = (StopReason.REPEATED_OOM, StopReason.HARDWARE_ANOMALY)


@dataclass(frozen=True)
class Outcome:
    stop: Stop
    verdict: Verdict
    reviews: Sequence[Review] = ()
    finalists: Sequence[Finalist] = ()

    @classmethod
    def halted(cls, stop: Stop, reviews: Sequence[Review] = ()) -> "Outcome":
        return cls(stop, Verdict(Status.INSUFFICIENT, stop.detail), reviews)


def search_and_confirm(lab: Lab, baseline: Baseline, critic: Critic, bundles: Sequence[Setting] = ()) -> Outcome:
    search = Search(lab, baseline, critic, bundles)
    stop = search.run()
    stop, lab.alarm = lab.alarm or stop, None
    if stop.reason in _STOP_AT_ONCE:
        return Outcome.halted(stop, search.reviews)
    finalists = search.outlook().finalists()
    confirmation = Confirmation(lab, baseline, search)
    try:
        verdict = confirmation.run()
    except Stop as cut:
        reason = f"the confirmation was cut short: {cut.detail}"
        stop, verdict = cut, Verdict(Status.INSUFFICIENT, reason, contests=confirmation.contests)
    return Outcome(stop, verdict, search.reviews, finalists)
