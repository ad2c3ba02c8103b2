"""How a point is loaded: the settings that a recipe gives, and the load that a measurement had."""

import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, NamedTuple

CLOSED_LOOP = math.inf  # as a request rate
NO_LIMIT = 65_536  # as a concurrency: more than a host has ports, so arrivals alone make the load

TOP_CONC = 1024  # where a ladder that doubles by itself ends, and what a server is sized for under NO_LIMIT

RANDOM_PROMPT_SETTINGS = ("range_ratio", "isl_stddev", "osl_stddev", "prefix_len", "prefix_groups")

Method = Literal["classic", "steady"]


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
    num_prompts: int | None = None  # in place of a number for each unit of concurrency
    duration_s: float | None = None  # in place of a number of requests
    time_scale: float = 0  # how much faster than recorded a trace is replayed; 0 leaves its times unused
    isl_stddev: float = 0  # tokens; above 0, lengths are log-normal around the nominal one
    osl_stddev: float = 0
    prefix_groups: int = 1  # how many different prefixes there are
    extra_body: dict[str, Any] = field(default_factory=dict)
    method: Method = "classic"
    # The steady method goes on until all three are satisfied:
    max_error_pct: float = 2
    min_waves: float = 0
    slo: dict[str, float] = field(default_factory=dict)  # limits by a metric's column, each to be met or missed surely

    @property
    def shape(self) -> dict[str, float | str | None]:
        """What makes it another load, where the lengths and the concurrency are equal."""
        stated = {name: getattr(self, name) for name in SHAPE_FIELDS}
        return {
            name: value for name, value in stated.items() if name not in OPTIONAL_SHAPE or value != OPTIONAL_SHAPE[name]
        }

    def requests(self, conc: int) -> int:
        return self.num_prompts or max(self.min_requests, self.requests_per_conc * conc)


class Load(NamedTuple):
    """How hard a server is driven, and in what shape. What a row of another harness does not state is None."""

    conc: int  # requests in flight, at most
    request_rate: float | None = None  # requests a second, or CLOSED_LOOP
    burstiness: float | None = None
    prefix_len: float | None = None  # tokens that all prompts share
    range_ratio: float | None = None
    # A row states these only where they are unusual, so they are never unknown.
    time_scale: float = LoadSettings.time_scale
    isl_stddev: float = LoadSettings.isl_stddev
    osl_stddev: float = LoadSettings.osl_stddev
    prefix_groups: float = LoadSettings.prefix_groups
    method: str = LoadSettings.method

    @classmethod
    def of(cls, conc: int, *shape: float | None, **optional: Any) -> "Load":
        """Make a load. Burstiness spaces arrivals, which a closed loop lacks, so there it is always the usual one."""
        load = cls(conc, *shape, **optional)  # type: ignore[arg-type]
        return load._replace(burstiness=_USUAL.burstiness) if load.request_rate == CLOSED_LOOP else load

    @classmethod
    def planned(cls, conc: int, settings: LoadSettings) -> "Load":
        shape = (settings.request_rate or CLOSED_LOOP, settings.burstiness, settings.prefix_len, settings.range_ratio)
        return cls.of(conc, *map(float, shape), **{name: getattr(settings, name) for name in OPTIONAL_SHAPE})

    @property
    def open_loop_rate(self) -> float | None:
        return None if self.request_rate == CLOSED_LOOP else self.request_rate

    @property
    def shape(self) -> dict[str, float | str]:
        """What is known of it, besides the concurrency."""
        return {name: value for name, value in zip(SHAPE_FIELDS, self[1:], strict=True) if value is not None}


SHAPE_FIELDS = Load._fields[1:]
NUMERIC_SHAPE = tuple(name for name in SHAPE_FIELDS if name != "method")
OPTIONAL_SHAPE = {name: usual for name, usual in Load._field_defaults.items() if usual is not None}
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
    if name in ("method", "varied"):  # their values speak for themselves
        return str(value)
    return f"{name.replace('_', ' ')} {value_text(name, value)}"
