"""Keys and private paths stay out of what is printed or published."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

from infersweep.core.secrets import redact


def scrub(value: Any, paths: Mapping[str, str]) -> Any:
    """Blank the secrets in text, or in JSON that holds text, and replace each of the paths by its variable."""
    if isinstance(value, dict):
        return {key: scrub(item, paths) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [scrub(item, paths) for item in value]
    if not isinstance(value, str):
        return value
    for path in sorted((path for path in paths if path in value), key=len, reverse=True):
        whole = rf"{re.escape(path)}(?![\w-])"
        if shlex.quote(path) != path:  # in a command it stands in single quotes, where no variable expands
            value = re.sub(rf"'{whole}([^'\"$`]*)'", rf'"{paths[path]}\1"', value)
        value = re.sub(rf"(?<![\w.]){whole}", paths[path], value)
    return redact(value)
