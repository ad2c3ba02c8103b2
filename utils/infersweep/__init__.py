"""Benchmark, project and tune LLM serving engines.

Public are the commands, the file formats and the names in `__all__`. Every module of the package is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from infersweep.core.errors import InfersweepError
    from infersweep.loadgen.api import benchmark_endpoint
    from infersweep.plan.api import expand_configs
    from infersweep.results.loading import load_results

__all__ = ["InfersweepError", "benchmark_endpoint", "expand_configs", "load_results"]

# Imported on first use, since every command, and every child that we start, imports this file.
_HOMES = {
    "__version__": "core.version",
    "InfersweepError": "core.errors",
    "benchmark_endpoint": "loadgen.api",
    "expand_configs": "plan.api",
    "load_results": "results.loading",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
