"""Finding this host's GPUs, whoever made them."""

import os
from collections.abc import Mapping

from infersweep.gpu.base import Device, Gpus, NoDriverError

__all__ = ["Device", "Gpus", "detect", "require_gpus"]


def require_gpus(environ: Mapping[str, str] = os.environ) -> Gpus:
    """The GPUs of the first vendor that has any here. Raises NoDriverError with what each library answered."""
    from infersweep.gpu import amd, nvidia

    answers = []
    for open_gpus in (nvidia.open_gpus, amd.open_gpus):
        try:
            gpus = open_gpus(environ)
        except NoDriverError as error:
            answers.append(str(error))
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
