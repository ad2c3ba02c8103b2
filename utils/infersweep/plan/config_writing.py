"""A config and a recipe as files, for what was measured without any."""

from collections.abc import Sequence

import yaml

from infersweep.core.load import NO_LIMIT
from infersweep.core.point import Parallelism, Point
from infersweep.engines.layers import without_nulls
from infersweep.formats.fields import Json
from infersweep.formats.matrix_row import workload_block


def as_yaml(data: object) -> str:
    return yaml.safe_dump(data, sort_keys=False, allow_unicode=True, width=120)


def config_of(points: Sequence[Point]) -> Json:
    """Write the config of one single-node ladder."""
    point = points[0]
    what, sizes = point.deployment, point.deployment.topology
    assert isinstance(sizes, Parallelism)
    optional = {"ep": sizes.ep, "pp": sizes.pp, "dcp-size": sizes.dcp, "pcp-size": sizes.pcp}
    ladders = {
        "conc-list": {each.conc for each in points} - {NO_LIMIT},
        "request-rate-list": {each.request_rate for each in points if each.request_rate},
        "time-scale-list": {each.time_scale for each in points if each.time_scale},
    }
    entry = {
        "tp": sizes.tp,
        **{name: size for name, size in optional.items() if size > 1},
        **sizes.diffusion_sizes,
        "dp-attn": sizes.dp_attention or None,
        "spec-decoding": None if what.spec_decoding == "none" else what.spec_decoding,
        **{name: sorted(rungs) for name, rungs in ladders.items() if rungs},  # type: ignore[call-overload]
    }
    return {
        "image": what.image,
        "model": what.model,
        "model-prefix": what.model_prefix,
        "precision": what.precision,
        "framework": what.framework,
        "runner": point.runner,
        "multinode": False,
        "scenarios": {
            point.workload.scenario: [workload_block(point.workload) | {"search-space": [without_nulls(entry)]}]
        },
    }
