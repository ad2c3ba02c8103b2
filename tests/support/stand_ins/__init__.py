"""Small stateful stand-ins for programs that cannot run in CI. Each really starts the command that it is given."""

import shlex
import sys
from pathlib import Path

from tests.support.slurm import write_program


def install(name, path, *arguments):
    """Make the stand-in `name`.py of this folder a program at `path`, which gets these arguments first."""
    command = shlex.join([sys.executable, str(Path(__file__).with_name(f"{name}.py")), *map(str, arguments)])
    return write_program(path, f'#!/bin/sh\nexec {command} "$@"\n')
