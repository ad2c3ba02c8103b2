"""Which parameters this session may change, rebuilt from the installed engine, and why not the others."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from infersweep.core.errors import InfersweepError, UsageError, suggestion
from infersweep.core.point import Parallelism
from infersweep.engines.layers import as_text
from infersweep.engines.templates import render
from infersweep.projection.memory import legal_tp_sizes
from infersweep.projection.regime import limit_named
from infersweep.projection.shapes import has_mtp_head
from infersweep.tune.search.space import POINT_PARAMETERS, Family, Parameter, Setting, Value, spell_value
from infersweep.tune.task import TuneTask
from infersweep.tune.trial.options import HelpOption, given_to, parse_help
from infersweep.tune.trial.planner import TrialPlanner, words
from infersweep.tune.trial.sizing import sizing_of
from infersweep.tune.trial.target import TuningTarget

_PLAIN_HELP = {"env": {"COLUMNS": "400", "NO_COLOR": "1"}}  # so that no flag is wrapped or cut short
UNTRIED_MTP = "the model has an MTP head, which is tried only with workload.dataset_path or model.draft_acceptance"
_OTHER = "other"
_NUMBER = re.compile(r"\d+(\.\d+)?")
_DRAFT_TOKENS = ("3", "2", "1")


@dataclass(frozen=True)
class AuditEntry:
    name: str
    family: str
    status: Literal["selected", "excluded", "inapplicable"]
    reason: str


@dataclass(frozen=True)
class Space:
    parameters: dict[str, Parameter]  # in the order of screening
    audit: tuple[AuditEntry, ...]
    given: Setting  # what the baseline is launched with

    def applicable(self, setting: Setting) -> Setting:
        """The part of a setting from elsewhere that differs from the baseline, and may be tried here."""
        return {
            name: value
            for name, value in setting.items()
            if value != self.given.get(name) and self._allows(name, value)
        }

    def _allows(self, name: str, value: Value) -> bool:
        """A word may name a backend that this GPU lacks, and a lower limit of sequences would cap the load unseen."""
        if not (parameter := self.parameters.get(name)):
            return False
        is_size = all(_NUMBER.fullmatch(str(each)) for each in (value, *parameter.values))
        is_free = name not in POINT_PARAMETERS and limit_named(name) != "sequences"
        return value in parameter.values or (is_size and is_free)


def read_options(target: TuningTarget) -> list[HelpOption]:
    """The installed engine's flags; none for an external server."""
    if target.task.engine.external_url:
        return []
    framework = target.planner.point.deployment.framework
    if "help" not in target.planner.tuning:
        raise InfersweepError(f"{framework} does not say what may be tuned; add `tuning` to engines/{framework}.yaml")
    argv = words(target.planner.tuning["help"], target.variables({}))
    if not (options := parse_help(target.launcher.output_of(target.planner.job(extra=_PLAIN_HELP), argv))):
        raise InfersweepError(f"`{' '.join(argv)}` lists no flags; check `tuning.help` in the engine's file")
    return options


def check_names(planner: TrialPlanner) -> None:
    """A task chooses among the engine file's parameters, and cannot add any."""
    flags, task = planner.tuning.get("parameters", {}), planner.task
    for name in (*task.scope.only, *task.scope.never):
        if name not in (known := {*flags, *POINT_PARAMETERS, *map(str, Family)}):
            raise UsageError(f'scope names "{name}", which is no parameter or family; {suggestion(name, known)}')
    for name in task.search.values:
        if name not in flags:
            advice = f"{suggestion(name, flags)} (or add it to `tuning.parameters` in the engine's file)"
            raise UsageError(f'search.values names "{name}", which is not on the allowlist; {advice}')


def discover(target: TuningTarget, options: Sequence[HelpOption], baseline: Setting, order: Sequence[Family]) -> Space:
    """`order` holds the families to search, the first first."""
    sorter = _Sorter(target, baseline, order)
    entries: Mapping[str, Any] = target.planner.tuning.get("parameters", {})
    for parameter in _point_parameters(target, baseline):
        sorter.offer(parameter)
    sorter.audit += _untried_speculation(target)
    for name, entry in entries.items():
        if not name.startswith("-"):  # no help lists a variable or an option
            sorter.consider(name, entry, HelpOption((name,), takes_value=True, default=_inherited(target, name)))
        elif option := next((each for each in options if each.spelled(name) and not each.deprecated), None):
            sorter.consider(name, entry, option)
        else:
            sorter.audit.append(
                AuditEntry(name, entry["family"], "inapplicable", "the installed engine does not have it")
            )
    for option in options:
        if not option.deprecated and not any(map(option.spelled, entries)):
            sorter.audit.append(_unlisted(target, option))
    ranked = sorted(sorter.selected, key=lambda parameter: order.index(parameter.family))
    return Space({parameter.name: parameter for parameter in ranked}, tuple(sorter.audit), sorter.given)


def _inherited(target: TuningTarget, variable: str) -> str | None:
    if not (fleet := target.launcher.fleet):
        return None
    return fleet.env.get(variable, os.environ.get(variable) if fleet.inherits_env else None)


def _unlisted(target: TuningTarget, option: HelpOption) -> AuditEntry:
    patterns = target.planner.tuning.get("families", {}).items()
    try:
        family = next((name for name, pattern in patterns if re.search(pattern, " ".join(option.spellings))), _OTHER)
    except re.error as error:
        raise InfersweepError(f"`tuning.families` in the engine's file has a bad pattern: {error}") from None
    if target.planner.engine.reserved.intersection(option.spellings):
        return AuditEntry(option.name, family, "excluded", "it follows from the layout or the launcher")
    if family == _OTHER:
        return AuditEntry(option.name, family, "inapplicable", "it is in no family that bears on speed")
    return AuditEntry(option.name, family, "excluded", "it is not on the engine file's allowlist")


def _point_parameters(target: TuningTarget, baseline: Setting) -> Iterator[Parameter]:
    point, ladder = target.planner.point_for(baseline), target.task.workload.ladder
    if len(ladder) > 1 and not target.task.unconstrained:
        rung = ladder.index(point.conc)
        neighbours = [*ladder[rung + 1 : rung + 2], *ladder[max(rung - 1, 0) : rung]]
        yield Parameter("conc", Family.SCHEDULING, tuple(map(str, neighbours)))
    if not target.task.engine.external_url and isinstance(sizes := point.deployment.topology, Parallelism):
        yield from _layouts(target, sizes)
        yield from _speculation(target, baseline)


def _layouts(target: TuningTarget, sizes: Parallelism) -> Iterator[Parameter]:
    settings, shape = target.planner.engine.settings, target.model.shape
    if "tp" in settings and (sizing := sizing_of(target)):
        others = sorted(set(sizing.workable) - {sizes.tp}, key=lambda tp: max(tp / sizes.tp, sizes.tp / tp))
        yield Parameter("tp", Family.LAYOUT, tuple(map(str, others)))
    if target.model.is_moe and sizes.tp > 1:
        if "ep" in settings:
            yield Parameter("ep", Family.LAYOUT, (str(1 if sizes.ep > 1 else sizes.tp),))
        if "dp-attn" in settings:
            yield Parameter("dp-attn", Family.LAYOUT, (not sizes.dp_attention,))
    if sizes.ulysses % 2 == 0:  # the same GPUs, with a factor of two moved to another kind of parallelism
        halved: Setting = {"ulysses": str(sizes.ulysses // 2)}
        if "ring" in settings:
            yield Parameter("ring", Family.LAYOUT, (str(2 * sizes.ring),), halved, ("cfg",))
        if "cfg" in settings and sizes.cfg == 1:
            yield Parameter("cfg", Family.LAYOUT, ("2",), halved)
    pp = 1 if sizes.pp > 1 else 2
    tp, rest = divmod(sizes.tp * sizes.pp, pp)  # on the same GPUs
    if "pp" in settings and not rest and shape and tp in legal_tp_sizes(shape, tp) and target.variables({})["vendor"]:
        yield Parameter("pp", Family.LAYOUT, (str(pp),), {"tp": str(tp)}, ("spec-decoding", "dp-attn"))


def _has_mtp(target: TuningTarget) -> bool:
    return "mtp" in target.planner.engine.settings and has_mtp_head(target.model.config)


def _drafts_are_telling(task: TuneTask) -> bool:
    """On random tokens a drafter is accepted more often, or less, than on anything that users send."""
    return bool(task.workload.dataset_path or task.model.draft_acceptance)


def _speculation(target: TuningTarget, baseline: Setting) -> Iterator[Parameter]:
    now, telling = target.planner.point.deployment.spec_decoding, _drafts_are_telling(target.task)
    methods = ["mtp"] * (telling and _has_mtp(target)) + ["draft_model"] * bool(target.task.model.draft_model)
    if others := tuple(methods if now == "none" else ["none"] * telling):
        yield Parameter("spec-decoding", Family.SPECULATION, others)
    if telling and others:
        depths = tuple(each for each in _DRAFT_TOKENS if each != str(target.variables(baseline)["draft_tokens"]))
        yield Parameter(
            "draft-tokens", Family.SPECULATION, depths, {"spec-decoding": others[0]} if now == "none" else {}
        )


def _untried_speculation(target: TuningTarget) -> Iterator[AuditEntry]:
    if not target.task.engine.external_url and _has_mtp(target) and not _drafts_are_telling(target.task):
        yield AuditEntry("mtp", Family.SPECULATION, "excluded", UNTRIED_MTP)


class _Sorter:
    def __init__(self, target: TuningTarget, baseline: Setting, order: Sequence[Family]) -> None:
        self._task, self._order = target.task, order
        self._variables = target.variables(baseline)
        self.given = given_to(target.planner.servers(baseline))
        self._variables["flag"] = self.given.get
        self.selected: list[Parameter] = []
        self.audit: list[AuditEntry] = []

    def consider(self, name: str, entry: Mapping[str, Any], option: HelpOption) -> None:
        family = Family(entry["family"])
        if "excluded" in entry:
            self.audit.append(AuditEntry(name, family, "excluded", entry["excluded"]))
        elif self._task.unconstrained and limit_named(name) == "sequences":
            self.audit.append(
                AuditEntry(name, family, "excluded", "offline, the engine's own limit is what is measured")
            )
        elif not render(entry.get("when", True), self._variables):
            self.audit.append(
                AuditEntry(name, family, "inapplicable", entry.get("otherwise", "it does not apply here"))
            )
        else:
            parameter = Parameter(
                name,
                family,
                self._values(name, entry, option),
                needs={flag: value is True or as_text(value) for flag, value in entry.get("needs", {}).items()},
                conflicts=tuple(entry.get("conflicts", ())),
                lossy=entry.get("lossy", False),
                kernel=entry.get("kernel"),
                speedup=entry.get("speedup"),
            )
            self.offer(parameter)

    def offer(self, parameter: Parameter) -> None:
        name, family, scope = parameter.name, parameter.family, self._task.scope
        if {name, family, *parameter.needs} & set(scope.never) or (scope.only and not {name, family} & set(scope.only)):
            self.audit.append(AuditEntry(name, family, "excluded", "it is outside the task's scope"))
        elif parameter.lossy and (why := self._why_no_loss(name)):
            self.audit.append(AuditEntry(name, family, "excluded", why))
        elif family not in self._order:
            self.audit.append(AuditEntry(name, family, "excluded", "the diagnosis does not point to its family"))
        elif not parameter.values:
            self.audit.append(AuditEntry(name, family, "inapplicable", "it has no usable value but the baseline's"))
        else:
            self.audit.append(AuditEntry(name, family, "selected", ", ".join(map(spell_value, parameter.values))))
            self.selected.append(parameter)

    def _why_no_loss(self, name: str) -> str | None:
        task = self._task
        if not task.workload.images:
            return None if task.search.quality else "it changes answers, and the task has no quality set"
        is_asked_for = name in task.scope.only or name in task.search.values
        return None if is_asked_for else "it changes images, and neither scope.only nor search.values names it"

    def _values(self, name: str, entry: Mapping[str, Any], option: HelpOption) -> tuple[Value, ...]:
        asked = self._task.search.values.get(name)
        if not option.takes_value:
            if asked:
                raise UsageError(f"search.values gives {name} values, but it is a switch; remove them")
            return (name not in self.given,)
        if wrong := [value for value in asked or () if option.choices and value not in option.choices]:
            raise UsageError(f'search.values: {name} cannot be "{wrong[0]}"; {suggestion(wrong[0], option.choices)}')
        rendered = render(entry.get("values", list(option.choices)), self._variables)
        listed = asked or [as_text(value) for value in rendered if value is not False and value is not None]
        current = next((self.given[flag] for flag in option.spellings if flag in self.given), option.default)
        allowed = (value for value in listed if not option.choices or value in option.choices)
        return tuple(dict.fromkeys(value for value in allowed if value != current))
