"""Prints the flags that a Python program's own parser accepts, and ends it before it serves.

Its text is run inside an engine's image, so it uses the standard library alone:

    python3 -c TEXT -m MODULE [SUBCOMMAND...]
    python3 -c TEXT PROGRAM [SUBCOMMAND...]

`--help` would not do: engines hide the older spellings that they still accept.
"""

import argparse
import contextlib
import json
import os
import runpy
import shutil
import sys
from collections.abc import Iterable
from typing import Any, NoReturn

MARK = "infersweep-flags "


def _answer(spellings: Iterable[str], abbreviations: bool) -> NoReturn:
    flags = sorted({flag for flag in spellings if flag.startswith("--")})
    print(f"\n{MARK}{json.dumps({'flags': flags, 'abbreviations': abbreviations})}", flush=True)
    os._exit(0)  # an engine catches SystemExit, or waits for threads that its imports started


def _of_argparse(parser: Any, *_: object, **__: object) -> NoReturn:
    for word in sys.argv[1:]:
        parser = next(each for each in parser._actions if isinstance(each, argparse._SubParsersAction)).choices[word]
    _answer(parser._option_string_actions, parser.allow_abbrev)


def _of_click(command: Any, *_: object, **__: object) -> NoReturn:
    for word in sys.argv[1:]:
        command = command.commands[word]
    _answer((flag for option in command.params for flag in (*option.opts, *option.secondary_opts)), False)


def _main(program: str, *words: str) -> None:
    argparse.ArgumentParser.parse_args = _of_argparse  # type: ignore[assignment]
    with contextlib.suppress(ImportError):
        import click

        click.Command.main = _of_click  # type: ignore[assignment]
    if program == "-m":
        sys.argv = list(words)
        runpy.run_module(words[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv = [program, *words]
        runpy.run_path(shutil.which(program) or sys.exit(f"{program} is not installed"), run_name="__main__")


if __name__ == "__main__":
    _main(*sys.argv[1:])
