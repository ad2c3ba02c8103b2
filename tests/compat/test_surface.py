"""The public surface: surface.txt lists every command, flag and name. A line may be added to it, and never removed."""

import inspect
from pathlib import Path

import click
import pytest

import infersweep
from tests.support import ROOT
from tests.support.commands import all_commands


def parameter_lines(name, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "by name" if parameter.kind is parameter.KEYWORD_ONLY else f"at {position}"
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        yield f"infersweep.{name}({parameter.name}{default}) {place}"


def surface():
    for path, command in all_commands().items():
        words = " ".join(["infersweep", *path])
        yield words
        for parameter in command.params:
            names = parameter.opts + parameter.secondary_opts if isinstance(parameter, click.Option) else []
            yield from (f"{words} {name}" for name in names or [parameter.name.upper()])
    for name in infersweep.__all__:
        yield f"infersweep.{name}"
        if inspect.isfunction(value := getattr(infersweep, name)):
            yield from parameter_lines(name, value)


def test_the_surface_is_the_listed_one():
    listed, actual = set(Path(__file__).with_name("surface.txt").read_text().splitlines()), set(surface())
    assert sorted(listed - actual) == [], "these were released, and must keep working"
    assert sorted(actual - listed) == [], "list these in surface.txt, if they are to be public for ever"


def test_expand_configs_gives_rows_and_raises_the_public_error():
    rows = infersweep.expand_configs(ROOT / "configs/amd-master.yaml", config_keys="gptoss-*")
    assert {row["model-prefix"] for row in rows} == {"gptoss"}
    with pytest.raises(infersweep.InfersweepError, match="no such file"):
        infersweep.expand_configs(ROOT / "configs/missing.yaml")
