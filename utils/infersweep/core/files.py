"""Reading text and JSON as people save them, and writing files whole or not at all."""

import errno
import fcntl
import gzip
import io
import json
import math
import os
import re
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from infersweep.core import limits
from infersweep.core.errors import Fault, InfersweepError, InputError, StorageError
from infersweep.core.messages import warn

_GZIP_MAGIC = b"\x1f\x8b"
_STORED_FILE_START = b'{\n  "format": "infersweep-'
_SAVED_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_MAX_SAVED_BYTES = 64 * limits.MIB  # a larger file is a program's, and is Unicode
_ALL_BUT_OPENING_BRACKETS = bytes(byte for byte in range(256) if byte not in b"[{")
_CONTAINERS = frozenset({list, dict})
_DECODER = json.JSONDecoder()
_BETWEEN_VALUES = re.compile(r"[\s,]*")


class _GzipReader(io.RawIOBase):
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
def _reading(path: Path | str) -> Iterator[None]:
    """Turn a failure to read or decode this file into an InputError."""
    try:
        yield
    except FileNotFoundError:
        raise InputError(Fault(path, None, "no such file; check the path")) from None
    except UnicodeError as error:
        raise _not_unicode(path, error) from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(Fault(path, None, f"cannot be read: {getattr(error, 'strerror', None) or error}")) from None


def _not_unicode(path: Path | str, error: UnicodeError) -> InputError:
    return InputError(Fault(path, None, f"is not UTF-8 or UTF-16 text ({error}); save it as UTF-8"))


def _too_large(path: Path, limit: int) -> InputError:
    return InputError(Fault(path, None, f"is larger than the limit of {limit // limits.MIB} MiB; split it"))


def _pieces(stream: io.RawIOBase, path: Path, limit: int, piece_bytes: int) -> Iterator[bytes]:
    total = 0
    while piece := stream.read(piece_bytes):
        if (total := total + len(piece)) > limit:
            raise _too_large(path, limit)
        yield piece


def read_bytes(path: Path, limit: int = limits.DATA_FILE_BYTES) -> bytes:
    """Read a file or a pipe whole, and unpack it if it is gzipped."""
    with _reading(path), io.FileIO(path) as file:
        if (size := os.fstat(file.fileno()).st_size) > limit:
            raise _too_large(path, limit)
        content = b"".join(_pieces(file, path, limit, size or limits.MIB))
        if not content.startswith(_GZIP_MAGIC):
            return content
        for _ in _pieces(_GzipReader(io.BytesIO(content), path), path, limit, limits.MIB):
            pass  # it is measured before any of it is kept
        return gzip.decompress(content)


def _as_text(stream: BinaryIO, head: bytes, encoding: str | None) -> io.TextIOWrapper:
    """Decode a stream that starts with `head`, by default as Unicode. Line ends read as `\\n`."""
    return io.TextIOWrapper(stream, encoding or json.detect_encoding(head[:4]))


def decode_text(content: bytes, path: Path | str, encoding: str | None = None) -> str:
    with _reading(path):
        return _as_text(io.BytesIO(content), content, encoding).read()


def read_text(path: Path, limit: int = limits.DATA_FILE_BYTES) -> str:
    return decode_text(read_bytes(path, limit), path)


def _windows_encoding(content: bytes) -> str | None:
    """Return `cp1252`, in which Excel and older editors save CSV and JSONL, unless the content can be Unicode."""
    from charset_normalizer import from_bytes

    if len(content) > _MAX_SAVED_BYTES or content.isascii():
        return None
    # Tables and prompts are no prose, so no reading is ruled out for looking odd.
    readings = from_bytes(content, cp_isolation=_SAVED_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    return "cp1252" if [each.encoding for each in readings] == ["cp1252"] else None


def read_csv_text(path: Path) -> str:
    content = read_bytes(path)
    return decode_text(content, path, _windows_encoding(content))


def _is_too_deep(content: str | bytes, value: object) -> bool:
    text = content.encode(errors="replace") if isinstance(content, str) else content
    if len(text.translate(None, _ALL_BUT_OPENING_BRACKETS)) <= limits.NESTING_DEPTH:
        return False
    level: list[Any] = [[value]]
    for _ in range(limits.NESTING_DEPTH + 1):
        members = (each.values() if isinstance(each, dict) else each for each in level)
        # Most hold only scalars, which `isdisjoint` finds out at the speed of C.
        nested = (each for each in members if not _CONTAINERS.isdisjoint(map(type, each)))
        level = [member for each in nested for member in each if type(member) in _CONTAINERS]
        if not level:
            return False
    return True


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


def parse_json(content: str | bytes, path: Path | str, first_line: int = 1) -> Any:
    """Parse JSON, with the NaN and Infinity that Python's writer emits. Bytes may be in any Unicode encoding."""
    import orjson

    # What we stored is strict JSON, and is read by the thousand, so it goes to the parser that wrote it.
    is_ours = isinstance(content, bytes) and content.startswith(_STORED_FILE_START)
    try:
        value = orjson.loads(content) if is_ours else json.loads(content)
        if not _is_too_deep(content, value):
            return value
    except json.JSONDecodeError as error:
        raise InputError(Fault(path, first_line + error.lineno - 1, f"is not JSON: {_json_problem(error)}")) from None
    except UnicodeError as error:
        raise _not_unicode(path, error) from None
    except ValueError:
        raise InputError(Fault(path, first_line, "holds a number with thousands of digits; shorten it")) from None
    except RecursionError:
        pass
    too_deep = f"is nested more than {limits.NESTING_DEPTH} levels deep, which is the limit"
    raise InputError(Fault(path, first_line, too_deep))


def read_json(path: Path) -> Any:
    return parse_json(read_bytes(path), path)


def _members(start: str, rest: TextIO, path: Path, line: int) -> Iterator[tuple[int, Any]]:
    """Yield each member of a JSON array with the line on which it begins, holding little more than one at a time."""
    text, at, ended = start, start.index("[") + 1, False
    while True:
        begins = next(_BETWEEN_VALUES.finditer(text, at)).end()
        try:
            end = _DECODER.raw_decode(text, begins)[1]
        except (ValueError, RecursionError):
            end = len(text)
        if end < len(text):  # else a number may go on
            line += text.count("\n", at, begins)
            yield line, parse_json(text[begins:end], path, line)
            line, at = line + text.count("\n", begins, end), end
        elif ended:  # at the closing bracket, or at a fault, which this names
            parse_json("[0" + text[at:] if text[at:].lstrip().startswith((",", "]")) else "[" + text[at:], path, line)
            return
        elif len(text) - at > limits.JSONL_LINE_BYTES:
            raise _too_long(path, line + text.count("\n", at, begins), "a value is not JSON, or")
        else:
            more = rest.read(max(limits.MIB, len(text) - at))
            text, at, ended = text[at:] + more, 0, not more


def _too_long(path: Path, line: int, what: str) -> InputError:
    return InputError(Fault(path, line, f"{what} is over {limits.JSONL_LINE_BYTES // limits.MIB} MiB"))


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open a file of any size to read it as a stream, gzipped or not."""
    with _reading(path), path.open("rb") as file:
        encoding = None
        stream: io.BufferedReader[Any] = file
        if file.peek(2).startswith(_GZIP_MAGIC):
            stream = io.BufferedReader(_GzipReader(file, path), limits.MIB)
        elif path.is_file() and path.stat().st_size <= _MAX_SAVED_BYTES:  # a pipe can be read only once
            encoding = _windows_encoding(path.read_bytes())
        yield _as_text(stream, stream.peek(4), encoding)


def read_jsonl(path: Path) -> Iterator[tuple[int, Any]]:
    """Yield each value of a JSON Lines file with its line number, reading it as a stream.

    People also save such records as one array, or a single one spread over lines.
    """
    limit = limits.JSONL_LINE_BYTES
    with open_text(path) as text:
        number, line = 1, text.readline(limits.MIB)  # an array may be all on one line
        while line.isspace():
            number, line = number + line.endswith("\n"), text.readline(limits.MIB)
        if line.lstrip().startswith("["):
            yield from _members(line, text, path, number)
            return
        if not line.endswith("\n"):
            line += text.readline(max(0, limit - len(line)))
        if line.lstrip().startswith("{") and line.rstrip().endswith(("{", "[", ",")):
            line += text.read(limit - len(line))
        for at, each in enumerate(chain([line], iter(lambda: text.readline(limit), "")), start=number):
            if len(each) >= limit:
                raise _too_long(path, at, "a line")
            if value := each.strip():
                yield at, parse_json(value, path, at)


def explained(error: OSError) -> str:
    advice = "; free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
    return f"{error.strerror or error}{advice}"


def write_atomic(path: Path, content: str | bytes) -> None:
    """Write a file so that after a crash or a full disk it is either as it was or complete."""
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
    """Lock a folder against other commands. The kernel lets go when we die, however we do."""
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


def expand_path(text: str) -> Path:
    return Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 (Path.expanduser raises on an unknown user)
