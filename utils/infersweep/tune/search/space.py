"""What the search may change: parameters in families, and settings of them."""

from dataclasses import dataclass, field
from enum import StrEnum

from infersweep.core.point import DIFFUSION_SIZES

Value = str | bool  # True is a switch that is given, False one that is taken away
Setting = dict[str, Value]  # what differs from the baseline, by parameter; the baseline itself is {}

# A parameter is a flag of the engine, a key of its options file, an environment variable, or one of these.
LAYOUT_PARAMETERS = ("tp", "ep", "pp", "dp-attn", *DIFFUSION_SIZES)
POINT_PARAMETERS = ("conc", *LAYOUT_PARAMETERS, "spec-decoding", "draft-tokens")
QUANTIZE, PATCH = "quantize", "patch"
OPTION = "options."  # what the name of such a key starts with


class Family(StrEnum):
    """In the order in which they are searched, unless the diagnosis says otherwise."""

    LAYOUT = "layout"
    MEMORY = "memory"
    SCHEDULING = "scheduling"
    BACKEND = "backend"
    CACHE = "cache"
    SPECULATION = "speculation"
    KERNELS = "kernels"


@dataclass(frozen=True)
class Parameter:
    name: str
    family: Family
    values: tuple[Value, ...]  # other than the baseline's, the most promising first
    needs: Setting = field(default_factory=dict)  # settings without which it does nothing, or cannot boot
    conflicts: tuple[str, ...] = ()
    lossy: bool = False  # it changes the model's answers on purpose
    kernel: str | None = None  # the one class of kernels that it can speed up
    speedup: float | None = None  # the most that it does for them


def identity(setting: Setting) -> frozenset[tuple[str, Value]]:
    return frozenset(setting.items())


def spell(setting: Setting) -> str:
    """A setting as people read it."""

    def one(name: str, value: Value) -> str:
        if isinstance(value, bool):
            return name if value else f"without {name}"
        return f"{name} {value}"

    return ", ".join(one(name, value) for name, value in sorted(setting.items())) or "baseline"


def spell_value(value: Value) -> str:
    return value if isinstance(value, str) else "switched on" if value else "switched off"
