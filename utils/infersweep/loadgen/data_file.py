"""What every file of traffic shares: it is checked whole before any load, and then read again as a stream."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import count, islice
from typing import Any, NamedTuple

from infersweep.core.errors import Fault, InputError, refuse
from infersweep.core.result import Reason
from infersweep.core.stored import digest
from infersweep.loadgen.settings import BenchmarkSettings, FilePrompts

MAX_FAULTS = 20
_TOO_LONG = "too long for the context"
_FURTHEST_START = 20_000  # entries; reading up to a later one would keep the GPUs waiting


class Entry(NamedTuple):
    """One prompt, conversation or recorded request."""

    line: int
    content: Any = None
    time_s: float | None = None
    requests: int = 1
    input_tokens: float = 0  # of all its requests; an estimate will do
    output_tokens: float = 0
    context_tokens: int = 0  # that its last request needs; exact wherever the context may be too small
    fault: str = ""
    unusable: str = ""  # why it is left out, though the file is sound


@dataclass
class Survey:
    """What one reading of a file found."""

    sha256: str
    entries: int = 0
    requests: int = 0
    timed: int = 0  # entries
    input_tokens: float = 0
    output_tokens: float = 0
    earliest_s: float = math.inf
    latest_s: float = -math.inf
    skipped: dict[int, str] = field(default_factory=dict)  # why, by the entry's place in the file

    def add(self, entry: Entry) -> None:
        self.entries += 1
        self.requests += entry.requests
        self.input_tokens += entry.input_tokens
        self.output_tokens += entry.output_tokens
        if entry.time_s is not None:
            self.timed += 1
            self.earliest_s, self.latest_s = min(self.earliest_s, entry.time_s), max(self.latest_s, entry.time_s)

    @property
    def mean_lengths(self) -> tuple[int, int]:
        return max(1, round(self.input_tokens / self.requests)), max(1, round(self.output_tokens / self.requests))

    @property
    def rate(self) -> float:
        """Requests a second, at the file's own times."""
        return self.requests / max(self.latest_s - self.earliest_s, 1)


_SURVEYS: dict[Hashable, Survey] = {}  # the points of a ladder share one reading


class DataSource(ABC):
    format = ""  # its name in a result

    def __init__(self, settings: BenchmarkSettings, file: FilePrompts) -> None:
        self._settings, self._file = settings, file
        self.survey = self._surveyed()
        needed = (settings.requests or 1) + (0 if file.fresh else settings.warmups)
        if settings.time_scale and self.survey.timed < self.survey.entries:
            raise InputError(Fault(file.path, None, "has no times to replay; give a concurrency or a request rate"))
        if not self.survey.requests or (self.survey.requests < needed and not self._may_repeat):
            held = f"holds {self.survey.requests} of the {needed} prompts needed, warm-up included"
            left_out = "".join(f", and {each.detail}" for each in self.warnings)
            raise InputError(Fault(file.path, None, f"{held}{left_out}; add lines or ask for fewer"))

    @abstractmethod
    def _entries(self) -> Iterator[Entry]: ...

    @property
    def gives_lengths(self) -> bool:
        return True

    @property
    def _may_repeat(self) -> bool:
        return not self._settings.time_scale

    @property
    def warnings(self) -> list[Reason]:
        skipped = Counter(self.survey.skipped.values())
        return [Reason("entries_skipped", f"left out {number:,} {why}") for why, number in skipped.items()]

    def _surveyed(self) -> Survey:
        it, file = self._settings, self._file
        wanted = it.warmups + it.requests if it.requests and not file.fresh else None
        reading = (it.model, it.tokenizer, it.route, it.chat_template, it.context_length, bool(it.time_scale), wanted)
        if (key := (file, file.path.stat().st_mtime_ns, *reading)) not in _SURVEYS:
            _SURVEYS[key] = self._survey(wanted)
        return _SURVEYS[key]

    def _survey(self, wanted: int | None) -> Survey:
        path, context = self._file.path, self._settings.context_length or math.inf
        with path.open("rb") as content:
            survey = Survey(hashlib.file_digest(content, "sha256").hexdigest())
        faults: list[Fault] = []
        for place, entry in enumerate(self._entries()):
            is_too_long = entry.context_tokens > context
            if entry.unusable or (is_too_long and self._file.skip_too_long):
                survey.skipped[place] = entry.unusable or _TOO_LONG
            elif fault := entry.fault or (is_too_long and self._too_long(entry)) or self._untimed(entry, survey):
                faults.append(Fault(path, entry.line, fault))
            else:
                survey.add(entry)
            if len(faults) == MAX_FAULTS or (wanted and survey.requests + len(faults) >= wanted):
                break
        refuse(faults)
        return survey

    def _too_long(self, entry: Entry) -> str:
        context = self._settings.context_length
        seen = f"needs a context of {entry.context_tokens:,} tokens, and the server's holds {context:,}"
        return f"{seen}; raise that, or leave such entries out with --skip-too-long (skip-too-long: true in a config)"

    def _untimed(self, entry: Entry, survey: Survey) -> str:
        is_odd = self._settings.time_scale and survey.entries and (entry.time_s is None) == bool(survey.timed)
        return "only some lines have a timestamp; give one to all, or to none" if is_odd else ""

    def _usable(self) -> Iterator[Entry]:
        entries = (entry for place, entry in enumerate(self._entries()) if place not in self.survey.skipped)
        return islice(entries, self.survey.entries)

    def chosen(self, warmup: bool) -> Iterator[tuple[Entry, str]]:
        """Yield the entries to send, each with the mark of its pass through the file, which may be empty."""
        settings, fresh = self._settings, self._file.fresh
        entries, goes_round = (
            self._usable(),
            self._may_repeat and (warmup or settings.requests or (settings.duration_s and settings.open_loop)),
        )
        if fresh and goes_round:  # another seed gives other traffic
            start = int(digest(settings.seed), 16) % min(self.survey.entries, _FURTHEST_START)
            entries = islice(entries, start if settings.seed else 0, None)
        elif not (fresh or warmup):
            used = 0
            while used < settings.warmups and (entry := next(entries, None)):
                used += entry.requests
        for number in count() if goes_round else [0]:
            mark = digest([settings.salt, settings.seed, warmup, number])[:8] if fresh or number else ""
            yield from ((entry, mark) for entry in entries)
            entries = self._usable()
