"""`infersweep demo --tune`: an ordinary session on the demo's llama.cpp and model."""

from dataclasses import replace
from pathlib import Path

from infersweep.core.repository import Repository
from infersweep.tune.front import run_to_decision, subject_of

TASK_FILE = Path(__file__).with_name("demo_task.yaml")


def tune_demo(gguf: Path, tokenizer: Path, out: Path) -> None:
    model = {"model": {"path": str(gguf), "tokenizer": str(tokenizer)}}
    # The task's folder has no recipes, so the baseline is llama.cpp's own defaults wherever the command is run.
    subject = subject_of(TASK_FILE, model, None, Repository(TASK_FILE.parent))
    run_to_decision(replace(subject, folder=out))
