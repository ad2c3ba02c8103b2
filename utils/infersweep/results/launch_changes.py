"""What differs between the launches of two measurements: the image, the flags and the machine."""

import re
import shlex
from collections.abc import Iterator
from itertools import takewhile, zip_longest

from infersweep.core.summary import Provenance
from infersweep.engines.layers import flags_of

_COMMAND = re.compile(r"""(?:'[^']*'|"[^"]*"|.)+""")  # a line, or more where a quote spans them


def settings_in(command: str) -> dict[str, str]:
    """Read a published command line into its variables and flags."""
    try:
        words = shlex.split(command)
    except ValueError:  # a secret was blanked together with its quote
        words = command.split()
    variables = [word.split("=", 1) for word in takewhile(lambda word: "=" in word, words)]
    flags = {flag or "the program": " ".join(values) or "on" for flag, values in flags_of(words[len(variables) :])}
    return dict(variables) | flags


def _flag_changes(before: str, after: str) -> Iterator[str]:
    old, new = settings_in(before), settings_in(after)
    for name in old | new:
        if old.get(name) != new.get(name):
            yield f"{name}: {old.get(name, 'not set')} → {new.get(name, 'not set')}"


def launch_settings(of: Provenance) -> dict[str, str]:
    """The image, and each server's variables and flags."""
    commands = _COMMAND.findall(of.command)
    settings = {"image": of.image} if of.image else {}
    for place, command in enumerate(commands, start=1):
        server = f" (server {place})" if len(commands) > 1 else ""
        settings |= {name + server: value for name, value in settings_in(command).items()}
    return settings


def launch_changes(before: Provenance, after: Provenance) -> list[str]:
    """List the differences in words. What a side did not record is passed over."""
    changes = [f"image: {before.image} → {after.image}"] if before.image != after.image else []
    if before.command and after.command:
        commands = (_COMMAND.findall(each.command) for each in (before, after))
        for servers in zip_longest(*commands, fillvalue=""):
            changes += _flag_changes(*servers)
    if not changes and before.fingerprint and after.fingerprint and before.fingerprint != after.fingerprint:
        changes.append("its load settings, or a file of the repository that it uses")
    if before.environment and after.environment:
        old, new = before.environment.facts, after.environment.facts
        known = (name for name in old if name not in ("image", "endpoint") and old[name] and new[name])
        changes += [f"{name.replace('_', ' ')}: {old[name]} → {new[name]}" for name in known if old[name] != new[name]]
    return list(dict.fromkeys(changes))
