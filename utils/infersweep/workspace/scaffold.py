"""A new sweep repository: example configs, a fleet, recipes, the changelog, and this project's own workflows."""

from pathlib import Path

from infersweep.core.errors import Fault, refuse
from infersweep.core.files import write_atomic
from infersweep.core.repository import shipped_folder
from infersweep.plan.labels import ACCEPT_REGRESSION, MODIFIERS, PRIMARY
from infersweep.workspace import pin
from infersweep.workspace.renewal import ACTION, AS_WRITTEN, SOURCE_FILE, as_written, renew

_HERE = Path(__file__).parent
_SHARED = (".github/workflows/", ".github/actions/")
_OURS_ALONE = (".github/workflows/test.yml", SOURCE_FILE)
_KEPT = ("README.md", ".gitignore")  # a new repository on GitHub often has its own


_ON_GITHUB = (
    f"Create the labels that are new to you: {', '.join([*PRIMARY, *MODIFIERS, 'repeats-3', ACCEPT_REGRESSION])}.",
    "Require the check `verdict` on main, and let workflows push to the branch infersweep-results.",
    "Give each runner git, and Python 3.11 or later with venv.",
)


def _workflows(source: str | None) -> dict[str, bytes]:
    files = pin.read_folder(shipped_folder(".github"), ".github/")
    files = {name: content for name, content in files.items() if name.startswith(_SHARED) and name not in _OURS_ALONE}
    pinned = pin.given_source(source) if source else pin.installed_url() or pin.installed_wheel()
    if isinstance(pinned, pin.Wheel):
        files[f"{ACTION}/{pinned.name}"] = pinned.content
        pinned = f"{ACTION}/{pinned.name}"
    return files | {SOURCE_FILE: f"{pinned}\n".encode(), AS_WRITTEN: as_written(files)}


def _examples() -> dict[str, bytes]:
    files = pin.read_folder(_HERE / "demo_files") | pin.read_folder(_HERE / "scaffold_files")
    files["evals/thresholds.yaml"] = (shipped_folder("evals") / "thresholds.yaml").read_bytes()
    files[".gitignore"] = files.pop("gitignore")  # under its real name it would apply to our own tree
    return files


def scaffold(root: Path, source: str | None = None) -> tuple[list[str], list[str]]:
    """Write the files. Returns their names, and what is left to do by hand.

    If any would replace another, none is written.
    """
    files = _examples() | _workflows(source)
    files = {name: content for name, content in files.items() if not (name in _KEPT and (root / name).exists())}
    advice = "exists already; choose an empty folder, or give --workflows-only to renew only the workflows"
    taken = (
        name for name, content in files.items() if (root / name).exists() and (root / name).read_bytes() != content
    )
    refuse(Fault(root / name, None, advice) for name in taken)
    return _write(root, files), list(_ON_GITHUB)


def renew_workflows(root: Path, source: str | None = None) -> tuple[list[str], list[str]]:
    is_first = not (root / AS_WRITTEN).exists()
    renewal = renew(root, _workflows(source))
    names = _write(root, renewal.files)
    for wheel in set((root / ACTION).glob("infersweep-*.whl")) - {root / name for name in names}:
        wheel.unlink()
    return names, [*renewal.by_hand, *(_ON_GITHUB if is_first else ())]


def _write(root: Path, files: dict[str, bytes]) -> list[str]:
    for name, content in files.items():
        write_atomic(root / name, content)
    return sorted(files)
