"""Secrets travel in the environment only. A file that holds one is refused, and text that we keep or print is blanked.

A secret is known by its name, by its shape, or as the value of a secret variable.
"""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from itertools import pairwise
from typing import Any

BLANK = "[secret]"
_MIN_SECRET_LENGTH = 6  # a shorter value would blank ordinary words

_SECRET_NAME = re.compile(
    r"(^|_)(secret|credentials?|authorization|connection_string|webhook(_url)?|auth_config"
    r"|(api|access|secret|private|account|auth|admin|master|license|signing|encryption|deploy|ssh)_?keys?(_id)?"
    r"|(db|mysql|redis|smtp|proxy|registry|docker|user|admin|root)_(pass|pwd))$|(password|passwd|passphrase)$"
)
_TOKEN_NAME = re.compile(r"(^|_)(auth|api|access)?token(_id)?$")
_MODEL_TOKEN_NAME = re.compile(
    r"(^|_)([be]o[smt]|pad|unk|sep|cls|mask|stop|start|end|special|image|video|audio|think|first|last|next|per)_token"
)
_KEY_NAME = re.compile(r"(^|_)(key|pass|auth|pat|sig|signature)$")  # also a cache's key, and a compiler's pass
_RANDOM = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{12}")
_PLACEHOLDER = re.compile(
    r".{0,2}|--.*|empty|none|null|true|false|yes|off|auto|dummy|unused|\*+|<.*>|\[\w+\]|\$[\w{(].*|.*(\{[{%]|@@\w+@@).*",
    re.IGNORECASE | re.DOTALL,
)
# In each, the group is the secret.
_SHAPES = tuple(
    map(
        re.compile,
        (
            r"""://[^\s/:@"']*:(?!@@)([^\s/"'\\]+)@(?!sha256:)""",  # a URL's password
            r"://([\w-]{20,})@(?!sha256:)",
            r"[Bb]earer +((?=[A-Za-z]*[\d._-]\w)[\w.~+/=-]{8,})",
            r"""(?i:authorization)["']?[:=] *["']?[A-Za-z]+ +([\w.~+/=-]{6,})""",
            r"(?<![\w-])(hf_[A-Za-z0-9]{30,}|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|A[KS]IA[A-Z0-9]{16}\b"
            r"|(?:sk|nvapi|glpat|xox[abprs]|a[ks])-(?=[\w-]{0,80}?[A-Za-z0-9]{20})[\w-]+|AIza[\w-]{35}"
            r"|dckr_pat_[\w-]{20,}|eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]+)",
            r"-----BEGIN [A-Z ]*PRIVATE KEY-----([A-Za-z0-9+/=\s]+)",
        ),
    )
)
# NAME=value, "name": "value" and --name value. The value is only looked at, since it may hold a pair itself.
_PAIR = re.compile(
    r"""(?<![\w.-])(?:(--[\w.-]++) +(?!-)|([\w.-]++)(=|\\?["'] *: *|: +))(?=\[?\\?["']?([^\s"'\\,;&]{1,512}))"""
)
_POINTER = re.compile(r"[~.]*/[\w./-]*|[A-Z]+(_[A-Z]+)+")  # a file or a variable that holds it

_Location = tuple[str | int, ...]

_remembered: set[str] = set()


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[-. ]", "_", name).lower()


def is_secret(name: str) -> bool:
    """Whether a variable, flag or key of this name is meant to hold a secret."""
    words = _words(name)
    return bool(_SECRET_NAME.search(words) or (_TOKEN_NAME.search(words) and not _MODEL_TOKEN_NAME.search(words)))


@lru_cache(maxsize=4096)
def _is_named_secret(name: str, value: str) -> bool:
    if _PLACEHOLDER.fullmatch(value):
        return False
    if _TOKEN_NAME.search(words := _words(name)):  # to an engine, a token is mostly a number or a piece of text
        return is_secret(name) and len(value) >= _MIN_SECRET_LENGTH and not re.fullmatch(r"[\d.e+-]+", value)
    return is_secret(name) or bool(_KEY_NAME.search(words) and _RANDOM.search(value))


def _shaped(text: str) -> tuple[str, ...]:
    found = (value for shape in _SHAPES for value in shape.findall(text))
    return tuple(value for value in found if not _PLACEHOLDER.fullmatch(value))


def _pairs(text: str) -> Iterator[tuple[str, str]]:
    for flag, name, separator, value in _PAIR.findall(text):
        is_sentence = separator.startswith(":") and name.isalpha() and not _RANDOM.search(value)
        if not is_sentence and _is_named_secret(flag or name, value):
            yield flag or name, value


@lru_cache(maxsize=4096)
def holds_secret(name: str, value: str) -> bool:
    """Whether this variable is a secret, or has one in it, as a URL with a password does."""
    return _is_named_secret(name, value) or bool(_shaped(value))


def secret_names(env: Mapping[str, str]) -> list[str]:
    """The variables whose values are to be blanked."""
    return sorted(name for name, value in env.items() if len(value) >= _MIN_SECRET_LENGTH and holds_secret(name, value))


def without_secrets(env: Mapping[str, str], keep: Collection[str] = ()) -> dict[str, str]:
    """The environment for another's program: of the secrets, under whatever name, only those named in `keep`."""
    return {name: value for name, value in env.items() if name in keep or not holds_secret(name, value)}


def remember(value: str) -> None:
    """From now on, blank a secret that is not in our environment, such as a job's own key."""
    _remembered.add(value)


def secret_values() -> list[str]:
    """The secrets that we hold, longest first."""
    values = set(_remembered)
    for name in secret_names(os.environ):
        value = os.environ[name].strip()
        values.update([value] if _is_named_secret(name, value) else _shaped(value))
    return sorted((value for value in values if len(value) >= _MIN_SECRET_LENGTH), key=len, reverse=True)


def redact_ours(text: str) -> str:
    for value in secret_values():
        text = text.replace(value, BLANK)
    return text


def redact(text: str) -> str:
    """Blank the secrets that we hold, and whatever is plainly another."""
    if len(text) < _MIN_SECRET_LENGTH:
        return text
    text = redact_ours(text)
    for shape in _SHAPES:
        text = shape.sub(_blanked, text)
    for value in {value for _, value in _pairs(text) if _RANDOM.search(value)}:
        text = text.replace(value, BLANK)
    return text


def _blanked(found: re.Match[str]) -> str:
    if _PLACEHOLDER.fullmatch(found[1]):
        return found[0]
    return found.string[found.start() : found.start(1)] + BLANK + found.string[found.end(1) : found.end()]


@lru_cache(maxsize=4096)
def _secret_in(name: str, text: str, prose: bool, ours: tuple[str, ...]) -> str | None:
    """What to call the secret in a text that stands under this name, without giving it away."""
    for each, value in [(name, text), *_pairs(text)]:
        if _is_named_secret(each, value) and (_RANDOM.search(value) or not (prose or _POINTER.fullmatch(value))):
            return each
    if any(value in text for value in ours):
        return "the value of one of your secret variables"
    return "the password or token here" if _shaped(text) else None


def secrets_in(data: Any, *, prose: bool = False) -> list[tuple[_Location, str]]:
    """Find the secrets in data that would be stored, each with what to tell its author. Prose may name a flag."""
    # A password that is an ordinary word proves nothing by occurring.
    ours = tuple(value for value in secret_values() if len(value) >= (16 if value.isalpha() or value.isdigit() else 8))
    found: list[tuple[_Location, str]] = []

    def search(value: Any, at: _Location, name: str) -> None:
        if isinstance(value, dict):
            for key, item in value.items():
                search(key, (*at, key), "")
                search(item, (*at, key), str(key))
        elif isinstance(value, list | tuple):  # in a command, a word's name is the flag before it
            for index, (before, item) in enumerate(pairwise(["", *value])):
                follows_flag = isinstance(before, str) and before.startswith("-") and "=" not in before
                search(item, (*at, index), before if follows_flag else name)
        elif what := _secret_in(name, str(value), prose, ours):
            found.append((at, f"{what} would be stored and published with the results; {_advice(what, prose)}"))

    search(data, (), "")
    return found


def _advice(what: str, prose: bool) -> str:
    if prose:
        return "remove it"
    if re.fullmatch(r"_*((vllm|sglang|llama)_)?api_key", _words(what)):
        return "remove it: a server that infersweep starts listens on loopback, or gets a key for each job"
    return "remove it, export it in a variable that the engine reads, and list that under `pass-env` in the fleet"
