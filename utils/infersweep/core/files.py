"""Reading text and JSON as people save them, and writing files whole or not at all."""

import errno
import fcntl
import gc
import gzip
import io
import json
import math
import os
import re
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from infersweep.core import limits
from infersweep.core.errors import Fault, InfersweepError, InputError, StorageError
from infersweep.core.messages import warn

_GZIP_MAGIC = b"\x1f\x8b"
_SAVED_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_MOST_SAVED_BYTES = 64 * limits.MIB  # a larger file is a program's, and is streamed as Unicode
_BETWEEN_VALUES = re.compile(r"[\s,]*")


class _Unpacked(io.RawIOBase):
    """The content of a gzip file, refused as soon as it proves to be a bomb."""

    def __init__(self, file: BinaryIO, path: Path) -> None:
        self._file, self._gzip, self._path = file, gzip.GzipFile(fileobj=file), path
        self._unpacked = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._gzip.readinto(buffer)
        self._unpacked += size
        large = self._unpacked > limits.GZIP_BYTES_AT_ANY_RATIO and self._file.seekable()
        if large and self._unpacked > limits.GZIP_RATIO * self._file.tell():
            problem = f"unpacks to more than the limit of {limits.GZIP_RATIO} times its size"
            raise InputError(Fault(self._path, None, f"{problem}; if you trust it, unpack it first"))
        return size


@contextmanager
def _open_text(path: Path, encoding: str | None) -> Iterator[TextIO]:
    """A text file, gzipped or not, with line ends read as `\\n`. By default it is in any Unicode encoding."""
    try:
        with path.open("rb") as file:
            zipped = file.peek(2).startswith(_GZIP_MAGIC)
            stream: Any = io.BufferedReader(_Unpacked(file, path), limits.MIB) if zipped else file
            with io.TextIOWrapper(stream, encoding=encoding or json.detect_encoding(stream.peek(4)[:4])) as text:
                yield text
    except FileNotFoundError:
        raise InputError(Fault(path, None, "no such file; check the path")) from None
    except UnicodeError as error:
        raise InputError(Fault(path, None, f"is not UTF-8 or UTF-16 text ({error}); save it as UTF-8")) from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(Fault(path, None, f"cannot be read: {getattr(error, 'strerror', None) or error}")) from None


def _pieces(path: Path, limit: int, encoding: str | None) -> Iterator[str]:
    too_large = Fault(path, None, f"is larger than the limit of {limit // limits.MIB} MiB; split it")
    with _open_text(path, encoding) as text:
        if path.stat().st_size > limit:
            raise InputError(too_large)
        length = 0
        while piece := text.read(limits.MIB):
            if (length := length + len(piece)) > limit:
                raise InputError(too_large)
            yield piece


def _is_gzip_file(path: Path) -> bool:
    """Never true of a pipe, which can be read only once."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
    return False


def read_text(path: Path, limit: int = limits.DATA_FILE_BYTES, encoding: str | None = None) -> str:
    if _is_gzip_file(path):
        for _ in _pieces(path, limit, encoding):  # measured before any of it is kept
            pass
    return "".join(_pieces(path, limit, encoding))


def _windows_encoding(path: Path) -> str | None:
    """Excel and older editors save CSV and JSONL as Windows-1252. None for a file that can be Unicode."""
    from charset_normalizer import from_path

    with suppress(OSError):  # reading it will say why
        if path.is_file() and path.stat().st_size <= _MOST_SAVED_BYTES and not _is_gzip_file(path):
            # Tables and prompts are no prose, so no reading is ruled out for looking odd.
            readings = from_path(path, cp_isolation=_SAVED_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
            return "cp1252" if [each.encoding for each in readings] == ["cp1252"] else None
    return None


def read_csv_text(path: Path) -> str:
    return read_text(path, encoding=_windows_encoding(path))


def _too_deep(path: Path | str, line: int) -> InputError:
    return InputError(Fault(path, line, f"is nested more than {limits.NESTING_DEPTH} levels deep, which is the limit"))


def _within_depth(value: Any, path: Path | str, line: int) -> Any:
    level = [value]
    for _ in range(limits.NESTING_DEPTH + 1):
        level = gc.get_referents(*level)  # the members of every list and dict, found at the speed of C
        if not level:
            return value
    raise _too_deep(path, line)


def _json_problem(error: json.JSONDecodeError) -> str:
    seen = error.doc[error.pos : error.pos + 30].partition("\n")[0]
    if not seen:
        return f"{error.msg} at its end; it may be empty or cut short"
    if re.search(r",\s*[]}]$", error.doc[max(error.pos - 200, 0) : error.pos + 1]):
        return f"a comma stands before the closing {seen[0]}; remove it"
    if seen.startswith(("//", "/*", "#", "```")):
        return f"{seen!r} is a comment or a code fence; remove it"
    if error.msg == "Extra data" and seen.startswith(("{", "[", ",")):
        return f"{seen!r} follows a whole value; write one object on each line with no comma after it, or one array"
    return f"{error.msg.removesuffix(' at')} at {seen!r}"


def parse_json(text: str, path: Path | str, first_line: int = 1) -> Any:
    import orjson

    with suppress(orjson.JSONDecodeError):  # Python's writer emits NaN and Infinity, which only its own reader takes
        return _within_depth(orjson.loads(text), path, first_line)
    try:
        return _within_depth(json.loads(text), path, first_line)
    except json.JSONDecodeError as error:
        raise InputError(Fault(path, first_line + error.lineno - 1, f"is not JSON: {_json_problem(error)}")) from None
    except RecursionError:
        raise _too_deep(path, first_line) from None
    except ValueError:
        raise InputError(Fault(path, first_line, "holds a number with thousands of digits; shorten it")) from None


def read_json(path: Path) -> Any:
    import orjson

    with suppress(OSError, orjson.JSONDecodeError):  # our own files are small, plain UTF-8, and read by the thousand
        if 0 < path.stat().st_size <= limits.MIB:
            return _within_depth(orjson.loads(path.read_bytes()), path, 1)
    return parse_json(read_text(path), path)


def _members(text: str, path: Path, line: int) -> Iterator[tuple[int, Any]]:
    """Each member of a JSON array, or a single object, with the line on which it begins."""
    if not isinstance(content := parse_json(text, path, line), list):
        yield line, content
        return
    counted, end = 0, text.index("[") + 1
    for member in content:
        start = next(_BETWEEN_VALUES.finditer(text, end)).end()
        line += text.count("\n", counted, start)
        counted, end = start, json.JSONDecoder().raw_decode(text, start)[1]
        yield line, member


def read_jsonl(path: Path) -> Iterator[tuple[int, Any]]:
    """Each value of a JSON Lines file with its line number, read as a stream.

    People also save such records as one array, or a single one spread over lines. Those are read whole.
    """
    first, most = True, limits.JSONL_LINE_BYTES
    with _open_text(path, _windows_encoding(path)) as text:
        for number, line in enumerate(iter(lambda: text.readline(most), ""), start=1):
            if len(line) == most:
                raise InputError(Fault(path, number, f"a line is over {most // limits.MIB} MiB"))
            if not (value := line.strip()):
                continue
            if first and (value.startswith("[") or (value.startswith("{") and value.endswith(("{", "[", ",")))):
                if len(rest := text.read(most)) == most:
                    raise InputError(Fault(path, number, f"a value is over {most // limits.MIB} MiB; write JSON Lines"))
                yield from _members(line + rest, path, number)
            else:
                yield number, parse_json(value, path, number)
            first = False


def explained(error: OSError) -> str:
    advice = "; free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
    return f"{error.strerror or error}{advice}"


def write_atomic(path: Path, content: str | bytes) -> None:
    """After a crash or a full disk, the file is either as it was or complete."""
    partial = path.with_name(f".infersweep-{os.getpid()}-{threading.get_native_id()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise StorageError(f"{path}: cannot be written: {explained(error)}") from error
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
        except OSError as error:  # Lustre and NFS can be mounted without locks
            warn(f"{folder} cannot be locked ({error.strerror}); see that no other run writes there")
        for partial in folder.rglob(".infersweep-*.partial"):  # what a killed writer left
            partial.unlink()
        yield
