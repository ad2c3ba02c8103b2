"""Routing the baseline's diagnosis and profile to families of parameters."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from infersweep.core.timeline import Finding
from infersweep.formats.kernel_trace import Profile
from infersweep.results.diagnosis import prefill_share
from infersweep.tune.search.space import Family

_ROUTES = {
    "kv_capacity": (Family.MEMORY, Family.CACHE),
    "admission": (Family.SCHEDULING, Family.MEMORY),
    "speculative_waste": (Family.SPECULATION,),
    "cpu_scheduler": (Family.SCHEDULING,),
    "moe_all_to_all": (Family.LAYOUT, Family.BACKEND),
    "collectives": (Family.LAYOUT, Family.BACKEND),
    "prefill_compute": (Family.SCHEDULING, Family.BACKEND, Family.LAYOUT),
    "decode_bandwidth": (Family.MEMORY, Family.BACKEND, Family.SPECULATION),
    "one_operator": (Family.KERNELS,),
}
_OF_A_FINDING = {
    "kv_pressure": "kv_capacity",
    "queueing": "admission",
    "low_acceptance": "speculative_waste",
    "frontend_bound": "cpu_scheduler",
    "rank_imbalance": "admission",
    "kv_transfer": "collectives",
    "prefill_bound": "prefill_compute",
    "decode_bound": "decode_bandwidth",
}
_IDLE_SHARE = 0.3
_COMMUNICATION_SHARE = 0.2
_HOT_SHARE = 0.4
_PREFILL_SHARE = 0.3
_OVERHEAD_FACTOR = 4


@dataclass(frozen=True)
class Bottleneck:
    bottleneck: str
    evidence: str
    code: str = ""  # of the run's own finding, where it is one

    @property
    def families(self) -> tuple[Family, ...]:
        return _ROUTES[self.bottleneck]


def bottlenecks(
    diagnosis: Sequence[Finding],
    metrics: Mapping[str, float],
    profile: Profile | None = None,
    expected_tpot_ms: float | None = None,
) -> list[Bottleneck]:
    """The dominant one first. `expected_tpot_ms` is what the projector gives this GPU without anchors."""
    found = [
        Bottleneck(_OF_A_FINDING[each.code], each.evidence, each.code)
        for each in diagnosis
        if each.code in _OF_A_FINDING
    ]
    found += _from_profile(profile) if profile else ()
    tpot_ms = metrics.get("mean_tpot_ms", 0)
    if not profile and expected_tpot_ms and tpot_ms > _OVERHEAD_FACTOR * expected_tpot_ms:
        evidence = f"a token takes {tpot_ms:.1f} ms, where this GPU should need about {expected_tpot_ms:.1f} ms"
        found.append(Bottleneck("cpu_scheduler", evidence))
    # A search must begin somewhere, so here a hint will do that is too thin for a finding.
    named, share = (
        {each.bottleneck for each in found},
        prefill_share({k.removesuffix("_ms"): v for k, v in metrics.items()}),
    )
    if share is not None and named.isdisjoint(("prefill_compute", "decode_bandwidth")):
        if share < _PREFILL_SHARE:
            found.append(Bottleneck("decode_bandwidth", f"decoding is {1 - share:.0%} of a request's time"))
        elif "admission" not in named:
            found.append(Bottleneck("prefill_compute", f"prefills take {share:.0%} of a request's time"))
    return sorted(found, key=lambda each: list(_ROUTES).index(each.bottleneck))


def _from_profile(profile: Profile) -> Iterator[Bottleneck]:
    if profile.idle_share > _IDLE_SHARE:
        yield Bottleneck("cpu_scheduler", f"the GPUs ran no kernel for {profile.idle_share:.0%} of the profile")
    for kind, bottleneck in (("all-to-all", "moe_all_to_all"), ("collectives", "collectives")):
        if (share := profile.shares.get(kind, 0)) > _COMMUNICATION_SHARE:
            yield Bottleneck(bottleneck, f"{kind} kernels take {share:.0%} of GPU time")
    if profile.hottest_share > _HOT_SHARE:
        yield Bottleneck("one_operator", f"{profile.hottest} takes {profile.hottest_share:.0%} of GPU time")


def family_order(findings: Sequence[Bottleneck], thorough: bool) -> list[Family]:
    """The families that the evidence points to, and in a thorough search all others after them."""
    routed = list(dict.fromkeys(family for finding in findings for family in finding.families))
    rest = [family for family in Family if family not in routed] if thorough or not routed else []
    # Kernels come only once queueing, cache, topology and backend are cleared.
    return sorted(routed + rest, key=lambda family: family is Family.KERNELS)


def logs_in(trial_folder: Path) -> list[Path]:
    return sorted(trial_folder.glob("jobs/*/**/*.log"))


def log_lines(trial_folder: Path) -> Iterator[str]:
    for path in logs_in(trial_folder):
        with path.open(errors="replace") as log:
            yield from log
