"""Scoring a deployment with EleutherAI's lm-eval."""

import json
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from infersweep.core.errors import InfersweepError
from infersweep.core.files import read_jsonl, write_json
from infersweep.core.repository import Repository
from infersweep.evals.programs import EvalRun, require_module, run_harness
from infersweep.evals.relay import Relay, conversation_key
from infersweep.evals.settings import EvalSettings
from infersweep.evals.task_files import task_setting
from infersweep.evals.tasks import EvalTask
from infersweep.formats.eval_folder import read_eval_result
from infersweep.formats.eval_result import score_names

_HUB_SECRETS = ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")  # for a gated data set
_NEVER_S = 30 * 24 * 3600  # the relay times each request; lm-eval's own limit must not end the whole run


@dataclass(frozen=True)
class Graded:
    result: dict[str, Any]  # in lm-eval's shape
    answers: dict[str, dict[str, int]]  # by task: how many were correct, wrong, truncated and errored
    errors: dict[str, int] = field(default_factory=dict)  # how often each was seen
    samples: dict[str, Path] = field(default_factory=dict)  # by task: lm-eval's file of each prompt and answer


def _count_answers(samples: Path, score_name: str, endings: Mapping[str, str]) -> dict[str, int]:
    """Count each problem once, by how it was answered. One that was cut after its solution is still correct."""
    metric, _, filter_name = score_name.partition(",")
    counts = dict.fromkeys(("correct", "wrong", "truncated", "errored"), 0)
    for _, sample in read_jsonl(samples):
        if sample["filter"] != filter_name:
            continue
        (prompt,) = sample["arguments"]["gen_args_0"]["arg_0"]
        ending = endings[conversation_key(json.loads(prompt))]
        if sample.get(metric) == 1:
            counts["correct"] += 1
        elif ending == "finished":
            counts["wrong"] += 1
        else:
            counts[ending] += 1
    return counts


def _keep_samples(result_file: Path, tasks: Iterable[str], run: EvalRun) -> dict[str, Path]:
    """Move each task's samples from beside lm-eval's result into the job's folder."""
    stamp, kept = result_file.stem.removeprefix("results_"), {}
    for task in tasks:
        if (samples := result_file.with_name(f"samples_{task}_{stamp}.jsonl")).exists():
            kept[task] = Path(shutil.move(samples, run.folder / f"{samples.stem}_conc{run.conc}.jsonl"))
    return kept


class LmEval:
    def __init__(self, settings: EvalSettings, repository: Repository, context_length: int | None) -> None:
        require_module("lm_eval", "evals need lm-eval", "install infersweep with its `evals` extra, or pass --no-evals")
        self._settings = settings
        self._task = EvalTask.find(settings, repository)
        self._task.require_room(settings, context_length)
        self.task_name = str(task_setting(self._task.file, "task"))

    def grade(self, run: EvalRun) -> Graded:
        relay = Relay(run.url, self._settings.timeout_s, run.key)
        with tempfile.TemporaryDirectory() as name, relay.serving() as url:
            scratch = Path(name)
            env = {"OPENAI_API_KEY": "EMPTY", "no_proxy": "127.0.0.1"}  # the relay adds the key
            if self._task.splits:
                env |= {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
            write_json(scratch / "arguments.json", self._arguments(run, url, scratch))
            argv = ["infersweep.evals.lm_eval_child", str(scratch / "arguments.json"), str(scratch / "out")]
            secrets = () if self._task.splits else _HUB_SECRETS
            run_harness("lm-eval", argv, run, run.root, env, lambda: len(relay.endings), secrets)
            if not (result_file := next((scratch / "out").rglob("results_*.json"), None)):
                raise InfersweepError(f"lm-eval wrote no result; its log is in {run.folder}")
            result = read_eval_result(result_file)
            samples = _keep_samples(result_file, result["results"], run)
        answers = {task: _count_answers(samples[task], score_names(result, task)[0], relay.endings) for task in samples}
        return Graded(result, answers, dict(relay.errors.most_common(3)), samples)

    def _arguments(self, run: EvalRun, url: str, scratch: Path) -> dict[str, Any]:
        """Return the arguments of lm-eval's `simple_evaluate`."""
        settings = self._settings
        model = {"model": run.model, "base_url": url, "num_concurrent": run.conc, "eos_string": "</s>"}
        return {
            "model": "local-chat-completions",
            "model_args": model | {"timeout": _NEVER_S, "max_retries": 5, "tokenized_requests": False},
            "gen_kwargs": {"temperature": 0, "top_p": 1, "max_tokens": settings.answer_tokens(run.context_length)},
            "tasks": [str(self._task.file_in(scratch))],
            "limit": settings.limit,
            "num_fewshot": settings.fewshot,
            "apply_chat_template": True,
            "fewshot_as_multiturn": True,
        }
