"""The critic reviews each proposal before it costs a boot."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from infersweep.tune.search.space import Parameter, Setting, identity, spell
from infersweep.tune.task import TuneTask

_SHARE_MARGIN = 1.5  # a short profile may understate a kernel's share


def amdahl_ceiling(share: float, speedup: float) -> float:
    """The most that the whole gains, as a ratio, when kernels with this share of GPU time get that much faster."""
    share = min(1, _SHARE_MARGIN * share)
    return 1 / rest if (rest := 1 - share + share / speedup) else math.inf


def below_amdahl(task: TuneTask, kernel: str, share: float, speedup: float) -> str | None:
    """The Amdahl gate: why such a speed-up cannot be worth a boot."""
    ceiling_pct = 100 * (amdahl_ceiling(share, speedup) - 1)
    if not task.search.amdahl or ceiling_pct >= task.objective.min_improvement_pct:
        return None
    return f"{kernel} kernels take {share:.1%} of GPU time, so it gains at most {ceiling_pct:.2f}%"


@dataclass(frozen=True)
class Review:
    verdict: Literal["approve", "advise", "redirect", "reject"]
    setting: Setting  # what to run; a redirect changes it
    reason: str = ""


@dataclass
class Critic:
    task: TuneTask
    parameters: Mapping[str, Parameter]
    infeasible: Callable[[Setting], str | None] = lambda _: None  # by memory, or by the engine's rules
    kernel_shares: Mapping[str, float] = field(default_factory=dict)
    pitfalls: Sequence[Setting] = ()  # they failed in the knowledge base, on what may have been another stack
    broken: list[Setting] = field(default_factory=list)  # they failed in this session

    def review(self, proposal: Setting) -> Review:
        needed = {flag: value for name in proposal for flag, value in self._needs(name).items()}
        setting = needed | proposal
        if reason := self._conflict(setting, needed) or self.infeasible(setting):
            return Review("reject", setting, reason)
        if self.task.search.critic and (reason := self._doomed(setting) or self._too_small(setting)):
            return Review("reject", setting, reason)
        if setting != proposal:
            return Review("redirect", setting, f"it needs {spell(needed)}")
        if self.task.search.critic and (pitfall := _contained(self.pitfalls, setting)):
            return Review("advise", setting, f"{spell(pitfall)} failed in an earlier run")
        return Review("approve", setting)

    def _needs(self, name: str) -> Setting:
        return self.parameters[name].needs if name in self.parameters else {}

    def _conflict(self, setting: Setting, needed: Setting) -> str | None:
        for name in setting:
            rivals = self.parameters[name].conflicts if name in self.parameters else ()
            if rival := next((other for other in rivals if other in setting), None):
                return f"{name} conflicts with {rival}"
        clash = {flag: value for flag, value in needed.items() if setting[flag] != value}
        return f"it needs {spell(clash)}" if clash else None

    def _doomed(self, setting: Setting) -> str | None:
        part = _contained(self.broken, setting)
        return f"it contains {spell(part)}, which failed" if part else None

    def _too_small(self, setting: Setting) -> str | None:
        """Where the share or the speed-up is unknown, the trial runs."""
        if len(setting) != 1:
            return None
        parameter = self.parameters.get(next(iter(setting)))
        if not parameter or not parameter.speedup or (share := self.kernel_shares.get(parameter.kernel or "")) is None:
            return None
        return below_amdahl(self.task, str(parameter.kernel), share, parameter.speedup)


def _contained(parts: Sequence[Setting], setting: Setting) -> Setting | None:
    return next((part for part in parts if part and identity(part) <= identity(setting)), None)
