"""From master configs to rows. `full-sweep`, `test-config` and the changelog all expand here."""

from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from infersweep.core import limits
from infersweep.core.errors import InfersweepError, suggestion
from infersweep.core.messages import count, warn
from infersweep.core.workloads import NAMED_LENGTHS
from infersweep.formats.matrix_row import MatrixRow, RowFields, concs_of, curve_of, is_agentic, is_multinode
from infersweep.plan.configs import Config, Entry, Masters, load_masters
from infersweep.plan.eval_marks import WHY_NO_EVAL, mark_evals
from infersweep.plan.rows import row_template, rows_from, selected_concs, with_arrivals, written_concs
from infersweep.plan.selection import FIXED, Evals, Selection


def expand(selection: Selection) -> list[MatrixRow]:
    """The rows that a selection asks for. What may surprise in them is said on standard error."""
    masters = load_masters(selection.config_files, selection.runner_config)
    expanded = expand_configs(masters, selected_configs(masters, selection), selection)
    for message in selection_warnings(masters, selection, expanded):
        warn(message)
    return expanded


def selected_configs(masters: Masters, selection: Selection) -> list[Config]:
    return _named(masters, selection.config_keys) if selection.config_keys else _filtered(masters, selection)


def expand_configs(masters: Masters, configs: Iterable[Config], selection: Selection) -> list[MatrixRow]:
    """The rows of configs that are already chosen; the selection's filters of entries apply."""
    wanted = list(_wanted(masters, configs, selection))
    if (size := sum(len(concs) * len(runners) for _, _, concs, runners in wanted)) > limits.MATRIX_ROWS:
        limit = f"the limit is {limits.MATRIX_ROWS:,}"
        raise InfersweepError(f"the matrix would hold {count(size, 'point')}, and {limit}; select fewer configs")
    expanded: list[MatrixRow] = []
    for entry, template, concs, runners in wanted:
        top = max([*written_concs(entry), *selection.added_concs])
        expanded += [MatrixRow(row, entry.config.key, top) for row in rows_from(template, concs, runners)]
    if selection.trim_conc and selection.evals in (Evals.DEFAULT, Evals.NONE):
        expanded = trim(expanded)
    return mark_evals(expanded, selection.evals)


def trim(expanded: Sequence[MatrixRow]) -> list[MatrixRow]:
    """The lowest concurrency of each curve, where it stood."""
    lowest: dict[str | int, int] = {}
    for index, each in enumerate(expanded):
        holds_its_ladder = is_multinode(each.row) and not is_agentic(each.row)
        curve = index if holds_its_ladder else curve_of(each.row)
        if curve not in lowest or each.row["conc"] < expanded[lowest[curve]].row["conc"]:
            lowest[curve] = index
    kept = (expanded[index] for index in sorted(lowest.values()))
    return [each.with_fields({"conc": [min(each.row["conc"])]}) if is_multinode(each.row) else each for each in kept]


def _named(masters: Masters, patterns: Sequence[str]) -> list[Config]:
    keys: list[str] = []
    for pattern in patterns:
        is_glob = "*" in pattern or "?" in pattern
        found = [key for key in masters.configs if (fnmatchcase(key, pattern) if is_glob else key == pattern)]
        if not found:
            raise InfersweepError(
                f'--config-keys: no config matches "{pattern}"; {suggestion(pattern, masters.configs)}'
            )
        keys += found
    return [masters.configs[key] for key in dict.fromkeys(keys)]


def _filtered(masters: Masters, selection: Selection) -> list[Config]:
    for label in selection.runner_types:
        if label not in masters.labels:
            advice = suggestion(label, masters.labels)
            raise InfersweepError(f'--runner-type: "{label}" is not a label in {masters.runners.path}; {advice}')
    filters = {"precision": selection.precisions, "framework": selection.frameworks, "runner": selection.runner_types}
    return [
        config
        for config in masters.configs.values()
        if config.key.startswith(selection.model_prefixes or "")
        and selection.multinode in (None, config.fields["multinode"])
        and all(not values or config.fields[name] in values for name, values in filters.items())
    ]


def _runner_values(label: str, masters: Masters, selection: Selection) -> list[str]:
    if not selection.runner_node_filter:
        return [label]
    nodes = masters.labels.get(label, [])
    names = dict.fromkeys([label, *nodes]) if selection.config_keys else nodes
    return [name for name in names if selection.runner_node_filter in name]


def _keeps(entry: Entry, selection: Selection) -> bool:
    if entry.scenario_type != FIXED or not selection.wants(FIXED):
        return selection.wants(entry.scenario_type)
    lengths = [NAMED_LENGTHS[name] for name in selection.seq_lens]
    if lengths and (entry.block["isl"], entry.block["osl"]) not in lengths:
        return False
    return entry.multinode or (
        (selection.max_tp is None or entry.fields["tp"] <= selection.max_tp)
        and (selection.max_ep is None or selection.max_ep > 0)
    )


def _wanted(
    masters: Masters, configs: Iterable[Config], selection: Selection
) -> Iterator[tuple[Entry, RowFields, list[int], list[str]]]:
    """Each entry that gives rows, with their template, concurrencies and runner values."""
    for config in configs:
        runners = _runner_values(config.fields["runner"], masters, selection)
        for entry in config.entries():
            if not runners or not _keeps(entry, selection):
                continue
            template = row_template(entry, masters.runners)
            if selection.max_ep and entry.scenario_type == FIXED and not entry.multinode:
                template["ep"] = min(template["ep"], selection.max_ep)
            if concs := selected_concs(entry, selection):
                yield from ((entry, each, concs, runners) for each in with_arrivals(template, entry))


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


def _size_limits(selection: Selection, configs: Sequence[Config], expanded: Sequence[MatrixRow]) -> Iterator[str]:
    if selection.max_ep is not None:
        above = {config.key for config in configs if _largest_fixed_ep(config) > selection.max_ep}
        at_limit = (each for each in expanded if not is_agentic(each.row) and each.row.get("ep") == selection.max_ep)
        if lowered := above.intersection(each.config_key for each in at_limit):
            yield f"--max-ep lowers ep to {selection.max_ep} in {count(len(lowered), 'config')}; it drops no entry"
    exempt = sum(is_agentic(each.row) or is_multinode(each.row) for each in expanded)
    if exempt and (selection.max_tp is not None or selection.max_ep is not None):
        yield f"--max-tp and --max-ep do not apply to the {count(exempt, 'multi-node or agentic row')}"


def _new_concs(selection: Selection, configs: Sequence[Config], expanded: Sequence[MatrixRow]) -> Iterator[str]:
    if selection.min_conc is None and selection.max_conc is None:
        return
    written = {
        config.key: {conc for entry in config.entries() for conc in written_concs(entry, selection.step_size)}
        for config in configs
    }
    new = sorted({conc for each in expanded for conc in concs_of(each.row) if conc not in written[each.config_key]})
    if new:
        yield f"--min-conc or --max-conc adds concurrencies that the configs do not list: {', '.join(map(str, new))}"


def selection_warnings(masters: Masters, selection: Selection, expanded: Sequence[MatrixRow]) -> Iterator[str]:
    """Say where InferenceX's flags, which we keep, do something other than they seem to."""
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
