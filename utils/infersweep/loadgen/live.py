"""A load as it stands: each worker tells what is new, and the parent puts the records together."""

import os
import pickle
import struct
from collections.abc import Sequence
from time import monotonic

from infersweep.loadgen.client import Client
from infersweep.loadgen.request_record import Cause, RequestRecord

_SIZE = struct.Struct("q")
_SHORTEST_PAUSE_S = 0.1
_PAUSE_SHARE = 0.03  # of the time so far, which is what hearing late can waste


def pause_s(elapsed_s: float) -> float:
    """The time from one report to the next."""
    return max(_SHORTEST_PAUSE_S, _PAUSE_SHARE * elapsed_s)


class Reporter:
    """Writes to a file of the worker's own, which never makes it wait as a pipe would."""

    def __init__(self, client: Client, fd: int, ended: list[RequestRecord], began: float) -> None:
        self._client, self._fd, self._ended, self._began = client, fd, ended, began
        self._told = 0  # of those that ended
        self._told_gaps: dict[int, int] = {}
        client.call_at(began + _SHORTEST_PAUSE_S, self._report)

    def _report(self) -> None:
        now, records, told = monotonic(), self._client.under_way(), self._told_gaps
        under_way = [
            (each.index, each.started, each.sent, each.first_text, each.gaps_s[told.get(each.index, 0) :].tobytes())
            for each in records
        ]
        news = pickle.dumps((now, self._ended[self._told :], under_way))
        os.write(self._fd, _SIZE.pack(len(news)) + news)
        self._told, self._told_gaps = len(self._ended), {each.index: len(each.gaps_s) for each in records}
        self._client.call_at(monotonic() + pause_s(now - self._began), self._report)


class LiveRecords:
    def __init__(self, fds: Sequence[int]) -> None:
        self.records: dict[int, RequestRecord] = {}  # those in flight are marked as abandoned
        self._read = dict.fromkeys(fds, 0)
        self._heard_at = dict.fromkeys(fds, 0.0)

    def update(self) -> float:
        """Read what is new, and return the time up to which every worker has told all."""
        for fd, at in self._read.items():
            news, used = os.pread(fd, os.fstat(fd).st_size - at, at), 0
            while (start := used + _SIZE.size) <= len(news) >= (end := start + _SIZE.unpack_from(news, used)[0]):
                self._take(fd, news[start:end])
                used = end
            self._read[fd] += used
        return min(self._heard_at.values())

    def _take(self, fd: int, news: bytes) -> None:
        self._heard_at[fd], ended, under_way = pickle.loads(news)
        self.records.update((each.index, each) for each in ended)
        for index, started, sent, first_text, gaps_s in under_way:
            record = self.records.setdefault(index, RequestRecord(index, started, sent, cause=Cause.ABANDONED))
            record.first_text, record.ended = first_text, self._heard_at[fd]
            record.gaps_s.frombytes(gaps_s)
