"""`infersweep plan`: the rows that new changelog entries ask for."""

import json
from pathlib import Path

import click

from infersweep.cli.changelog import changelog_file_option
from infersweep.cli.spaced import SpacedCommand


@click.command("plan", cls=SpacedCommand)
@click.option("--base-ref", required=True, help="The target branch, or the commit before a push.")
@click.option("--head-ref", required=True, help="The commit that holds the new entries.")
@changelog_file_option
@click.option("--trim-conc", is_flag=True, help="Only the lowest concurrency of each curve, as sweep-enabled.")
@click.option("--all-evals", is_flag=True, help="An eval of every row; throughput stays.")
@click.option("--evals-only", is_flag=True, help="No throughput.")
def command(
    base_ref: str, head_ref: str, changelog_file: Path, trim_conc: bool, all_evals: bool, evals_only: bool
) -> None:
    """Print, as one JSON object, the sweep that new changelog entries ask for.

    Entries are new if the head added them since it left the base. Configs come from the working directory.

    \b
    Example:
      infersweep plan --base-ref origin/main --head-ref HEAD --trim-conc
    """
    from infersweep.plan.delta import plan_delta
    from infersweep.plan.labels import Mode

    mode = Mode(trim=trim_conc, all_evals=all_evals, evals_only=evals_only)
    click.echo(json.dumps(plan_delta(Path(), base_ref, head_ref, mode, changelog_file).as_json()))
