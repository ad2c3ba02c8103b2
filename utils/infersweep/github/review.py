"""A sweep beside main, config by config: both sides' figures, and what changed between their launches."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from infersweep.core.metrics import METRICS
from infersweep.core.summary import Provenance, ResultSet, Summary
from infersweep.github import actions
from infersweep.github.failed_jobs import FailedJob, failure_blocks
from infersweep.github.main_state import ConfigState, Record
from infersweep.github.verdict import Assessment
from infersweep.launch.labels import NO_IMAGE
from infersweep.report import listing
from infersweep.report.comparison import interval_text, method, score_table, shift_table
from infersweep.report.document import Block, Folded, Grid, Heading, Items, Line, Link, figure, percent, shortened
from infersweep.report.markdown import fitted
from infersweep.results.compare import CRITERIA, Criterion, PointComparison
from infersweep.results.launch_changes import launch_changes
from infersweep.results.points import group
from infersweep.results.significance import ChangeVerdict

_FIGURES = ("tok/s/user", "TTFT ms", "latency s")  # the criteria after throughput
_MAX_CHANGES = 12
_LENGTH = 50_000  # of a comment's 65,536 characters; the heading and the warnings have the rest


def record_links(record: Record) -> list[Link]:
    links = [Link(f"run {record.run.run_id}", actions.run_url(record.run.run_id))]
    if number := record.run.pull_request:
        links.append(Link(f"pull request {number}", f"{actions.repository_url()}/pull/{number}"))
    return links


def _figures(summary: Summary, point: PointComparison | None, criterion: Criterion) -> str:
    if criterion.work not in (None, summary.key.work):
        return ""
    scale = METRICS[criterion.metrics[0]].unit_scale
    if point and (found := point.findings.get(criterion.name)):
        return f"{figure(found.before * scale)} → {figure(found.after * scale)} ({percent(found.change.change)})"
    return next((figure(summary.metrics[name] * scale) for name in criterion.metrics if name in summary.metrics), "")


def _since(summary: Summary, last_push: ResultSet | None) -> str:
    if last_push is None:
        return ""
    own = (summary.key.bare, summary.variant)
    was = next((each for each in last_push.summaries if (each.key.bare, each.variant) == own), None)
    if not (was and was.throughput and summary.throughput):
        return "had no result"
    same = (was.provenance.fingerprint, was.date) == (summary.provenance.fingerprint, summary.date)
    return "same result" if same else f"{percent(summary.throughput / was.throughput - 1)} {summary.key.work.heading}"


def _verdict(point: PointComparison | None) -> str:
    if not point:
        return "no baseline"
    if not point.lead or point.verdict is ChangeVerdict.UNCHANGED:
        return point.verdict
    return f"{point.verdict}: {point.lead.metric} {interval_text(point.lead.change)}"


def _point_name(summary: Summary) -> str:
    key = summary.key
    return " ".join(word for word in (key.workload, key.setup, key.spec, key.load) if word not in ("", "none"))


def _as_configured(summary: Summary, images: Mapping[str, str]) -> Provenance:
    """A plain process runs no image, and a reviewer must still see that the config's was changed."""
    of = summary.provenance
    return replace(of, image=f"{images[of.fingerprint]} (not run)") if of.image == NO_IMAGE else of


def _baseline(seen: Assessment, config: ConfigState | None, points: Sequence[PointComparison]) -> Iterator[Block]:
    if not (points and config and (record := config.newest_record)):
        return
    days = sorted({point.before.summary.day for point in points})
    when = " to ".join(dict.fromkeys((days[0], days[-1])))
    yield Line([f"Main → this sweep. Main was measured on {when}:", *record_links(record)])
    images = {outcome.fingerprint: outcome.image for _, outcome in config.latest}
    images |= {planned.fingerprint: planned.point.deployment.image for planned in seen.plan.points}
    pairs = ([_as_configured(side.summary, images) for side in (point.before, point.after)] for point in points)
    if changes := list(dict.fromkeys(change for pair in pairs for change in launch_changes(*pair))):
        yield Items(shortened([f"Changed: {change[:300]}" for change in changes], _MAX_CHANGES))
    if config.is_outdated:
        yield "Main changed this config after it was measured, so a part of the difference may be main's own."


def _config_blocks(seen: Assessment, last_push: ResultSet | None, most: int) -> Iterator[Block]:
    """With a bound on length, the worse points are the last to go."""
    compared = {id(point.after.summary): point for point in seen.comparison.points}

    def rank(summary: Summary) -> int:
        point = compared.get(id(summary))
        return list(ChangeVerdict).index(point.verdict) if point else len(ChangeVerdict)

    summaries = sorted((each for each in seen.loaded.summaries if each.valid), key=rank)
    for key, own in group(summaries[:most], lambda summary: summary.provenance.config_key).items():
        pairs = [(summary, compared.get(id(summary))) for summary in sorted(own, key=lambda summary: summary.key)]
        rows = [
            (
                *(_point_name(summary), str(summary.key.conc)),
                *(_figures(summary, point, criterion) for criterion in CRITERIA),
                *(_since(summary, last_push), _verdict(point)),
            )
            for summary, point in pairs
        ]
        yield Heading(key)
        yield from _baseline(seen, seen.main.configs.get(key), [point for _, point in pairs if point])
        throughput = " or ".join(dict.fromkeys(summary.key.work.heading for summary in own))
        yield Grid(("point", "conc", throughput, *_FIGURES, "since last push", "verdict"), rows).without_empty_columns()
    if len(summaries) > most:
        yield f"Not listed: {len(summaries) - most:,} of the points; report.html has them all."


def _review_blocks(seen: Assessment, most: int, last_push: ResultSet | None) -> list[Block]:
    """`most` bounds the length of each list."""
    comparison, loaded = seen.comparison, seen.loaded
    compared = {id(change.after) for change in comparison.scores}
    caveats = shortened(comparison.caveats, most // 4) if seen.main.records else []
    notes = method(comparison, "the label repeats-3")
    return [
        *shift_table(comparison.shifts, most // 4),
        *score_table(comparison.scores, most),
        *listing.scores([score for score in loaded.scores if id(score) not in compared][:most]),
        *_config_blocks(seen, last_push, most),
        *([Items(caveats)] if caveats else []),
        *listing.warnings(loaded.summaries, loaded.scores, most // 4),
        *([Folded("How this was judged", notes)] if notes else []),
    ]


def review(seen: Assessment, failed: Sequence[FailedJob], last_push: ResultSet | None = None) -> str:
    """Write what failed or was not measured, and then each config."""

    def blocks(most: int) -> list[Block]:
        lacking = failure_blocks(failed, seen.sweep, max(most // 40, 1))
        if unswept := [str(planned.point) for planned in seen.unswept]:
            lacking = [Heading("Not measured as they are now"), Items(shortened(unswept, most))]
        return [*lacking, *_review_blocks(seen, most, last_push)]

    return fitted(blocks, _LENGTH)
