"""`infersweep dispatch`."""

import json
import re
import shlex
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from infersweep.cli.download import REPO, follow
from infersweep.core.errors import UsageError
from infersweep.core.messages import count, say

if TYPE_CHECKING:
    from infersweep.github.inputs import DispatchInputs


def _plan_here(inputs: "DispatchInputs") -> None:
    """Plan the changelog's head in a tree of its own, since that is what the workflow checks out."""
    from infersweep.cli.selection import parse_selection
    from infersweep.core.git import Git
    from infersweep.core.repository import Repository
    from infersweep.github.inputs import in_a_fresh_clone
    from infersweep.github.matrices import matrices_of
    from infersweep.github.planning import plan_of_inputs

    git, ref = Git(Path()), inputs.changelog_head_ref and (inputs.ref or inputs.changelog_head_ref)
    with git.work_tree(git.commit(in_a_fresh_clone(git.root, ref))) if ref else nullcontext(git) as tree:
        plan, _ = plan_of_inputs(inputs, parse_selection, Repository(tree.root))
    matrices_of(plan.jobs)
    say(f"{count(len(plan.points), 'point')} in {count(len(plan.jobs), 'job')}, by the files in {ref or 'this folder'}")


def _checked_inputs(selection: tuple[str, ...], labels: tuple[str, ...], plan: bool, **given: Any) -> "DispatchInputs":
    from infersweep.cli.selection import parse_selection
    from infersweep.core.git import Git
    from infersweep.github.inputs import DispatchInputs

    if not given["ref"] and re.search(r"^origin/|^HEAD|[~^]", head := given["changelog_head_ref"]):
        given["changelog_head_ref"] = Git(Path()).commit(head)  # actions/checkout knows no such name
    inputs = DispatchInputs(generate_cli_command=shlex.join(selection), pr_labels_json=json.dumps(labels), **given)
    inputs = inputs.with_flags_lifted()
    if inputs.unread:
        raise UsageError("with a selection, give no changelog refs, and put --trim-conc and the eval flags inside it")
    if plan:
        _plan_here(inputs)
    elif selection:
        parse_selection(shlex.split(inputs.generate_cli_command))
    return inputs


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
@click.option("--repeats", default="", metavar="N", help="Measure each point this often.")
@click.option("--image", default="", help="Another image than the configs'. The rows are then marked as one-offs.")
@click.option("--server-flags", default="", metavar="'FLAGS'", help="More flags for the engine; likewise a one-off.")
@click.option("--conc", default="", metavar="8,48", help="These concurrencies, whatever the configs list; likewise.")
@click.option("--profile", is_flag=True, help="Afterwards, trace each point briefly, into the artifact profile_*.")
@click.option("--pull-request", type=click.IntRange(1), help="In place of a selection: sweep this fork's entries...")
@click.option("--commit", default="", metavar="SHA", help="...if its head is still this commit, which you reviewed.")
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
    pull_request: int | None,
    commit: str,
    **given: Any,
) -> None:
    """Start e2e-tests.yml on GitHub, and print the run's id.

    The selection is planned here first, so that a mistake costs no run. It is that of `infersweep matrix`.

    \b
    Example:
      infersweep dispatch --watch -- full-sweep --config-files configs/nvidia-master.yaml \\
        --model-prefix dsr1 --runner-type h200 --seq-lens 8k1k
      infersweep dispatch --image vllm/vllm-openai:v0.27.1 --conc 48 --repeats 3 -- \\
        test-config --config-files configs/nvidia-master.yaml --config-keys gptoss-fp4-h100-vllm
    """
    from infersweep.github import dispatch
    from infersweep.github.connect import connect
    from infersweep.github.download import require_no_run
    from infersweep.github.forks import reviewed_inputs

    if not (pull_request or commit):
        inputs = _checked_inputs(selection, labels, not no_plan, **given)
    elif not (pull_request and commit) or selection or labels or any(given.values()):
        raise UsageError("give --pull-request with --commit, and nothing else to measure: its labels choose the sweep")
    else:
        github = connect(repo)
        pull = github.pull(pull_request)
        inputs, branch = reviewed_inputs(github, pull, commit), branch or pull.base.ref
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
