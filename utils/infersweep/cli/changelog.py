"""`infersweep changelog`: write, gate and repair perf-changelog.yaml."""

from pathlib import Path
from typing import Any

import click

from infersweep.cli.spaced import SpacedCommand, SpacedOption
from infersweep.core.errors import InfersweepError, UsageError
from infersweep.core.messages import count, say, warn
from infersweep.core.repository import Repository
from infersweep.plan.selection import SCENARIO_TYPES

changelog_file_option = click.option(
    "--changelog-file", type=click.Path(path_type=Path), default=Repository().changelog_file, show_default=True
)
_pr_number_option = click.option("--pr-number", type=int, required=True, help="This pull request's number.")
_repo_option = click.option("--repo", required=True, metavar="OWNER/NAME", help="The repository on GitHub.")


@click.group("changelog")
def command() -> None:
    """Write, gate and repair perf-changelog.yaml, whose new entries ask for a sweep.

    \b
    Example:
      infersweep changelog add --config-keys 'dsr1-*-sglang' --description 'Move to SGLang 0.5.17'
    """


@command.command(cls=SpacedCommand)
@click.option("--config-keys", cls=SpacedOption, required=True, help="Keys, or quoted patterns with *.")
@click.option("--description", multiple=True, required=True, help="What changed; repeat it for more lines.")
@click.option("--pr-link", default="XXX", show_default=True, help="The pull request's URL, if it has one yet.")
@click.option("--scenario-type", cls=SpacedOption, type=click.Choice(SCENARIO_TYPES), help="Default: both.")
@click.option("--evals-only", is_flag=True, help="No throughput for this entry.")
@click.option("--all-evals", is_flag=True, help="An eval of every row, and no throughput.")
@click.option("--eval-min-prefill-ep", type=click.IntRange(1), help="Drop multi-node evals of a lower prefill ep.")
@click.option("--append-only", is_flag=True, help="Measure only the points that are new.")
@changelog_file_option
def add(changelog_file: Path, **fields: Any) -> None:
    """Append an entry, leaving every earlier byte as it is.

    \b
    Example:
      infersweep changelog add --config-keys gptoss-fp4-h100-vllm --description 'Add conc 256' --append-only
    """
    from infersweep.plan.changelog_edits import add_entry
    from infersweep.plan.changelog_requests import matching_keys, no_match
    from infersweep.plan.configs import masters_in

    masters = masters_in(Repository())
    found = {pattern: matching_keys(pattern, masters.configs) for pattern in fields["config_keys"]}
    if unmatched := [no_match(pattern, masters) for pattern, keys in found.items() if not keys]:
        raise InfersweepError("\n".join(unmatched))
    add_entry(changelog_file, {name.replace("_", "-"): value for name, value in fields.items() if value})
    say(f"{changelog_file}: added an entry for {count(len(set().union(*found.values())), 'config')}")


@command.command(cls=SpacedCommand)
@click.option("--base-ref", help="The target branch. Default: origin/main, else main.")
@click.option("--head-ref", help="The commit to check. Default: the work tree.")
@changelog_file_option
@click.option("--all-evals", is_flag=True, help="Plan as with the all-evals label.")
@click.option("--evals-only", is_flag=True, help="Plan as with the evals-only label.")
@click.option("--fix", is_flag=True, help="First restore history's spacing, and put the new entries at the end.")
def check(
    base_ref: str | None, head_ref: str | None, changelog_file: Path, all_evals: bool, evals_only: bool, fix: bool
) -> None:
    """Refuse a change that could not be swept or merged, and warn of changes that no entry selects.

    \b
    Example:
      infersweep changelog check --base-ref origin/main
    """
    from infersweep.core.git import Git
    from infersweep.formats.matrix_row import points_of
    from infersweep.plan.changelog import default_base
    from infersweep.plan.changelog_edits import repair_layout
    from infersweep.plan.gate import check_changelog
    from infersweep.plan.labels import Mode

    if fix and head_ref:
        raise UsageError("--fix rewrites the work tree's file; leave out --head-ref")
    mode = Mode(all_evals=all_evals, evals_only=evals_only)
    try:
        base_ref = base_ref or default_base(Git(Path()))
        if fix and repair_layout(Path(), base_ref, changelog_file):
            say(f"{changelog_file}: tidied")
        checked = check_changelog(Path(), base_ref, head_ref, mode, changelog_file)
    except InfersweepError as error:
        say(f"ERROR: {error}")  # InferenceX's gate says it so
        raise SystemExit(1) from None
    for message in checked.warnings:
        warn(message)
    entries, points = len(checked.delta.metadata["entries"]), len(points_of(checked.delta.expanded))
    say(f"{changelog_file}: {entries} new {'entry' if entries == 1 else 'entries'}, {count(points, 'point')}")


@command.command(cls=SpacedCommand)
@click.option("--base-ref", required=True, help="The target branch.")
@_pr_number_option
@_repo_option
@changelog_file_option
def canonicalize(base_ref: str, pr_number: int, repo: str, changelog_file: Path) -> None:
    """Replace the XXX links of the new entries by the pull request's URL.

    \b
    Example:
      infersweep changelog canonicalize --base-ref origin/main --pr-number 12 --repo acme/sweeps
    """
    from infersweep.plan import changelog_edits
    from infersweep.plan.changelog import PullRequest

    changed = changelog_edits.canonicalize(Path(), base_ref, PullRequest(repo, pr_number), changelog_file)
    say(f"{changelog_file}: {'links filled in' if changed else 'no placeholder to fill in'}")


@command.command("resolve-conflict", cls=SpacedCommand)
@_pr_number_option
@_repo_option
@changelog_file_option
def resolve_conflict(pr_number: int, repo: str, changelog_file: Path) -> None:
    """When merging main stops on the changelog, write main's file plus this branch's entries.

    \b
    Example:
      git merge origin/main || infersweep changelog resolve-conflict --pr-number 12 --repo acme/sweeps
    """
    from infersweep.plan import changelog_edits
    from infersweep.plan.changelog import PullRequest

    changelog_edits.resolve_conflict(Path(), PullRequest(repo, pr_number), changelog_file)
    say(f"{changelog_file}: resolved; now `git add` it and commit")
