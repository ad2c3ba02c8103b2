"""Reading text and JSON as people save them, and writing files whole or not at all."""

import codecs
import fcntl
import gzip
import io
import json
import os
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from infersweep.core import limits
from infersweep.core.errors import Fault, InfersweepError, InputError, StorageError

_GZIP_MAGIC = b"\x1f\x8b"


def _encoding_of(head: bytes) -> str:
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if len(head) >= 4 and bool(head[0]) != bool(head[1]) and bool(head[2]) != bool(head[3]):
        return "utf-16-le" if head[0] else "utf-16-be"
    return "utf-8-sig"


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """A text file in any Unicode encoding, gzipped or not, with line ends read as `\\n`."""
    try:
        with path.open("rb") as file:
            zipped = file.peek(2).startswith(_GZIP_MAGIC)
            stream: Any = gzip.GzipFile(fileobj=file) if zipped else file
            with io.TextIOWrapper(stream, encoding=_encoding_of(stream.peek(4)[:4])) as text:
                yield text
    except FileNotFoundError:
        raise InputError(Fault(path, None, "no such file; check the path")) from None
    except UnicodeError as error:
        raise InputError(Fault(path, None, f"is not UTF-8 or UTF-16 text ({error}); save it as UTF-8")) from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(Fault(path, None, f"cannot be read: {getattr(error, 'strerror', None) or error}")) from None


def read_text(path: Path, limit: int = limits.DATA_FILE_BYTES) -> str:
    too_large = Fault(path, None, f"is larger than the limit of {limit // limits.MIB} MiB; split it")
    pieces: list[str] = []
    with open_text(path) as text:
        if os.fstat(text.fileno()).st_size > limit:
            raise InputError(too_large)
        while piece := text.read(limits.MIB):
            pieces.append(piece)
            if len(pieces) * limits.MIB > limit:
                raise InputError(too_large)
    return "".join(pieces)


def parse_json(text: str, path: Path | str, first_line: int = 1) -> Any:
    import orjson

    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        pass  # Python's writer emits NaN and Infinity, which only its own reader takes
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        seen = text[error.pos : error.pos + 30].partition("\n")[0]
        where = f"at {seen!r}" if seen else "at its end; it may be empty or cut short"
        raise InputError(Fault(path, first_line + error.lineno - 1, f"is not JSON: {error.msg} {where}")) from None
    except (RecursionError, ValueError):
        raise InputError(Fault(path, first_line, "is nested too deeply, or holds too long a number")) from None


def read_json(path: Path) -> Any:
    import orjson

    with suppress(OSError, orjson.JSONDecodeError):  # our own files are small, plain UTF-8, and read by the thousand
        if 0 < path.stat().st_size <= limits.MIB:
            return orjson.loads(path.read_bytes())
    return parse_json(read_text(path), path)


def read_jsonl(path: Path) -> Iterator[tuple[int, Any]]:
    """Each value of a JSON Lines file with its line number, read as a stream."""
    with open_text(path) as text:
        for number, line in enumerate(iter(lambda: text.readline(limits.JSONL_LINE_BYTES), ""), start=1):
            if len(line) == limits.JSONL_LINE_BYTES:
                raise InputError(Fault(path, number, f"a line is over {limits.JSONL_LINE_BYTES // limits.MIB} MiB"))
            if line.strip():
                yield number, parse_json(line.rstrip(), path, number)


def write_atomic(path: Path, content: str | bytes) -> None:
    """After a crash or a full disk, the file is either as it was or complete."""
    partial = path.with_name(f".{os.getpid()}-{threading.get_native_id()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise StorageError(f"{path}: cannot be written: {error.strerror}") from error
    finally:
        if partial.exists():
            partial.unlink()


def write_json(path: Path, value: Any) -> None:
    """Write strict JSON atomically; a NaN becomes null."""
    import orjson

    options = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
    write_atomic(path, orjson.dumps(value, option=options))


def cache_dir() -> Path:
    """Where downloads are kept between runs."""
    if chosen := os.environ.get("INFERSWEEP_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "infersweep"


def cached_programs() -> Path:
    """Where the demo installs llama.cpp. Every command looks there after the rest of PATH."""
    return cache_dir() / "llama.cpp" / "bin"


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Hold a folder against other commands. The kernel lets go when we die, however we do."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InfersweepError(f"{folder}: another run is writing here; wait, or use another folder") from None
        for partial in folder.rglob(".*.partial"):  # what a killed writer left
            partial.unlink()
        yield
