"""From a benchmark's settings to its requests, and to when each is due."""

import math
import time
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from infersweep.core.result import Reason
from infersweep.formats.request_traces import first_line_of, is_request_trace, read_request_trace
from infersweep.loadgen.arrivals import arrivals_s
from infersweep.loadgen.data_file import DataSource
from infersweep.loadgen.host import require_room
from infersweep.loadgen.overlap import Overlap, Shared
from infersweep.loadgen.prompt_file import FileSource, has_time, is_conversation
from infersweep.loadgen.prompts import Prompt, RandomSource, user_turn
from infersweep.loadgen.request_queue import Batch, RequestQueue, request_body
from infersweep.loadgen.settings import BenchmarkSettings, FilePrompts, RandomPrompts
from infersweep.loadgen.trace_file import TraceSource
from infersweep.loadgen.woven import WovenQueue, packed_seeds

_LEAST_STEADY_WAVES = 5  # the opening one, and room for a window
_FASTEST_TOKEN_S = 1e-4  # for a closed loop that is bounded by time, to have requests enough
_MOST_TIMED_REQUESTS = 2_000_000


class FileKind(NamedTuple):
    """What a data set's first line tells."""

    timed: bool
    needs_chat: bool = False
    is_plain: bool = False  # our own JSON Lines

    @classmethod
    def of(cls, path: Path) -> "FileKind":
        if is_request_trace(path):
            return cls(timed=any(each.time_s is not None for each in islice(read_request_trace(path), 1)))
        first = first_line_of(path)
        return cls(has_time(first), "messages" in first or is_conversation(first), not is_conversation(first))


def data_source(settings: BenchmarkSettings, file: FilePrompts) -> DataSource:
    return (TraceSource if is_request_trace(file.path) else FileSource)(settings, file)


@dataclass(frozen=True)
class Prepared:
    warmup: Batch | None
    measured: Batch
    shared: Shared | None  # None where it is unknown what a prefix cache may rightly hold
    mean_lengths: tuple[float, float] | None = None  # of the distribution, where requests are drawn from a known one
    origin: dict[str, object] = field(default_factory=dict)  # for the result
    warnings: Sequence[Reason] = ()

    def close(self) -> None:
        for batch in filter(None, (self.warmup, self.measured)):
            batch.queue.close()


class Traffic:
    """Making one refuses a bad file or a missing tokenizer, so that neither costs a boot."""

    def __init__(self, settings: BenchmarkSettings) -> None:
        self._settings, prompts = settings, settings.prompts
        self._data = data_source(settings, prompts) if isinstance(prompts, FilePrompts) else None
        # A trace's content is random too. Its lengths are its own, so any will do here.
        self._shape = prompts if isinstance(prompts, RandomPrompts) else RandomPrompts(1024, 1)
        self.forced = (
            self._data.gives_lengths if self._data and settings.force_length is None else bool(settings.force_length)
        )
        self._extra = {**(settings.dialect.fixed_length_body if self.forced else {}), **settings.extra_body}
        if not isinstance(self._data, FileSource):
            # No seed may repeat a trace's content: a second replay would come from the server's cache.
            salted = replace(settings, salt=f"{settings.salt}/{time.time_ns()}") if self._data else settings
            self._random = RandomSource(salted, self._shape)
            if not (self._data or self._is_woven):
                require_room(self._random.mean_lengths[0] * (settings.warmups + (self.count or 0)))
            next(self._random.prompts(1, warmup=True))

    @property
    def rate(self) -> float:
        """Requests a second; infinite in a closed loop."""
        scale = self._settings.time_scale
        return self._data.survey.rate * scale if self._data and scale else self._settings.rate

    @property
    def output_len(self) -> int:
        return self._data.survey.mean_lengths[1] if self._data else self._shape.output_len

    @property
    def count(self) -> int | None:
        """The requests to prepare for the measurement; None is all of the file's."""
        it = self._settings
        if it.steady and it.requests:
            return max(it.requests + it.warmups, 0 if it.open_loop else _LEAST_STEADY_WAVES * (it.concurrency or 0))
        if it.requests or not it.duration_s or (self._data and math.isinf(it.rate)):
            return it.requests
        fastest = (it.concurrency or 1) * (1 + it.duration_s / (self.output_len * _FASTEST_TOKEN_S))
        return min(math.ceil(it.rate * it.duration_s if it.open_loop else fastest), _MOST_TIMED_REQUESTS)

    @property
    def _is_woven(self) -> bool:
        """Whether far more requests are prepared than may be sent."""
        return bool(self._settings.duration_s or (self._settings.steady and self._settings.open_loop))

    def prepare(self) -> Prepared:
        it, data = self._settings, self._data
        overlap = Overlap() if isinstance(data, FileSource) and not it.prefix_cache else None
        measured = self._batch(self.count, False, overlap)
        warmup = self._batch(it.warmups, True, overlap) if it.warmups and not it.steady else None
        if data:
            assert isinstance(it.prompts, FilePrompts)
            origin = {"source": "file", "file": it.prompts.path.name, "kind": data.format, "sha256": data.survey.sha256}
            shared = overlap.shared() if overlap and "tools" not in self._extra else None
            return Prepared(warmup, measured, shared, None, dict(origin), data.warnings)
        bounds: dict[str, object] = {
            "input_bounds": list(self._shape.inputs.bounds),
            "output_bounds": list(self._shape.outputs.bounds),
        }
        if self._shape.input_stddev or self._shape.output_stddev:  # whose bounds do not tell the nominal lengths
            bounds |= {"input_len": self._shape.input_len, "output_len": self._shape.output_len}
        shared = None if "tools" in self._extra else Shared(self._random.shared_tokens)  # tools go before every prompt
        means = self._random.mean_lengths if self.forced else None
        return Prepared(
            warmup, measured, shared, means, {"source": "random", **bounds, "prefix_len": self._shape.prefix_len}
        )

    def probe(self) -> bytes:
        """Make a request that costs next to nothing."""
        if self._settings.route == "chat":
            return self._body({"messages": user_turn("Hi")}, 1)
        return self._body({"prompt": [1000] if self._settings.prompt_format == "ids" else "Hi"}, 1)

    def _body(self, fields: dict[str, Any], max_tokens: int) -> bytes:
        return request_body(self._settings.served_model or self._settings.model, fields, max_tokens, self._extra)

    def _batch(self, count: int | None, warmup: bool, overlap: Overlap | None) -> Batch:
        it, data, times = self._settings, self._data, array("d")
        under_way = (it.concurrency or 0) if it.steady and self.forced and not it.open_loop else 0
        queue: RequestQueue
        if isinstance(data, FileSource):
            queue = self._written(data.prompts(count, warmup), times, overlap, warmup)
        elif data:
            queue = self._traced(data, count, warmup, times)
        elif self._is_woven:
            queue = self._woven(warmup)
            queue.extend(*self._random.lengths(count or 1, warmup, under_way))
        else:
            queue = self._written(self._random.prompts(count or 1, warmup, under_way), times, None, warmup)
        queue.open_ended = not warmup and bool(it.steady or it.duration_s)
        return self._timed(queue, times, warmup)

    def _written(
        self, prompts: Iterable[Prompt], times: "array[float]", overlap: Overlap | None, warmup: bool
    ) -> RequestQueue:
        queue = RequestQueue(self.forced)
        for prompt in prompts:
            if prompt.follows:
                queue.followers.add(len(queue))
            else:
                times.append(prompt.time_s or 0)
            queue.append(self._body(prompt.fields, prompt.max_tokens), prompt.tokens, prompt.max_tokens)
            if overlap:
                overlap.add(prompt.fields, warmup, prompt.follows)
        return queue

    def _woven(self, warmup: bool) -> WovenQueue:
        random, shape = self._random, self._shape
        prefix = {
            "prefix_key": random.key("prefix"),
            "prefix_len": shape.prefix_len,
            "prefix_groups": shape.prefix_groups,
        }
        return WovenQueue(self.forced, loom=random.loom(self._body), key=random.key(f"own {warmup}"), **prefix)  # type: ignore[arg-type]

    def _traced(self, trace: DataSource, count: int | None, warmup: bool, times: "array[float]") -> WovenQueue:
        queue, key = self._woven(warmup), self._random.key("blocks")
        for entry, mark in islice(trace.chosen(warmup), count):
            seeds = packed_seeds(entry.content, key + (int(mark or "0", 16) << 32)) if entry.content else b""
            queue.append(seeds, max(int(entry.input_tokens), queue.loom.frame_tokens + 1), int(entry.output_tokens))
            times.append(entry.time_s or 0)
        return queue

    def _timed(self, queue: RequestQueue, times: "array[float]", warmup: bool) -> Batch:
        it, starts = self._settings, np.delete(np.arange(len(queue)), sorted(queue.followers))
        if not it.open_loop or (warmup and it.time_scale):
            return Batch(queue, array("q", starts), None)
        if it.time_scale:
            order = np.argsort(times, kind="stable")
            starts, due = starts[order], (np.array(times)[order] - min(times)) / it.time_scale
        else:  # a conversation's later turns count towards the rate
            rate = it.rate * len(starts) / len(queue)
            due = np.array(arrivals_s(len(starts), rate, it.burstiness, it.seed, typical=bool(it.steady)))
        kept = due <= (it.duration_s if it.duration_s and not warmup else math.inf)
        return Batch(queue, array("q", starts[kept]), array("d", due[kept]))
