"""argparse's habits on click, because InferenceX's commands have them.

A flag takes several space-separated values, a repeated one keeps its last use, and an unambiguous prefix will do.
Declare the command with `cls=SpacedCommand` and such a flag with `cls=SpacedOption`; its value is a tuple.
"""

import re
from collections import deque
from typing import Any

import click

_FLAG = re.compile(r"--|-[^\d\s.]\S*$")  # a negative number is a value


class SpacedOption(click.Option):
    def __init__(self, *args: Any, gathers: bool = False, **kwargs: Any) -> None:
        """One that `gathers` keeps every use."""
        self.gathers, kwargs["multiple"] = gathers, True
        super().__init__(*args, **kwargs)

    def make_metavar(self, ctx: click.Context) -> str:
        return f"{super().make_metavar(ctx)}..."


def _full_name(flag: str, options: dict[str, click.Option], ctx: click.Context) -> str:
    if flag in options or not flag.startswith("--"):
        return flag
    found = [name for name in options if name.startswith(flag)]
    if len(found) > 1 and not ctx.resilient_parsing:
        ctx.fail(f"{flag} could be {' or '.join(found)}; write it out.")
    return found[0] if found else flag


def _take_values(option: click.Option, rest: deque[str]) -> list[str]:
    values: list[str] = []
    while rest and not _FLAG.match(rest[0]) and (isinstance(option, SpacedOption) or len(values) < option.nargs):
        values.append(rest.popleft())
    return values


class SpacedCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Rewrite the arguments as click would have them."""
        declared = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        options = {name: option for option in declared for name in option.opts + option.secondary_opts}
        plain: list[str] = []
        spaced: dict[str | None, list[str]] = {}
        rest = deque(args)
        while rest and rest[0] != "--":
            flag, equals, attached = rest.popleft().partition("=")
            flag = _full_name(flag, options, ctx)
            option = options.get(flag)
            if option is None or option.is_flag or option.count:
                plain.append(flag + equals + attached)
                continue
            values = [attached] if equals else _take_values(option, rest)
            if not values and isinstance(option.flag_value, str):  # its value is optional
                values = [option.flag_value]
            if not values and not ctx.resilient_parsing:
                ctx.fail(f"{flag} needs a value; write one that starts with a dash as {flag}=VALUE.")
            if isinstance(option, SpacedOption):
                earlier = spaced.get(option.name, []) if option.gathers else []
                spaced[option.name] = earlier + [word for value in values for word in (flag, value)]
            else:
                plain += [flag, *values]
        return super().parse_args(ctx, [*(word for words in spaced.values() for word in words), *plain, *rest])
