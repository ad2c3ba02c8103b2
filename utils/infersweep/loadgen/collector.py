"""Logs an engine's metrics and the CPU time of its processes: `python -m infersweep.loadgen.collector ORDERS`.

It is a process of its own because parsing a page takes milliseconds, which must not delay a token's timestamp.
"""

import json
import os
import sys
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import psutil

from infersweep.core.http import fetch
from infersweep.core.sample_log import SAMPLE_INTERVAL_S, Sample, append_samples
from infersweep.loadgen.prometheus import samples_of_page

KEY_VARIABLE = "INFERSWEEP_API_KEY"
_TIMEOUT_S = 5
_MAX_SCRAPING_SHARE = 0.2  # a slow page is asked for less often, since it holds up the engine's front end
_RANK_LABELS = ("engine", "dp_rank")
_COPY_LABELS = ("tp_rank", "pp_rank", "moe_ep_rank")  # each repeats the figure of its group


def collector_argv(out: Path, urls: Collection[str], names: Collection[str], pid: int | None) -> list[str]:
    orders = {"out": str(out), "urls": list(urls), "names": sorted(names), "pid": pid}
    return [sys.executable, "-m", __spec__.name, json.dumps(orders)]


def _by_rank(page: str, names: Collection[str]) -> dict[str, dict[str, float]]:
    parts: dict[tuple[str, str], dict[object, float]] = defaultdict(dict)
    for each in samples_of_page(page):
        # With priorities on, SGLang gives the total under an empty one.
        if each.name in names and not each.labels.get("priority"):
            rank = next((each.labels[label] for label in _RANK_LABELS if label in each.labels), "")
            own = parts[each.name, rank]
            part = tuple(pair for pair in each.labels.items() if pair[0] not in _COPY_LABELS)
            own[part] = max(each.value, own.get(part, 0))
    found: dict[str, dict[str, float]] = defaultdict(dict)
    for (name, rank), values in parts.items():
        found[name][rank] = sum(values.values())
    return found


def _cpu(pid: int) -> list[Sample]:
    """The process that takes the requests is a front end only where others do the work."""
    with suppress(psutil.Error):
        tree = [root := psutil.Process(pid), *root.children(recursive=True)]
        seconds = [sum(each.cpu_times()[:2]) for each in tree]
        return [{"time": time.time(), "cpu_s": sum(seconds), "frontend_cpu_s": seconds[0] if tree[1:] else None}]
    return []


def _collect(out: str, urls: list[str], names: list[str], pid: int | None) -> None:
    asked, key = dict(enumerate(urls)), os.environ.get(KEY_VARIABLE, "")
    while asked or pid:
        began, samples = time.time(), _cpu(pid) if pid else []
        for page, url in list(asked.items()):
            sent, response = time.time(), fetch(url, api_key=key, timeout_s=_TIMEOUT_S)
            if response.status == 200:
                metrics = _by_rank(response.text, set(names))
                samples.append({"time": time.time(), "sent": sent, "page": page, "metrics": metrics})
            elif response.status in (401, 403, 404, 405, 501):
                del asked[page]
        append_samples(Path(out), samples)
        spent_s = time.time() - began
        time.sleep(max(min(max(SAMPLE_INTERVAL_S, spent_s / _MAX_SCRAPING_SHARE), _TIMEOUT_S) - spent_s, 0))


if __name__ == "__main__":
    _collect(**json.loads(sys.argv[1]))
