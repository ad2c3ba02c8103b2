"""Options that the commands for reading results share."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from infersweep.core.errors import UsageError, suggestion
from infersweep.core.messages import count, warn
from infersweep.core.point import hardware_of

if TYPE_CHECKING:
    from infersweep.core.summary import ResultSet, Summary
    from infersweep.results.query import Filters

F = TypeVar("F", bound=Callable[..., Any])

PATH = click.Path(path_type=Path)
FILE = click.Path(path_type=Path, dir_okay=False)
_FILTERS = {
    "model": "dsr1",
    "hardware": "h200",
    "framework": "vllm",
    "precision": "fp8",
    "workload": "8k1k, 2000_500 or agentic",
    "spec": "none or mtp",
    "layout": "tp8-ep8-dpa",
    "conc": "64",
}


class Amount(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """A finite number that is not negative."""

    name = "number"

    def __init__(self, suffix: str = "") -> None:
        self.suffix = suffix

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        try:
            number = float(str(value).removesuffix(self.suffix))
        except ValueError:
            number = math.nan
        if not 0 <= number < math.inf:
            self.fail(f'"{value}" is not a number of zero or more, such as 2.5', param, ctx)
        return number


def filter_options(command: F) -> F:
    for name, example in reversed(_FILTERS.items()):
        text = f"Only this {name}, such as {example}." + " Filters take lists (a,b) and globs." * (name == "model")
        command = click.option(f"--{name}", multiple=True, metavar="NAME", help=text)(command)
    return command


def filters_of(options: Mapping[str, Sequence[str]]) -> "Filters":
    from infersweep.results.query import Filters

    patterns = {name: [part.strip() for value in options[name] for part in value.split(",")] for name in _FILTERS}
    return Filters({name: values for name, values in patterns.items() if values})


def format_option(*formats: str) -> Callable[[F], F]:
    return click.option(
        "--format", "form", type=click.Choice(formats), default=formats[0], show_default=True, help="What to print."
    )


price_option = click.option(
    "--price",
    "prices",
    multiple=True,
    metavar="[HARDWARE=]PRICE",
    help="The price of a GPU-hour, such as h200=3.50. Repeat it for other hardware; a bare price is for all the rest.",
)


def prices_of(values: Iterable[str], summaries: Iterable["Summary"]) -> dict[str, float]:
    return prices_for(values, {summary.key.hardware for summary in summaries})


def prices_for(values: Iterable[str], known: set[str]) -> dict[str, float]:
    prices: dict[str, float] = {}
    for value in sorted(values, key=lambda value: "=" in value):
        name, _, amount = value.rpartition("=")
        try:
            price = Amount().convert(amount.strip().removeprefix("$"), None, None)
        except click.BadParameter:
            raise UsageError(f'--price "{value}" is not a price; write it as in h200=3.50') from None
        if name and hardware_of(name) not in known:
            warn(f'--price {value}: no result ran on "{name}"; {suggestion(name, known)}')
        prices |= dict.fromkeys([hardware_of(name)] if name else known, price)
    return prices


def warn_of(*inputs: "ResultSet") -> None:
    """Says what of the inputs takes no part."""
    for caveat in dict.fromkeys(caveat for loaded in inputs for caveat in loaded.caveats):
        warn(caveat)
    if unused := dict.fromkeys(title for loaded in inputs for title in loaded.unused_columns):
        warn(f"{count(len(unused), 'column')} not used, and kept as text: {', '.join(unused)}; see docs/formats.md")


def echo_json_text(text: str) -> None:
    """The Actions runner obeys `##[` anywhere in a line. In JSON it can only be within a string, and has an escape."""
    click.echo(text.replace("##[", "#\\u0023["), nl=False)


def echo_json(value: object) -> None:
    import json

    echo_json_text(json.dumps(value, indent=2) + "\n")
