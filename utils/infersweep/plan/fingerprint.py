"""A fingerprint is a hash of all in the repository that can change a point's number."""

from infersweep.core.job import METHOD_VERSION
from infersweep.core.point import Point
from infersweep.core.stored import digest, to_plain
from infersweep.engines.catalog import Rendered
from infersweep.plan.reach import Reached

# These decide how we wait for a server and describe it, not how it performs.
_INERT_LAUNCH_FIELDS = ("boot_timeout_s", "version_argv", "health_path", "shared_memory", "ranks_per_worker")


def fingerprint(point: Point, rendered: Rendered, reached: Reached) -> str:
    launch = to_plain(rendered.launch) if rendered.launch else {}
    if not launch.get("session_header"):  # a launch without a router's header hashes as if there were no such field
        launch.pop("session_header", None)
    return digest(
        {
            "method": METHOD_VERSION,
            "point": [to_plain(point.deployment), to_plain(point.workload), point.conc, point.runner, point.kind],
            "launch": {name: value for name, value in launch.items() if name not in _INERT_LAUNCH_FIELDS},
            "load": to_plain(rendered.load),
            "files": reached.digests,
        }
    )
