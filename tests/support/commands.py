"""Every command of the command line, found by walking it."""

import click

from infersweep.cli.main import cli


def all_commands(command=cli, path=()):
    """Each command by its words, such as ("tune", "run")."""
    found = {path: command}
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            found |= all_commands(command.get_command(context, name), (*path, name))
    return found
