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
from infersweep.formats.matrix_row import MatrixRow, concs_of
from infersweep.plan.configs import load_masters
from infersweep.plan.delta import plan_delta
from infersweep.plan.labels import MAX_REPEATS, Mode
from infersweep.plan.matrix import expand, expand_configs, selected_configs
from infersweep.plan.selection import Evals, Selection

SelectionParser = Callable[[Sequence[str]], Selection]

_FORMS = {
    "duration-override": (r"[1-9]\d{0,8}", "a whole number of seconds"),
    "repeats": (r"1?[1-9]|[12]0", f"a whole number from 1 to {MAX_REPEATS}"),
    "image": (r"\w[\w./:@#+-]*", "an image's name, such as vllm/vllm-openai:v0.27.1"),
    "conc": (r"[1-9]\d{0,5}([ ,]+[1-9]\d{0,5})*", "whole numbers, such as 8 or 8,48"),
    "swebench-gen-mode": ("single-shot|agentic", "single-shot or agentic"),
    "power-producer-sha": ("[0-9a-f]{40}", "a commit's 40 hex digits"),
}


def _is_list_of_text(text: str) -> bool:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return False
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _words(text: str, name: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise UsageError(f"{name} cannot be split into words: {error}") from None


def _unlisted_concs(selection: Selection) -> tuple[int, ...]:
    """Find the concurrencies that are asked for, and that none of the selected configs lists."""
    if not selection.concs:
        return ()
    masters = load_masters(selection.config_files, selection.runner_config)
    rows = expand_configs(
        masters, selected_configs(masters, selection), replace(selection, evals=Evals.NONE, trim_conc=False)
    )
    listed = {conc for each in rows for conc in concs_of(each.row)}
    return tuple(conc for conc in selection.concs if conc not in listed)


def in_a_fresh_clone(root: Path, ref: str) -> str:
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
    repeats: str = ""
    image: str = ""
    server_flags: str = ""
    conc: str = ""
    profile: bool = False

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
        if self.conc and self.changelog_base_ref:
            raise UsageError("conc goes with a selection of configs, and not with changelog refs")
        self.recipes  # noqa: B018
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
        return cls(**values).with_flags_lifted()

    def with_flags_lifted(self) -> "DispatchInputs":
        """Take an input's flag out of the command, where people also type it."""
        words = [] if self.changelog_base_ref else _words(self.generate_cli_command, "generate-cli-command")
        kept, lifted, rest = [], dict[str, Any](), iter(words)
        for word in rest:
            name, equals, value = word.partition("=")
            if name in ("--repeats", "--image", "--server-flags"):
                if not (value := value if equals else next(rest, "")):
                    raise UsageError(f"{name} needs a value")
                lifted[name[2:].replace("-", "_")] = value
            else:
                kept.append(word)
        return replace(self, generate_cli_command=shlex.join(kept), **lifted) if lifted else self

    def as_sent(self) -> dict[str, str]:
        """Those that differ from their defaults."""
        values = {f.name: getattr(self, f.name) for f in fields(self) if getattr(self, f.name) != f.default}
        return {name.replace("_", "-"): flag(value) if value is True else value for name, value in values.items()}

    @property
    def mode(self) -> Mode:
        mode = Mode(fail_fast=self.fail_fast, agentx_fast=self.agentx_fast, repeats=int(self.repeats or 1))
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
        recipes = [Recipe.of({"evals": evals}, "the dispatch's inputs")] if evals else []
        flags = _words(self.server_flags, "server-flags")
        return [*recipes, Recipe.of_flags(flags, "the server flags")] if flags else recipes

    def _changelog_rows(self, root: Path) -> list[MatrixRow]:
        git = Git(root)
        base, head = (in_a_fresh_clone(root, ref) for ref in (self.changelog_base_ref, self.changelog_head_ref))
        if not self.ref and git.commit(head) != git.commit("HEAD"):
            advice = "give it as ref too, or renew the workflows with `infersweep init . --workflows-only`"
            raise InfersweepError(
                f"{head} is not checked out, so other configs than its own would be measured; {advice}"
            )
        return list(plan_delta(root, base, head, self.mode).expanded)

    def _selection(self, parse: SelectionParser) -> Selection:
        """No shell sees the command, so a pattern such as *-b200-* stays as it was typed."""
        selection = parse(_words(self.generate_cli_command, "generate-cli-command"))
        if concs := tuple(map(int, re.findall(r"\d+", self.conc))):
            return replace(selection, concs=concs, added_concs=concs, min_conc=None, max_conc=None)
        return replace(selection, added_concs=_unlisted_concs(selection))

    def rows(self, repository: Repository, parse: SelectionParser) -> tuple[Sequence[MatrixRow], str]:
        """Expand the rows, and say in what they depart from their configs."""
        selection = None if self.changelog_base_ref else self._selection(parse)
        rows = expand(selection) if selection else self._changelog_rows(repository.root)
        if not rows:
            raise InfersweepError("these inputs select no rows; try them with `infersweep matrix` or `infersweep plan`")
        if self.image:  # InferenceX's hash of the row would name the config's own image
            rows = [each.with_fields({"image": self.image, "recipe-fingerprint": ""}) for each in rows]
        concs = ",".join(map(str, selection.added_concs)) if selection else ""
        changes = {"image": self.image, "server flags": self.server_flags, "conc": concs}
        return rows, "; ".join(f"{name} {value}" for name, value in changes.items() if value)
