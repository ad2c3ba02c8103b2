"""An engine's flags, read from its --help: argparse's layout, llama.cpp's, or Typer's boxes."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from infersweep.core.launch import Server
from infersweep.core.messages import plain
from infersweep.core.yamlfile import parse_yaml
from infersweep.engines.layers import as_text, flags_of
from infersweep.engines.servers import options_file
from infersweep.formats.fields import Json
from infersweep.tune.search.space import OPTION, Setting

_FLAG = r"--?[A-Za-z][\w.-]*"
_OPENS_OPTION = re.compile(rf"( *){_FLAG}")
_SPELLING = re.compile(rf"(?:^|,\s+|\s{{2,}}|\s/\s)({_FLAG})")
_COLUMN_GAP = re.compile(r"(?<![,\s])\s{2,}")
_TYPE_COLUMN = re.compile(r"[A-Z]{3,}|[\[<]\S+[\]>]")
_CHOICES = re.compile(r"[{\[<]([^{}\[\]<>]+[,|][^{}\[\]<>]+)[}\]>]")
_LISTED_CHOICES = re.compile(r"allowed values: ((?:[\w.-]+, )+[\w.-]+)")
_DEFAULT = re.compile(r"default: '?([^\s,')\]]+)")
_DEPRECATED = re.compile(r"(^|[\[(]|\bis |\. )deprecated\b|argument has been removed", re.IGNORECASE)


@dataclass(frozen=True)
class HelpOption:
    spellings: tuple[str, ...]
    takes_value: bool
    choices: tuple[str, ...] = ()
    default: str | None = None
    deprecated: bool = False

    @property
    def name(self) -> str:
        return next((flag for flag in self.spellings if flag.startswith("--")), self.spellings[0])

    def spelled(self, flag: str) -> bool:
        """vLLM shows --disable-x beside --enable-x, and still takes --no-enable-x."""
        return flag in self.spellings or flag.replace("--no-enable-", "--disable-") in self.spellings


def _entries(text: str) -> Iterator[list[str]]:
    """Each option's first line and those indented under it. Examples and wrapped text are indented otherwise."""
    lines = [re.sub(r"^[│|] \*?|[│|]$", lambda box: " " * len(box[0]), line).rstrip() for line in text.splitlines()]
    indents = Counter(len(found[1]) for line in lines if (found := _OPENS_OPTION.match(line)))
    indent = max(indents, key=lambda each: (indents[each], -each), default=0)
    entry: list[str] = []
    for line in [*lines, "end"]:
        opens = (found := _OPENS_OPTION.match(line)) is not None and len(found[1]) == indent
        if entry and line and (opens or not line.startswith(" " * (indent + 1))):
            yield entry
            entry = []
        if opens or (entry and line):
            entry.append(line.strip())


def _option(entry: Sequence[str]) -> HelpOption:
    first, *columns = _COLUMN_GAP.split(entry[0])
    head = [first]
    while columns and (re.fullmatch(_FLAG, columns[0]) or _TYPE_COLUMN.fullmatch(columns[0])):
        head.append(columns.pop(0))
    signature, description = "  ".join(head), " ".join([*columns, *entry[1:]])
    value = _SPELLING.sub("", signature).strip()
    listed = _CHOICES.search(value) or _LISTED_CHOICES.search(description)
    choices = [choice.strip(" '\"") for choice in re.split("[,|]", listed[1])] if listed else []
    default = _DEFAULT.search(description)
    return HelpOption(
        spellings=tuple(_SPELLING.findall(signature)),
        takes_value=bool(value),
        choices=() if any(choice.endswith("..") for choice in choices) else tuple(choices),
        default=default[1] if default else None,
        deprecated=bool(_DEPRECATED.search(description)),
    )


def parse_help(text: str) -> list[HelpOption]:
    options = {option.name: option for option in map(_option, _entries(plain(text)))}
    return list(options.values())


def flags_in(argv: Sequence[str]) -> Setting:
    """Each flag of a command with its first value, or True for a switch."""
    return {flag: values[0] if values else True for flag, values in flags_of(argv) if flag}


def _options_in(data: Json, prefix: str = OPTION) -> Iterator[tuple[str, str]]:
    for key, value in data.items():
        yield from (
            _options_in(value, f"{prefix}{key}.") if isinstance(value, dict) else [(f"{prefix}{key}", as_text(value))]
        )


def given_to(servers: Iterable[Server]) -> Setting:
    """The flags, variables and options of a launch's workers, under their names as parameters."""
    given: Setting = {}
    for server in (each for each in servers if each.is_worker):
        options = parse_yaml(server.files.get(options_file(server.role), "{}"), "the options").data
        given |= server.env | flags_in(server.argv) | dict(_options_in(options))
    return given
