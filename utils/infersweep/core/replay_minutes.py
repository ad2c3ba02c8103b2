"""A replay minute by minute, which lets a short one be held against the same calls of a long one."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class ReplayMinutes:
    """Each list has a sum over the calls that succeeded in each step."""

    draw: str  # equal where the lanes play the same calls in the same order
    step_s: float  # a minute, unless the replay is shorter than ten
    luck: float | None  # half the 95% interval of throughput over other draws of sessions, as a share of it
    calls: Sequence[int]
    input_tokens: Sequence[int]
    output_tokens: Sequence[int]
    cached_tokens: Sequence[int]
    ttft_s: Sequence[float]
    paced_calls: Sequence[int]  # those with a TPOT
    tpot_s: Sequence[float]

    @property
    def is_whole(self) -> bool:
        sums = (self.input_tokens, self.output_tokens, self.cached_tokens, self.ttft_s, self.paced_calls, self.tpot_s)
        return self.step_s > 0 and all(
            len(each) == len(self.calls) and min(each, default=-1) >= 0 for each in (self.calls, *sums)
        )
