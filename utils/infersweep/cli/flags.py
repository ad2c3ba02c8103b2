"""`infersweep flags`: record the flags that one release of an engine accepts."""

from pathlib import Path

import click

from infersweep.core.messages import count, say
from infersweep.core.repository import Repository


@click.command("flags")
@click.argument("engine")
@click.option("--image", help="Ask the engine in this Docker image. Default: the one that is installed here.")
@click.option("--release", help="The release's name. Default: the one in the image's tag.")
@click.option("--fleet", help="Take mounts and variables from this fleet.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="The folder. Default: engines/flags.")
def command(engine: str, image: str | None, release: str | None, fleet: str | None, out: Path | None) -> None:
    """Record which flags a release of ENGINE accepts, so that `check` and `run` can hold recipes to them.

    It asks the engine's own parser, and loads no model.

    \b
    Example:
      infersweep flags vllm --image vllm/vllm-openai:v0.27.1
      infersweep flags sglang --release 0.5.17
    """
    from infersweep.workspace.flags import record_flags

    repository = Repository()
    name, accepted, path = record_flags(repository, engine, image, release, fleet, out or repository.flag_lists)
    say(f"{path}: {engine} {name} accepts {count(len(accepted.flags), 'flag')}")
