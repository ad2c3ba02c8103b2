"""What several test folders share: the real command, the reference server and stand-ins."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED_DATA = ROOT.parent / "shared" / "data"
_TOOLS = ("bin", "docker/usr/bin", "docker/usr/sbin", "registry/usr/bin")
INFERSWEEP = [sys.executable, "-m", "infersweep"]
# For llama.cpp's --grammar: whatever the model would say, on whatever CPU, it says "a a a" until it is cut off.
ENDLESS_GRAMMAR = 'root ::= "a " root'


def infersweep(*args, cwd=None, env=None, expect=0, stdin=None, timeout=280, command=INFERSWEEP):
    """Run the real command. `env` adds to ours; `expect` is its exit code, or None for any."""
    done = subprocess.run(
        [*command, *map(str, args)],
        cwd=cwd,
        env=os.environ | (env or {}),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert "Traceback (most recent call last)" not in done.stderr, done.stderr
    assert expect is None or done.returncode == expect, f"exit {done.returncode}\n{done.stdout[-2000:]}\n{done.stderr}"
    return done


def shared(relative):
    """Other people's data, read in place. The test is skipped where it is absent."""
    path = SHARED_DATA / relative
    if not path.exists():
        pytest.skip(f"needs the third-party data {relative}, which is not part of this repository")
    return path


def program(name):
    """The path of a program that a test needs. A missing one skips the test, or under .ci/run fails it."""
    search = os.pathsep.join([*(str(ROOT / ".tools" / each) for each in _TOOLS), os.environ["PATH"], "/usr/sbin"])
    if path := shutil.which(name, path=search):
        return path
    if os.environ.get("INFERSWEEP_REQUIRE_PROGRAMS"):
        pytest.fail(f"{name} is not installed")
    pytest.skip(f"needs {name}, which .ci/run installs")


def eventually(condition, timeout=30):
    """Wait for `condition()` to give something true, and return it."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.02)
    return value


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def losses(new, old, at=""):
    """Where a JSON value no longer holds what an older one did. An object may gain keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [loss for key in old for loss in losses(new.get(key, "(gone)"), old[key], f"{at}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(new) == len(old):
        return [
            loss for place, pair in enumerate(zip(new, old, strict=True)) for loss in losses(*pair, f"{at}[{place}]")
        ]
    return [] if new == old else [f"{at}: {old!r:.200} became {new!r:.200}"]
