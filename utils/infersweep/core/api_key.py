"""Where the user's OPENAI_API_KEY may go."""

import ipaddress
import os

from infersweep.core.errors import UsageError
from infersweep.core.http import ServerUrl
from infersweep.core.secrets import BLANK

KEY_ADVICE = (
    "set OPENAI_API_KEY to the server's key; over plain HTTP to another host, also set OPENAI_BASE_URL to its address"
)


def users_key(url: str) -> str:
    """Return the user's OPENAI_API_KEY for the server at `url`, or nothing.

    Many shells hold a key for some other service, so it crosses a network in clear only to the server that
    OPENAI_BASE_URL names as its own.
    """
    scheme, host, _ = origin = _origin(url)
    if not (scheme == "https" or _is_loopback(host) or origin == _origin(os.environ.get("OPENAI_BASE_URL", ""))):
        return ""
    key = os.environ.get("OPENAI_API_KEY", "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UsageError("OPENAI_API_KEY holds a character that cannot go in an HTTP header; set it again")
    return key


def _origin(url: str) -> tuple[str, str, int]:
    try:
        return ServerUrl.parse(url).origin
    except UsageError:
        return "", "", 0


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified  # InferenceX's scripts reach their own host as 0.0.0.0


def without_key(text: str, api_key: str) -> str:
    """Blank a key, which servers quote when they refuse it. A very short one, such as EMPTY, is a placeholder."""
    return text.replace(api_key, BLANK) if len(api_key) >= len(BLANK) else text
