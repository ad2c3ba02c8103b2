"""The inputs of e2e-tests.yml, checked the same way on a laptop before a dispatch and in the run that it starts."""

import json
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from infersweep.core.errors import InfersweepError, UsageError, suggestion
from infersweep.core.git import Git
from infersweep.core.repository import Repository
from infersweep.engines.recipes import Recipe
from infersweep.evals.settings import parse_limit
from infersweep.formats.fields import flag
from infersweep.formats.matrix_row import MatrixRow
from infersweep.plan.delta import plan_delta
from infersweep.plan.labels import Mode
from infersweep.plan.matrix import expand
from infersweep.plan.selection import Selection

SelectionParser = Callable[[Sequence[str]], Selection]

_FORMS = {
    "duration-override": (r"[1-9]\d{0,8}", "a whole number of seconds"),
    "swebench-gen-mode": ("single-shot|agentic", "single-shot or agentic"),
    "power-producer-sha": ("[0-9a-f]{40}", "a commit's 40 hex digits"),
}


def _is_list_of_text(text: str) -> bool:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return False
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _in_a_fresh_clone(root: Path, ref: str) -> str:
    """There, a branch is known only as origin's."""
    return ref if Git(root).find(ref) or not Git(root).find(f"origin/{ref}") else f"origin/{ref}"


@dataclass(frozen=True)
class DispatchInputs:
    generate_cli_command: str = ""
    test_name: str = ""
    ref: str = ""
    duration_override: str = ""
    require_power: bool = False
    power_producer_sha: str = ""
    agentx_fast: bool = False
    eval_limit: str = ""
    swebench_gen_mode: str = ""
    changelog_base_ref: str = ""
    changelog_head_ref: str = ""
    trim_conc: bool = False
    all_evals: bool = False
    evals_only: bool = False
    fail_fast: bool = False
    pr_labels_json: str = "[]"

    def __post_init__(self) -> None:
        given = self.as_sent()
        for name, (form, words) in _FORMS.items():
            if name in given and not re.fullmatch(form, given[name], re.ASCII):
                raise UsageError(f'{name} is "{given[name]}"; give {words}')
        if self.eval_limit:
            parse_limit(self.eval_limit)
        if not _is_list_of_text(self.pr_labels_json):
            raise UsageError(f'pr-labels-json is {self.pr_labels_json}; give a JSON list such as ["skip_queue"]')
        if bool(self.changelog_base_ref) != bool(self.changelog_head_ref):
            raise UsageError("give both changelog-base-ref and changelog-head-ref, or neither")
        if not (self.changelog_base_ref or self.generate_cli_command):
            raise UsageError("nothing to run: give full-sweep ... or test-config ..., or both changelog refs")

    @classmethod
    def received(cls, inputs: Mapping[str, Any]) -> "DispatchInputs":
        """From the workflow's `inputs`, where a boolean may come as text."""
        defaults = {field.name.replace("_", "-"): field.default for field in fields(cls)}
        values: dict[str, Any] = {}
        for name, value in inputs.items():
            if name not in defaults:
                raise UsageError(f'unknown input "{name}"; {suggestion(name, defaults)}')
            if text := "" if value is None else str(value).strip():
                values[name.replace("-", "_")] = text.lower() == "true" if isinstance(defaults[name], bool) else text
        return cls(**values)

    def as_sent(self) -> dict[str, str]:
        """Those that differ from their defaults."""
        values = {f.name: getattr(self, f.name) for f in fields(self) if getattr(self, f.name) != f.default}
        return {name.replace("_", "-"): flag(value) if value is True else value for name, value in values.items()}

    @property
    def mode(self) -> Mode:
        mode = Mode(fail_fast=self.fail_fast, agentx_fast=self.agentx_fast)
        if not self.changelog_base_ref:
            return mode
        return replace(mode, trim=self.trim_conc, all_evals=self.all_evals, evals_only=self.evals_only)

    @property
    def unread(self) -> list[str]:
        """The inputs that were given, and that this kind of dispatch does not read."""
        names = ["generate-cli-command"] if self.changelog_base_ref else ["trim-conc", "all-evals", "evals-only"]
        return [name for name in names if name in self.as_sent()]

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(json.loads(self.pr_labels_json))

    @property
    def duration_s(self) -> int | None:
        return int(self.duration_override) if self.duration_override else None

    @property
    def recipes(self) -> list[Recipe]:
        evals: dict[str, object] = {"swebench-gen-mode": self.swebench_gen_mode} if self.swebench_gen_mode else {}
        if self.eval_limit:
            evals["limit"] = parse_limit(self.eval_limit)
        return [Recipe.of({"evals": evals}, "the dispatch's inputs")] if evals else []

    def rows(self, repository: Repository, parse: SelectionParser) -> list[MatrixRow]:
        """No shell sees the command, so a pattern such as *-b200-* stays as it was typed."""
        if self.changelog_base_ref:
            base = _in_a_fresh_clone(repository.root, self.changelog_base_ref)
            head = _in_a_fresh_clone(repository.root, self.changelog_head_ref)
            rows = list(plan_delta(repository.root, base, head, self.mode).expanded)
        else:
            try:
                words = shlex.split(self.generate_cli_command)
            except ValueError as error:
                raise UsageError(f"generate-cli-command cannot be split into words: {error}") from None
            rows = expand(parse(words))
        if not rows:
            raise InfersweepError("these inputs select no rows; try them with `infersweep matrix` or `infersweep plan`")
        return rows
