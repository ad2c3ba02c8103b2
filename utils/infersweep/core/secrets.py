"""Secrets travel in the environment only, and are blanked in any text that we keep or print."""

import os
import re
from collections.abc import Mapping

_SECRET_NAME = re.compile(r"(^|_)(TOKEN|TOKEN_ID|SECRET|PASSWORD|API_KEY|ACCESS_KEY|CREDENTIALS?)$", re.IGNORECASE)
_SHORTEST_SECRET = 6  # shorter values, such as EMPTY, are placeholders, and would blank ordinary words
BLANK = "[secret]"


def is_secret(name: str) -> bool:
    """Whether a variable or flag of this name holds a secret."""
    return bool(_SECRET_NAME.search(name.replace("-", "_")))


def secret_names(env: Mapping[str, str]) -> list[str]:
    """The variables that hold a secret."""
    return sorted(name for name, value in env.items() if is_secret(name) and len(value) >= _SHORTEST_SECRET)


def secret_values() -> list[str]:
    """The secrets in our environment, longest first."""
    return sorted({os.environ[name] for name in secret_names(os.environ)}, key=len, reverse=True)


def redact(text: str) -> str:
    for value in secret_values():
        text = text.replace(value, BLANK)
    return text
