"""Measuring an agentic point: a replay of coding-agent traces."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import Any

from infersweep.core.errors import Fault, InfersweepError, InputError
from infersweep.core.job import LoadSettings
from infersweep.core.messages import count
from infersweep.core.point import Agentic, Point
from infersweep.core.repository import Repository
from infersweep.core.result import Observation, Reason
from infersweep.core.secrets import redact
from infersweep.engines.catalog import Catalog, Rendered
from infersweep.engines.variables import point_variables
from infersweep.loadgen.agentic.lanes import Turn
from infersweep.loadgen.agentic.prompts import corpus_of
from infersweep.loadgen.agentic.replay import Replay, Replayed
from infersweep.loadgen.agentic.scrapes import Span
from infersweep.loadgen.agentic.settings import ReplaySettings
from infersweep.loadgen.agentic.traces import fitting_sessions, read_sessions
from infersweep.loadgen.agentic.verdict import FORCING_ADVICE, Judge
from infersweep.loadgen.connection import wall_clock_offset
from infersweep.loadgen.host import reserve_connections
from infersweep.loadgen.tokenizer import load_tokenizer
from infersweep.projection.models import find_config
from infersweep.projection.shapes import context_in
from infersweep.results.agentic.export import FOLDER, MEASURED, WARMUP, Export, Record, Series, replay_folder
from infersweep.results.agentic.requests import span_s
from infersweep.results.agentic.rows import raw_result
from infersweep.sweep.ledger import repeat_name
from infersweep.sweep.measurer import Target, Task
from infersweep.sweep.throughput import has_random_weights

_FAST_WARMUPS_PER_LANE = 1


def _context_tokens(point: Point, load: LoadSettings, launched_with: int | None) -> int | None:
    """The server's limit, else the model's own where this machine can tell."""
    return launched_with or context_in(find_config(point.deployment.model, load.tokenizer or ""))


def local_trace_faults(repository: Repository, point: Point, rendered: Rendered) -> tuple[Fault, ...]:
    settings = ReplaySettings.of(rendered.load)
    context = _context_tokens(point, rendered.load, rendered.launch.context_length if rendered.launch else None)
    try:
        fitting_sessions(repository.root / (settings.traces or ""), context, settings.skip_too_long)
    except InputError as error:
        return error.faults
    return ()


def _fetch_config(model: str) -> None:
    """So that the context is known before the engine has ever downloaded the model."""
    from huggingface_hub import hf_hub_download

    with suppress(Exception):  # a folder, a private name, no network: the server then has the last word
        hf_hub_download(model, "config.json")


def _forces_acceptance(point: Point, repository: Repository) -> bool:
    catalog = Catalog.load(repository)
    _, variables = catalog.resolve(catalog.engines.get(point.deployment.framework), point_variables(point))
    return bool(variables["acceptance_length"])


class AgenticMeasurer:
    def __init__(self, task: Task) -> None:
        point, load, launched_with = task.planned.point, task.planned.load, task.launch.context_length
        assert isinstance(point.workload, Agentic)
        if point.deployment.spec_decoding != "none" and not _forces_acceptance(point, task.repository):
            raise InfersweepError(FORCING_ADVICE)
        self._task, self._duration_s, self._settings = task, point.workload.duration_s, ReplaySettings.of(load)
        if point.workload.fast:
            warmups = min(self._settings.warmups_per_lane, _FAST_WARMUPS_PER_LANE)
            self._settings = replace(self._settings, warmups_per_lane=warmups)
        path, self._dataset = self._settings.locate(task.repository.root, point.deployment.model_prefix)
        if not load.tokenizer and not _context_tokens(point, load, launched_with):
            _fetch_config(point.deployment.model)
        self._context = _context_tokens(point, load, launched_with)
        self._sessions = fitting_sessions(path, self._context, self._settings.skip_too_long)
        self._skipped = len(read_sessions(path)) - len(self._sessions)
        self._tokenizer = load_tokenizer(load.tokenizer or point.deployment.model)
        self._corpus = corpus_of(self._tokenizer)
        reserve_connections(point.conc, workers=1)

    def prepare(self) -> None:
        """A turn is put together as it leaves."""

    def measure(self, target: Target) -> Observation:
        def watch(done_s: int, total_s: int) -> bool:
            target.progress(done_s, total_s)
            return target.alive()

        task, point = self._task, self._task.planned.point
        replayed = self._replay().run(target.url, watch, target.engine_url, target.api_key)
        export = _export(replayed, self._dataset)
        export.write(task.folder / repeat_name(replay_folder(point.conc), task.repeat) / FOLDER)
        raw = raw_result(export, point, self._settings.max_failed_share, replayed.reasons)
        cautions = list(self._cautions(replayed))
        raw["infersweep"] |= {
            "warnings": [caution.as_json() for caution in cautions],
            "warmups_per_lane": self._settings.warmups_per_lane,
            "client": replayed.client and asdict(replayed.client),
        }
        raw["infersweep"]["requests"]["unfinished"] = replayed.unfinished
        return Observation(raw, tuple(Reason(**reason) for reason in raw["infersweep"]["reasons"]))

    def _replay(self) -> Replay:
        task, point, load = self._task, self._task.planned.point, self._task.planned.load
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
            judge=Judge(
                lanes=point.conc,
                duration_s=self._duration_s,
                max_failed_share=self._settings.max_failed_share,
                count_tokens=self._tokenizer.count,
                random_weights=has_random_weights(task.launch),
                speculative=point.deployment.spec_decoding != "none",
            ),
            session_header=task.launch.session_header,
        )

    def _cautions(self, replayed: Replayed) -> Iterator[Reason]:
        if self._skipped:
            seen = f"left out {count(self._skipped, 'session')} too long for a context of {self._context:,} tokens"
            yield Reason("sessions_skipped", seen)
        yield from replayed.warnings


def _ms(seconds: float | None) -> float | None:
    return None if seconds is None else 1000 * seconds


def _record(turn: Turn, phase: str, clock_offset: float) -> Record:
    outcome, call, play = turn.outcome, turn.call, turn.play
    name = "/".join(filter(None, (play.session.name, str(play.number), call.agent)))
    start_ns, end_ns = (round((moment + clock_offset) * 1e9) for moment in (outcome.sent, outcome.ended))
    record = Record(phase, name, call.turn, start_ns, end_ns, send_lag_ms=_ms(outcome.send_lag_s))
    if outcome.cause:
        return replace(record, error_type=str(outcome.cause), error=redact(outcome.error))
    return replace(
        record,
        ttft_ms=_ms(outcome.ttft_s),
        e2el_ms=_ms(outcome.e2el_s),
        tpot_ms=_ms(outcome.corrected_tpot_s),
        full_response_tpot_ms=_ms(
            outcome.corrected_tpot_s and replace(outcome, last_token=outcome.ended).corrected_tpot_s
        ),
        input_tokens=outcome.prompt_tokens,
        output_tokens=outcome.output_tokens,
        cached_tokens=outcome.cached_tokens,
        expected_output_tokens=call.output_tokens,
    )


def _series(span: Span) -> Series:
    if span.name.endswith(("_total", "_sum", "_count")):
        return Series(span.name.removesuffix("_total"), span.labels, growth=span.last - span.first)
    return Series(span.name, span.labels, peak=span.peak)


def _export(replayed: Replayed, dataset: dict[str, str]) -> Export:
    offset, phases = wall_clock_offset(), {WARMUP: replayed.warmup, MEASURED: replayed.measured}
    export = Export([_record(turn, phase, offset) for phase, turns in phases.items() for turn in turns])
    good = [turn for turn in replayed.measured if turn.outcome.ok]
    summary: dict[str, Any] = {"metadata": {"dataset": dataset}, "request_count": {"avg": len(good)}}
    summary["error_request_count"] = {"avg": len(replayed.measured) - len(good)}
    if span := span_s(export.successes):
        summary["start_time"], summary["end_time"] = (datetime.fromtimestamp(each, UTC).isoformat() for each in span)
        blocks = sum(-(-turn.call.input_tokens // turn.play.session.block_size) for turn in good)
        seen_before = sum(turn.call.prompt.shared for turn in good)
        summary["theoretical_prefix_cache_hit"] = {"unit": "%", "avg": 100 * seen_before / blocks}
    return replace(export, summary=summary, series=list(map(_series, replayed.spans)))
