"""A capacity search's answer, for people."""

from infersweep.core.capacity import Capacity
from infersweep.core.messages import count
from infersweep.formats.capacity_file import Capacities
from infersweep.report.document import Block, Heading, Items, figure


def capacity_lines(found: Capacity) -> list[str]:
    figures = ", ".join(f"{name} {figure(value)}" for name, value in found.figures.items())
    if not found.max_request_rate:
        return [f"No request rate passes: {found.binding_limit} fails.", f"Nearest trial: {figures}."]
    low, high = found.interval
    interval = f"95% interval {figure(low)} to {figure(high)}" if high else "the true limit may be higher"
    gpus = f" on {count(found.gpus_per_replica, 'GPU')}" if found.gpus_per_replica else ""
    lines = [
        f"{figure(found.max_request_rate)} requests a second{gpus}, confirmed on fresh traffic ({interval}).",
        f"The limit that binds: {found.binding_limit}.",
        f"At that rate: {figures}.",
    ]
    if replicas := found.replicas_needed:
        needed = (
            f"{count(found.gpus_needed, 'GPU')}, in {count(replicas, 'replica')}"
            if found.gpus_needed
            else f"{count(replicas, 'replica')}; --gpus says how many GPUs each has"
        )
        lines.append(f"{found.target_rps:g} requests a second need {needed}.")
    if found.cost_per_hour:
        a_million = figure(found.cost_per_million_requests)
        lines.append(f"Cost: {figure(found.cost_per_hour)} an hour, or {a_million} a million requests.")
    return lines


def capacity_blocks(found: Capacities) -> list[Block]:
    headed = (
        (Heading(f"Capacity of {each.name} within {' and '.join(each.slos)}"), Items(capacity_lines(each)))
        for each in found.deployments
    )
    return [block for pair in headed for block in pair]
