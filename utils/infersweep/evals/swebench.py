"""SWE-bench Lite: patches from mini-swe-agent or from one prompt each, scored by the official harness."""

import json
import math
import os
import re
import shutil
import tempfile
import uuid
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from infersweep.core.children import require_program
from infersweep.core.errors import InfersweepError, InputError
from infersweep.core.files import read_json, read_jsonl, write_atomic, write_json
from infersweep.core.job import SWEBENCH
from infersweep.core.repository import Repository
from infersweep.evals.lm_eval import Graded, LmEval
from infersweep.evals.programs import EvalRun, require_module, run_harness
from infersweep.evals.settings import EvalSettings
from infersweep.formats.fields import flag
from infersweep.formats.script_env import MODAL_SECRETS

_DATASET = "princeton-nlp/SWE-bench_Lite"
_INSTANCES = 300
_HARNESS_WORKERS = 8
_MODAL_FILE = ".modal.toml"
_BAD_PATCH = ">>>>> Patch Apply Failed"  # in the harness's log of an instance
# The agent's exit status is the name of what it raised, and these are LiteLLM's for a server that did not answer.
_UNANSWERED = re.compile(r"API\w*Error|Timeout|(InternalServer|ServiceUnavailable|BadGateway|RateLimit)Error")
_DIFF_BLOCK = re.compile(r"^```(?:diff|patch)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class _Patches:
    by_instance: dict[str, str]
    unanswered: int  # how many are empty because the server did not answer


class _Report(TypedDict):
    """The keys that we read of the harness's report."""

    resolved_instances: int
    unresolved_instances: int
    empty_patch_instances: int
    error_instances: NotRequired[int]


class SweBench:
    task_name = SWEBENCH

    def __init__(self, settings: EvalSettings, repository: Repository, context_length: int | None) -> None:
        require_module("swebench", "SWE-bench Lite needs its official harness", "run `pip install swebench==4.1.0`")
        single_shot = settings.swebench_gen_mode == "single-shot"
        self._single_shot = LmEval(settings, repository, context_length) if single_shot else None
        if not self._single_shot:
            require_module(
                "minisweagent", "its agentic mode needs mini-swe-agent", "run `pip install mini-swe-agent==2.4.5`"
            )
        self._on_modal = bool(os.environ.get("MODAL_TOKEN_ID"))
        if self._on_modal:
            self._require_modal()
        else:
            require_program("docker", "SWE-bench's sandboxes need Docker, or MODAL_TOKEN_ID and MODAL_TOKEN_SECRET")
        self._instances = min(settings.limit or _INSTANCES, _INSTANCES)

    def _require_modal(self) -> None:
        if not os.environ.get("MODAL_TOKEN_SECRET") and not (Path.home() / _MODAL_FILE).exists():
            raise InfersweepError(
                "MODAL_TOKEN_ID is set without MODAL_TOKEN_SECRET; set both, or neither to use Docker"
            )
        if not self._single_shot:
            require_module("swerex", "mini-swe-agent reaches Modal by swe-rex", "run `pip install 'swe-rex[modal]'`")

    def grade(self, run: EvalRun) -> Graded:
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            patches = _one_diff_each(self._single_shot, run) if self._single_shot else self._by_agent(run, scratch)
            report = self._report(patches.by_instance, run, scratch)
            bad_patches = sum(
                _BAD_PATCH in log.read_text(errors="replace") for log in scratch.glob("logs/**/run_instance.log")
            )
        # The harness takes a patch that does not apply for its own error, and one that never came for the model's.
        resolved = report["resolved_instances"]
        wrong = max(0, report["unresolved_instances"] + report["empty_patch_instances"] - patches.unanswered)
        wrong += min(bad_patches, report.get("error_instances", 0))
        answers = {"correct": resolved, "wrong": wrong, "errored": self._instances - resolved - wrong}
        return Graded(_as_lm_eval(resolved, self._instances, run.model, report), {SWEBENCH: answers})

    def _by_agent(self, run: EvalRun, scratch: Path) -> _Patches:
        write_json(
            scratch / "engine.yaml", {"model": {"model_kwargs": {"api_base": f"{run.url}/v1", "temperature": 0}}}
        )
        argv = ["minisweagent.run.benchmarks.swebench", "--subset", _DATASET, "--split", "test"]
        argv += ["--slice", f"0:{self._instances}", "--workers", str(run.conc), "--output", str(scratch / "agent")]
        argv += ["--model", f"openai/{run.model}"]
        argv += ["--config", "swebench.yaml", "--config", str(scratch / "engine.yaml")]
        argv += ["--environment-class", "swerex_modal" if self._on_modal else "docker"]
        env = {"OPENAI_API_KEY": run.key or "EMPTY", "MSWEA_COST_TRACKING": "ignore_errors"}
        run_harness("mini-swe-agent", argv, run, scratch, env, secrets=MODAL_SECRETS)
        unanswered = 0
        for trajectory in scratch.glob("agent/*/*.traj*"):
            kept = Path(shutil.move(trajectory, run.folder / trajectory.name))
            with suppress(InputError, LookupError, TypeError):
                if _UNANSWERED.fullmatch(read_json(kept)["info"]["exit_status"]):
                    unanswered += 1
        predictions = read_json(scratch / "agent" / "preds.json")
        write_json(run.folder / "agent_preds.json", predictions)
        return _Patches({instance: entry["model_patch"] or "" for instance, entry in predictions.items()}, unanswered)

    def _report(self, patches: dict[str, str], run: EvalRun, scratch: Path) -> _Report:
        if not patches:
            raise InfersweepError(f"no patch was submitted; the log is in {run.folder}")
        predictions, run_id = run.folder / "predictions.jsonl", uuid.uuid4().hex[:12]
        lines = (
            {"instance_id": id_, "model_name_or_path": "engine", "model_patch": patch} for id_, patch in patches.items()
        )
        write_atomic(predictions, "".join(json.dumps(line) + "\n" for line in lines))
        argv = ["swebench.harness.run_evaluation", "--dataset_name", _DATASET, "--split", "test", "--run_id", run_id]
        argv += ["--predictions_path", str(predictions), "--max_workers", str(_HARNESS_WORKERS)]
        env = _home_with_modal_file(scratch) if self._on_modal else {}
        run_harness("swebench", [*argv, "--modal", flag(self._on_modal)], run, scratch, env, secrets=MODAL_SECRETS)
        report: _Report = read_json(scratch / f"engine.{run_id}.json")
        write_json(run.folder / f"swebench_report_conc{run.conc}.json", report)
        return report


def _home_with_modal_file(scratch: Path) -> dict[str, str]:
    """Return the variables for a home that is the user's, with an empty ~/.modal.toml added.

    The harness refuses to start without that file, although Modal reads its tokens from the environment.
    """
    if (Path.home() / _MODAL_FILE).exists():
        return {}
    home = scratch / "home"
    write_atomic(home / _MODAL_FILE, "")
    for entry in Path.home().glob(".*"):  # caches, and packages installed with `pip --user`
        (home / entry.name).symlink_to(entry)
    return {"HOME": str(home)}


def _one_diff_each(lm_eval: LmEval, run: EvalRun) -> _Patches:
    """Ask once for each instance, and take the last diff of the answer."""
    graded, patches = lm_eval.grade(run), {}
    for _, sample in read_jsonl(graded.samples[SWEBENCH]):
        diffs = _DIFF_BLOCK.findall(sample["resps"][0][0])
        patches[sample["doc"]["instance_id"]] = diffs[-1] if diffs else ""
    return _Patches(patches, graded.answers[SWEBENCH]["errored"])


def _as_lm_eval(resolved: int, instances: int, model: str, report: _Report) -> dict[str, Any]:
    share = resolved / instances
    scores = {"exact_match,resolved": share, "exact_match_stderr,resolved": math.sqrt(share * (1 - share) / instances)}
    return {
        "lm_eval_version": f"none (swebench {metadata.version('swebench')})",  # readers know a result by this key
        "model_name": model,
        "results": {SWEBENCH: scores},
        "configs": {SWEBENCH: {"metric_list": [{"metric": "exact_match"}], "filter_list": [{"name": "resolved"}]}},
        "n-samples": {SWEBENCH: {"effective": instances, "original": _INSTANCES}},
        "swebench": {"resolved": resolved, "total": instances, "report": report},
    }
