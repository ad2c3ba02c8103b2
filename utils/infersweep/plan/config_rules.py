"""The rules between the fields of a config, which its schema leaves out for the sake of clear messages.

They run on configs that the schema may have refused, so that one pass finds everything; hence they trust no type.
"""

from collections.abc import Iterator
from typing import Any

from infersweep.core.workloads import Dataset
from infersweep.core.yamlfile import Location
from infersweep.formats.matrix_row import ARRIVAL_LADDERS
from infersweep.plan.selection import AGENTIC, SCENARIO_TYPES

_Fields = dict[str, Any]
_Broken = Iterator[tuple[Location, str]]


def broken_rules(key: str, config: Any) -> _Broken:
    """Each broken rule: where in the config, and the message."""
    if "*" in key:
        yield (), f'config key "{key}" holds a *, which selects keys by pattern; rename it'
    if not isinstance(config, dict) or not isinstance(config.get("scenarios"), dict):
        return
    entries = list(_entries(config["scenarios"]))
    yield from _config_rules(config)
    yield from _transfer_rules(config, {where: entry for where, _, entry in entries})
    for where, block, entry in entries:
        broken = [*_concurrency_rules(entry), *_size_rules(entry), *_placement_rules(config, entry)]
        if "time-scale-list" in entry and Dataset.scenario not in where:
            broken.append((("time-scale-list",), f"time-scale-list speeds up a trace; use it under {Dataset.scenario}"))
        if AGENTIC in where:
            broken += _offload_rules(block, entry)
        yield from (((*where, *field), message) for field, message in broken)


def _mappings(items: Any) -> list[tuple[int, _Fields]]:
    return [pair for pair in enumerate(items) if isinstance(pair[1], dict)] if isinstance(items, list) else []


def _entries(scenarios: _Fields) -> Iterator[tuple[Location, _Fields, _Fields]]:
    for scenario_type in SCENARIO_TYPES:
        for block_index, block in _mappings(scenarios.get(scenario_type)):
            for index, entry in _mappings(block.get("search-space")):
                yield ("scenarios", scenario_type, block_index, "search-space", index), block, entry


def _config_rules(config: _Fields) -> _Broken:
    if all(blocks == [] for blocks in config["scenarios"].values()):
        yield ("scenarios",), f"scenarios is empty; add a block under {' or '.join(SCENARIO_TYPES)}"
    runner = config.get("runner")
    if config["scenarios"].get(AGENTIC) and isinstance(runner, str) and not runner.startswith("cluster:"):
        yield ("runner",), f'runner is "{runner}", but an agentic config needs one cluster; use a cluster:<name> label'
    for field in ("disagg", "kv-p2p-transfer"):
        if config.get(field) and config.get("multinode") is False:
            yield (field,), f"{field} is set on a single-node config; remove it, or set multinode: true"


def _transfer_rules(config: _Fields, entries: dict[Location, _Fields]) -> _Broken:
    if config.get("disagg") is not True or config.get("multinode") is not True or "kv-p2p-transfer" in config:
        return
    lacking = [where for where, entry in entries.items() if "kv-p2p-transfer" not in entry]
    message = "disagg is true, but kv-p2p-transfer is missing; set it (nixl, say) on the config or on every entry"
    if len(lacking) == len(entries):
        yield ("disagg",), message
    else:
        yield from ((where, message) for where in lacking)


def _concurrency_rules(entry: _Fields) -> _Broken:
    start, end = entry.get("conc-start"), entry.get("conc-end")
    ends = [field for field in ("conc-start", "conc-end") if field in entry]
    ladders = [field for field in ARRIVAL_LADDERS if field in entry]
    if len(ladders) > 1:
        yield (ladders[1],), f"{' and '.join(ladders)} both say when requests leave; keep one of them"
    elif ladders and not ends and "conc-list" not in entry:
        return
    elif "conc-list" in entry and ends:
        yield (ends[0],), f"conc-list stands beside {' and '.join(ends)}; keep the list or the range"
    elif "conc-list" not in entry and len(ends) < 2:
        seen = f"only {ends[0]}" if ends else "no concurrency"
        yield (), f"the entry has {seen}; give conc-list, or both conc-start and conc-end"
    elif isinstance(start, int) and isinstance(end, int) and start > end:
        yield ("conc-start",), f"conc-start {start} is above conc-end {end}; swap them"


def _size_rules(entry: _Fields) -> _Broken:
    workers = {role: entry[role] for role in ("prefill", "decode") if isinstance(entry.get(role), dict)}
    for where, sizes in [((), entry), *(((role,), worker) for role, worker in workers.items())]:
        tp, dcp = sizes.get("tp"), sizes.get("dcp-size")
        if isinstance(tp, int) and isinstance(dcp, int) and dcp > 0 and tp % dcp:
            yield (*where, "dcp-size"), f"dcp-size {dcp} does not divide tp {tp}; choose a divisor"
    named = [role for role, worker in workers.items() if "hardware" in worker]
    if len(workers) == 2 and len(named) == 1:
        yield (named[0], "hardware"), f"only {named[0]} has hardware; set it on both workers or on neither"


def _placement_rules(config: _Fields, entry: _Fields) -> _Broken:
    for field in ("router", "kv-p2p-transfer"):
        if field in config and field in entry:
            yield (field,), f"{field} is on the config and on this entry; keep one of them"


def _offload_rules(block: _Fields, entry: _Fields) -> _Broken:
    offloading = entry.get("kv-offloading", "none")
    if offloading == "none" and "kv-offload-backend" in entry:
        yield ("kv-offload-backend",), "kv-offload-backend is set without kv-offloading: dram; remove it or set that"
    if offloading == "dram" and "kv-offload-backend" not in entry:
        yield ("kv-offloading",), "kv-offloading is dram, but no backend is named; add kv-offload-backend: {name: ...}"
    if offloading == "dram" and "dram-utilization" not in block:
        yield ("kv-offloading",), "kv-offloading is dram, but its block has no dram-utilization; add it (0.8, say)"
