"""`infersweep doctor`."""

import json
import sys
from dataclasses import asdict

import click

from infersweep.core.messages import plain, say


@click.command("doctor")
@click.option("--fleet", help="Check that this fleet of runners/ can run here. Default: that of $RUNNER_NAME.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(fleet: str | None, as_json: bool) -> None:
    """Say what this host can run: GPUs, launchers, fleets and engines, and what is missing.

    It starts no engine and changes nothing. It exits 1 if a file is faulty, or the chosen fleet cannot run here.

    \b
    Example:
      infersweep doctor --fleet h100-docker
    """
    from infersweep.core.repository import Repository
    from infersweep.workspace.doctor import examine

    checks = examine(Repository(), fleet)
    if as_json:
        click.echo(json.dumps({"format_version": 1, "checks": [asdict(check) for check in checks]}, indent=2))
    else:
        width = max(len(check.name) for check in checks)
        for section in dict.fromkeys(check.section for check in checks):
            click.secho(section, bold=True)
            for check in (check for check in checks if check.section == section):
                lacking = click.style("no", "red" if check.needed else "yellow")
                mark = click.style("ok", "green") if check.ok else lacking
                click.echo(f"  {mark}  {plain(f'{check.name:{width}}  {check.detail}')}")
    if failed := [check for check in checks if check.needed and not check.ok]:
        say("\n".join(f"error: {check.name}: {check.detail}" for check in failed))
        sys.exit(1)
