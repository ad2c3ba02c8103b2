"""`infersweep bump`: propose newer images for master configs, and write them."""

from pathlib import Path

import click

from infersweep.cli.reading import PATH, echo_json
from infersweep.cli.spaced import SpacedCommand, SpacedOption
from infersweep.core.messages import count, say
from infersweep.core.repository import Repository
from infersweep.plan.selection import Selection

mirror_option = click.option(
    "--mirror",
    metavar="HOST",
    envvar="INFERSWEEP_REGISTRY_MIRROR",
    show_envvar=True,
    help="A registry, or its URL, to ask for every image's tags. Default: each image's own.",
)


@click.command("bump", cls=SpacedCommand)
@click.option("--config-files", cls=SpacedOption, type=PATH, help="Master files. Default: configs/*-master.yaml.")
@click.option("--config-keys", cls=SpacedOption, help="Keys, or quoted patterns with * or ?. Default: all.")
@click.option("--runner-config", type=PATH, default=Selection.runner_config, show_default=True, help="The runners.")
@mirror_option
@click.option("--write", is_flag=True, help="Change the tags, and append a changelog entry for each image.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every pull request that concerns a config.")
def command(
    config_files: tuple[Path, ...],
    config_keys: tuple[str, ...],
    runner_config: Path,
    mirror: str | None,
    write: bool,
    as_json: bool,
) -> None:
    """List the newest image of the same flavour for each config, and what changed upstream that concerns it.

    A registry or GitHub that cannot be reached marks its part degraded, and leaves the exit code at 0.

    \b
    Example:
      infersweep bump --config-files configs/nvidia-master.yaml
      infersweep bump --config-keys 'dsr1-*-sglang' --write
    """
    from infersweep.github.connect import connect_upstream
    from infersweep.plan.configs import inspect_masters, load_masters, require_master_files
    from infersweep.plan.matrix import selected_configs
    from infersweep.report.document import as_text
    from infersweep.workspace.bump import edits, summary
    from infersweep.workspace.bump.proposals import Status, proposals_for
    from infersweep.workspace.bump.review import Reviewer

    repository = Repository()
    masters = load_masters(config_files or require_master_files(repository), runner_config)
    reviewer = Reviewer(repository, connect_upstream().merged_pulls, runner_config)
    proposals = list(proposals_for(masters, selected_configs(masters, Selection(config_keys=config_keys)), mirror))
    newer = [proposal for proposal in proposals if proposal.status == Status.NEWER]
    if as_json:
        reviews = (reviewer.review(each) if each.status == Status.NEWER else None for each in proposals)
        echo_json({"images": list(map(summary.as_json, proposals, reviews))})
    else:
        for proposal in newer:
            click.echo(as_text(summary.for_terminal(proposal, reviewer.review(proposal))))
        click.echo(as_text(summary.of_the_rest(proposals)), nl=False)
    say(summary.tally(proposals))
    if write and newer:
        # A config of a file that was not named may share a recipe.
        others, faults = inspect_masters(repository.master_files, runner_config)
        configs = ({} if faults else others.configs) | masters.configs
        written = edits.write(repository, newer, list(configs.values()))
        say(f"Changed {count(len(written), 'file')}, with a changelog entry for each image")
