"""The `infersweep` command. A subcommand's code is imported only when it runs."""

import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from infersweep.cli.signals import Stopped, stoppable
from infersweep.core.errors import InfersweepError, suggestion
from infersweep.core.files import cached_programs, explained
from infersweep.core.messages import say
from infersweep.core.secrets import redact
from infersweep.core.version import __version__

# The command `a-b` is the object `command` of the module `infersweep.cli.a_b`.
SECTIONS = {
    "Measure a model": {
        "demo": "Measure a small real model on this machine's CPU.",
        "sweep": "Measure a model's curve, with no config.",
        "capacity": "Find the request rate and the GPUs that keep your SLOs.",
        "bench": "Measure one load on a server that runs already.",
        "doctor": "Say what this host can run.",
    },
    "Read results": {
        "show": "Print results as a table.",
        "compare": "Compare two sets of results.",
        "report": "Write results as one HTML page.",
        "history": "Keep results over time.",
    },
    "Make it faster": {
        "tune": "Search launch flags under SLOs.",
        "project": "Predict points that were not run.",
    },
    "Keep sweeps in a repository": {
        "init": "Scaffold a sweep repository.",
        "check": "Validate every file of a sweep repository.",
        "run": "Measure the configs of a repository here.",
        "matrix": "List the rows that configs expand into.",
        "bump": "Propose newer images, with the upstream changes that concern them.",
        "flags": "Record the flags that a release of an engine accepts.",
    },
    "Sweep on GitHub": {
        "changelog": "Write, gate and repair perf-changelog.yaml.",
        "dispatch": "Start a sweep on GitHub.",
        "download": "Fetch the results of a workflow run, or main's latest.",
        "merge": "Merge a pull request, reusing its sweep.",
        "cancel": "Stop a pull request's sweep.",
    },
    "Steps for scripts and workflows": {
        "plan": "Plan the sweep that new changelog entries ask for.",
        "collect": "Merge artifacts into agg_bmk.json and its siblings.",
        "process-result": "Turn a raw result and its telemetry into a row.",
        "eval": "Hold accuracy scores to their thresholds.",
        "ci": "The steps that workflows call.",
    },
}
COMMANDS = [name for section in SECTIONS.values() for name in section]


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS:
            command: click.Command = importlib.import_module(f"infersweep.cli.{cmd_name.replace('-', '_')}").command
            return command
        if not ctx.resilient_parsing and not cmd_name.startswith("-"):
            ctx.fail(f'No command "{cmd_name}"; {suggestion(cmd_name, COMMANDS)}')
        return None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, commands in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in commands.items()])


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="infersweep")
def cli() -> None:
    """Benchmark, project and tune LLM serving engines.

    \b
    Example:
      infersweep demo
      infersweep sweep --model Qwen/Qwen3-8B
    """


def _open_closed_streams() -> None:
    """Else printing fails, and the next file to be opened takes the stream's place and gets a child's output."""
    for name in ("stdin", "stdout", "stderr"):  # a new descriptor has the lowest free number
        if getattr(sys, name) is None:
            os.set_inheritable(fd := os.open(os.devnull, os.O_RDWR), True)
            setattr(sys, name, os.fdopen(fd, "r" if name == "stdin" else "w", errors="backslashreplace"))


def _fail(message: str, exit_code: int) -> NoReturn:
    say(redact(message))
    sys.exit(exit_code)


def main(args: Sequence[str] | None = None) -> None:
    _open_closed_streams()
    os.environ["PATH"] = os.pathsep.join([os.environ.get("PATH", os.defpath), str(cached_programs())])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal that is not UTF-8 lacks some characters
    try:
        with stoppable():
            cli.main(args, prog_name="infersweep")
    except InfersweepError as error:
        _fail(f"error: {error}", error.exit_code)
    except MemoryError:
        _fail("error: out of memory; split the input, or allow the command more", 1)
    except Stopped as stop:
        _fail(f"stopped by {signal.Signals(stop.args[0]).name}", 128 + stop.args[0])
    except OSError as error:
        if os.environ.get("INFERSWEEP_DEBUG"):
            raise
        _fail(f"error: {f'{error.filename}: ' if error.filename else ''}{explained(error)}", 1)
