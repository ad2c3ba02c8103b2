"""One eval job's files, in InferenceX's layout: `meta_env.json` beside lm-eval's results."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infersweep.core.errors import Fault, InputError
from infersweep.core.files import read_json, write_json
from infersweep.core.job import Job
from infersweep.core.point import Point
from infersweep.core.result import Result
from infersweep.formats.eval_result import require_result
from infersweep.formats.point_fields import size_fields

META_FILE = "meta_env.json"
_CONC_SUFFIX = re.compile(r"_conc(\d+)(?:_\d+)?$")
_BATCH_LISTS = ("eval_concs", "completed_eval_concs", "failed_eval_concs")


def meta_of(point: Point) -> dict[str, Any]:
    """On one node both roles are the one server. On several, the unprefixed sizes are the prefill role's."""
    what, topology = point.deployment, point.deployment.topology
    prefill, decode = topology.roles if topology.multi_node else (topology.roles[0], topology.roles[0])
    isl, osl = point.workload.lengths
    return {
        "is_multinode": topology.multi_node,
        "framework": what.framework,
        "precision": what.precision,
        "spec_decoding": what.spec_decoding,
        "recipe_fingerprint": point.recipe_fingerprint,
        "conc": point.conc,
        **size_fields(prefill.parallelism),
        **size_fields(prefill.parallelism, "prefill_"),
        "prefill_num_workers": prefill.workers,
        **size_fields(decode.parallelism, "decode_"),
        "decode_num_workers": decode.workers,
        "model": what.model,
        "infmax_model_prefix": what.model_prefix,
        "hw": point.runner,
        "isl": str(isl),
        "osl": str(osl),
    }


def result_file_name(result: Result, batched: bool) -> str:
    stamp = result.finished_at.partition("+")[0].replace(":", "-")
    return f"results_{stamp}_conc{result.planned.point.conc}.json" if batched else f"results_{stamp}.json"


def write_eval_folder(folder: Path, job: Job, results: Sequence[Result]) -> None:
    """`results` holds at most one for each point. A job of several points is what InferenceX calls a batch."""
    concs = [planned.point.conc for planned in job.points]
    batched = len(concs) > 1
    scored = {result_file_name(result, batched): result for result in results if result.measurement.raw is not None}
    for earlier in folder.glob("results_????-??-??T*.json"):  # each is a copy of a stored result
        earlier.unlink()
    for name, result in scored.items():
        write_json(folder / name, result.measurement.raw)
    done = [result.planned.point.conc for result in scored.values()]
    batch = dict(zip(_BATCH_LISTS, (concs, done, [conc for conc in concs if conc not in done]), strict=True))
    write_json(folder / META_FILE, meta_of(job.first) | (batch if batched else {}))


def conc_of(path: Path) -> int | None:
    found = _CONC_SUFFIX.search(path.stem)
    return int(found[1]) if found else None


def read_eval_result(path: Path) -> dict[str, Any]:
    return require_result(read_json(path), path)


@dataclass(frozen=True)
class EvalFolder:
    path: Path
    meta: dict[str, Any]  # empty where there is no meta_env.json

    @classmethod
    def read(cls, path: Path) -> "EvalFolder":
        file = path / META_FILE
        meta = read_json(file) if file.exists() else {}
        if not isinstance(meta, dict):
            raise InputError(Fault(file, None, "is not a JSON object"))
        for key in _BATCH_LISTS:
            if not (isinstance(concs := meta.get(key, []), list) and all(isinstance(conc, int) for conc in concs)):
                raise InputError(Fault(file, None, f"{key} is {concs!r}; it must be a list of whole numbers"))
        return cls(path, meta)

    @property
    def model_prefix(self) -> str:
        return str(self.meta.get("infmax_model_prefix") or "")

    @property
    def batched(self) -> bool:
        return "eval_concs" in self.meta

    @property
    def result_files(self) -> list[Path]:
        """Oldest first, by the time in their names: a download resets the files' own."""
        return sorted(self.path.glob("results*.json"))

    def newest(self) -> dict[Any, Path]:
        """The result file of each completed concurrency."""
        if not self.batched:
            return {self.meta.get("conc"): path for path in self.result_files}
        completed = self.meta.get("completed_eval_concs", [])
        return {conc: path for conc in completed for path in self.result_files if conc_of(path) == conc}

    def coverage_problems(self, expected: Sequence[int]) -> Iterator[str]:
        """What was asked for and is not here, or is here twice. `expected` may be empty."""
        files = self.result_files
        if not files:
            yield f"{self.path} holds no results*.json; give one eval job's folder, such as a run's jobs/JOB"
        if self.batched:
            yield from self._batch_problems(sorted(expected or self.meta["eval_concs"]))
        elif expected and [self.meta.get("conc")] != list(expected):
            yield f"concurrency {list(expected)} was asked for, and {META_FILE} has {self.meta.get('conc')}"
        elif expected and len(files) > 1:
            yield f"one result file was expected, and there are {len(files)}"

    def _batch_problems(self, wanted: list[int]) -> Iterator[str]:
        if failed := self.meta.get("failed_eval_concs"):
            yield f"the eval failed at concurrency {failed}"
        seen = {
            "eval_concs": self.meta["eval_concs"],
            "completed_eval_concs": self.meta.get("completed_eval_concs", []),
            "the result files": [conc_of(path) or 0 for path in self.result_files],
        }
        for name, concs in seen.items():
            if sorted(concs) != sorted(set(wanted)):
                yield f"concurrency {wanted} was asked for, and {name} give {sorted(concs)}"
