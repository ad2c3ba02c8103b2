"""`infersweep matrix`: master configs to rows, and rows to queue priorities."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from infersweep.cli.selection import add_selection_commands
from infersweep.cli.spaced import SpacedCommand
from infersweep.core.errors import InfersweepError
from infersweep.core.repository import Repository
from infersweep.plan.selection import Selection


@click.group("matrix")
def command() -> None:
    """Expand master configs into rows, printed as one JSON array.

    `run` takes the same flags. A flag takes several values with spaces between them, a repeated flag keeps its last
    use, and an unambiguous prefix of a flag is enough.

    Rows are chosen for evals after all filters. Of single-node 8k1k rows from concurrency 16 up, the highest and the
    middle one are chosen, for each model, runner, framework, precision, speculation and DP attention. Of each
    multi-node 8k1k or agentic curve, the highest from 16 up is chosen. Of single-node agentic rows, the highest is
    chosen for each model, runner, framework and precision. A chosen fixed-sequence row is measured for both speed and
    accuracy. Agentic evals need --evals-only or --all-evals.

    \b
    Example:
      infersweep matrix full-sweep --config-files configs/nvidia-master.yaml --model-prefix dsr1
    """


def _print_rows(selection: Selection) -> None:
    from infersweep.plan.matrix import expand

    click.echo(json.dumps([each.row for each in expand(selection)]))


add_selection_commands(command, _print_rows)


def _names(text: str, flag: str) -> frozenset[str] | None:
    from infersweep.core.files import parse_json

    names = parse_json(text.strip() or "null", flag)
    if names is not None and not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise InfersweepError(f'{flag} is {text}; give a JSON list of strings, such as ["fp4"]')
    return None if names is None else frozenset(names)


def _read_input(source: Path | None) -> Any:
    from infersweep.core.files import parse_json, read_json

    if source:
        return read_json(source)
    return parse_json(sys.stdin.buffer.read(), "standard input")


@command.command(cls=SpacedCommand)
@click.option("--input", "source", type=click.Path(path_type=Path), help="A JSON file. Default: standard input.")
@click.option("--policy", type=click.Path(path_type=Path), default=Repository().priority_file, show_default=True)
@click.option("--event-name", default="", help="The GitHub event, such as push.")
@click.option("--labels-json", default="[]", help="The pull request's labels, as a JSON list.")
@click.option("--queue-namespace", default="local", show_default=True, help="Keeps the tokens of runs apart.")
@click.option("--pr-number", type=int, help="Needed for the skip-queue label.")
@click.option("--criteria-json", default="", help="A JSON list of the only adjustments by row that count.")
def priority(
    source: Path | None,
    policy: Path,
    event_name: str,
    labels_json: str,
    queue_namespace: str,
    pr_number: int | None,
    criteria_json: str,
) -> None:
    """Add a queue priority and token to each row of any JSON.

    \b
    Example:
      infersweep matrix full-sweep --config-files configs/amd-master.yaml | infersweep matrix priority
    """
    from infersweep.plan.priority import Queue, read_policy

    labels, criteria = _names(labels_json, "--labels-json"), _names(criteria_json, "--criteria-json")
    queue = Queue(read_policy(policy), event_name, labels or frozenset(), queue_namespace, pr_number, criteria)
    click.echo(json.dumps(queue.annotate(_read_input(source))))
