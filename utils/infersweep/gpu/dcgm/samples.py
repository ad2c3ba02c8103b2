"""A package's `samples.csv`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from infersweep.core.errors import InputError
from infersweep.core.tables import Row, read_table
from infersweep.gpu.dcgm.manifest import ExpectedGpu
from infersweep.gpu.energy import Sample, Trace
from infersweep.gpu.telemetry import sensor_value

_HEADER = ("schema_version", "timestamp_unix", "scrape_seq", "hostname", "gpu_index", "gpu_uuid", "power_w")


@dataclass
class SampledGpu:
    host: str
    index: int
    uuids: set[str] = field(default_factory=set)
    scrapes: set[int] = field(default_factory=set)
    samples: list[Sample] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"{self.host}/{min(self.uuids)}"

    @cached_property
    def trace(self) -> Trace:
        return Trace(self.samples)

    def as_in_manifest(self) -> dict[str, Any]:
        return {
            "hostname": self.host,
            "gpu_index": self.index,
            "gpu_uuids": sorted(self.uuids),
            "first_sample_time_unix": self.samples[0].time,
            "last_sample_time_unix": self.samples[-1].time,
        }


def _add(row: Row, gpus: dict[tuple[str, int], SampledGpu]) -> str | None:
    """Take one row in, or give the code of what is wrong with it."""
    host, uuid = row.text("hostname"), row.text("gpu_uuid")
    time, watts = sensor_value(row, "timestamp_unix"), sensor_value(row, "power_w")
    scrape, index = row.text("scrape_seq"), row.text("gpu_index")
    labelled = row.text("schema_version") == "1" and host and uuid and scrape.isdecimal() and index.isdecimal()
    if not labelled or time is None or watts is None:
        return "samples_csv_malformed"
    gpu = gpus.setdefault((host, int(index)), SampledGpu(host, int(index)))
    if int(scrape) in gpu.scrapes:
        return "duplicate_sample_row"
    if gpu.samples and time <= gpu.samples[-1].time:
        return "timestamp_non_monotonic"
    gpu.uuids.add(uuid)
    gpu.scrapes.add(int(scrape))
    gpu.samples.append(Sample(time, watts, sensor="dcgm"))
    return None


def read_samples(path: Path) -> tuple[list[SampledGpu], list[str]]:
    """The GPUs by host and index, and the first fault of each kind."""
    if not path.exists():
        return [], ["samples_csv_missing"]
    try:
        table = read_table(path, is_header=lambda names: "power_w" in names)
    except InputError as error:
        return [], [f"samples_csv_malformed ({error})"]
    if table.header != _HEADER:
        return [], ["samples_csv_header_mismatch"]
    gpus: dict[tuple[str, int], SampledGpu] = {}
    faults: dict[str, int] = {}
    for row in table.rows:
        if code := _add(row, gpus):
            faults.setdefault(code, row.line)
    return [gpus[key] for key in sorted(gpus)], [f"{code} (line {line})" for code, line in faults.items()]


def device_faults(sampled: Sequence[SampledGpu], expected: Sequence[ExpectedGpu]) -> Iterator[str]:
    seen, wanted = {(gpu.host, gpu.index) for gpu in sampled}, {(gpu.host, gpu.index) for gpu in expected}
    yield from (f"expected_device_missing ({host} GPU {index})" for host, index in sorted(wanted - seen))
    yield from (f"unexpected_device ({host} GPU {index})" for host, index in sorted(seen - wanted))
    uuids = [uuid for gpu in sampled for uuid in gpu.uuids]
    if not len(sampled) == len(uuids) == len(set(uuids)):
        yield "gpu_uuid_changed"
