"""Where a scaffold's workflows get infersweep. It is on no package index, so never by its bare name."""

import base64
import hashlib
import io
import json
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit

from infersweep.core.errors import InfersweepError, UsageError

PACKAGE = Path(__file__).parents[1]
_PINNED = re.compile(r"git\+\w+://\S+@[0-9a-f]{40}(#subdirectory=\S+)?|https?://\S+#sha256=[0-9a-f]{64}")
_WHEEL = "Wheel-Version: 1.0\nGenerator: infersweep\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


@dataclass(frozen=True)
class Wheel:
    name: str
    content: bytes


def _has_password(url: str) -> bool:
    """Over HTTP a user name alone can be a token; over SSH it is `git`."""
    parts = urlsplit(url)
    return bool(parts.password or (parts.username and "ssh" not in parts.scheme))


def given_source(text: str) -> str | Wheel:
    if "://" not in text and text.endswith(".whl") and Path(text).is_file():
        return Wheel(Path(text).name, Path(text).read_bytes())
    if not _PINNED.fullmatch(text):
        forms = "git+https://HOST/PATH@<40 hex digits>, https://HOST/FILE#sha256=<64 hex digits>, or a wheel's path"
        raise UsageError(f"--source is not pinned, or is no such file; give {forms}")
    if _has_password(text):
        raise UsageError("--source holds a login, which would be committed; give a wheel's path instead")
    return text


def _distribution() -> metadata.Distribution:
    try:
        return metadata.distribution("infersweep")
    except metadata.PackageNotFoundError:
        raise InfersweepError("this infersweep was not installed by pip or uv; give --source") from None


def installed_url() -> str | None:
    """The pinned URL that this infersweep came from, if a runner could fetch it too."""
    origin = json.loads(_distribution().read_text("direct_url.json") or "{}")
    url = origin.get("url", "")
    if commit := origin.get("vcs_info", {}).get("commit_id"):
        pinned = f"git+{url}@{commit}" + (f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else "")
    else:
        pinned = f"{url}#sha256={origin.get('archive_info', {}).get('hashes', {}).get('sha256')}"
    return pinned if url.startswith("https://") and _PINNED.fullmatch(pinned) and not _has_password(url) else None


def _record_line(name: str, content: bytes) -> str:
    checksum = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={checksum},{len(content)}\n"


def installed_wheel(more: Mapping[str, bytes]) -> Wheel:
    """This very installation, packed again, with `more` files under its package."""
    distribution = _distribution()
    info = f"infersweep-{distribution.version}.dist-info"
    paths = (path for path in PACKAGE.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    package = {path.relative_to(PACKAGE).as_posix(): path.read_bytes() for path in paths} | dict(more)
    files = {f"infersweep/{name}": content for name, content in sorted(package.items())}
    for name in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        files[f"{info}/{name}"] = (distribution.read_text(name) or "").encode()
    files[f"{info}/WHEEL"] = _WHEEL.encode()
    files[f"{info}/RECORD"] = ("".join(_record_line(*file) for file in files.items()) + f"{info}/RECORD,,\n").encode()
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in files.items():
            member = zipfile.ZipInfo(name)  # with no time in it, the same code gives the same bytes
            member.external_attr = 0o100644 << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return Wheel(f"infersweep-{distribution.version}-py3-none-any.whl", packed.getvalue())
