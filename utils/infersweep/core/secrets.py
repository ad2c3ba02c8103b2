"""Secrets travel in the environment only, and are blanked in any text that we keep or print."""

import os
import re

_SECRET_NAME = re.compile(r"(^|_)(TOKEN|TOKEN_ID|SECRET|PASSWORD|API_KEY|ACCESS_KEY|CREDENTIALS?)$", re.IGNORECASE)
_SHORTEST_SECRET = 6  # shorter values, such as EMPTY, are placeholders, and would blank ordinary words
BLANK = "[secret]"


def is_secret(name: str) -> bool:
    """Whether a variable or flag of this name holds a secret."""
    return bool(_SECRET_NAME.search(name.replace("-", "_")))


def secret_values() -> list[str]:
    """The secrets in our environment, longest first."""
    values = {value for name, value in os.environ.items() if is_secret(name) and len(value) >= _SHORTEST_SECRET}
    return sorted(values, key=len, reverse=True)


def redact(text: str) -> str:
    for value in secret_values():
        text = text.replace(value, BLANK)
    return text
