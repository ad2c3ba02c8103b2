"""Names for files and artifacts."""

import re
from collections.abc import Iterator
from pathlib import Path

# A file name holds 255 bytes; this leaves room for `power_validation_`, a repeat mark and an extension.
_MAX_NAME = 220


def safe_name(text: str, longest: int = _MAX_NAME) -> str:
    """Make text one harmless file or artifact name, shortened with a hash where it is too long."""
    name = re.sub(r"[^A-Za-z0-9._+-]|^[.-]", "_", text)
    if len(name) <= longest:
        return name
    from infersweep.core.stored import digest  # slow to import, and `--help` comes through here

    return f"{name[: longest - 9]}-{digest(text)[:8]}"


def model_prefix_of(model: str) -> str:
    """Make a short name of a Hub id or a path."""
    name = re.sub(r"/snapshots/[^/]+$", "", model.rstrip("/")).rpartition("/")[2].rpartition("--")[2]
    return re.sub(r"[^a-z0-9.]+", "-", name.lower().removesuffix(".gguf")).strip("-.")[:60] or "model"


def repeat_name(name: str, repeat: int) -> str:
    return f"{name}_repeat{repeat + 1}" if repeat else name


def first_unused(paths: Iterator[Path]) -> Path:
    return next(path for path in paths if not path.exists())
