"""Jinja values in engine files and recipes, rendered in a sandbox.

Only those files are templates. What a config says reaches them as the value of a variable, and stays text.
"""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from jinja2 import StrictUndefined, TemplateError, Undefined, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from infersweep.core.errors import InfersweepError
from infersweep.core.launch import BLANK
from infersweep.core.yamlfile import Location, leaves

_JINJA = ImmutableSandboxedEnvironment(undefined=StrictUndefined, keep_trailing_newline=True)
_JINJA.globals.update(min=min, max=max)
_ONE_EXPRESSION = re.compile(r"\s*\{\{((?:(?!\{\{|\}\}).)*)\}\}\s*", re.DOTALL)  # YAML's > and | add a line end


def _shell_word(value: object) -> str:
    """A blank is quoted too, since a launcher may fill it with a path that has spaces."""
    word = shlex.quote(str(value))
    return f"'{word}'" if BLANK.search(word) and not word.startswith("'") else word


_SHELL = _JINJA.overlay(finalize=_shell_word)
_FAILURES = (TemplateError, ArithmeticError, TypeError, ValueError, RecursionError)


class Verbatim(str):
    """Text that is no template, whatever it holds."""

    __slots__ = ()


class BrokenTemplate(InfersweepError):
    """A template cannot be rendered. Nothing may be measured in place of what it would have given."""

    def __init__(self, message: str, *templates: str) -> None:
        super().__init__(message)
        self.templates = templates  # one of these is at fault


def is_expression(text: str) -> bool:
    return bool(_ONE_EXPRESSION.fullmatch(text))


def _is_template(value: object) -> bool:
    return isinstance(value, str) and not isinstance(value, Verbatim) and ("{{" in value or "{%" in value)


@cache
def _compiled(text: str) -> Callable[[Mapping[str, Any]], Any]:
    if whole := _ONE_EXPRESSION.fullmatch(text):
        return _JINJA.compile_expression(whole[1], undefined_to_none=False)
    return _JINJA.from_string(text).render


def render(value: Any, variables: Mapping[str, Any]) -> Any:
    """Render every string in a value. One that is a single `{{ expression }}` keeps the expression's type."""
    if isinstance(value, dict):
        return {key: render(item, variables) for key, item in value.items()}
    if isinstance(value, list):
        return [render(item, variables) for item in value]
    if not _is_template(value):
        return value
    try:
        rendered = _compiled(value)(variables)
        return str(rendered) if isinstance(rendered, Undefined) else rendered  # str() raises, naming the variable
    except _FAILURES as error:
        raise BrokenTemplate(f"cannot render {value!r}: {error}", value) from None


def render_shell(command: str, variables: Mapping[str, Any]) -> str:
    """Render a shell command. Each value becomes one word, so that a config's text never becomes a command."""
    try:
        return _SHELL.from_string(command).render(variables)
    except _FAILURES as error:
        raise BrokenTemplate(f"cannot render {command!r}: {error}", command) from None


def templates_in(value: Any, location: Location = ()) -> Iterator[tuple[Location, str]]:
    return ((where, leaf) for where, leaf in leaves(value, location) if _is_template(leaf))


@cache
def variables_of(text: str) -> frozenset[str]:
    """The variables that a template reads. Bad syntax raises jinja2.TemplateError."""
    return frozenset(meta.find_undeclared_variables(_JINJA.parse(text)))


def literal(text: str | None) -> str | None:
    """Text that a recipe, whose values are templates, will leave as it is. Unlike `Verbatim`, it survives in YAML."""
    return text and re.sub(r"\{(?=[{%#])", "{{ '{' }}", text)


def typed(value: str | bool) -> str | bool | float:
    """Engine files do arithmetic on some flags, so a number must reach them as one."""
    for kind in (int, float):
        with suppress(ValueError):
            if isinstance(value, str) and value[-1:].isdigit() and str(kind(value)) == value:
                return kind(value)
    return value
