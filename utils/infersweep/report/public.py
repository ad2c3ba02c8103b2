"""A page is passed around, so it names no host and no folder of the machines behind it."""

import re
from collections.abc import Callable
from functools import cache

from infersweep.core.secrets import redact
from infersweep.results.reading.identity import text_in
from infersweep.results.reading.metrics import section
from infersweep.results.reading.sources import Loaded

_HOME = re.compile(r"(?<![\w.:/])/(home|Users)/[^\s/'\"]+(?![^\s'\"])")
# All but the last part of a path from the root. The routes of an API are no path.
_FOLDERS = re.compile(r"(?:(?<![\w.:/$}~…-])|(?<=:)(?!//))/(?!v1/)(?:[^\s/:'\"]+/)+(?=[^\s/'\"])")
_URL_HOST = re.compile(r"://(?:[^/@]*@)?([^/:]+)")


def _hosts(loaded: Loaded) -> set[str]:
    endpoints = {text_in(section(record.ours, "environment"), "endpoint") for record in loaded.records}
    endpoints |= {result.environment.endpoint or "" for result in loaded.results}
    hosts = {text_in(record.ours, "host") for record in loaded.records} | {result.host for result in loaded.results}
    hosts |= {found[1] for endpoint in endpoints if (found := _URL_HOST.search(endpoint))}
    return hosts - {"", "localhost", "127.0.0.1"} - {record.identity.hardware for record in loaded.records}


def public_text(loaded: Loaded) -> Callable[[str], str]:
    """Makes any text of these results fit for their page."""
    hosts = "|".join(map(re.escape, sorted(_hosts(loaded), key=len, reverse=True)))

    @cache
    def public(text: str) -> str:
        text = _FOLDERS.sub("…/", _HOME.sub("~", redact(text)))
        return re.sub(rf"(?<![\w-])({hosts})(?![\w-])", "HOST", text) if hosts else text

    return public
