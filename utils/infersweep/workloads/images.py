"""Measuring a point of images."""

from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path

from infersweep.core.result import Measurement
from infersweep.core.workloads import Images
from infersweep.formats.fields import Json
from infersweep.formats.raw_result import fixed_length_measurement
from infersweep.formats.xdit import XditOutput
from infersweep.loadgen.connection import wall_clock_offset
from infersweep.loadgen.image_checks import BadImages, checked_samples
from infersweep.loadgen.images import ImageBenchmark, images_result
from infersweep.loadgen.request_record import Cause, RequestRecord
from infersweep.loadgen.settings import ImageSettings
from infersweep.workloads.fixed_length import client_settings
from infersweep.workloads.measurer import Measurer, MeasurerTask, Target


class ImagesMeasurer(Measurer):
    def __init__(self, task: MeasurerTask) -> None:
        super().__init__(task)
        spec = task.planned.point.workload
        assert isinstance(spec, Images)
        self._settings = ImageSettings(
            **client_settings(task, spec.slow_request_s), images=spec, backend="openai-images"
        )
        self._benchmark = ImageBenchmark(self._settings)

    def measure(self, target: Target) -> Measurement:
        raw = self._benchmark.run(target.url, target.watch, target.api_key, target.saw)
        return self._measurement(raw)

    def probe(self, target: Target) -> list[str]:
        return self._benchmark.probe(target.url, target.watch, target.api_key)

    def samples_left(self, folder: Path) -> list[str]:
        """Check a task's images, whose seed is fixed, and return a sample of each. Raises BadImages."""
        return checked_samples([path.read_bytes() for path in XditOutput.read(folder).images], self._settings.images)

    def read_task(self, folder: Path) -> Measurement:
        left = XditOutput.read(folder)
        # It stamps no call, and saving takes a while. So the window for power is put one call earlier than the first
        # file: the GPUs were then surely at the same work, for the call whose time it drops.
        ends = left.saved_unix - wall_clock_offset() - left.calls_s[0]
        times = pairwise(accumulate(left.calls_s, initial=ends - sum(left.calls_s)))
        records = [RequestRecord(started=start, ended=end, last_token=end) for start, end in times]
        try:
            samples = self.samples_left(folder)
        except BadImages as error:  # those of one call stand for all
            samples = []
            records = [replace(record, cause=Cause.BAD_IMAGES, error=str(error)) for record in records]
        settings = replace(self._settings, backend=self.task.launch.engine)
        return self._measurement(images_result(settings, records, samples))

    def _measurement(self, raw: Json) -> Measurement:
        return fixed_length_measurement(raw, self.task.planned.point.deployment.topology)


MEASURER = ImagesMeasurer
