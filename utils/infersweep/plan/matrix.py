"""From master configs to rows. `full-sweep`, `test-config` and the changelog all expand here."""

from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from infersweep.core import limits
from infersweep.core.errors import InfersweepError, suggestion
from infersweep.core.messages import count, warn
from infersweep.core.point import NAMED_LENGTHS
from infersweep.plan.concurrency import selected_concs, written_concs
from infersweep.plan.configs import Config, Entry, Masters, load_masters
from infersweep.plan.eval_marks import mark_evals
from infersweep.plan.rows import Expanded, Row, curve_of, is_agentic, is_multinode, row_template, rows_from
from infersweep.plan.selection import FIXED, Evals, Selection
from infersweep.plan.surprises import surprises

__all__ = ["Expanded", "Selection", "expand", "expand_configs", "trim"]


def expand(selection: Selection) -> list[Expanded]:
    """The rows that a selection asks for. What may surprise in them is said on standard error."""
    masters = load_masters(selection.config_files, selection.runner_config)
    configs = _named(masters, selection.config_keys) if selection.config_keys else _filtered(masters, selection)
    expanded = expand_configs(masters, configs, selection)
    for message in surprises(masters, selection, expanded):
        warn(message)
    return expanded


def expand_configs(masters: Masters, configs: Iterable[Config], selection: Selection) -> list[Expanded]:
    """The rows of configs that are already chosen; the selection's filters of entries apply."""
    wanted = list(_wanted(masters, configs, selection))
    if (size := sum(len(concs) * len(runners) for _, _, concs, runners in wanted)) > limits.MATRIX_ROWS:
        limit = f"the limit is {limits.MATRIX_ROWS:,}"
        raise InfersweepError(f"the matrix would hold {count(size, 'point')}, and {limit}; select fewer configs")
    expanded: list[Expanded] = []
    for entry, template, concs, runners in wanted:
        top = max(written_concs(entry))
        expanded += [Expanded(row, entry.config.key, top) for row in rows_from(template, concs, runners)]
    if selection.trim_conc and selection.evals in (Evals.DEFAULT, Evals.NONE):
        expanded = trim(expanded)
    return mark_evals(expanded, selection.evals)


def trim(expanded: Sequence[Expanded]) -> list[Expanded]:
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
) -> Iterator[tuple[Entry, Row, list[int], list[str]]]:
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
                yield entry, template, concs, runners
