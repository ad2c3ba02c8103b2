"""Scoring a deployment with EleutherAI's lm-eval."""

import json
import shutil
import tempfile
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infersweep.core.errors import InfersweepError
from infersweep.core.files import read_jsonl, write_json
from infersweep.core.repository import Repository
from infersweep.evals.programs import Sitting, require_module, run_module
from infersweep.evals.relay import Relay, conversation_key
from infersweep.evals.settings import EvalSettings
from infersweep.evals.task_files import task_setting
from infersweep.evals.tasks import EvalTask
from infersweep.results.evals.folder import read_result
from infersweep.results.evals.gate import score_names

_HUB_SECRETS = ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")  # for a gated data set
_NEVER_S = 30 * 24 * 3600  # the relay times each request; lm-eval's own limit must not end the whole run


@dataclass(frozen=True)
class Graded:
    result: dict[str, Any]  # in lm-eval's shape
    answers: dict[str, dict[str, int]]  # by task: how many were correct, wrong, truncated and errored
    errors: dict[str, int]  # how often each was seen


def _messages(sample: Mapping[str, Any]) -> list[dict[str, Any]]:
    (prompt,) = sample["arguments"]["gen_args_0"]["arg_0"]
    messages: list[dict[str, Any]] = json.loads(prompt)
    return messages


def _count_answers(samples: Path, score_name: str, endings: Mapping[str, str]) -> dict[str, int]:
    """Each problem counts once. An answer that was cut after its solution is still correct."""
    metric, _, filter_name = score_name.partition(",")
    counts = Counter(dict.fromkeys(("correct", "wrong", "truncated", "errored"), 0))
    for _, sample in read_jsonl(samples):
        if sample["filter"] == filter_name:
            ending = endings[conversation_key(_messages(sample))]
            counts["correct" if sample.get(metric) == 1 else "wrong" if ending == "finished" else ending] += 1
    return dict(counts)


class LmEval:
    def __init__(self, settings: EvalSettings, repository: Repository, context_length: int | None) -> None:
        require_module("lm_eval", "evals need lm-eval", "install infersweep with its `evals` extra, or pass --no-evals")
        self._settings = settings
        self._task = EvalTask.find(settings, repository)
        self._task.require_room(settings, context_length)
        self.task_name = str(task_setting(self._task.file, "task"))
        self.samples: dict[str, Path] = {}  # by task, once it has run

    def grade(self, sitting: Sitting) -> Graded:
        relay = Relay(sitting.url, self._settings.timeout_s, sitting.api_key)
        with tempfile.TemporaryDirectory() as name, relay.serving() as url:
            scratch = Path(name)
            env = {"OPENAI_API_KEY": "EMPTY", "no_proxy": "127.0.0.1"}  # the relay adds the key
            env |= {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"} if self._task.splits else {}
            write_json(scratch / "arguments.json", self._arguments(sitting, url, scratch))
            argv = ["infersweep.evals.lm_eval_child", str(scratch / "arguments.json"), str(scratch / "out")]
            secrets = () if self._task.splits else _HUB_SECRETS
            run_module("lm-eval", argv, sitting, sitting.root, env, lambda: len(relay.endings), secrets)
            result = self._take_files(scratch / "out", sitting)
        answers = {
            task: _count_answers(path, score_names(result, task)[0], relay.endings)
            for task, path in self.samples.items()
        }
        return Graded(result, answers, dict(relay.errors.most_common(3)))

    def _arguments(self, sitting: Sitting, url: str, scratch: Path) -> dict[str, Any]:
        """Those of lm-eval's `simple_evaluate`."""
        settings = self._settings
        model = {"model": sitting.model, "base_url": url, "num_concurrent": sitting.conc, "eos_string": "</s>"}
        return {
            "model": "local-chat-completions",
            "model_args": model | {"timeout": _NEVER_S, "max_retries": 5, "tokenized_requests": False},
            "gen_kwargs": {"temperature": 0, "top_p": 1, "max_tokens": settings.answer_tokens(sitting.context_length)},
            "tasks": [str(self._task.file_in(scratch))],
            "limit": settings.limit,
            "num_fewshot": settings.fewshot,
            "apply_chat_template": True,
            "fewshot_as_multiturn": True,
        }

    def _take_files(self, out: Path, sitting: Sitting) -> dict[str, Any]:
        if not (files := list(out.rglob("results_*.json"))):
            raise InfersweepError(f"lm-eval wrote no result; its log is in {sitting.folder}")
        result, stamp = read_result(files[0]), files[0].stem.removeprefix("results_")
        for task in result["results"]:
            if (samples := files[0].with_name(f"samples_{task}_{stamp}.jsonl")).exists():
                self.samples[task] = sitting.folder / f"{samples.stem}_conc{sitting.conc}.jsonl"
                shutil.move(samples, self.samples[task])
        return result
