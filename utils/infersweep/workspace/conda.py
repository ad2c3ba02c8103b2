"""Installing programs from conda-forge, with no conda on the machine."""

import asyncio
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from infersweep.core.errors import InfersweepError


def install_packages(specs: Sequence[str], prefix: Path) -> None:
    """Install into `prefix`, whose programs then run from `prefix/bin` with no activation."""
    marker = prefix / ".installed"
    if marker.exists() and marker.read_text() == "\n".join(specs):
        return
    # In a process of its own, since rattler's threads would live on beside those that time tokens.
    done = subprocess.run([sys.executable, "-m", __name__, prefix, *specs], capture_output=True, text=True, check=False)
    if not marker.exists() or marker.read_text() != "\n".join(specs):
        cause = done.stderr.strip().rpartition("\n")[2]
        raise InfersweepError(f"cannot install {', '.join(specs)} from conda-forge: {cause}")


async def _install(prefix: Path, specs: list[str]) -> None:
    import rattler

    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, target_prefix=prefix, show_progress=False)
    (prefix / ".installed").write_text("\n".join(specs))


if __name__ == "__main__":
    asyncio.run(_install(Path(sys.argv[1]).absolute(), sys.argv[2:]))
