"""The files and folders that a launch names in its flags, variables and option files, and so may read."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from infersweep.core.job import Job
from infersweep.core.launch import Launch

_WORD = re.compile(r""""([^"\n]*)"|'([^'\n]*)'|([^\s"',:=;{}\[\]()]+)""")
_NAME = re.compile(r"[\w.-]+")
# Words in the name of a flag or variable which say that the engine writes there.
_WRITES_FILE = frozenset({"log", "logs", "logfile", "out", "output", "dump", "save", "pid"})
_WRITES_FOLDER = _WRITES_FILE | {"cache", "download", "home", "media", "offload", "profile", "profiler", "storage"}
_WRITES_FOLDER |= {"temp", "tmp", "tmpdir", "trace"}
_WEIGHTS = (".safetensors", ".gguf", ".bin", ".pt", ".pth", ".engine")
_CONFIGS = (".yaml", ".yml", ".json", ".toml", ".conf", ".cfg", ".ini")
_MAX_CONFIG_BYTES = 1 << 16
_MAX_FILES = 5000  # a larger folder is a system's or a cache, and no input of one launch
_NOT_FILES = ("/dev/", "/proc/", "/sys/")


class Mention(NamedTuple):
    word: str
    name: str = ""  # of the flag, variable or key whose value it is


@lru_cache(maxsize=1024)
def mentions_in(*texts: str) -> tuple[Mention, ...]:
    """Return each text whole, and each word of it, as inside JSON, YAML, a list or `NAME=value`."""
    found, name = [], ""
    for text in texts:
        found.append(Mention(text, name))
        for groups in _WORD.findall(text):
            word = "".join(groups)
            found.append(Mention(word, name))
            name = word if _NAME.fullmatch(word) else ""
    return tuple(dict.fromkeys(each for each in found if each.word and not each.word.startswith("-")))


def mentions_of(launch: Launch | None) -> Iterator[Mention]:
    """Yield the words of a launch that may be paths. The program is not among them: it is on PATH, or in an image."""
    for server in launch.servers if launch else ():
        for argv in server.argvs:
            yield from mentions_in(*argv[1:])
        for texts in (*server.env.items(), *([text] for text in server.files.values())):
            yield from mentions_in(*texts)


def holds_weights(path: Path) -> bool:
    return path.suffix in _WEIGHTS or any(each.suffix in _WEIGHTS for each in path.glob("*"))


def files_under(path: Path) -> Iterator[Path]:
    """Yield the file itself, or a folder's files at any depth, less what is hidden or derived."""
    if path.is_file():
        yield path
    for folder, folders, names in os.walk(path, followlinks=True):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__pycache__")))
        files = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
        yield from (file for file in files if file.suffix not in (".md", ".log") and os.path.isfile(file))  # noqa: PTH113


def _is_input(path: Path, name: str, root: Path) -> bool:
    # os.path takes any text, where pathlib raises on what is too long to be a path.
    if not os.access(path, os.R_OK) or str(path).startswith(_NOT_FILES):
        return False
    says = set(re.split(r"[-_.]", name.lower()))
    if path.is_file():
        return path.suffix != ".log" and says.isdisjoint(_WRITES_FILE)
    if not path.is_dir() or root.resolve().is_relative_to(path.resolve()):
        return False
    if holds_weights(path):
        return True
    is_small = next(islice(files_under(path), _MAX_FILES, None), None) is None
    return says.isdisjoint(_WRITES_FOLDER) and len(path.resolve().parts) > 2 and is_small


def inputs_among(mentions: Iterable[Mention], root: Path, locate: Callable[[str], Path | None]) -> list[Path]:
    """Return the mentioned paths that exist and are no output, and what the config files among them name in turn."""
    found: dict[Path, None] = {}
    waiting = list(dict.fromkeys(mentions))
    for word, name in waiting:
        if "\0" in word or not (path := locate(word)) or path in found or not _is_input(path, name, root):
            continue
        found[path] = None
        if path.suffix in _CONFIGS and path.is_file() and path.stat().st_size <= _MAX_CONFIG_BYTES:
            waiting += mentions_in(path.read_text(errors="replace"))
    return list(found)


def local_weights(job: Job) -> list[Path]:
    """The model files and folders of this host that the job's config or commands name."""
    words = [word for server in (job.launch.servers if job.launch else ()) for word in server.argv[1:]]
    found = [word for word in words if word.endswith(".gguf") or os.path.isfile(f"{word}/config.json")]  # noqa: PTH113
    return [Path(word) for word in dict.fromkeys([*found, job.deployment.model]) if os.path.exists(word)]  # noqa: PTH110
