"""Names for files and artifacts."""

import re
from collections.abc import Iterator
from pathlib import Path

# A file name holds 255 bytes; this leaves room for `power_validation_`, a repeat mark and an extension.
_MAX_NAME = 220
_PRECISION = re.compile(r"(?<![a-z0-9])(?:(?:nv|mx)?(fp[48]|int[48]|bf16|fp16)|i?q([2-8])_|(awq|gptq|w4a16)|(f16))")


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


def precision_in(text: str) -> str | None:
    """Find the precision that a checkpoint's or a quantiser's name states, such as int8 for Q8_0."""
    if not (found := _PRECISION.search(text.lower())):
        return None
    return found[1] or (found[2] and f"int{found[2]}") or ("int4" if found[3] else "fp16")


def repeat_name(name: str, repeat: int) -> str:
    return f"{name}_repeat{repeat + 1}" if repeat else name


def first_unused(paths: Iterator[Path]) -> Path:
    return next(path for path in paths if not path.exists())
