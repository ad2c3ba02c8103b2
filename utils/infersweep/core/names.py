"""InferenceX's names for result files and artifacts."""

import re
from collections.abc import Sequence

from infersweep.core.point import MultiNode, Parallelism, Point
from infersweep.core.stored import digest

ROWS_ARTIFACT = "results_bmk"
EVAL_ROWS_ARTIFACT = "eval_results_all"
RUN_STATS_ARTIFACT = "run-stats"
RUN_STATS_FILE = "run_stats.json"
CHANGELOG_ARTIFACT = "changelog-metadata"

# A file name holds 255 bytes; this leaves room for `power_validation_`, a repeat mark and an extension.
_LONGEST_NAME = 220
_LONGEST_LADDER = 24


def flag(value: bool) -> str:
    """A boolean as InferenceX writes it in names, variables and rows."""
    return "true" if value else "false"


def safe_name(text: str, longest: int = _LONGEST_NAME) -> str:
    """Text as one harmless file or artifact name, shortened with a hash where it is too long."""
    name = re.sub(r"[^A-Za-z0-9._+-]|^[.-]", "_", text)
    return name if len(name) <= longest else f"{name[: longest - 9]}-{digest(text)[:8]}"


def _sizes(sizes: Parallelism) -> str:
    return f"tp{sizes.tp}-pp{sizes.pp}-dcp{sizes.dcp}-pcp{sizes.pcp}-ep{sizes.ep}"


def _topology(topology: Parallelism | MultiNode) -> str:
    if isinstance(topology, Parallelism):
        return f"{_sizes(topology)}-dpa{flag(topology.dp_attention)}_disagg-false"
    prefill, decode = (
        f"{_sizes(role.parallelism)}-dp{flag(role.parallelism.dp_attention)}-nw{role.workers}"
        for role in (topology.prefill, topology.decode)
    )
    return f"prefill-{prefill}_decode-{decode}_disagg-{flag(topology.disagg)}"


def result_name(point: Point, runner_name: str, concs: Sequence[int] = ()) -> str:
    """`RESULT_FILENAME` of a point, or with `concs` of its whole job."""
    what = point.deployment
    ladder = safe_name("x".join(map(str, concs or [point.conc])), _LONGEST_LADDER)
    recipe = f"_recipe-{point.recipe_fingerprint[:16]}" if point.recipe_fingerprint else ""
    return safe_name(
        f"{point.exp_name}_{what.precision}_{what.framework}_{_topology(what.topology)}"
        f"_spec-{what.spec_decoding}_conc{ladder}_{runner_name}{recipe}"
    )
