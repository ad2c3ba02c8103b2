"""A row's `server_metrics`: cache and KV figures from the engine's own metrics. What it does not publish is null."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from infersweep.formats.aiperf import AiperfExport, MetricSeries
from infersweep.formats.request_metrics import token_totals

_Figure = float | None
_ROUTER_KEYS = (
    *("frontend_cache_hit_rate", "frontend_cached_tokens", "frontend_input_tokens"),
    *("router_kv_hit_rate", "router_shared_cache_hit_rate"),
)


@dataclass(frozen=True)
class _Page:
    """One engine's series, by their names without its prefix."""

    prefix: str
    series: Sequence[MetricSeries]

    def named(self, name: str) -> list[MetricSeries]:
        return [each for each in self.series if each.name == f"{self.prefix}:{name}"]

    def growth(self, name: str) -> _Figure:
        return _sum(*(each.growth for each in self.named(name)))

    def growth_by(self, name: str, label: str) -> dict[str, float]:
        sums: dict[str, float] = defaultdict(float)
        for each in self.named(name):
            sums[str(each.labels.get(label, "total"))] += each.growth or 0
        return dict(sums)

    def peak(self, *names: str) -> _Figure:
        return max((each.peak for name in names for each in self.named(name) if each.peak is not None), default=None)

    def peak_of_all_pools(self, name: str) -> _Figure:
        """Sums over data-parallel ranks. The ranks of one tensor-parallel group each report the same pool."""
        return _sum(*{str(each.labels.get("dp_rank")): each.peak for each in self.named(name)}.values())


@dataclass(frozen=True)
class _Figures:
    """What engines say in different words. Hits are in prompt tokens."""

    prompt_tokens: _Figure = None
    gpu_hits: _Figure = None
    cpu_hits: _Figure = None
    external_hits: _Figure = None
    by_source: dict[str, float] = field(default_factory=dict)
    gpu_usage: _Figure = None
    gpu_pool_tokens: _Figure = None
    cpu_usage: _Figure = None
    cpu_used_tokens: _Figure = None
    cpu_pool_tokens: _Figure = None
    stored: tuple[_Figure, _Figure] = (None, None)  # bytes and seconds, from the GPU to the host
    loaded: tuple[_Figure, _Figure] = (None, None)


def _sum(*figures: _Figure) -> _Figure:
    known = [figure for figure in figures if figure is not None]
    return sum(known) if known else None


def _ratio(part: _Figure, whole: _Figure) -> _Figure:
    return part / whole if part is not None and whole else None


def _vllm_pool_tokens(labels: dict[str, Any]) -> _Figure:
    size, blocks, block_size = (
        str(labels.get(key)) for key in ("kv_cache_size_tokens", "num_gpu_blocks", "block_size")
    )
    if size.isdecimal():
        return int(size)
    return int(blocks) * int(block_size) if blocks.isdecimal() and block_size.isdecimal() else None


def _vllm_transfer(page: _Page, verb: str, older_label: str) -> tuple[_Figure, _Figure]:
    size, seconds = (
        page.growth(f"kv_offload_{verb}_{what}")
        or page.growth_by(f"kv_offload_total_{what}", "transfer_type").get(older_label)
        for what in ("bytes", "time")
    )
    return size, seconds


def _vllm(page: _Page) -> _Figures:
    sources = page.growth_by("prompt_tokens_by_source", "source")
    tiers = page.growth_by("prompt_tokens_cached_by_source", "source")
    elsewhere = sources.get("external_kv_transfer", page.growth("external_prefix_cache_hits"))
    return _Figures(
        prompt_tokens=sum(sources.values()) or page.growth("prefix_cache_queries"),
        gpu_hits=sources.get("local_cache_hit", page.growth("prefix_cache_hits")),
        cpu_hits=tiers.get("host"),
        external_hits=elsewhere and max(0, elsewhere - tiers.get("host", 0)),
        by_source=sources,
        gpu_usage=page.peak("kv_cache_usage_perc", "gpu_cache_usage_perc"),
        gpu_pool_tokens=_sum(*(_vllm_pool_tokens(each.labels) for each in page.named("cache_config_info"))),
        cpu_usage=page.peak("kv_offload_cpu_cache_usage_perc"),
        stored=_vllm_transfer(page, "store", "GPU_to_CPU"),
        loaded=_vllm_transfer(page, "load", "CPU_to_GPU"),
    )


def _sglang(page: _Page) -> _Figures:
    sources = page.growth_by("cached_tokens", "cache_source")  # "total" where a request's hits came undivided
    used, pool = (page.peak_of_all_pools(f"hicache_host_{what}_tokens") for what in ("used", "total"))
    return _Figures(
        prompt_tokens=page.growth("prompt_tokens"),
        gpu_hits=sources.get("device", 0) + sources.get("total", 0),
        cpu_hits=sources.get("host"),
        external_hits=_sum(*(tokens for source, tokens in sources.items() if source.startswith("storage"))),
        by_source=sources,
        gpu_usage=page.peak("token_usage"),
        gpu_pool_tokens=page.peak_of_all_pools("max_total_num_tokens"),
        cpu_usage=_ratio(used, pool),
        cpu_used_tokens=used,
        cpu_pool_tokens=pool,
        stored=(page.growth("hicache_backup_bytes"), page.growth("hicache_backup_duration_seconds_sum")),
        loaded=(page.growth("load_back_bytes"), page.growth("load_back_duration_seconds_sum")),
    )


_ADAPTERS = {"vllm": _vllm, "sglang": _sglang}


def _cache(page: _Page, figures: _Figures) -> dict[str, Any]:
    hits = {"gpu": figures.gpu_hits, "cpu": figures.cpu_hits, "external": figures.external_hits}
    hits["overall"] = _sum(*hits.values())
    counters = (f"{scope}prefix_cache_{what}" for scope in ("", "external_") for what in ("hits", "queries"))
    return {
        **{f"{tier}_cache_hit_rate": _ratio(tokens, figures.prompt_tokens) for tier, tokens in hits.items()},
        **{name: page.growth(name) for name in counters},
        "cached_tokens_by_source": {name: n for name, n in figures.by_source.items() if name != "local_compute"},
        **dict.fromkeys(_ROUTER_KEYS),
    }


def _kv_cache(figures: _Figures) -> dict[str, _Figure]:
    return {
        "gpu_usage_pct": figures.gpu_usage,  # a fraction, despite its name
        "gpu_total_tokens": figures.gpu_pool_tokens and int(figures.gpu_pool_tokens),
        "cpu_usage_pct": figures.cpu_usage,
        "cpu_used_tokens": figures.cpu_used_tokens,
        "cpu_total_tokens": figures.cpu_pool_tokens,
    }


def _kv_offload(figures: _Figures) -> dict[str, _Figure]:
    moved: dict[str, _Figure] = {}
    for way, (size, seconds) in {"gpu_to_cpu": figures.stored, "cpu_to_gpu": figures.loaded}.items():
        moved |= {
            f"bytes_{way}": size,
            f"time_{way}": seconds,
            f"bandwidth_{way}_bytes_per_second": _ratio(size, seconds),
        }
    return moved


def _tokens(export: AiperfExport, figures: _Figures) -> dict[str, Any]:
    tokens_in, tokens_out = token_totals(export.successes)
    elsewhere = _sum(figures.cpu_hits, figures.external_hits)
    hits = _sum(figures.gpu_hits, elsewhere)
    return {
        "prompt_total": tokens_in,
        "generation_total": tokens_out,
        "requests_completed": len(export.successes),
        "prompt_by_source": {
            "gpu_cache_hit": figures.gpu_hits,
            "cpu_or_external_cache_hit": elsewhere,
            "computed": None if hits is None or figures.prompt_tokens is None else figures.prompt_tokens - hits,
            "raw": figures.by_source,
        },
    }


def server_metrics(export: AiperfExport, disaggregated: bool = False) -> dict[str, Any]:
    names = {series.name for series in export.series}
    engine = next((engine for engine in _ADAPTERS if any(name.startswith(f"{engine}:") for name in names)), "none")
    page = _Page(engine, export.series)
    figures = _ADAPTERS[engine](page) if engine in _ADAPTERS else _Figures()
    if disaggregated and engine == "vllm" and figures.external_hits:
        # A decode worker counts each prompt again, as an external hit, so no share of the prompts can be told.
        figures = replace(figures, prompt_tokens=None, external_hits=None)
    return {
        "present": bool(names),
        "adapter": engine,
        "metric_count": len(names),
        "cache": _cache(page, figures),
        "kv_cache": _kv_cache(figures),
        "kv_offload": _kv_offload(figures),
        "tokens": _tokens(export, figures),
        "sources": [],
    }
