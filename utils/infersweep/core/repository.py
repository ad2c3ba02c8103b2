"""Where the files of a sweep repository live."""

from dataclasses import dataclass
from pathlib import Path

# InferenceX keeps launch scripts and srt-slurm recipes in these folders of `benchmarks/`.
_FOREIGN_RECIPE_FOLDERS = {"single_node", "multi_node"}
_SRT_SLURM_RECIPES = "benchmarks/multi_node/srt-slurm-recipes"


def _yaml_files(folder: Path, pattern: str = "*") -> list[Path]:
    return sorted(path for path in folder.glob(pattern) if path.suffix in (".yaml", ".yml") and path.is_file())


def shipped_folder(name: str) -> Path:
    """A top-level folder of this project that the wheel carries too. An editable installation reads it in place."""
    package = Path(__file__).parents[1]
    return package / "shipped" / name if (package / "shipped").is_dir() else package.parents[1] / name


@dataclass(frozen=True)
class Repository:
    root: Path = Path()

    @property
    def master_files(self) -> list[Path]:
        return [path for path in _yaml_files(self.root / "configs") if path.stem.endswith("-master")]

    @property
    def runners_file(self) -> Path:
        return self.root / "configs" / "runners.yaml"

    @property
    def priority_file(self) -> Path:
        return self.root / "configs" / "ci-priority.yaml"

    @property
    def changelog_file(self) -> Path:
        return self.root / "perf-changelog.yaml"

    @property
    def engine_files(self) -> list[Path]:
        return _yaml_files(self.root / "engines")

    @property
    def flag_lists(self) -> Path:
        return self.root / "engines" / "flags"

    @property
    def recipe_files(self) -> list[Path]:
        folder = self.root / "benchmarks"
        found = _yaml_files(folder, "**/*")
        return [path for path in found if path.relative_to(folder).parts[0] not in _FOREIGN_RECIPE_FOLDERS]

    @property
    def fleet_files(self) -> dict[str, Path]:
        """Each fleet's file by the fleet's name. A YAML file wins over a script of the same name."""
        folder = self.root / "runners"
        scripts = {path.stem.removeprefix("launch_"): path for path in sorted(folder.glob("launch_*.sh"))}
        return scripts | {path.stem: path for path in _yaml_files(folder)}

    @property
    def eval_folders(self) -> tuple[Path, Path]:
        """The repository's own tasks and thresholds, then ours."""
        return self.root / "evals", shipped_folder("evals")

    def eval_file(self, *names: str) -> Path:
        """Return the first of these files that exists; else where the first belongs."""
        paths = [folder / name for folder in self.eval_folders for name in names]
        return next((path for path in paths if path.is_file()), paths[0])

    def srt_slurm_recipe(self, config_file: str) -> Path | None:
        """Our copy of the recipe that a row's `CONFIG_FILE=recipes/<path>.yaml[:selector]` names, if we keep one."""
        folder = self.root / _SRT_SLURM_RECIPES
        path = folder / config_file.partition(":")[0].removeprefix("recipes/").removeprefix(f"{_SRT_SLURM_RECIPES}/")
        return path if path.is_file() and path.resolve().is_relative_to(folder.resolve()) else None
