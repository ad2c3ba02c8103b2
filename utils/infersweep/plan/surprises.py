"""Warnings for where InferenceX's flags, which we keep, do something other than they seem to."""

from collections.abc import Iterator, Sequence

from infersweep.core.errors import suggestion
from infersweep.core.messages import count
from infersweep.plan.concurrency import written_concs
from infersweep.plan.configs import Config, Masters
from infersweep.plan.eval_marks import WHY_NO_EVAL
from infersweep.plan.rows import Expanded, concs_of, is_agentic, is_multinode
from infersweep.plan.selection import FIXED, Evals, Selection


def unlisted_runners(masters: Masters, configs: Sequence[Config]) -> Iterator[str]:
    """One message for each runner label that runners.yaml lacks, at its first use."""
    first_uses = {config.fields["runner"]: config for config in reversed(configs)}
    for label, config in sorted(first_uses.items()):
        if label not in masters.labels:
            message = f'runner "{label}" is not a label in {masters.runners.path}, so its jobs may wait for ever'
            yield str(config.document.fault([config.key, "runner"], f"{message}; {suggestion(label, masters.labels)}"))


def _unknown_values(masters: Masters, selection: Selection) -> Iterator[str]:
    for name, values in (("precision", selection.precisions), ("framework", selection.frameworks)):
        known = {config.fields[name] for config in masters.configs.values()}
        yield from (f'no config has {name} "{v}"; {suggestion(v, known)}' for v in values if v not in known)
    for prefix in selection.model_prefixes:
        if not any(key.startswith(prefix) for key in masters.configs):
            known = {key.partition("-")[0] for key in masters.configs}
            yield f'no config key starts with "{prefix}"; {suggestion(prefix, known)}'


def _largest_fixed_ep(config: Config) -> int:
    return max((entry.fields.get("ep") or 1 for entry in config.entries() if entry.scenario_type == FIXED), default=0)


def _size_limits(selection: Selection, configs: Sequence[Config], expanded: Sequence[Expanded]) -> Iterator[str]:
    if selection.max_ep is not None:
        above = {config.key for config in configs if _largest_fixed_ep(config) > selection.max_ep}
        at_limit = (each for each in expanded if not is_agentic(each.row) and each.row.get("ep") == selection.max_ep)
        if lowered := above.intersection(each.config_key for each in at_limit):
            yield f"--max-ep lowers ep to {selection.max_ep} in {count(len(lowered), 'config')}; it drops no entry"
    exempt = sum(is_agentic(each.row) or is_multinode(each.row) for each in expanded)
    if exempt and (selection.max_tp is not None or selection.max_ep is not None):
        yield f"--max-tp and --max-ep do not apply to the {count(exempt, 'multi-node or agentic row')}"


def _new_concs(selection: Selection, configs: Sequence[Config], expanded: Sequence[Expanded]) -> Iterator[str]:
    if selection.min_conc is None and selection.max_conc is None:
        return
    written = {
        config.key: {conc for entry in config.entries() for conc in written_concs(entry, selection.step_size)}
        for config in configs
    }
    new = sorted({conc for each in expanded for conc in concs_of(each.row) if conc not in written[each.config_key]})
    if new:
        yield f"--min-conc or --max-conc adds concurrencies that the configs do not list: {', '.join(map(str, new))}"


def surprises(masters: Masters, selection: Selection, expanded: Sequence[Expanded]) -> Iterator[str]:
    configs = [masters.configs[key] for key in dict.fromkeys(each.config_key for each in expanded)]
    yield from _unknown_values(masters, selection)
    yield from unlisted_runners(masters, configs)
    yield from _size_limits(selection, configs, expanded)
    yield from _new_concs(selection, configs, expanded)
    agentic = sum(is_agentic(each.row) for each in expanded)
    if selection.seq_lens and agentic and not selection.scenario_types:
        yield f"--seq-lens lets {count(agentic, 'agentic row')} through; add --scenario-type {FIXED} to leave them out"
    if not expanded:
        yield "no row matches these flags" + (f": {WHY_NO_EVAL}" if selection.evals is Evals.ONLY else "")
