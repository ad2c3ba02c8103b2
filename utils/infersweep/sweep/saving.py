"""`sweep --save-config`: the files with which `run`, and so CI, repeats a sweep."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from infersweep.core.errors import Fault, UsageError, refuse
from infersweep.core.files import write_atomic
from infersweep.core.point import Point
from infersweep.core.repository import Repository
from infersweep.core.workloads import Dataset
from infersweep.plan.config_writing import as_yaml, config_of
from infersweep.plan.configs import inspect_masters
from infersweep.sweep.experiment import Curve


@dataclass(frozen=True)
class SavedConfig:
    """Making one refuses to replace anything, so that a sweep is not measured first."""

    repository: Repository
    curves: Sequence[Curve]

    def __post_init__(self) -> None:
        if self.repository.root.is_file():
            raise UsageError(f"--save-config takes a repository's folder, and {self.repository.root} is a file")
        advice = "exists already; remove it, or give --save-config another folder"
        refuse(Fault(path, None, advice) for path in (self.master_file, self.recipe_file) if path.exists())
        configs = inspect_masters(self.repository.master_files, self.repository.runners_file)[0].configs
        taken = (configs[key] for curve in self.curves if (key := curve.point.config_key) in configs)
        refuse(each.document.fault([each.key], f'the config "{each.key}" {advice}') for each in taken)

    @property
    def master_file(self) -> Path:
        return self.repository.runners_file.with_name(f"{self.curves[0].point.deployment.model_prefix}-master.yaml")

    @property
    def recipe_file(self) -> Path:
        return self.repository.root / "benchmarks" / f"{self.curves[0].point.deployment.model_prefix}.yaml"

    def write(self, points: Sequence[Point]) -> list[Path]:
        ladders = {
            curve.point.config_key: [self._portable(each) for each in points if each.varied == curve.point.varied]
            for curve in self.curves
        }
        files = {
            self.master_file: {key: config_of(ladder) for key, ladder in ladders.items() if ladder},
            self.recipe_file: [{"match": {"config-key": each.point.config_key}, **each.recipe} for each in self.curves],
        }
        if not self.repository.runners_file.exists():
            files[self.repository.runners_file] = {
                "labels": {points[0].runner: [f"{self.curves[0].fleet or 'local'}_0"]}
            }
        for path, content in files.items():
            write_atomic(path, as_yaml(content))
        return list(files)

    def _portable(self, point: Point) -> Point:
        """Name a data set from the repository's root, where it lies inside."""
        if not isinstance(spec := point.workload, Dataset) or not Path(spec.dataset_path).is_file():
            return point
        path = Path(spec.dataset_path).absolute()
        with suppress(ValueError):
            path = path.relative_to(self.repository.root.absolute())
        return replace(point, workload=replace(spec, dataset_path=str(path)))
