"""Renewing a repository's workflows: the site's own edits are carried over, and what is left to do is named."""

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from infersweep.core.children import run_bytes
from infersweep.core.errors import InfersweepError
from infersweep.core.files import read_json, write_atomic
from infersweep.core.git import Git

ACTION = ".github/actions/infersweep"
SOURCE_FILE = f"{ACTION}/source.txt"
AS_WRITTEN = f"{ACTION}/as-written.json"  # each file as `init` made it, by which the site's edits are known
_WORKFLOWS = ".github/workflows"
_CALLED = re.compile(r"uses: *\./(\.github/workflows/[\w.-]+)")
_SECRET = re.compile(r"\bsecrets\.(\w+)")


@dataclass
class Renewal:
    files: dict[str, bytes]  # to write
    replaced: dict[str, str] = field(default_factory=dict)  # the text of each file that infersweep did not write
    by_hand: list[str] = field(default_factory=list)


def as_written(files: Mapping[str, bytes]) -> bytes:
    lines = {name: text.decode().splitlines() for name, text in files.items() if name.endswith((".yml", ".sh", ".md"))}
    return (json.dumps(lines, indent=1, sort_keys=True) + "\n").encode()


def _at(root: Path, revision: str | None, name: str) -> bytes | None:
    with suppress(InfersweepError):  # there may be no git, and no repository
        return Git(root).content(revision, Path(name)) if revision else None
    return None


def _last_written(root: Path, name: str) -> bytes | None:
    """Without a record, the commit that last changed the pin holds what `init` wrote with it."""
    if (root / AS_WRITTEN).exists():
        record = read_json(root / AS_WRITTEN)
        lines = record.get(name) if isinstance(record, dict) else None
        return "".join(f"{line}\n" for line in lines).encode() if lines else None
    with suppress(InfersweepError):
        return _at(root, Git(root).try_run("log", "-1", "--format=%H", "--", SOURCE_FILE), name)
    return None


def _merged(site: bytes, written: bytes, new: bytes) -> bytes | None:
    """Carry the site's edits over to the new text; None where both changed the same lines."""
    if new in (site, written) or site == written:
        return site if new == written else new
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, name) for name in ("site", "written", "new")]
        for path, content in zip(paths, (site, written, new), strict=True):
            path.write_bytes(content)
        done = run_bytes(["git", "merge-file", "--stdout", *map(str, paths)], 60, os.environ, Path(scratch), False)
    return None if done.returncode else done.stdout


def _kept(root: Path, name: str, old: bytes) -> str:
    """Say where a replaced file can be found, after making a copy if git has none."""
    if old == _at(root, "HEAD", name):
        return f"`git show HEAD:{name}`"
    write_atomic(root / (kept := f"{name}.{hashlib.sha256(old).hexdigest()[:8]}.orig"), old)
    return kept


def _leftovers(root: Path, renewal: Renewal) -> Iterator[str]:
    """Name what another harness's workflows did, or relied on, and ours do not."""
    old = "\n".join(renewal.replaced.values())
    now = {path.relative_to(root).as_posix(): path.read_bytes() for path in root.glob(f"{_WORKFLOWS}/*.y*ml")}
    texts = {name: content.decode(errors="replace") for name, content in (now | renewal.files).items()}
    ours = "\n".join(texts[name] for name in renewal.files if name.endswith(".yml"))
    called = {name for name in _CALLED.findall(old) if name in now}
    if idle := sorted(called.difference(*(_CALLED.findall(text) for text in texts.values()))):
        yield f"Delete the workflows that nothing calls now: git rm {' '.join(idle)}"
    if "/dispatches" in old:
        yield "Set the variable DASHBOARD_REPOSITORY and the secret DASHBOARD_TOKEN. Until then no run is published."
    if secrets := sorted(
        set(_SECRET.findall(old + "".join(map(texts.__getitem__, called)))) - {*_SECRET.findall(ours)}
    ):
        yield f"No job gets these secrets now: {', '.join(secrets)}. Add to sweep.yml any that a script needs."
    for name, text in renewal.replaced.items():
        own = (job for job, body in _jobs(text) if not _CALLED.search(body))
        if gone := [job for job in own if job not in dict(_jobs(texts[name]))]:
            yield f"{name} had these jobs too: {', '.join(gone)}. Add back any that you need; renewing keeps them."
    if readers := sorted(_readers(root, [*renewal.replaced, *idle], {*renewal.files, *idle})):
        names = "`check-changelog`, `sweep / bench ...` and `verdict`"
        yield f"The checks are now {names}. Mend any of these that read the old ones: {', '.join(readers)}"


def _jobs(workflow: str) -> list[tuple[str, str]]:
    """Split a workflow's text into its jobs, each with its id."""
    section = f"\n{workflow}".partition("\njobs:")[2]
    indent = re.search(r"^ +(?=[\w-]+:)", section, re.MULTILINE)
    parts = re.split(rf"(?m)^{indent[0]}([\w-]+):", section)[1:] if indent else []
    return list(zip(parts[::2], parts[1::2], strict=True))


def _readers(root: Path, workflows: list[str], own: set[str]) -> Iterator[str]:
    """Find the programs and prompts that name one of these workflows."""
    patterns = [word for name in workflows for word in ("-e", f"^[^#]*{Path(name).name}")]
    with suppress(InfersweepError):
        found = Git(root).try_run("grep", "-l", *patterns, "--", "*.py", "*.sh", ".github") if patterns else None
        yield from (name for name in (found or "").splitlines() if name not in own and "README" not in name)


def renew(root: Path, files: Mapping[str, bytes]) -> Renewal:
    """Decide what to write in place of each file that is there."""
    renewal = Renewal(dict(files))
    for name, new in files.items():
        if name.endswith((".whl", SOURCE_FILE, AS_WRITTEN)) or not (root / name).is_file():
            continue
        site, written = (root / name).read_bytes(), _last_written(root, name)
        if merged := _merged(site.replace(b"\r\n", b"\n"), written, new) if written else None:
            renewal.files[name] = merged
        elif name.endswith(".md") and site != new:
            del renewal.files[name]  # the site's own words
        elif written:
            renewal.by_hand.append(
                f"Redo your edits of {name}, which clash with the new one: see {_kept(root, name, site)}."
            )
        elif site != new:
            renewal.replaced[name] = site.decode(errors="replace")
            renewal.by_hand.append(f"{name} is replaced; the old one is at {_kept(root, name, site)}.")
    renewal.by_hand += _leftovers(root, renewal)
    return renewal
