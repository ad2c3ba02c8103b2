"""Reading traces, from a file of sessions or a folder of such files, and refusing what could not be replayed."""

from array import array
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from infersweep.core.errors import Fault, InputError, refuse, suggestion
from infersweep.core.files import read_jsonl
from infersweep.core.stats import finite
from infersweep.loadgen.agentic.sessions import Recorded, Subagent, TraceSession, session_of
from infersweep.loadgen.corpus import LARGEST_BLOCK_TOKENS
from infersweep.loadgen.data_file import MAX_FAULTS

_MAX_TOKENS = 1 << 24
_MAX_SECONDS = 10**10

_AGENT_KEYS = {"requests", "models", "tool_tokens", "system_tokens"}
_SESSION_KEYS = _AGENT_KEYS | {"id", "block_size", "hash_id_scope", "totals"}
_SUBAGENT_KEYS = _AGENT_KEYS | {"t", "type", "agent_id", "subagent_type", "status"}
_SUBAGENT_KEYS |= {"duration_ms", "total_tokens", "tool_use_count"}
_CALL_KEYS = {"t", "type", "model", "in", "out", "hash_ids", "api_time", "think_time", "ttft"}
_CALL_KEYS |= {"input_types", "output_types", "stop"}


class _MalformedError(Exception):
    pass


@dataclass(frozen=True)
class _Fields:
    """One JSON object of a session, and its place there."""

    data: dict[str, Any]
    place: str

    @classmethod
    def of(cls, data: object, place: str, known: Collection[str]) -> "_Fields":
        if not isinstance(data, dict):
            raise _MalformedError(f"{place.rstrip('.') or 'a session'} must be a JSON object, not {data!s:.40}")
        if unknown := next((key for key in data if key not in known), None):
            raise _MalformedError(f'unknown key "{place}{unknown:.40}"; {suggestion(unknown, known)}')
        return cls(data, place)

    def wrong(self, key: str, wanted: str) -> _MalformedError:
        seen = f"{self.data[key]!r:.40}" if key in self.data else "missing"
        return _MalformedError(f"{self.place}{key} is {seen}; it must be {wanted}")

    def tokens(self, key: str, default: int | None = None, least: int = 0, most: int = _MAX_TOKENS) -> int:
        value = finite(default if self.data.get(key) is None else self.data[key])
        if value is None or value % 1 or not least <= value <= most:
            raise self.wrong(key, f"a whole number from {least} to {most:,}")
        return int(value)

    def seconds(self, key: str, default: float | None = None) -> float:
        value = finite(default if self.data.get(key) is None else self.data[key])
        if value is None or not 0 <= value <= _MAX_SECONDS:
            raise self.wrong(key, "a number of seconds, 0 or more")
        return value

    def block_ids(self) -> "array[int]":
        ids = self.data.get("hash_ids", [])
        if isinstance(ids, list):
            with suppress(TypeError, OverflowError):
                return array("q", ids)
            if all((number := finite(each)) is not None and number.is_integer() for each in ids):
                return array("q", [(int(each) + 2**63) % 2**64 - 2**63 for each in ids])  # `2.0`, or unsigned hashes
        raise self.wrong("hash_ids", "a list of whole numbers")

    def requests(self) -> list[tuple[Any, str]]:
        if not isinstance(self.data.get("requests"), list):
            raise self.wrong("requests", "a list")
        return [(each, f"{self.place}requests[{number}].") for number, each in enumerate(self.data["requests"])]

    @property
    def preamble_tokens(self) -> int:
        return self.tokens("tool_tokens", 0) + self.tokens("system_tokens", 0)


def _as_name(value: object) -> str:
    """Any characters will do but half of a surrogate pair, which no file could hold."""
    return str(value).encode(errors="replace").decode()


def _call(data: object, place: str, preamble_tokens: int) -> Recorded:
    if isinstance(data, dict) and data.get("type") not in ("n", "s"):  # first, as it decides which keys are known
        raise _Fields(data, place).wrong("type", '"n", "s" or, in a session, "subagent"')
    call = _Fields.of(data, place, _CALL_KEYS)
    start_s = call.seconds("t")
    # A call that was cancelled is recorded with no tokens, which no server would take.
    lengths = max(1, call.tokens("in")), max(1, call.tokens("out"))
    return Recorded(start_s, start_s + call.seconds("api_time", 0), *lengths, call.block_ids(), preamble_tokens)


def _entry(data: object, place: str, preamble_tokens: int) -> Recorded | Subagent:
    if not (isinstance(data, dict) and data.get("type") == "subagent"):
        return _call(data, place, preamble_tokens)
    agent = _Fields.of(data, place, _SUBAGENT_KEYS)
    calls = [_call(*each, agent.preamble_tokens) for each in agent.requests()]
    start_s = agent.seconds("t", min((call.start_s for call in calls), default=0))
    return Subagent(_as_name(data.get("agent_id") or place.rstrip(".")), start_s, calls)


def _session(data: object, path: Path, line: int) -> TraceSession:
    fields = _Fields.of(data, "", _SESSION_KEYS)
    if type(fields.data.get("id")) not in (str, int):
        raise fields.wrong("id", "text or a whole number that names the session")
    name = _as_name(fields.data["id"])
    if fields.data.get("hash_id_scope", "local") != "local":
        raise fields.wrong("hash_id_scope", '"local", since sessions share no blocks')
    block_size = fields.tokens("block_size", least=1, most=LARGEST_BLOCK_TOKENS)
    entries = [_entry(*each, fields.preamble_tokens) for each in fields.requests()]
    session = session_of(name, path, line, block_size, entries)
    if not session.calls:
        raise _MalformedError(f'session "{name:.40}" has no call; remove it')
    return session


def trace_files(path: Path) -> list[Path]:
    """kv-cache-tester publishes a folder, with one session in each file."""
    return sorted(path.glob("[!.]*.json*")) if path.is_dir() else [path]


def read_sessions(path: Path) -> tuple[TraceSession, ...]:
    """Every session of a file or folder. The points of a job share one reading."""
    return _read(path, tuple(file.stat().st_mtime_ns for file in trace_files(path) if file.is_file()))


@lru_cache(maxsize=1)
def _read(path: Path, _written_at: tuple[int, ...]) -> tuple[TraceSession, ...]:
    sessions: list[TraceSession] = []
    faults: list[Fault] = []
    try:
        for file, line, data in ((each, *value) for each in trace_files(path) for value in read_jsonl(each)):
            try:
                sessions.append(_session(data, file, line))
            except _MalformedError as error:
                faults.append(Fault(file, line, str(error)))
            if len(faults) == MAX_FAULTS:
                break
    except InputError as error:
        advice = " (a trace file has one whole session on each line)"
        faults += [replace(each, message=each.message + advice) if each.line else each for each in error.faults]
    refuse(faults or ([] if sessions else [Fault(path, None, "holds no session; write one JSON object a line")]))
    return tuple(sessions)


def fitting_sessions(path: Path, context_tokens: int | None, skip_too_long: bool) -> list[TraceSession]:
    """The sessions whose every call fits the context. The others are faults, unless they may be skipped."""
    sessions = read_sessions(path)
    fitting = [each for each in sessions if not context_tokens or each.longest_tokens <= context_tokens]
    if context_tokens and len(fitting) < len(sessions) and not (skip_too_long and fitting):
        too_long = [each for each in sessions if each.longest_tokens > context_tokens]
        advice = "use shorter traces, raise `vars: {max_model_len}` or set `agentic: {skip-too-long: true}`"
        refuse(
            Fault(
                each.path,
                each.line,
                f'session "{each.name:.40}" needs {each.longest_tokens:,} tokens for one call and its reply, '
                f"and the model's context is {context_tokens:,}; {advice}",
            )
            for each in too_long[:MAX_FAULTS]
        )
    return fitting
