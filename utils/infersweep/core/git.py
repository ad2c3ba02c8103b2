"""Running git."""

import hashlib
import os
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path

from infersweep.core.children import run_bytes
from infersweep.core.errors import Fault, InfersweepError, InputError
from infersweep.core.limits import MIB, YAML_FILE_BYTES

_TIMEOUT_S = 600  # a fetch or a push
_FETCH_ADVICE = "fetch it (in a workflow, check out with fetch-depth: 0)"


@dataclass(frozen=True)
class Tracked:
    """What git keeps under a folder, by path."""

    files: frozenset[str]
    submodules: Mapping[str, str]  # each one's commit, with a hash of any edits


@dataclass(frozen=True)
class Git:
    """A git work tree. Paths are relative to `root`, which may be a folder inside it."""

    root: Path
    env: Mapping[str, str] = field(default_factory=dict, repr=False)  # besides this process's

    def _run(self, *args: str, check: bool = False) -> subprocess.CompletedProcess[bytes]:
        return run_bytes(["git", *args], _TIMEOUT_S, {**os.environ, **self.env}, self.root, check)

    def _output(self, *args: str) -> bytes:
        return self._run(*args, check=True).stdout

    def run(self, *args: str) -> str:
        """Run a git command, and return what it prints."""
        return self._output(*args).decode(errors="replace").strip()

    def try_run(self, *args: str) -> str | None:
        """As `run`, but None where git fails."""
        done = self._run(*args)
        return None if done.returncode else done.stdout.decode(errors="replace").strip()

    def find(self, ref: str) -> str | None:
        """Return the commit that a name stands for, or None."""
        return self.try_run("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")

    def commit(self, ref: str) -> str:
        if commit := self.find(ref):
            return commit
        self.run("rev-parse", "--git-dir")  # raises where there is no repository
        raise InfersweepError(f'git knows no commit "{ref}"; check the name, or {_FETCH_ADVICE}')

    def merge_base(self, ref: str, *others: str) -> str:
        """Find the common ancestor; with several others, as if they were already merged."""
        if not (found := self.try_run("merge-base", *map(self.commit, (ref, *others)))):
            raise InfersweepError(f"{ref} and {others[0]} have no common commit here; {_FETCH_ADVICE}")
        return found

    def checked_out(self) -> list[str]:
        """The commits that the work tree holds: two during a merge."""
        return ["HEAD", "MERGE_HEAD"] if self.find("MERGE_HEAD") else ["HEAD"]

    def holds(self, commit: str) -> bool:
        """Whether the commit is HEAD or one of its ancestors."""
        return self.try_run("merge-base", "--is-ancestor", commit, "HEAD") is not None

    def content(self, revision: str, path: Path) -> bytes | None:
        """A file at a commit, or at an index stage such as `:2`; None if it is not there."""
        name = f"{revision}:./{Path(os.path.relpath(self.root / path, self.root)).as_posix()}"
        if not (size := self.try_run("cat-file", "-s", name)):
            return None
        if int(size) > YAML_FILE_BYTES:
            raise InputError(Fault(path, None, f"is larger than the limit of {YAML_FILE_BYTES // MIB} MiB; split it"))
        return self._output("cat-file", "blob", name)

    def changed_since(self, commit: str, folders: Sequence[str]) -> list[str]:
        """The work tree's files in these folders that differ from a commit, new ones included."""
        changed = self._output("diff", "--name-only", "--relative", "-z", commit, "--", *folders)
        new = self._output("ls-files", "--others", "--exclude-standard", "-z", "--", *folders)
        return [os.fsdecode(name) for name in (changed + new).split(b"\0") if name]

    def _submodule_state(self, path: str, recorded: str) -> str:
        """A submodule that is checked out may be at another commit than the recorded one, or edited."""
        if not (self.root / path / ".git").exists():
            return recorded
        own = Git(self.root / path)
        edits = own._run("diff", "HEAD").stdout
        return (own.find("HEAD") or recorded) + (f"+{hashlib.sha256(edits).hexdigest()}" if edits else "")

    def tracked(self, commit: str | None = None) -> Tracked | None:
        """List a commit's files, or the work tree's. None outside a repository, or where git is not installed."""
        listing = ("ls-tree", "-r", "-z", commit) if commit else ("ls-files", "--stage", "-z")
        if not shutil.which("git") or not (listed := self._run(*listing).stdout):
            return None
        entries = [os.fsdecode(line).split("\t", 1) for line in listed.split(b"\0") if line]
        links = {path: facts.split()[2 if commit else 1] for facts, path in entries if facts.startswith("160000")}
        states = links if commit else {path: self._submodule_state(path, sha) for path, sha in links.items()}
        return Tracked(frozenset(path for _, path in entries), states)

    @contextmanager
    def work_tree(self, commit: str) -> Iterator["Git"]:
        """Check a commit out in a scratch folder: however the block ends, the user's checkout is as it was."""
        with tempfile.TemporaryDirectory(prefix="infersweep-") as scratch:
            self.run("worktree", "add", "--detach", str(tree := Path(scratch, "tree")), commit)
            try:
                yield Git(tree)
            finally:
                self.run("worktree", "remove", "--force", str(tree))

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
    """Extract a member if it is a file. A link becomes a copy of its target, if that is in the archive."""
    target = folder / member.name
    try:
        file = archive.extractfile(member)
    except (KeyError, RecursionError):
        return
    if file and target.resolve().is_relative_to(folder.resolve()):
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(file.read())
