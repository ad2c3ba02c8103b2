"""A key that a schema takes and no dataclass has would be accepted, and then silently ignored."""

from dataclasses import fields
from functools import reduce
from operator import getitem

import pytest

from infersweep.core.launch import Dialect
from infersweep.core.load import LoadSettings
from infersweep.core.schema import key_of, load_schema
from infersweep.engines import engine
from infersweep.engines.releases import Releases
from infersweep.evals.settings import EvalSettings
from infersweep.formats.srt_slurm import SrtSlurmSettings
from infersweep.launch.docker import DockerSettings
from infersweep.launch.fleets import fleet_class, fleet_kinds
from infersweep.launch.slurm import EnrootSettings
from infersweep.launch.slurm_commands import SlurmSettings

# Each with the keys that only one side has.
SECTIONS = [
    ("fleet/properties/docker", DockerSettings, set()),
    ("fleet/properties/slurm", SlurmSettings, set()),
    ("fleet/properties/enroot", EnrootSettings, set()),
    ("fleet/properties/srt-slurm", SrtSlurmSettings, set()),
    ("recipe/definitions/recipe/properties/load", LoadSettings, {"agentic", "evals", "time-scale"}),
    ("recipe/definitions/recipe/properties/evals", EvalSettings, set()),
    ("engine", engine.Engine, {"name", "extends", "files", "setup"}),
    ("engine/properties/dialect", Dialect, set()),
    ("engine/properties/releases", Releases, set()),
    ("engine/properties/failures/additionalProperties", engine.FailureSection, set()),
    ("engine/properties/multi-node", engine.MultiNodeSection, set()),
    ("engine/properties/multi-node/properties/span", engine.SpanSection, set()),
    ("engine/definitions/setting", engine.EngineSetting, {"files", "setup"}),
    ("engine/definitions/setting/properties/shared-memory", engine.SharedMemorySection, set()),
    ("engine/definitions/router", engine.Router, set()),
    ("engine/definitions/router/properties/services/additionalProperties", engine.Service, set()),
]


def schema_keys(place):
    name, *steps = place.split("/")
    return set(reduce(getitem, steps, load_schema(name))["properties"])


@pytest.mark.parametrize(("place", "kind", "one_sided"), SECTIONS)
def test_a_section_has_the_keys_of_its_dataclass(place, kind, one_sided):
    assert schema_keys(place) ^ set(map(key_of, fields(kind))) == one_sided


def test_each_key_of_a_fleet_file_belongs_to_some_kind():
    keys = {key_of(field) for kind in fleet_kinds() for field in fields(fleet_class(kind))}
    assert schema_keys("fleet") ^ keys == {"name", "path"}
