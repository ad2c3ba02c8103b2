"""Running another project's harness as a child, for as long as the engine lives."""

import importlib.util
import os
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from infersweep.core.children import Child
from infersweep.core.errors import InfersweepError
from infersweep.core.http import users_key
from infersweep.core.secrets import without_secrets

# A site's way out may have a password in it.
_ROUTE_VARIABLES = (
    "HF_ENDPOINT",
    *(name for kind in ("http", "https", "all") for name in (f"{kind}_proxy", f"{kind}_proxy".upper())),
)


@dataclass(frozen=True)
class EvalRun:
    """One evaluation of a deployment that is ready."""

    url: str
    model: str  # the name that requests carry
    conc: int
    context_length: int | None
    root: Path  # the repository, to which a task's own paths are relative
    folder: Path  # for the log and the answers
    watch: Callable[[int], bool]  # told how many answers are in; false means give up
    api_key: str | None = field(default=None, repr=False)  # None is the user's own

    @property
    def key(self) -> str:
        """The key that requests carry."""
        return users_key(self.url) if self.api_key is None else self.api_key


def require_module(module: str, purpose: str, install: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise InfersweepError(f"{purpose}, which is not installed; {install}")


def run_harness(
    name: str,
    argv: Sequence[str],
    run: EvalRun,
    cwd: Path,
    env: Mapping[str, str],
    answered: Callable[[], int] = lambda: 0,
    secrets: Collection[str] = (),
) -> None:
    """Run a module in our own Python, where the extra was installed. Of our secrets it gets those named."""
    log = run.folder / f"eval_conc{run.conc}.log"
    env = {**without_secrets(os.environ, keep=(*secrets, *_ROUTE_VARIABLES)), "PYTHONSAFEPATH": "1", **env}
    with Child([sys.executable, "-m", *argv], log, env=env, inherit_env=False, cwd=cwd) as child:
        while (exit_code := child.wait(0.5)) is None:
            if not run.watch(answered()):
                raise InfersweepError(f"{name} was stopped, because the engine is gone")
        if exit_code:
            raise InfersweepError(f"{name} {child.exit_summary()}")
