"""Typed values out of JSON that somebody else wrote, and that may hold anything."""

import json
import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import orjson

from infersweep.core.result import Reason
from infersweep.core.tables import Row, row_of_values

Json = dict[str, Any]


def section(row: Mapping[str, Any], *path: str) -> Json:
    """The object nested at `path`, or an empty one."""
    found: Any = row
    for key in path:
        found = found.get(key)
        if not isinstance(found, dict):
            return {}
    return found  # type: ignore[no-any-return]


def objects_in(value: object) -> list[Json]:
    """The objects in what should be a list of them."""
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def text_in(row: Mapping[str, Any], *keys: str) -> str:
    """The first of these fields that holds something."""
    for key in keys:
        if (value := row.get(key)) is not None and value != "":
            return str(value).strip()
    return ""


def texts_in(value: object) -> tuple[str, ...]:
    """A field that should hold a text, or a list of them."""
    return tuple(str(item) for item in (value if isinstance(value, list) else [value]) if item)


def reasons_in(value: object) -> tuple[Reason, ...]:
    """A list of reasons or warnings, or the text that a CSV makes of one."""
    if not value:
        return ()
    return tuple(_reason(item) for item in (value if isinstance(value, list) else [value]) if item)


def _reason(item: object) -> Reason:
    if isinstance(item, dict):
        return Reason(str(item.get("code")), str(item.get("detail") or ""))
    code, _, detail = str(item).partition(": ")
    return Reason(code, detail)


def number_in(value: object) -> float | None:
    """A finite number, also where it is held as text."""
    if type(value) is float:  # nearly every call
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def count_in(value: object) -> int | None:
    """A whole number that is not negative."""
    number = number_in(value)
    return int(number) if number is not None and number.is_integer() and 0 <= number < 2**53 else None


def whole_in(row: Mapping[str, Any], key: str, default: int = 0) -> int:
    """A field's whole number. Raises ValueError, with a message for people, where it holds anything else."""
    value = row.get(key)
    if value is None or value == "":
        return default
    if type(value) is int and 0 <= value < 2**53:  # nearly every call
        return value
    if (number := count_in(value)) is None:
        raise ValueError(f"{key} is {str(value)[:40]!r}, and should be a whole number that is not negative")
    return number


def is_true(value: object) -> bool:
    return str(value).lower() in ("true", "1", "on", "yes")


@lru_cache(maxsize=1024)
def utc_date(text: str) -> str:
    """An ISO 8601 date or time in a form that sorts. Raises ValueError for any other text."""
    moment = datetime.fromisoformat(text.replace("/", "-"))
    if len(text) <= len("2026-01-31"):
        return moment.date().isoformat()
    return (moment.astimezone(UTC) if moment.tzinfo else moment).replace(tzinfo=None).isoformat() + "Z"


def date_in(text: str, place: Row | str) -> str:
    """A date however it is spelled, in a table's line or at some origin. One with two readings is refused."""
    try:
        return utc_date(text) if text else ""
    except (ValueError, OverflowError):
        line = place if isinstance(place, Row) else row_of_values({"date": text}, place)
        return line.local_date("date").isoformat()


def encode(value: Mapping[str, Any]) -> bytes:
    """JSON with sorted keys."""
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
    except TypeError:  # a huge number, or half of a surrogate pair
        return json.dumps(value, sort_keys=True).encode()


def flag(value: bool) -> str:
    """Spell a boolean as InferenceX writes it in names, variables and rows."""
    return "true" if value else "false"


@lru_cache(maxsize=1024)
def _plain_key(key: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[- ]", "_", key.strip()).lower()


def with_plain_keys(line: Any) -> Any:
    """Give an object's keys one spelling, and drop those that a table's export left empty."""
    if not isinstance(line, dict):
        return line
    return {_plain_key(key): value for key, value in line.items() if value is not None}
