"""`infersweep dispatch`."""

import json
import shlex
from pathlib import Path
from typing import Any

import click

from infersweep.cli.download import REPO, follow
from infersweep.core.errors import UsageError
from infersweep.core.messages import count, say


@click.command("dispatch", context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.argument("selection", nargs=-1, type=click.UNPROCESSED)
@REPO
@click.option("--branch", help="The branch whose workflow runs. Default: the one that is checked out.")
@click.option("--ref", default="", help="The revision to measure. Default: that branch's head.")
@click.option("--test-name", default="", help="The run's title.")
@click.option("--duration-override", default="", metavar="SECONDS", help="For each agentic point.")
@click.option("--agentx-fast", is_flag=True, help="Agentic points warm up less and run for 1200 s.")
@click.option("--require-power", is_flag=True, help="Fail a point whose energy was not measured.")
@click.option("--power-producer-sha", default="", help="The srt-slurm commit that must have sampled power.")
@click.option("--eval-limit", default="", metavar="N|full", help="How many instances of each eval.")
@click.option("--swebench-gen-mode", default="", metavar="single-shot|agentic")
@click.option("--fail-fast", is_flag=True, help="A failed job cancels the rest of its matrix.")
@click.option("--changelog-base-ref", default="", help="In place of a selection: the entries added since this ref...")
@click.option("--changelog-head-ref", default="", help="...up to this one.")
@click.option("--trim-conc", is_flag=True, help="With changelog refs: the lowest concurrency of each layout.")
@click.option("--all-evals", is_flag=True, help="With changelog refs: evals for every configuration.")
@click.option("--evals-only", is_flag=True, help="With changelog refs: no throughput.")
@click.option("--label", "labels", multiple=True, help="A priority label of ci-priority.yaml.")
@click.option("--watch", is_flag=True, help="Wait for the run, and exit 1 unless it succeeds.")
@click.option("--out", type=click.Path(path_type=Path, file_okay=False), help="Watch, then download the results here.")
@click.option("--no-plan", is_flag=True, help="Check the flags alone, where this folder lacks the configs to measure.")
@click.option("--dry-run", is_flag=True, help="Validate, and print the inputs as JSON.")
def command(
    selection: tuple[str, ...],
    repo: str | None,
    branch: str | None,
    labels: tuple[str, ...],
    watch: bool,
    out: Path | None,
    no_plan: bool,
    dry_run: bool,
    **given: Any,
) -> None:
    """Start e2e-tests.yml on GitHub, and print the run's id.

    The selection is planned here first, so that a mistake costs no run. It is that of `infersweep matrix`.

    \b
    Example:
      infersweep dispatch --watch -- full-sweep --config-files configs/nvidia-master.yaml \\
        --model-prefix dsr1 --runner-type h200 --seq-lens 8k1k
    """
    from infersweep.cli.selection import parse_selection
    from infersweep.github import dispatch
    from infersweep.github.connect import connect
    from infersweep.github.download import require_no_run
    from infersweep.github.inputs import DispatchInputs
    from infersweep.github.matrices import matrices_of
    from infersweep.github.planning import plan_of_inputs

    inputs = DispatchInputs(generate_cli_command=shlex.join(selection), pr_labels_json=json.dumps(labels), **given)
    if inputs.unread:
        raise UsageError("with a selection, give no changelog refs, and put --trim-conc and the eval flags inside it")
    if not no_plan:
        plan = plan_of_inputs(inputs, parse_selection)
        matrices_of(plan.jobs)
        say(f"{count(len(plan.points), 'point')} in {count(len(plan.jobs), 'job')}, by the files in this folder")
    elif selection:
        parse_selection(selection)
    if dry_run:
        click.echo(json.dumps(inputs.as_sent()))
        return
    if out:
        require_no_run(out)
    github = connect(repo)
    started = dispatch.start(github, branch or dispatch.pushed_branch(Path()), inputs)
    say(f"Started {started.html_url}")
    click.echo(started.workflow_run_id)
    if watch or out:
        follow(github, started.workflow_run_id, out)
