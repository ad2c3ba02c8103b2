"""Whether a reply holds the images that were asked for, and whether two images show the same."""

import io
from base64 import b64decode, b64encode
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson

from infersweep.core.messages import count
from infersweep.core.result import Reason
from infersweep.core.workloads import Images

_FORMATS = ("PNG", "JPEG", "WEBP")
_SAMPLE_SIDE = 16
# Of the squared difference that unrelated images have. In a photograph, that is a PSNR of about 20 dB.
_TOLERATED_SHARE = 0.1
_ROUNDING = 1  # in squared levels, which is all that two plain images may differ by


class BadImages(Exception):
    """Its text says what was seen."""


def images_in(reply: bytes) -> list[bytes]:
    try:
        return [b64decode(each["b64_json"]) for each in orjson.loads(reply)["data"]]
    except (ValueError, LookupError, TypeError):
        raise BadImages("the reply has no images in data[].b64_json") from None


def _decoded(content: bytes, size: tuple[int, int]) -> Any:
    from PIL import Image

    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        if image.size == size:  # its header tells, before any room is taken for its pixels
            return image.convert("RGB")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        raise BadImages("an image is no whole PNG, JPEG or WebP") from None
    raise BadImages(f"an image is {image.width}x{image.height}, where {size[0]}x{size[1]} was asked for")


def checked_samples(images: Sequence[bytes], asked: Images) -> list[str]:
    """Decode one request's images, and return a grid of each one's pixels. Raises BadImages."""
    if len(images) != asked.images_per_request:
        raise BadImages(f"the reply has {count(len(images), 'image')}, where {asked.images_per_request} were asked for")
    # Single pixels, since averages would hide noise. 0 is Pillow's NEAREST.
    grids = (_decoded(each, asked.pixels).resize((_SAMPLE_SIDE, _SAMPLE_SIDE), 0) for each in images)
    return [b64encode(grid.tobytes()).decode() for grid in grids]


def degenerate(samples: Sequence[str]) -> Reason | None:
    """Pixels that are NaN are saved as black. A safety filter blacks out a few images too, after all their work."""
    black = sum(not any(b64decode(each)) for each in samples)
    if 2 * black <= len(samples):
        return None
    seen = f"{black} of {count(len(samples), 'image')} came out black, as from an engine that computes NaN"
    return Reason("output_degenerate", f"{seen}; check its precision and kernels")


def _look_alike(one: str, other: str) -> bool:
    """Compare two samples. Other kernels or another split over GPUs move pixels a little; a fault moves them far."""
    a, b = (np.frombuffer(b64decode(each), np.uint8).reshape(-1, 3).astype(float) for each in (one, other))
    unrelated = (a.var(axis=0) + b.var(axis=0)).mean()
    return bool(np.square(a - b).mean() <= _TOLERATED_SHARE * unrelated + _ROUNDING)


def why_unlike(samples: Sequence[str], baseline: Sequence[str]) -> str | None:
    if unlike := len(baseline) - sum(map(_look_alike, samples, baseline)):
        return f"{unlike} of {count(len(baseline), 'image')} with fixed seeds came out unlike the baseline's"
    return None
