"""The child process that calls lm-eval: `python -m infersweep.evals.lm_eval_child ARGUMENTS.json OUT`.

lm-eval's own command first reads its thousands of built-in task files, while the engine's GPUs would stand idle.
"""

import json
import sys
from pathlib import Path
from typing import Any


def _evaluate(arguments: dict[str, Any], out: str) -> None:
    from lm_eval import simple_evaluate
    from lm_eval.loggers import EvaluationTracker
    from lm_eval.tasks import TaskManager

    sys.dont_write_bytecode = True  # a task's own modules lie in the user's repository
    tracker = EvaluationTracker(output_path=out)
    tasks = TaskManager(include_defaults=False, metadata=arguments["model_args"])
    result = simple_evaluate(**arguments, task_manager=tasks, evaluation_tracker=tracker, log_samples=True)
    samples = result.pop("samples")
    tracker.save_results_aggregated(results=result, samples=samples)
    for task in result["configs"]:
        tracker.save_results_samples(task_name=task, samples=samples[task])


if __name__ == "__main__":
    _evaluate(json.loads(Path(sys.argv[1]).read_bytes()), sys.argv[2])
