"""Whether an engine can run on this host as a plain process. In a container fleet the image brings it."""

import shutil
from functools import cache

from infersweep.core import children
from infersweep.core.errors import InfersweepError
from infersweep.engines.engine import Engine


@cache
def _has_package(python: str, package: str) -> bool:
    """Ask the engine's own interpreter, which need not be ours."""
    finds = "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))"
    try:
        return bool(children.run([python, "-c", finds, package]))
    except InfersweepError:
        return False


def what_is_missing(engine: Engine) -> str | None:
    command = engine.command
    # TensorRT-LLM's server comes after a shell and mpirun.
    programs = (command[0], *(word for word in command if word.endswith("-serve")))
    if lacking := next((program for program in programs if not shutil.which(program)), None):
        return f"{lacking} is not on PATH"
    if "-m" in command[1:-1]:
        python, package = command[command.index("-m") - 1], command[command.index("-m") + 1].partition(".")[0]
        if "python" in python and not _has_package(python, package):
            return f"{python} has no package {package}"
    return None
