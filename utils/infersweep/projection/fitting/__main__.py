"""Fit the projector's constants and print their cross-validation."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import click

from infersweep.core.errors import InfersweepError
from infersweep.core.messages import say
from infersweep.projection.backtest import HEADLINE_TASKS, HiddenPoint, backtest_scores, cases_of, score_table
from infersweep.projection.constants import Constants, save_constants
from infersweep.projection.fitting import validation
from infersweep.projection.fitting.priors import pair_of
from infersweep.projection.fitting.replay import BacktestReplay, replays_of
from infersweep.projection.reading import read_anchors
from infersweep.projection.types import Anchor

# The other sources have thinned ladders, and mostly medians.
FULL_LADDER_SOURCES = ("infx-db", "nv-lab", "")
# The model's form and settings were chosen by the errors of the other pairs, so these show what choosing has flattered.
SEALED_PAIRS = ("gptoss on h100", "minimaxm2.5 on b300", "qwen3.5 on b200")


@dataclass
class Validated:
    constants: Constants
    checks: list[HiddenPoint] = field(default_factory=list)
    replays: list[BacktestReplay] = field(default_factory=list)

    def of_full_ladders(self, known: bool = True) -> list[HiddenPoint]:
        return [c for c in self.checks if c.truth.source in FULL_LADDER_SOURCES and _is_known(c) == known]

    @property
    def replayed(self) -> BacktestReplay:
        return BacktestReplay(*(sum(getattr(each, name) for each in self.replays) for name in BacktestReplay._fields))


def _is_known(check: HiddenPoint) -> bool:
    return "unknown" not in (*check.truth.at.regime.models, check.truth.at.regime.gpu)


def fit_and_validate(anchors: Sequence[Anchor], progress: Callable[[str], None] = say) -> Validated:
    trials, folds, left_out = cases_of(anchors), {}, []
    for pair in sorted({pair_of(trial.shown[0].at.regime) for trial in trials}):
        started = time.monotonic()
        folds[pair] = validation.fit(anchors, trials, without=pair)
        left_out += validation.leave_out(pair, trials, folds[pair])
        progress(f"without {pair}: {time.monotonic() - started:.0f} s")
    validated = Validated(replace(validation.fit(anchors, trials), widths=validation.widths_of(left_out)))
    for pair, fold in folds.items():
        checks, constants = validation.cross_validated(pair, left_out, fold)
        validated.checks += checks
        own = (a for a in anchors if pair_of(a.at.regime) == pair and a.source in FULL_LADDER_SOURCES)
        validated.replays += replays_of(own, constants)
    return validated


def describe(validated: Validated) -> str:
    headline = [check for check in validated.of_full_ladders() if check.task in HEADLINE_TASKS]
    sections = {
        "Full ladders": validated.of_full_ladders(),
        "The sealed pairs alone": [check for check in headline if pair_of(check.truth.at.regime) in SEALED_PAIRS],
        "Model, GPU or both unknown": [c for c in validated.of_full_ladders(False) if c.task in HEADLINE_TASKS],
    }
    for source in sorted({check.truth.source for check in validated.checks} - {*FULL_LADDER_SOURCES}):
        sections[f"Source {source}"] = [c for c in validated.checks if c.truth.source == source and _is_known(c)]
    total = validated.replayed
    replay = (
        f"Replayed sweeps: within 3% of the best in {total.found} of {total.cases} cases, measuring "
        f"{total.points_measured} of {total.points} points in {total.boots} of {total.ladders} boots"
    )
    return "\n\n".join(
        [*(f"{title}\n{score_table(backtest_scores(checks))}" for title, checks in sections.items()), replay]
    )


@click.command()
@click.argument("measurements", type=click.Path(exists=True, path_type=Path))
@click.option("--out", type=click.Path(path_type=Path), help="Write the constants here.")
def main(measurements: Path, out: Path | None) -> None:
    """Fit the projector's constants on MEASUREMENTS, and cross-validate them by leaving out whole pairs."""
    try:
        validated = fit_and_validate(read_anchors([measurements]).anchors)
    except InfersweepError as error:
        raise click.ClickException(str(error)) from None
    if out:
        save_constants(validated.constants, out)
    click.echo(describe(validated))


if __name__ == "__main__":
    main()
