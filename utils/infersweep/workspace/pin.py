"""Where a scaffold's workflows get infersweep. It is on no package index, so never by its bare name."""

import base64
import hashlib
import io
import json
import re
import zipfile
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit

from infersweep.core.errors import InfersweepError, UsageError
from infersweep.core.repository import shipped_folder

_PACKAGE = Path(__file__).parents[1]
_SHIPPED = (".github", "evals")  # the top-level folders that pyproject.toml adds to the wheel
_PINNED = re.compile(r"git\+\w+://\S+@[0-9a-f]{40}(#subdirectory=\S+)?|https?://\S+#sha256=[0-9a-f]{64}")
_WHEEL = "Wheel-Version: 1.0\nGenerator: infersweep\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


@dataclass(frozen=True)
class Wheel:
    name: str
    content: bytes


def read_folder(folder: Path, prefix: str = "") -> dict[str, bytes]:
    paths = sorted(path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {f"{prefix}{path.relative_to(folder).as_posix()}": path.read_bytes() for path in paths}


def _has_password(url: str) -> bool:
    """Whether a URL may hold a secret. Over HTTP a query or a user name can be a token; over SSH the name is `git`."""
    parts = urlsplit(url)
    return bool(parts.password or parts.query or (parts.username and "ssh" not in parts.scheme))


def given_source(text: str) -> str | Wheel:
    if re.fullmatch(r"infersweep-[\w.+!-]+\.whl", Path(text).name) and zipfile.is_zipfile(text):
        return Wheel(Path(text).name, Path(text).read_bytes())
    if not _PINNED.fullmatch(text):
        forms = "git+https://HOST/PATH@<40 hex digits>, https://HOST/FILE#sha256=<64 hex digits>, or a wheel's path"
        raise UsageError(f"--source is not pinned, or is no wheel of infersweep; give {forms}")
    if _has_password(text):
        raise UsageError("--source holds a login or a query, which would be committed; give a wheel's path instead")
    return text


def _distribution() -> metadata.Distribution:
    try:
        return metadata.distribution("infersweep")
    except metadata.PackageNotFoundError:
        raise InfersweepError("this infersweep was not installed by pip or uv; give --source") from None


def _origin() -> str:
    """Where pip or uv got this infersweep, with the commit or the checksum that they noted."""
    origin = json.loads(_distribution().read_text("direct_url.json") or "{}")
    url = origin.get("url", "")
    if commit := origin.get("vcs_info", {}).get("commit_id"):
        return f"git+{url}@{commit}" + (f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else "")
    return f"{url}#sha256={origin.get('archive_info', {}).get('hashes', {}).get('sha256')}"


def installed_url() -> str | None:
    """The pinned URL that this infersweep came from, if a runner could fetch it too."""
    url = _origin()
    is_public = url.startswith(("https://", "git+https://")) and not _has_password(url)
    return url if is_public and _PINNED.fullmatch(url) else None


def _installed_files() -> dict[str, bytes]:
    """Read this installation's files, by their names in a wheel."""
    files = read_folder(_PACKAGE, "infersweep/")
    for name in _SHIPPED:
        files |= read_folder(shipped_folder(name), f"infersweep/shipped/{name}/")
    return dict(sorted(files.items()))


def is_installed_from(source: str) -> bool:
    """Whether this infersweep is the one that a pinned URL, a wheel or a checkout of this project holds."""
    if "://" in source:
        return source == _origin()
    if zipfile.is_zipfile(source):
        with zipfile.ZipFile(source) as wheel:
            names = (name for name in wheel.namelist() if name.startswith("infersweep/"))
            return {name: wheel.read(name) for name in names} == _installed_files()
    code = {name: content for name, content in read_folder(_PACKAGE).items() if not name.startswith("shipped/")}
    return read_folder(Path(source, "utils/infersweep")) == code


def _record_line(name: str, content: bytes) -> str:
    checksum = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={checksum},{len(content)}\n"


def installed_wheel() -> Wheel:
    """Pack this very installation as a wheel again."""
    distribution = _distribution()
    info = f"infersweep-{distribution.version}.dist-info"
    files = _installed_files()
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
