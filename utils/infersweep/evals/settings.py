"""What a recipe's `evals` section says."""

import re
from dataclasses import dataclass
from typing import Literal

from infersweep.core.errors import UsageError
from infersweep.core.load import LoadSettings
from infersweep.core.schema import structure

_PROMPT_ALLOWANCE_TOKENS = 4096
_USUAL_CONTEXT_TOKENS = 9472  # of an 8k1k row, at which thresholds are set
_MAX_ANSWER_TOKENS = _UNKNOWN_CONTEXT_TOKENS = 16384


def parse_limit(text: str) -> int | None:
    """Parse what a flag or a dispatch gives for `limit`."""
    if not re.fullmatch(r"[1-9][0-9]{0,8}|full", text):
        raise UsageError(f'eval-limit is "{text}"; give a number of instances, or full')
    return None if text == "full" else int(text)


@dataclass(frozen=True)
class EvalSettings:
    task: str = "gsm8k"  # a file of evals/ by its stem, or a path
    data: str | None = None  # a JSONL file, in place of the task's data set
    fewshot_data: str | None = None
    fewshot: int | None = None
    limit: int | None = None
    max_tokens: int | None = None
    timeout_s: float = 1800  # of one request, from its send
    swebench_gen_mode: Literal["agentic", "single-shot"] = "agentic"

    @classmethod
    def of(cls, load: LoadSettings) -> "EvalSettings":
        return structure(load.evals, cls)

    def answer_tokens(self, context_length: int | None) -> int:
        context = context_length or _UNKNOWN_CONTEXT_TOKENS
        left = context - _PROMPT_ALLOWANCE_TOKENS if context > _PROMPT_ALLOWANCE_TOKENS else context // 2
        return self.max_tokens or min(left, _MAX_ANSWER_TOKENS)

    def is_cramped_by(self, context_length: int | None) -> bool:
        """Whether answers get less room than usual, without anyone having chosen so."""
        return not self.max_tokens and self.answer_tokens(context_length) < self.answer_tokens(_USUAL_CONTEXT_TOKENS)
