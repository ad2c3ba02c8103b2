"""Requests with the times, lengths and shared blocks of a recorded trace, and random content."""

from collections.abc import Iterator

from infersweep.formats.request_traces import read_request_trace
from infersweep.loadgen.data_file import DataSource, Entry


class TraceSource(DataSource):
    format = "trace"

    def _entries(self) -> Iterator[Entry]:
        for line, time_s, tokens_in, tokens_out, block_ids in read_request_trace(self._file.path):
            unusable = "" if tokens_in and tokens_out else "recorded without tokens, as failed requests are"
            tokens_out = self._file.fixed_output_len or tokens_out
            yield Entry(line, block_ids, time_s, 1, tokens_in, tokens_out, tokens_in + tokens_out, "", unusable)
