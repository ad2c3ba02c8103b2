"""The subcommands `full-sweep` and `test-config`, for every command that starts from rows."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from infersweep.cli.spaced import SpacedCommand, SpacedOption
from infersweep.core.errors import UsageError
from infersweep.core.workloads import NAMED_LENGTHS
from infersweep.plan.selection import SCENARIO_TYPES, Evals, Selection

Decorator = Callable[[Any], Any]
_FILE = click.Path(path_type=Path, readable=False)


def _several(*names: str, **settings: Any) -> Decorator:
    return click.option(*names, cls=SpacedOption, **settings)


_SHARED = (
    _several("--config-files", type=_FILE, required=True, help="Master files, merged in this order."),
    click.option("--runner-config", type=_FILE, default=Selection.runner_config, show_default=True),
    _several("--scenario-type", "scenario_types", type=click.Choice(SCENARIO_TYPES), help="Default: both."),
    _several(
        "--seq-lens",
        type=click.Choice(list(NAMED_LENGTHS)),
        help="Filters fixed-sequence rows only. --scenario-type leaves the others out.",
    ),
    click.option("--runner-node-filter", default="", help="One row for each node whose name holds this text."),
    click.option("--no-evals", is_flag=True, help="Throughput only."),
    click.option("--evals-only", is_flag=True, help="Only the rows chosen for evals."),
    click.option("--all-evals", is_flag=True, help="An eval of every row, and no throughput."),
    click.option("--trim-conc", is_flag=True, help="Only the lowest concurrency of each curve."),
)
_FULL_SWEEP = (
    _several("--model-prefix", "model_prefixes", help="Configs whose key starts with one of these."),
    _several("--precision", "precisions", help="Configs with one of these precisions."),
    _several("--framework", "frameworks", help="Configs with one of these frameworks."),
    _several("--runner-type", "runner_types", help="Configs with one of these runner labels."),
    click.option("--single-node", is_flag=True, help="Single-node configs."),
    click.option("--multi-node", is_flag=True, help="Multi-node configs."),
    click.option("--step-size", default=2, show_default=True, help="The multiplier of a concurrency range."),
    click.option(
        "--min-conc",
        type=int,
        help="The lowest concurrency. It moves the start of a single-node range: 4 to 64 from 10 is 10, 20, 40, 64.",
    ),
    click.option(
        "--max-conc",
        type=int,
        help="The highest concurrency. A fixed-sequence entry that lies wholly above it runs at this value.",
    ),
    click.option("--max-tp", type=int, help="Drop single-node fixed-sequence entries with a higher tp."),
    click.option("--max-ep", type=int, help="Lower the ep of single-node fixed-sequence entries to this."),
)
_TEST_CONFIG = (
    _several("--config-keys", required=True, help="Keys, or quoted patterns with * or ?."),
    _several("--conc", "concs", type=int, help="Keep only these of the configs' concurrencies."),
)
_SUBCOMMANDS = {
    "full-sweep": ("Every config that the filters keep.", _FULL_SWEEP, "--model-prefix dsr1 --seq-lens 8k1k"),
    "test-config": ("The configs that you name.", _TEST_CONFIG, "--config-keys 'dsr1-*-h200-*' --conc 4 64"),
}


def _evals(no_evals: bool, evals_only: bool, all_evals: bool) -> Evals:
    if no_evals and (evals_only or all_evals):
        raise UsageError(f"--no-evals contradicts {'--all-evals' if all_evals else '--evals-only'}; give one of them")
    return Evals.NONE if no_evals else Evals.ALL if all_evals else Evals.ONLY if evals_only else Evals.DEFAULT


def _take_selection(params: dict[str, Any]) -> Selection:
    """Remove the selection's flags from `params`, which leaves the command's own."""
    single, multi = params.pop("single_node", False), params.pop("multi_node", False)
    evals = _evals(params.pop("no_evals"), params.pop("evals_only"), params.pop("all_evals"))
    given = {field.name: params.pop(field.name) for field in fields(Selection) if field.name in params}
    return Selection(**given, evals=evals, multinode=None if single == multi else multi)


def add_selection_commands(
    group: click.Group,
    callback: Callable[..., Any],
    extra_options: Sequence[Decorator] = (),
    example: str = "",
) -> None:
    """Both subcommands call `callback(selection, **extra)`. `example` is what the help shows after the selection."""
    for name, (summary, own_options, flags) in _SUBCOMMANDS.items():

        def run(**params: Any) -> Any:
            return callback(_take_selection(params), **params)

        for option in reversed([*_SHARED, *own_options, *extra_options]):
            option(run)
        usage = f"infersweep {group.name} {name} --config-files configs/nvidia-master.yaml \\\n    {flags} {example}"
        group.command(name, cls=SpacedCommand, help=f"{summary}\n\n\b\nExample:\n  {usage.rstrip()}")(run)


def parse_selection(argv: Sequence[str]) -> Selection:
    """The selection in a generator's arguments, such as `["full-sweep", "--config-files", ...]`."""
    group = click.Group("matrix", context_settings={"help_option_names": []})
    add_selection_commands(group, lambda selection: selection)
    if not argv or argv[0] not in group.commands:
        seen = f'"{argv[0]}"' if argv else "nothing"
        raise UsageError(f"the generator's arguments start with {seen}; start them with full-sweep or test-config")
    try:
        with group.make_context("matrix", list(argv)) as context:
            selection: Selection = group.invoke(context)
    except click.UsageError as error:
        raise UsageError(f"{argv[0]}: {error.format_message()}") from None
    return selection
