"""`tune moe`: search the tiles that the baseline's log misses, and judge their files as a patch."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

from infersweep.core.errors import InfersweepError, UsageError
from infersweep.core.files import read_json, write_atomic
from infersweep.core.launch import OUTPUT_FOLDER, blank
from infersweep.core.stored import digest, from_plain
from infersweep.formats.fields import Json
from infersweep.launch.base import task_folder
from infersweep.projection.models import find_config
from infersweep.projection.shapes import expert_sizes_in, experts_in
from infersweep.tune.moe.configs import (
    MOE_CONFIGS,
    MoeConfigs,
    TunedTiles,
    layers_of,
    loaded_moe_configs,
    missing_moe_configs,
)
from infersweep.tune.patches.commands import run_in_engine
from infersweep.tune.patches.judge import PatchJudge
from infersweep.tune.patches.patch import Patch, PatchVerdict, verbatim
from infersweep.tune.search.baseline import first_baseline_run
from infersweep.tune.search.budget import Stop, StopReason
from infersweep.tune.search.confirm import SearchOutcome
from infersweep.tune.search.trials import Stage, TrialResult, TrialSpec
from infersweep.tune.trial.planner import words
from infersweep.tune.trial.quantize import run_prelude
from infersweep.tune.trial.target import TuningTarget

_SCRIPTS = ("tile_search.py", "moe_kernels.py")
_ROUTING = "routing"
_SEARCH_S = 600


class MoeTuner(PatchJudge):
    command = "moe"

    def __init__(self, given: Json, generate_only: bool, target: TuningTarget) -> None:
        """`given` are the options on the command line. A resume keeps the others, and so its tiles."""
        task = target.task
        scope = replace(task.scope, profile=task.scope.profile or "none")
        super().__init__(TuningTarget(replace(target.planner, task=replace(task, scope=scope))))
        self.options = self._earlier_options() | given
        self._search_s, self._generate_only = self.options.get("search_s", _SEARCH_S), generate_only
        folder = self.options.get("topk_ids_dir")
        self._captures = sorted(Path(folder).glob("*.pt")) if folder else []  # of real routing

    def prepare(self) -> None:
        super().prepare()
        if "moe" not in self.target.planner.tuning:
            raise UsageError(
                f"{self.target.task.engine.framework} has no `tuning.moe` in its file; vllm and sglang have"
            )
        if self.target.model.is_moe is False:
            raise UsageError("the model has no experts, so there is no fused-MoE kernel to tune")
        if (folder := self.options.get("topk_ids_dir")) and not self._captures:
            raise UsageError(f"{folder} holds no .pt file; save the top-k ids of real requests there, with torch.save")

    def _missing(self) -> MoeConfigs:
        """By the log of the baseline's first boot, which the A/B needs anyway."""
        target, prelude = self.target, run_prelude(self.target.planner, self._scheduler)
        run = first_baseline_run(self._scheduler, prelude.setting)
        missing = missing_moe_configs(self.folder.trials_folder / run.name, target.planner.tuning, target.variables({}))
        if not missing:
            raise Stop(
                StopReason.NO_MORE_LEVERAGE,
                "the engine's log misses no config: it has one, or its experts do not run on Triton",
            )
        if missing.downs and not self._captures:
            advice = "pass --topk-ids-dir with the top-k ids of real requests, and --resume"
            raise InfersweepError(f"the engine asks for {missing.downs[0]}, which needs real routing; {advice}")
        return missing

    def _search(self, missing: MoeConfigs) -> Json:
        """Return what `tile_search.py` wrote."""
        target, planner, captures = self.target, self.target.planner, self._captures
        how = planner.tuning["moe"]
        if not (config := target.model.config or find_config(planner.weights)):  # a first boot may have downloaded it
            raise InfersweepError(
                "the model's config.json is not on this host; name a folder that has it as model.tokenizer"
            )
        hidden, top_k = expert_sizes_in(config)
        model = {
            "hidden": hidden,
            "top_k": top_k,
            "routed": experts_in(config),
            "routing": _ROUTING if captures else None,
        }
        request = {
            "kernel": how["kernel"],
            "seconds": self._search_s,
            "layers": [model | each for each in layers_of(missing)],
        }
        files = {name: Path(__file__).with_name(name).read_text() for name in _SCRIPTS}
        files["request.json"] = json.dumps(request)
        argv = [
            *words(how["python"], target.variables({})),
            *(f"{blank('DIR')}/{name}" for name in (_SCRIPTS[0], "request.json", OUTPUT_FOLDER)),
        ]

        def work(name: str, timeout_s: float) -> TrialResult:
            self._progress.note(f"Searching tiles for {self._search_s:g} s: {', '.join(missing.files)}")
            folder = self.folder.trials_folder / name
            (inputs := task_folder(folder) / _ROUTING).mkdir(parents=True, exist_ok=True)
            for path in captures:
                shutil.copy(path, inputs)
            done = run_in_engine(target, {}, argv, files, folder, timeout_s)
            if done.failure:
                raise InfersweepError(f"the tile search failed: {done.failure.detail}")
            return TrialResult(gpus=min(1, target.paid_gpus(planner.job())))

        order = TrialSpec({}, 0, series=f"tiles {digest([request, [path.name for path in captures]])[:8]}")
        trial = self._scheduler.step(Stage.KERNEL, order, work)
        return dict(read_json(task_folder(self.folder.trials_folder / trial.name) / OUTPUT_FOLDER / "tiles.json"))

    def _stages(self) -> SearchOutcome:
        findings, found = self._findings, self._search(self._missing())
        findings.tiles = [from_plain(each, TunedTiles) for each in found["layers"]]
        if not all(each.timed for each in findings.tiles):
            raise InfersweepError("no tile was compiled in time; pass --resume, with more --search-minutes")
        for name, text in found["files"].items():
            write_atomic(self.folder.path / MOE_CONFIGS / name, text)
        if self._generate_only:
            raise Stop(
                StopReason.GENERATED, f"--generate-only ran no A/B, so the files in {MOE_CONFIGS}/ are not deployable"
            )
        variable = self.target.planner.tuning["moe"]["folder-variable"]
        files = verbatim({f"{MOE_CONFIGS}/{name}": text for name, text in found["files"].items()})
        self._enter(patch := Patch("moe-tiles", [{"env": {variable: f"{{{{ dir }}}}/{MOE_CONFIGS}"}, "files": files}]))
        speedup = geometric_mean(each.default_s / each.tuned_s for tuned in findings.tiles for each in tuned.timings)
        verdict = PatchVerdict(patch.name, "revert", "no tile beat the engine's own", True, speedup)
        findings.patches.append(self._if_loaded(self._compare(verdict)) if speedup > 1 else verdict)
        return self._outcome(Stop(StopReason.JUDGED, "the files were judged"))

    def _if_loaded(self, verdict: PatchVerdict) -> PatchVerdict:
        """A gain is not the files' unless the engine says that it read them."""
        contest = self._last_contest(verdict.name)
        loaded = loaded_moe_configs(self.folder.trials_folder / contest.candidate_runs[0].name)
        names = (Path(file).name for tuned in self._findings.tiles for file in tuned.files)
        if not (unread := [name for name in names if name not in loaded]):
            self._findings.notes.append("The engine's log says that it loaded the tuned files")
        elif verdict.correctness_passed:
            contest.barred = f"the engine's log does not say that it loaded {unread[0]}"
            return replace(verdict, verdict="revert", reason=contest.barred)
        return verdict
