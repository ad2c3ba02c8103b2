"""`infersweep demo --tune`: an ordinary session on the demo's llama.cpp and model."""

from dataclasses import replace
from pathlib import Path
from typing import Protocol

from infersweep.core.repository import Repository
from infersweep.tune.front import run_to_decision, subject_of

TASK_FILE = Path(__file__).with_name("demo_task.yaml")


class Installed(Protocol):
    @property
    def gguf(self) -> Path: ...

    @property
    def tokenizer(self) -> Path: ...


def tune_demo(demo: Installed, out: Path) -> None:
    model = {"model": {"path": str(demo.gguf), "tokenizer": str(demo.tokenizer)}}
    # The task's folder has no recipes, so the baseline is llama.cpp's own defaults wherever the command is run.
    subject = subject_of(TASK_FILE, model, None, Repository(TASK_FILE.parent))
    run_to_decision(replace(subject, folder=out))
