"""Measuring a point whose requests come from a file."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from infersweep.core.errors import Fault, InfersweepError, InputError
from infersweep.core.job import Job, PlannedPoint
from infersweep.core.launch import Launch
from infersweep.core.point import Point
from infersweep.core.repository import Repository
from infersweep.core.workloads import Dataset
from infersweep.engines.catalog import Catalog
from infersweep.loadgen.data_file import Survey
from infersweep.loadgen.hub_files import HubFile, locate_dataset
from infersweep.loadgen.settings import BenchmarkSettings, FilePrompts
from infersweep.loadgen.traffic import FileKind, data_source
from infersweep.projection.models import find_config
from infersweep.projection.shapes import context_in
from infersweep.workloads.fixed_length import FixedLengthMeasurer, benchmark_settings
from infersweep.workloads.measurer import MeasurerTask


def _settings_of(task: MeasurerTask) -> BenchmarkSettings:
    point, load, spec = task.planned.point, task.planned.load, task.planned.point.workload
    assert isinstance(spec, Dataset)
    path = locate_dataset(spec.dataset_path, task.repository.root)
    file = FilePrompts(path, fixed_output_len=spec.output_len, skip_too_long=spec.skip_too_long, fresh=True)
    if FileKind.of(path).needs_chat and load.prompt_format == "text":
        task = replace(task, planned=replace(task.planned, load=replace(load, route="chat")))
    context = (
        task.launch.context_length
        or spec.context_len
        or context_in(find_config(point.deployment.model, load.tokenizer or ""))
    )
    settings = benchmark_settings(task, file, spec.output_len or Dataset.typical.osl)
    return replace(settings, context_length=context, force_length=None, prefix_cache=True)


def survey_of(planned: PlannedPoint, launch: Launch | None, repository: Repository) -> Survey:
    """Read a point's file, and refuse it where a measurement would."""
    what = planned.point.deployment
    task = MeasurerTask(
        planned, 0, launch or Launch(what.framework, what.image, what.model, ()), repository, Path(), ""
    )
    settings = _settings_of(task)
    assert isinstance(settings.prompts, FilePrompts)
    return data_source(settings, settings.prompts).survey


def _hub_file(point: Point) -> HubFile | None:
    return HubFile.named(point.workload.dataset_path) if isinstance(point.workload, Dataset) else None


class DatasetMeasurer(FixedLengthMeasurer):
    def _settings(self) -> BenchmarkSettings:
        return _settings_of(self.task)

    @classmethod
    def faults(cls, catalog: Catalog, repository: Repository, points: Sequence[Point]) -> Iterator[Fault]:
        """Check local files. One of the Hub's is checked when a run has fetched it."""
        for point in points:
            rendered = catalog.render(point)
            try:
                if not _hub_file(point):
                    survey_of(PlannedPoint(point, rendered.load, ""), rendered.launch, repository)
            except InputError as error:
                yield from error.faults
            except InfersweepError as error:
                yield Fault(f'the config "{point.config_key}"', None, str(error))

    @classmethod
    def download_revision(cls, planned: PlannedPoint) -> str | None:
        return file.identity if (file := _hub_file(planned.point)) else None

    @classmethod
    def unheeded_settings(cls, job: Job, by_script: bool) -> tuple[list[str], list[str]]:
        return ["a data set"], []


MEASURER = DatasetMeasurer
