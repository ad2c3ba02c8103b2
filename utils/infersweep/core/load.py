"""How a point is loaded: the settings that a recipe gives, and the load that a measurement had."""

import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, NamedTuple

CLOSED_LOOP = math.inf  # as a request rate


@dataclass(frozen=True)
class LoadSettings:
    """How a point is loaded. The defaults are InferenceX's method; a recipe's `load` changes them."""

    requests_per_conc: int = 10
    min_requests: int = 1
    warmups_per_conc: int = 2
    range_ratio: float = 0.8
    route: Literal["completions", "chat"] = "completions"
    prompt_format: Literal["text", "ids"] = "text"
    chat_template: bool = False
    tokenizer: str | None = None  # None is the model's own
    seed: int = 0
    idle_timeout_s: float = 600
    max_failed_share: float = 0.05
    request_rate: float | None = None  # requests a second, in an open loop; None is a closed loop
    burstiness: float = 1
    prefix_len: int = 0  # tokens that all prompts share
    goodput: dict[str, float] = field(default_factory=dict)  # limits in ms on ttft, tpot and e2el
    workers: int | None = None  # client processes; None chooses by the load
    agentic: dict[str, Any] = field(default_factory=dict)  # the recipe's `agentic` section, on agentic points
    evals: dict[str, Any] = field(default_factory=dict)  # the recipe's `evals` section, on eval points

    @property
    def shape(self) -> dict[str, float | None]:
        """What makes it another load, where the lengths and the concurrency are equal."""
        return {name: getattr(self, name) for name in ("request_rate", "burstiness", "prefix_len", "range_ratio")}

    def requests(self, conc: int) -> int:
        return max(self.min_requests, self.requests_per_conc * conc)


class Load(NamedTuple):
    """How hard a server is driven, and in what shape. What a row of another harness does not state is None."""

    conc: int  # requests in flight, at most
    request_rate: float | None = None  # requests a second, or CLOSED_LOOP
    burstiness: float | None = None
    prefix_len: float | None = None  # tokens that all prompts share
    range_ratio: float | None = None

    @classmethod
    def of(cls, conc: int, *shape: float | None) -> "Load":
        """Make a load. Burstiness spaces arrivals, which a closed loop lacks, so there it is always the usual one."""
        load = cls(conc, *shape)
        return load._replace(burstiness=_USUAL.burstiness) if load.request_rate == CLOSED_LOOP else load

    @classmethod
    def planned(cls, conc: int, settings: LoadSettings) -> "Load":
        shape = (settings.request_rate or CLOSED_LOOP, settings.burstiness, settings.prefix_len, settings.range_ratio)
        return cls.of(conc, *map(float, shape))

    @property
    def open_loop_rate(self) -> float | None:
        return None if self.request_rate == CLOSED_LOOP else self.request_rate

    @property
    def shape(self) -> dict[str, float]:
        """What is known of it, besides the concurrency."""
        return {name: value for name, value in zip(SHAPE_FIELDS, self[1:], strict=True) if value is not None}


SHAPE_FIELDS = Load._fields[1:]
_USUAL = Load(0, CLOSED_LOOP, LoadSettings.burstiness, LoadSettings.prefix_len, LoadSettings.range_ratio)


@lru_cache(maxsize=1024)
def load_name(load: Load) -> str:
    """Say how a load's shape departs from the usual one. An unknown shape is taken to be usual."""
    unusual = {name: value for name, value in load.shape.items() if value != getattr(_USUAL, name)}
    return ", ".join(condition_text(name, value) for name, value in unusual.items())


def value_text(name: str, value: float | str) -> str:
    if isinstance(value, str):
        return value
    return "closed loop" if name == "request_rate" and value == CLOSED_LOOP else f"{value:g}"


def condition_text(name: str, value: float | str) -> str:
    """Name a condition with its value, such as `request rate 5`."""
    return f"{name.replace('_', ' ')} {value_text(name, value)}"
