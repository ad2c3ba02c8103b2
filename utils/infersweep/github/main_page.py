"""The page of main: each config's latest result, its age and its health."""

from collections import Counter
from datetime import datetime

from infersweep.core.messages import count
from infersweep.core.metrics import WORKS
from infersweep.github.main_state import ConfigState, Health, MainState
from infersweep.report.document import Block, Grid, Heading, Items, figure
from infersweep.results.points import group

_BEST = tuple(f"best {work.heading}" for work in WORKS)
_HEADER = ("config", "health", "points", *_BEST, "accuracy", "image", "measured", "days old", "run", "PR")
_MAX_FAILURE = 300


def failure_lines(config: ConfigState) -> list[str]:
    causes = dict.fromkeys((record.run.run_id, outcome.failure) for record, outcome in config.failures)
    return [f"{config.key}, in run {run_id}: {failure[:_MAX_FAILURE]}" for run_id, failure in causes]


def main_blocks(main: MainState, now: datetime) -> list[Block]:
    loaded = main.latest()
    summaries = group(loaded.summaries, lambda summary: summary.provenance.config_key)
    scores = group(loaded.scores, lambda score: score.config_key)

    def row(config: ConfigState) -> tuple[str, ...]:
        own, record, since = summaries[config.key], config.newest_record, config.measured_at
        planned = sum(map(len, config.places.values())) if config.places else len(own)
        lowest = min(scores[config.key], key=lambda score: score.score or 0, default=None)
        return (
            *(config.key, config.health, f"{len(own)} of {planned}"),
            *(
                figure(max((each.throughput or 0 for each in own if each.key.work is work), default=None))
                for work in WORKS
            ),
            f"{lowest.task} {lowest.percent}" if lowest else "",
            ", ".join(dict.fromkeys(summary.provenance.image for summary in own)),
            *((since.date().isoformat(), str(max((now - since).days, 0))) if since else ("never", "")),
            *((str(record.run.run_id), str(record.run.pull_request or "")) if record else ("", "")),
        )

    configs = sorted(main.configs.values(), key=lambda config: list(Health).index(config.health))
    tally = ", ".join(f"{number:,} {health}" for health, number in Counter(each.health for each in configs).items())
    lines = [line for config in configs for line in failure_lines(config)]
    failures: list[Block] = [Heading("Failures"), Items(lines)] if lines else []
    return [
        Heading(f"Main on {now.date().isoformat()}"),
        f"{count(len(configs), 'config')}: {tally or 'none'}. A config's age is that of its oldest point.",
        *([Grid(_HEADER, list(map(row, configs))).without_empty_columns()] if configs else []),
        *failures,
    ]
