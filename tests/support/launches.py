"""Hand-made jobs for testing launchers without a config."""

import sys
from contextlib import suppress

import psutil

from infersweep.core.job import Job, PlannedPoint
from infersweep.core.launch import Launch, Server
from infersweep.core.load import LoadSettings
from infersweep.core.point import Deployment, Parallelism, Point
from infersweep.core.supervisor import TAG_VARIABLE
from infersweep.core.workloads import FixedLength

# Answers 200 to any GET, after printing its environment.
WEB_SERVER = """
import http.server, os, sys
print(*(f"{name}={value}" for name, value in os.environ.items()), sep="\\n", flush=True)
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
http.server.HTTPServer((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()
"""
# The command on a host whose address passes for one that other machines can reach.
BEYOND_LOOPBACK = [
    sys.executable,
    "-c",
    "import runpy, infersweep.launch.host as host; host.LOOPBACK = '127.0.0.2'\n"
    "runpy.run_module('infersweep', run_name='__main__')",
]


def python_server(code=WEB_SERVER, role="server", gpus=1, **more):
    return Server(role, (sys.executable, "-c", code, "@@HOST@@", "@@PORT@@"), gpus=gpus, **more)


def point_of(topology=None, conc=4, runner="h100", is_eval=False, workload=None, **deployment):
    facts = {"image": "example/engine:1", "model": "org/tiny", "model_prefix": "tiny", "precision": "fp8"}
    what = Deployment(**facts | {"framework": "vllm", "topology": topology or Parallelism()} | deployment)
    return Point(what, workload or FixedLength(1024, 1024), conc, runner, conc, "tiny_1k1k", is_eval=is_eval)


def job_of(*servers, points=None, job_id="job", **launch):
    points = points or [point_of(runner="local")]
    planned = tuple(PlannedPoint(point, LoadSettings(), f"{point.conc:064x}") for point in points)
    made = Launch("test", points[0].deployment.image, "tiny", servers, **{"boot_timeout_s": 120} | launch)
    return Job(job_id, made if servers else None, planned)


def alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def processes_naming(text):
    """The living processes whose command line holds this text."""
    found = psutil.process_iter(["cmdline"])
    return [each for each in found if any(str(text) in word for word in each.info["cmdline"] or ()) and alive(each.pid)]


def _watchdogs_of(supervisors):
    tags = {f"{TAG_VARIABLE}={supervisor.environ().get(TAG_VARIABLE)}" for supervisor in supervisors}
    return [each for each in psutil.process_iter(["environ"]) if (each.info["environ"] or {}).get("tag") in tags]


def kill_with_supervisors(harness, watchdogs=False):
    """SIGKILL a harness and its direct children at one stroke, as a runner or the OOM killer may."""
    supervisors = psutil.Process(harness.pid).children()
    doomed = [psutil.Process(harness.pid), *supervisors, *(_watchdogs_of(supervisors) if watchdogs else ())]
    for act in (psutil.Process.suspend, psutil.Process.kill):
        for process in doomed:
            with suppress(psutil.NoSuchProcess):
                act(process)
    harness.wait()
