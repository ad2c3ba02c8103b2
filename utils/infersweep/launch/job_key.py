"""The key that a job's servers ask for, where other machines can reach them."""

import secrets
from collections.abc import Sequence
from dataclasses import replace

from infersweep.core.secrets import remember
from infersweep.launch.layout import Placed
from infersweep.launch.ports import LOOPBACK

_VARIABLE = "INFERSWEEP_API_KEY"


def new_key(processes: Sequence[Placed]) -> str:
    """A random key, or "" for none. A router passes requests on, so either all servers take one or none does."""
    servers = [process for process in processes if not process.server.service]
    if all(each.address == LOOPBACK for each in servers) or not all(each.server.api_key for each in servers):
        return ""
    remember(key := secrets.token_hex(24))
    return key


def with_key(process: Placed, key: str) -> Placed:
    """A shell on the node fills in a flag, so that the key stands in no command of ours or of Slurm's."""
    server = process.server
    if not (key and server.api_key):
        return process
    argv, env = server.argv, server.env | {_VARIABLE: key}
    for name in server.api_key:
        if name.startswith("-"):
            argv = ("sh", "-c", f'exec "$@" {name} "${_VARIABLE}"', "sh", *argv)
        else:
            env[name] = key
    return replace(process, server=replace(server, argv=argv, env=env))
