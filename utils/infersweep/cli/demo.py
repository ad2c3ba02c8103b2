"""`infersweep demo`: a real sweep on any machine."""

from pathlib import Path

import click


@click.command("demo")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="Default: a new folder in ./results.")
@click.option("--tune", is_flag=True, help="Tune llama.cpp's flags instead, in about five minutes.")
def command(out: Path | None, tune: bool) -> None:
    """Measure a small real model with llama.cpp on this machine's CPU.

    The first run installs llama.cpp, unless llama-server is on PATH, and the model into your cache.

    \b
    Example:
      infersweep demo --out results/demo
    """
    from infersweep.cli.running import run
    from infersweep.plan.selection import Evals, Selection
    from infersweep.results.store import new_run_folder
    from infersweep.sweep.request import RunRequest
    from infersweep.workspace.demo import install_demo

    demo = install_demo()
    if tune:
        from infersweep.tune.commands import tune_demo

        tune_demo(demo.gguf, demo.tokenizer, out or new_run_folder())
        return
    repository = demo.repository
    selection = Selection(tuple(repository.master_files), repository.runners_file, evals=Evals.NONE)
    run(selection, RunRequest(out), repository)
