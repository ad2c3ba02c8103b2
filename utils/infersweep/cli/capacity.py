"""`infersweep capacity`: how much traffic a deployment carries within its limits."""

import sys
from dataclasses import replace
from typing import Any

import click

from infersweep.cli.experiment import ExperimentCommand, Positive, experiment_of, experiment_options, request_of
from infersweep.cli.limits import goodput_limits, slo_limits
from infersweep.cli.spaced import SpacedOption


@click.command("capacity", cls=ExperimentCommand)
@click.option(
    "--slo",
    "slos",
    cls=SpacedOption,
    gathers=True,
    metavar="METRIC=LIMIT",
    help="Such as p90_ttft_ms=250 or goodput_share=0.95; repeatable.",
)
@click.option("--target-rps", type=Positive(), metavar="R", help="Say how many GPUs so many requests a second need.")
@click.option("--price", metavar="[HARDWARE=]PRICE", multiple=True, help="The price of a GPU-hour.")
@experiment_options
@click.option(
    "--max-error-pct",
    "error_pct",
    type=Positive(),
    metavar="PERCENT",
    default=4,
    help="Stop once the rate is known to this.  [default: 4]",
)
@click.option(
    "--max-minutes",
    type=Positive(),
    metavar="N",
    default=30,
    help="Or after about this long, once there is a first estimate.  [default: 30]",
)
@click.option(
    "--duration", "trial_s", type=Positive(), metavar="S", help="The length of each trial.  [default: as needed]"
)
@click.option("--json", "as_json", is_flag=True, help="Print the answer as JSON.")
def command(**flags: Any) -> None:
    """Find, on one boot, the highest request rate that keeps every SLO. It exits 1 if none does.

    \b
    Example:
      infersweep capacity --model Qwen/Qwen3-8B --slo p90_ttft_ms=250 --slo p90_tpot_ms=30 --target-rps 200
      infersweep capacity --endpoint http://127.0.0.1:8000 --gpus 8 --dataset-path chats.json --goodput ttft:500
    """
    from infersweep.cli import reading, running
    from infersweep.core.files import write_json
    from infersweep.core.point import hardware_of
    from infersweep.core.repository import Repository
    from infersweep.formats.capacity_file import CAPACITY_FILE, Capacities
    from infersweep.report.capacity import capacity_blocks
    from infersweep.report.document import as_text
    from infersweep.report.page import write_report
    from infersweep.sweep.capacity import CapacitySearch, capacity_slos, plan_of
    from infersweep.sweep.request import options_for

    slos = capacity_slos(slo_limits(flags["slos"]), goodput_limits(flags["goodput"]))
    repository, experiment = Repository(), experiment_of(flags)
    request, curves = request_of(flags, experiment), experiment.curves(repository)
    hardware = hardware_of(curves[0].point.runner)
    prices = reading.prices_for(flags["price"], {hardware})
    searches = [
        CapacitySearch(each, slos, flags["error_pct"] / 100, 60 * flags["max_minutes"], flags["trial_s"])
        for each in curves
    ]
    plan, follow_up = plan_of(searches)
    options = replace(options_for(plan, request, repository), follow_up=follow_up)
    if request.dry_run:
        running.print_dry_run(plan, options, request)
        return
    folder = running.announced_folder(plan, request, options)
    outcome = running.measure(plan, folder, options, table_to_stderr=flags["as_json"])
    is_counted = not request.endpoint or flags["gpus"] or flags["tp"]
    found = Capacities(
        tuple(
            each.answer(
                each.curve.point.deployment.gpus if is_counted else None, flags["target_rps"], prices.get(hardware)
            )
            for each in searches
        )
    )
    write_json(folder.path / CAPACITY_FILE, found.as_json())
    write_report([folder.path], folder.report_file, prices=prices)
    click.echo("\n" + as_text(capacity_blocks(found)), nl=False, err=flags["as_json"])
    if flags["as_json"]:
        reading.echo_json(found.as_json())
    running.conclude(folder, replace(outcome, shortfalls=[]))  # a trial that broke under its load is a finding
    if not found.best.max_request_rate:
        sys.exit(1)
