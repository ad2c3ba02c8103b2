"""Published traces of requests, which hold times and lengths and no text: Mooncake's, Azure's and BurstGPT's."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, cast

from infersweep.core.errors import Fault, InputError
from infersweep.core.files import open_text, read_jsonl
from infersweep.core.tables import MissingColumnError, Row, stream_table
from infersweep.formats.fields import Json, count_in, number_in, with_plain_keys

BLOCK_TOKENS = 512  # that one of Mooncake's hash ids stands for

_COLUMNS = {
    **dict.fromkeys(("timestamp", "time"), "timestamp"),
    **dict.fromkeys(("contexttokens", "requesttokens", "inputlength", "inputtokens"), "input_tokens"),
    **dict.fromkeys(("generatedtokens", "responsetokens", "outputlength", "outputtokens"), "output_tokens"),
}
_NEEDED = ("timestamp", "input_tokens", "output_tokens")
_ACCEPTED = "give ShareGPT conversations, JSON Lines of prompts, or a Mooncake, Azure or BurstGPT trace"
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)")
_MOST_TOKENS = 100_000_000


class TracedRequest(NamedTuple):
    line: int
    time_s: float | None  # on the trace's own clock
    input_tokens: int
    output_tokens: int  # 0 where the request failed as it was recorded
    block_ids: Sequence[int] = ()  # equal ids stand for equal blocks, from the prompt's start


def _is_json(path: Path) -> bool:
    with open_text(path) as text:
        start = text.read(4096).lstrip()
    if not start:
        raise InputError(Fault(path, None, f"is empty; {_ACCEPTED}"))
    if start.startswith(("PAR1", "PK\x03\x04", "ARROW1", "BZh")) or "\0" in start:
        raise InputError(Fault(path, None, "is neither text nor gzipped text; save it as JSON Lines or CSV"))
    return start.startswith(("{", "[")) or ".json" in path.name.lower()


def first_line_of(path: Path) -> Json:
    with closing(cast(Any, read_jsonl(path))) as lines:
        first = with_plain_keys(next(lines, (0, None))[1])
    return first if isinstance(first, dict) else {}


def is_request_trace(path: Path) -> bool:
    """Tell it by its content from a file of prompts."""
    if path.exists() and not path.is_file():
        raise InputError(Fault(path, None, "is not a regular file; save the prompts in one"))
    if not _is_json(path):
        return True
    first = first_line_of(path)
    return "input_length" in first and not {"prompt", "messages"} & first.keys()


def read_request_trace(path: Path) -> Iterator[TracedRequest]:
    """Yield its requests in the file's order, reading it as a stream."""
    if _is_json(path):
        yield from (_of_mooncake(path, number, with_plain_keys(line)) for number, line in read_jsonl(path))
        return
    try:
        yield from map(_of_row, stream_table(path, _NEEDED, _our_names))
    except MissingColumnError as error:  # what it takes for the header may be a prompt
        needs = "is no table with the columns TIMESTAMP, ContextTokens and GeneratedTokens, or BurstGPT's"
        raise InputError(Fault(path, error.faults[0].line, f"{needs}; {_ACCEPTED}")) from None


def _our_names(header: Sequence[str]) -> list[str]:
    return [_COLUMNS.get(name.replace("_", ""), name) for name in header]


def _of_row(row: Row) -> TracedRequest:
    lengths = row.whole("input_tokens"), row.whole("output_tokens")
    if lengths[0] is None or lengths[1] is None or not all(0 <= each <= _MOST_TOKENS for each in cast(Any, lengths)):
        raise InputError(row.fault("needs its input and output tokens, each a whole number of 0 or more"))
    return TracedRequest(row.line, _seconds(row), lengths[0], lengths[1])


def _seconds(row: Row) -> float:
    """Read BurstGPT's seconds, or Azure's date and time."""
    text = row.text("timestamp")
    if ":" not in text and (seconds := row.number("timestamp")) is not None:
        return seconds
    try:
        spelled = text if text[4:5] == text[7:8] == "-" else _YEAR_FIRST.sub(_iso_date, text)
        moment = datetime.fromisoformat(spelled)
    except ValueError:
        advice = "write seconds, or the year first, as in 2026-01-31 18:17:03.98"
        raise InputError(row.fault(f'the timestamp is "{text[:40]}"; {advice}')) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _iso_date(found: re.Match[str]) -> str:
    return f"{found[1]}-{found[2]:0>2}-{found[3]:0>2}"


def _of_mooncake(path: Path, number: int, line: Any) -> TracedRequest:
    def fault(message: str) -> InputError:
        return InputError(Fault(path, number, message))

    if not isinstance(line, dict):
        raise fault('write each line as {"timestamp": 0, "input_length": 900, "output_length": 50, "hash_ids": [0, 1]}')
    tokens_in, tokens_out = count_in(line.get("input_length")), count_in(line.get("output_length"))
    if tokens_in is None or tokens_out is None or max(tokens_in, tokens_out) > _MOST_TOKENS:
        raise fault("needs input_length and output_length, each a whole number of 0 or more")
    milliseconds, ids = number_in(line.get("timestamp")), line.get("hash_ids", ())
    if milliseconds is None and "timestamp" in line:
        raise fault("the timestamp must be a number of milliseconds")
    if not isinstance(ids, list | tuple) or not {*map(type, ids)} <= {int}:
        raise fault("hash_ids must be a list of whole numbers")
    if len(ids) > math.ceil(tokens_in / BLOCK_TOKENS):
        raise fault(f"has {len(ids):,} hash_ids for {tokens_in:,} tokens; give one for each {BLOCK_TOKENS} tokens")
    return TracedRequest(number, milliseconds and milliseconds / 1000, tokens_in, tokens_out, ids)
