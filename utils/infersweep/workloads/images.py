"""Measuring a point of images."""

from infersweep.core.errors import InfersweepError, UsageError
from infersweep.core.result import Measurement
from infersweep.core.workloads import Images
from infersweep.formats.raw_result import fixed_length_measurement
from infersweep.loadgen.images import ImageBenchmark
from infersweep.loadgen.settings import ImageSettings
from infersweep.workloads.fixed_length import client_settings
from infersweep.workloads.measurer import Measurer, MeasurerTask, Target


class ImagesMeasurer(Measurer):
    def __init__(self, task: MeasurerTask) -> None:
        super().__init__(task)
        spec = task.planned.point.workload
        assert isinstance(spec, Images)
        try:
            self._settings = ImageSettings(
                **client_settings(task, spec.slow_request_s), images=spec, backend="openai-images"
            )
        except UsageError as error:  # here it is a recipe that is wrong, and not a flag
            raise InfersweepError(str(error)) from None
        self._benchmark = ImageBenchmark(self._settings)

    def measure(self, target: Target) -> Measurement:
        raw = self._benchmark.run(target.url, target.watch, target.api_key, target.saw)
        return fixed_length_measurement(raw, self.task.planned.point.deployment.topology)


MEASURER = ImagesMeasurer
