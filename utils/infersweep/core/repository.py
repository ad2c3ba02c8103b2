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
    def benchmark_yaml_files(self) -> list[Path]:
        """Those that may be recipes."""
        folder = self.root / "benchmarks"
        found = _yaml_files(folder, "**/*")
        return [path for path in found if path.relative_to(folder).parts[0] not in _FOREIGN_RECIPE_FOLDERS]

    @property
    def fleet_files(self) -> dict[str, Path]:
        """Each fleet's file by the fleet's name: its YAML file, else its script."""
        return self.fleet_scripts | {path.stem: path for path in _yaml_files(self.root / "runners")}

    @property
    def fleet_scripts(self) -> dict[str, Path]:
        return {path.stem.removeprefix("launch_"): path for path in sorted(self.root.glob("runners/launch_*.sh"))}

    def fleet_file(self, name: str, claimed: bool) -> Path | None:
        """Choose the file by which a fleet runs a point. Where it has both, only a claimed point leaves the script."""
        return (None if claimed else self.fleet_scripts.get(name)) or self.fleet_files.get(name)

    @property
    def srt_slurm_recipes(self) -> Path:
        return self.root / _SRT_SLURM_RECIPES

    @property
    def threshold_files(self) -> list[Path]:
        """Those that exist, of which the first counts: the repository's, InferenceX's, and ours."""
        own, shipped = self.eval_folders
        folders = (own, self.root / "utils" / "evals", shipped)
        paths = (folder / f"thresholds.{suffix}" for folder in folders for suffix in ("yaml", "yml", "json"))
        return [path for path in paths if path.is_file()]

    @property
    def eval_folders(self) -> tuple[Path, Path]:
        """The repository's own tasks and thresholds, then ours."""
        return self.root / "evals", shipped_folder("evals")

    def eval_file(self, name: str) -> Path:
        """Return the repository's file of this name, else ours; else where the repository's belongs."""
        paths = [folder / name for folder in self.eval_folders]
        return next((path for path in paths if path.is_file()), paths[0])

    def srt_slurm_recipe(self, config_file: str) -> Path | None:
        """Our copy of the recipe that a row's `CONFIG_FILE=recipes/<path>.yaml[:selector]` names, if we keep one."""
        folder = self.srt_slurm_recipes
        path = folder / config_file.partition(":")[0].removeprefix("recipes/").removeprefix(f"{_SRT_SLURM_RECIPES}/")
        return path if path.is_file() and path.resolve().is_relative_to(folder.resolve()) else None
