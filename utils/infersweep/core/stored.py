"""Our dataclasses as JSON files that carry their kind and format version."""

import hashlib
import json
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from infersweep.core.errors import Fault, InputError, NewerFormatError
from infersweep.core.files import read_json, write_json
from infersweep.core.launch import Launch
from infersweep.core.point import EVAL, Deployment, Point
from infersweep.core.result import Reason
from infersweep.core.workloads import WORKLOADS, Agentic, FixedLength, Workload

if TYPE_CHECKING:
    from cattrs import Converter

T = TypeVar("T")

# Raise it when a stored file changes in a way that older code would misread, and migrate older files in `load`.
FORMAT_VERSION = 1


def _read_once(converter: "Converter", kind: type) -> None:
    """The points of a job repeat this frozen value, so those that are read in a row share one object."""
    import orjson

    build = converter.get_structure_hook(kind)
    from_text = lru_cache(maxsize=16)(lambda text: build(orjson.loads(text), kind))
    converter.register_structure_hook(kind, lambda plain, _: from_text(orjson.dumps(plain)))


def _tag_workloads(converter: "Converter") -> None:
    """Store a workload with its scenario. The first release's two have none, and differ in their fields."""

    def structure(plain: dict[str, Any], _: object) -> Workload:
        untagged = Agentic if "duration_s" in plain else FixedLength
        return converter.structure(plain, WORKLOADS[plain.get("scenario", untagged.scenario)])

    converter.register_structure_hook_func(lambda kind: kind is Workload, structure)
    converter.register_unstructure_hook_func(
        lambda kind: kind is Workload, lambda spec: {"scenario": spec.scenario, **converter.unstructure(spec)}
    )


def _name_kinds(converter: "Converter") -> None:
    """Store a point with its `kind`, from which `is_eval` follows."""
    from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override

    build = make_dict_structure_fn(Point, converter)
    flatten = make_dict_unstructure_fn(Point, converter, is_eval=override(omit=True))
    converter.register_structure_hook(Point, lambda plain, _: build({**plain, "is_eval": plain["kind"] == EVAL}, Point))
    converter.register_unstructure_hook(Point, lambda point: {**flatten(point), "kind": point.kind})


@cache
def _converter() -> "Converter":
    from cattrs.preconf.json import make_converter

    converter = make_converter()
    # The general hook for tuples is slow, and every stored result holds a command line.
    converter.register_structure_hook_func(lambda kind: kind == tuple[str, ...], lambda items, _: (*map(str, items),))
    for kind in (Deployment, Launch):
        _read_once(converter, kind)
    converter.register_unstructure_hook(Reason, Reason.as_json)
    _tag_workloads(converter)
    _name_kinds(converter)
    return converter


def to_plain(value: object) -> Any:
    """A dataclass as dicts, lists and scalars."""
    return _converter().unstructure(value)


def from_plain(plain: Any, kind: type[T]) -> T:
    return _converter().structure(plain, kind)


def digest(plain: Any) -> str:
    """SHA-256 of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(plain, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def require_known_version(version: object, path: Path | str) -> None:
    if not isinstance(version, int) or version > FORMAT_VERSION:
        message = f"has format version {version}, and this infersweep reads up to {FORMAT_VERSION}; upgrade infersweep"
        raise NewerFormatError(Fault(path, None, message))


def header(format_name: str) -> dict[str, str | int]:
    """The keys that every stored file starts with."""
    return {"format": f"infersweep-{format_name}", "format_version": FORMAT_VERSION}


def save(path: Path, format_name: str, value: object) -> None:
    write_json(path, header(format_name) | to_plain(value))


def restore(plain: Any, path: Path | str, format_name: str, kind: type[T]) -> T:
    """The value in the parsed content of a file that `save` wrote."""
    from cattrs import BaseValidationError, transform_error

    if not isinstance(plain, dict) or plain.get("format") != f"infersweep-{format_name}":
        raise InputError(Fault(path, None, f"is not an infersweep {format_name} file"))
    require_known_version(plain.get("format_version"), path)
    try:
        return from_plain(plain, kind)
    except BaseValidationError as error:
        raise InputError(Fault(path, None, f"is damaged: {'; '.join(transform_error(error)[:3])}")) from None


def load(path: Path, format_name: str, kind: type[T]) -> T:
    return restore(read_json(path), path, format_name, kind)
