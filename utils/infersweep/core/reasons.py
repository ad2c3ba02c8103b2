"""Every reason code, with its cause and its cure. The table is `reasons.yaml`, and `make docs` prints it."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from infersweep.core.schema import structure
from infersweep.core.yamlfile import read_yaml


@dataclass(frozen=True)
class Explanation:
    cause: str
    cure: str


@cache
def explanations() -> dict[str, dict[str, Explanation]]:
    """Return them by group, and then by code. One code may stand in several groups."""
    return structure(read_yaml(Path(__file__).with_name("reasons.yaml")).data, dict[str, dict[str, Explanation]])
