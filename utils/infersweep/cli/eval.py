"""`infersweep eval`: the score gate."""

import os
from pathlib import Path

import click

from infersweep.core.errors import InfersweepError, UsageError
from infersweep.core.messages import count, plain
from infersweep.core.repository import Repository


@click.group("eval")
def command() -> None:
    """Hold accuracy scores to their thresholds. `infersweep run --evals-only` makes the scores.

    \b
    Example:
      infersweep eval check results/first/jobs/JOB
    """


def _expected_concs(given: str) -> list[int]:
    """A multi-node job of InferenceX's states them in EVAL_CONC, or means the largest of CONC_LIST."""
    text = given or os.environ.get("CONC_LIST", "")
    if not all(word.isdecimal() for word in text.split()):
        raise UsageError(f'the expected concurrencies are "{text}"; give whole numbers with spaces between them')
    concs = sorted(map(int, text.split()))
    return concs if given else concs[-1:]


@command.command()
@click.argument("folder", type=click.Path(path_type=Path), default=".")
@click.option("--thresholds", type=click.Path(path_type=Path), help="YAML or JSON. Default: evals/thresholds.yaml.")
@click.option("--model-prefix", envvar="MODEL_PREFIX", default="", help="Used where meta_env.json names none.")
@click.option("--expected-concs", envvar="EVAL_CONC", default="", metavar='"N N"', help="Each must have a result.")
def check(folder: Path, thresholds: Path | None, model_prefix: str, expected_concs: str) -> None:
    """Pass only if every score in one job's FOLDER exists, is a number and reaches its threshold.

    \b
    Example:
      infersweep eval check eval_dsr1_8k1k --thresholds evals/thresholds.yaml
    """
    from infersweep.evals.thresholds import read_thresholds
    from infersweep.formats.eval_folder import EvalFolder, read_eval_result
    from infersweep.formats.eval_result import checks_of, gate_reasons, tasks_of, void_reasons

    job = EvalFolder.read(folder)
    results = {path: read_eval_result(path) for path in job.result_files}
    limits = read_thresholds(Repository(), thresholds, (task for each in results.values() for task in tasks_of(each)))
    prefix = job.model_prefix or model_prefix
    problems = list(job.coverage_problems(_expected_concs(expected_concs)))
    for path, result in results.items():
        lines = [f"VOID  {path.name}: {reason.detail}" for reason in void_reasons(result, limits, prefix)]
        checks = checks_of(result, limits, prefix)
        for line in lines or (f"{'PASS' if each.passed else 'FAIL'}  {path.name}: {each}" for each in checks):
            click.echo(plain(line))
        problems += [f"{path}: {reason.detail}" for reason in gate_reasons(result, limits, prefix)]
    if problems:
        raise InfersweepError(
            "\n  ".join([f"the score gate failed, with {count(len(problems), 'problem')}:", *problems])
        )


@command.command()
@click.argument("folder", type=click.Path(path_type=Path))
@click.argument("name", default="all")
def collect(folder: Path, name: str) -> None:
    """Write the scores of FOLDER's eval artifacts to agg_eval_NAME.json, and print them as a Markdown table.

    \b
    Example:
      infersweep eval collect eval_results
    """
    from infersweep.core.files import write_json
    from infersweep.core.names import safe_name
    from infersweep.formats.eval_row import refuse_to_lose_scores
    from infersweep.formats.row_files import read_rows
    from infersweep.report.markdown import results_markdown
    from infersweep.results import collect as collecting
    from infersweep.results.discover import find_artifacts

    collected = collecting.collect(find_artifacts(folder))
    if not (collected.eval_rows or collected.faults):
        raise InfersweepError(f"{folder} holds no scores; expected folders with a meta_env.json in it")
    refuse_to_lose_scores(out := Path(safe_name(f"agg_eval_{name}.json")), collected.eval_rows)
    write_json(out, collected.eval_rows)
    click.echo(results_markdown(read_rows(collected.eval_rows)))
    collecting.require_none(collected.faults)
