"""What planning reads from git. It changes nothing in the repository."""

import os
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

from infersweep.core.errors import Fault, InfersweepError, InputError
from infersweep.core.limits import MIB, YAML_FILE_BYTES

_FETCH_ADVICE = "fetch it (in a workflow, check out with fetch-depth: 0)"


@dataclass(frozen=True)
class Git:
    """Paths are relative to `root`, which may be a folder inside the work tree."""

    root: Path

    def _run(self, *args: str) -> subprocess.CompletedProcess[bytes]:
        try:
            return subprocess.run(["git", *args], cwd=self.root, stdin=subprocess.DEVNULL, capture_output=True)
        except FileNotFoundError:
            raise InfersweepError(f"cannot run git in {self.root}; install it, or check the path") from None

    def _output(self, *args: str) -> bytes:
        done = self._run(*args)
        if done.returncode:
            raise InfersweepError(f"git {args[0]} in {self.root.absolute()}: {done.stderr.decode(errors='replace')}")
        return done.stdout

    def find(self, ref: str) -> str | None:
        found = self._run("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
        return found.stdout.decode().strip() if found.returncode == 0 else None

    def commit(self, ref: str) -> str:
        if commit := self.find(ref):
            return commit
        self._output("rev-parse", "--git-dir")
        raise InfersweepError(f'git knows no commit "{ref}"; check the name, or {_FETCH_ADVICE}')

    def merge_base(self, ref: str, *others: str) -> str:
        """With several others, as if they were already merged."""
        found = self._run("merge-base", *map(self.commit, (ref, *others)))
        if found.returncode:
            raise InfersweepError(f"{ref} and {others[0]} have no common commit here; {_FETCH_ADVICE}")
        return found.stdout.decode().strip()

    def checked_out(self) -> list[str]:
        """The commits that the work tree holds: two during a merge."""
        return ["HEAD", "MERGE_HEAD"] if self.find("MERGE_HEAD") else ["HEAD"]

    def holds(self, commit: str) -> bool:
        return self._run("merge-base", "--is-ancestor", commit, "HEAD").returncode == 0

    def content(self, revision: str, path: Path) -> bytes | None:
        """A file at a commit, or at an index stage such as `:2`; None if it is not there."""
        name = f"{revision}:./{Path(os.path.relpath(self.root / path, self.root)).as_posix()}"
        size = self._run("cat-file", "-s", name)
        if size.returncode:
            return None
        if int(size.stdout) > YAML_FILE_BYTES:
            raise InputError(Fault(path, None, f"is larger than the limit of {YAML_FILE_BYTES // MIB} MiB; split it"))
        return self._output("cat-file", "blob", name)

    def changed_since(self, commit: str, folders: Sequence[str]) -> list[str]:
        """The work tree's files in these folders that differ from a commit, new ones included."""
        changed = self._output("diff", "--name-only", "--relative", "-z", commit, "--", *folders)
        new = self._output("ls-files", "--others", "--exclude-standard", "-z", "--", *folders)
        return [os.fsdecode(name) for name in (changed + new).split(b"\0") if name]

    @contextmanager
    def exported(self, commit: str, folder: str) -> Iterator[Path]:
        """A scratch copy of a folder as it is at a commit."""
        with tempfile.TemporaryDirectory(prefix="infersweep-") as scratch:
            if self._output("ls-tree", commit, "--", folder):
                with tarfile.open(fileobj=BytesIO(self._output("archive", commit, "--", folder))) as archive:
                    for member in archive:
                        _extract(archive, member, Path(scratch))
            yield Path(scratch)


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, folder: Path) -> None:
    """Files only: a link becomes a copy of its target, if that is in the archive."""
    target = folder / member.name
    try:
        file = archive.extractfile(member)
    except (KeyError, RecursionError):
        return
    if file and target.resolve().is_relative_to(folder.resolve()):
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(file.read())
