"""A new sweep repository: example configs, a fleet, recipes, the changelog, and this project's own workflows."""

import hashlib
from contextlib import suppress
from pathlib import Path

from infersweep.core.errors import Fault, InfersweepError, refuse
from infersweep.core.files import write_atomic
from infersweep.core.git import Git
from infersweep.core.messages import warn
from infersweep.core.repository import shipped_folder
from infersweep.workspace import pin

_HERE = Path(__file__).parent
_ACTION = ".github/actions/infersweep"
SOURCE_FILE = f"{_ACTION}/source.txt"
_SHARED = (".github/workflows/", ".github/actions/")
_OURS_ALONE = (".github/workflows/test.yml", SOURCE_FILE)
_KEPT = ("README.md", ".gitignore")  # a new repository on GitHub often has its own


def _workflows(source: str | None) -> dict[str, bytes]:
    files = pin.read_folder(shipped_folder(".github"), ".github/")
    files = {name: content for name, content in files.items() if name.startswith(_SHARED) and name not in _OURS_ALONE}
    pinned = pin.given_source(source) if source else pin.installed_url() or pin.installed_wheel()
    if isinstance(pinned, pin.Wheel):
        files[f"{_ACTION}/{pinned.name}"] = pinned.content
        pinned = f"{_ACTION}/{pinned.name}"
    return files | {SOURCE_FILE: f"{pinned}\n".encode()}


def _examples() -> dict[str, bytes]:
    files = pin.read_folder(_HERE / "demo_files") | pin.read_folder(_HERE / "scaffold_files")
    files["evals/thresholds.yaml"] = (shipped_folder("evals") / "thresholds.yaml").read_bytes()
    files[".gitignore"] = files.pop("gitignore")  # under its real name it would apply to our own tree
    return files


def scaffold(root: Path, source: str | None = None) -> list[str]:
    """Write the files, and name them. If any would replace another, none is written."""
    files = _examples() | _workflows(source)
    files = {name: content for name, content in files.items() if not (name in _KEPT and (root / name).exists())}
    advice = "exists already; choose an empty folder, or give --workflows-only to renew only the workflows"
    taken = (
        name for name, content in files.items() if (root / name).exists() and (root / name).read_bytes() != content
    )
    refuse(Fault(root / name, None, advice) for name in taken)
    return _write(root, files)


def renew_workflows(root: Path, source: str | None = None) -> list[str]:
    files = _workflows(source)
    for name, content in files.items():
        if not name.endswith((".whl", SOURCE_FILE)):
            _keep_aside(root, name, content)
    names = _write(root, files)
    for wheel in set((root / _ACTION).glob("infersweep-*.whl")) - {root / name for name in names}:
        wheel.unlink()
    return names


def _keep_aside(root: Path, name: str, new: bytes) -> None:
    """Back up a file that is about to be replaced, unless git has it. It may hold the site's edits."""
    path = root / name
    if path.is_file() and (old := path.read_bytes()) != new and old != _committed(root, name):
        write_atomic(kept := path.with_name(f"{path.name}.{hashlib.sha256(old).hexdigest()[:8]}.orig"), old)
        warn(f"{path} was not committed, and is kept as {kept.name}")


def _committed(root: Path, name: str) -> bytes | None:
    with suppress(InfersweepError):  # there may be no git, and no repository
        return Git(root).content("HEAD", Path(name))
    return None


def _write(root: Path, files: dict[str, bytes]) -> list[str]:
    for name, content in files.items():
        write_atomic(root / name, content)
    return sorted(files)
