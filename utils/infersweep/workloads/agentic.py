"""Measuring an agentic point: a replay of coding-agent traces."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

from infersweep.core.errors import Fault, InfersweepError, InputError
from infersweep.core.job import Job, PlannedPoint
from infersweep.core.load import LoadSettings
from infersweep.core.messages import count
from infersweep.core.names import repeat_name
from infersweep.core.point import Point
from infersweep.core.repository import Repository
from infersweep.core.result import Measurement, Reason
from infersweep.core.secrets import redact
from infersweep.core.stored import to_plain
from infersweep.core.workloads import Agentic
from infersweep.engines.catalog import Catalog
from infersweep.engines.variables import point_variables
from infersweep.formats.aiperf import (
    FOLDER,
    MEASURED,
    WARMUP,
    AiperfExport,
    AiperfRecord,
    MetricSeries,
    replay_folder,
    summary_json,
)
from infersweep.formats.extension import Extension, reasons_json
from infersweep.formats.external_result import result_at
from infersweep.formats.replay_result import external_replay, replay_measurement, replay_result, with_client_report
from infersweep.formats.request_metrics import span_s
from infersweep.loadgen.agentic.lanes import SentCall
from infersweep.loadgen.agentic.replay import Replay, ReplayRun
from infersweep.loadgen.agentic.settings import ReplaySettings
from infersweep.loadgen.agentic.traces import fitting_sessions, read_sessions
from infersweep.loadgen.agentic.verdict import FORCING_ADVICE, ReplayJudge
from infersweep.loadgen.connection import wall_clock_offset
from infersweep.loadgen.corpus import corpus_of
from infersweep.loadgen.host import reserve_connections
from infersweep.loadgen.prometheus import ScrapedSeries
from infersweep.loadgen.tokenizer import load_tokenizer
from infersweep.projection.models import fetch_config, find_config
from infersweep.projection.shapes import context_in
from infersweep.workloads.fixed_length import has_random_weights
from infersweep.workloads.measurer import ExternalOutput, Measurer, MeasurerTask, Target

_FAST_WARMUPS_PER_LANE = 1


def _context_tokens(point: Point, load: LoadSettings, launched_with: int | None) -> int | None:
    """The server's limit, else the model's own where this machine can tell."""
    return launched_with or context_in(find_config(point.deployment.model, load.tokenizer or ""))


def _forces_acceptance(point: Point, repository: Repository) -> bool:
    catalog = Catalog.load(repository)
    _, variables = catalog.resolve(catalog.engines.get(point.deployment.framework), point_variables(point))
    return bool(variables["acceptance_length"])


class AgenticMeasurer(Measurer):
    def __init__(self, task: MeasurerTask) -> None:
        super().__init__(task)
        point, load, launched_with = task.planned.point, task.planned.load, task.launch.context_length
        assert isinstance(point.workload, Agentic)
        if point.deployment.spec_decoding != "none" and not _forces_acceptance(point, task.repository):
            raise InfersweepError(FORCING_ADVICE)
        self._duration_s, self._settings = point.workload.duration_s, ReplaySettings.of(load)
        self._full_warmups = self._settings.warmups_per_lane
        if point.workload.fast:
            warmups = min(self._settings.warmups_per_lane, _FAST_WARMUPS_PER_LANE)
            self._settings = replace(self._settings, warmups_per_lane=warmups)
        path, self._dataset = self._settings.locate(task.repository.root, point.deployment.model_prefix)
        if not load.tokenizer and not _context_tokens(point, load, launched_with):
            fetch_config(point.deployment.model)
        self._context = _context_tokens(point, load, launched_with)
        self._sessions = fitting_sessions(path, self._context, self._settings.skip_too_long)
        self._skipped = len(read_sessions(path)) - len(self._sessions)
        self._tokenizer = load_tokenizer(load.tokenizer or point.deployment.model)
        self._corpus = corpus_of(self._tokenizer)
        reserve_connections(point.conc, workers=1)

    def measure(self, target: Target) -> Measurement:
        task, point = self.task, self.task.planned.point
        replayed = self._replay().run(target.url, target.watch, target.engine_url, target.api_key)
        target.saw([turn.record for turn in (*replayed.warmup, *replayed.measured)] + replayed.unfinished)
        export = _export(replayed, self._dataset)
        export.write(task.folder / repeat_name(replay_folder(point.conc), task.repeat) / FOLDER)
        raw = replay_result(export, point, self._settings.max_failed_share, replayed.reasons)
        report: Extension = {
            "warnings": reasons_json(self._cautions(replayed)),
            "warmups_per_lane": self._settings.warmups_per_lane,
            "client": asdict(replayed.client) if replayed.client else None,
        }
        if replayed.minutes:
            report["minutes"] = to_plain(replayed.minutes)
        return replay_measurement(with_client_report(raw, report, len(replayed.unfinished)), point.deployment.gpus)

    @classmethod
    def faults(cls, catalog: Catalog, repository: Repository, points: Sequence[Point]) -> Iterator[Fault]:
        """Check the local traces that recipes name. A data set is checked when a run has fetched it."""
        for point in points:
            rendered = catalog.render(point)
            if (settings := ReplaySettings.of(rendered.load)).traces:
                context = _context_tokens(
                    point, rendered.load, rendered.launch.context_length if rendered.launch else None
                )
                try:
                    fitting_sessions(repository.root / settings.traces, context, settings.skip_too_long)
                except InputError as error:
                    yield from error.faults

    @classmethod
    def download_revision(cls, planned: PlannedPoint) -> str | None:
        return ReplaySettings.of(planned.load).trace_revision(planned.point.deployment.model_prefix)

    @classmethod
    def unheeded_settings(cls, job: Job, by_script: bool) -> tuple[list[str], list[str]]:
        return [], [f"agentic.{key}" for key in job.points[0].load.agentic if key != "max-failed-share"]

    @classmethod
    def read_external(cls, planned: PlannedPoint, output: ExternalOutput) -> Measurement:
        if isinstance(found := result_at(planned.point.conc, output.results, replay=True), Reason):
            return Measurement((found,))
        return external_replay(planned.point, *found, output.folder, ReplaySettings.of(planned.load).max_failed_share)

    def _replay(self) -> Replay:
        task, point, load = self.task, self.task.planned.point, self.task.planned.load
        return Replay(
            sessions=self._sessions,
            corpus=self._corpus,
            settings=self._settings,
            lanes=point.conc,
            duration_s=self._duration_s,
            served_model=task.launch.served_model,
            dialect=task.launch.dialect,
            idle_timeout_s=load.idle_timeout_s,
            seed=load.seed,
            salt=task.salt,
            judge=ReplayJudge(
                lanes=point.conc,
                duration_s=self._duration_s,
                max_failed_share=self._settings.max_failed_share,
                count_tokens=self._tokenizer.count,
                random_weights=has_random_weights(task.launch),
                speculative=point.deployment.spec_decoding != "none",
            ),
            session_header=task.launch.session_header,
            warmups_skipped=self._full_warmups - self._settings.warmups_per_lane,
        )

    def _cautions(self, replayed: ReplayRun) -> Iterator[Reason]:
        if self._skipped:
            seen = f"left out {count(self._skipped, 'session')} too long for a context of {self._context:,} tokens"
            yield Reason("sessions_skipped", seen)
        yield from replayed.warnings


def _ms(seconds: float | None) -> float | None:
    return None if seconds is None else 1000 * seconds


def _aiperf_record(turn: SentCall, phase: str, clock_offset: float) -> AiperfRecord:
    record, call, play = turn.record, turn.call, turn.play
    name = "/".join(filter(None, (play.session.name, str(play.number), call.agent)))
    start_ns, end_ns = (round((moment + clock_offset) * 1e9) for moment in (record.sent, record.ended))
    sent = AiperfRecord(phase, name, call.turn, start_ns, end_ns, send_lag_ms=_ms(record.send_lag_s))
    if record.cause:
        return replace(sent, error_type=str(record.cause), error=redact(record.error))
    return replace(
        sent,
        ttft_ms=_ms(record.ttft_s),
        e2el_ms=_ms(record.e2el_s),
        tpot_ms=_ms(record.corrected_tpot_s),
        full_response_tpot_ms=_ms(
            record.corrected_tpot_s and replace(record, last_token=record.ended).corrected_tpot_s
        ),
        input_tokens=record.prompt_tokens,
        output_tokens=record.output_tokens,
        cached_tokens=record.cached_tokens,
        expected_output_tokens=call.output_tokens,
    )


def _series(scraped: ScrapedSeries) -> MetricSeries:
    if scraped.name.endswith(("_total", "_sum", "_count")):
        return MetricSeries(scraped.name.removesuffix("_total"), scraped.labels, growth=scraped.last - scraped.first)
    return MetricSeries(scraped.name, scraped.labels, peak=scraped.peak)


def _export(replayed: ReplayRun, dataset: dict[str, str]) -> AiperfExport:
    offset, phases = wall_clock_offset(), {WARMUP: replayed.warmup, MEASURED: replayed.measured}
    export = AiperfExport([_aiperf_record(turn, phase, offset) for phase, turns in phases.items() for turn in turns])
    good = [turn for turn in replayed.measured if turn.record.ok]
    blocks = sum(math.ceil(turn.call.input_tokens / turn.play.session.block_size) for turn in good)
    hit_percent = 100 * sum(turn.call.prompt.shared for turn in good) / blocks if blocks else None
    summary = summary_json(export, dataset, span_s(export.successes), hit_percent)
    return replace(export, summary=summary, series=list(map(_series, replayed.series)))


MEASURER = AgenticMeasurer
