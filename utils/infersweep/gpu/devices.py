"""Finding this host's GPUs, whoever made them."""

import os
from collections.abc import Mapping
from importlib import import_module

from infersweep.gpu.base import Device, Gpus, NoDriverError

__all__ = ["Device", "Gpus", "NoDriverError", "detect", "require_gpus"]

_LIBRARIES = {"NVML": "infersweep.gpu.nvidia", "AMD SMI": "infersweep.gpu.amd"}


def require_gpus(environ: Mapping[str, str] = os.environ) -> Gpus:
    """The GPUs of the first vendor that has any here. Raises NoDriverError with what each library answered."""
    answers = []
    for library, module in _LIBRARIES.items():
        try:
            gpus: Gpus = import_module(module).open_gpus(environ)
        except Exception as error:  # without its driver, a library may fail in any way, even on import
            answers.append(f"{library}: {' '.join(str(error).split())}")
            continue
        if gpus.installed:
            return gpus
        answers.append(f"the {gpus.vendor.upper()} driver lists no GPU")
    raise NoDriverError(f"no GPU was found ({'; '.join(answers)})")


def detect(environ: Mapping[str, str] = os.environ) -> Gpus | None:
    """This host's GPUs, or None where there is no driver."""
    try:
        return require_gpus(environ)
    except NoDriverError:
        return None
