"""Writes docs/reference/ from the code: `make docs`."""

import inspect
import re
from collections import defaultdict
from functools import reduce
from operator import getitem

import click

from infersweep.cli.main import SECTIONS, cli
from infersweep.core.metrics import METRICS, STATISTICS
from infersweep.core.reasons import Explanation, explanations
from infersweep.core.schema import load_schema
from infersweep.engines.failures import causes_of
from tests.support import ROOT
from tests.support.commands import all_commands

FOLDER = ROOT / "docs/reference"
FILES = {
    "master": "Master config",
    "recipe": "Recipe",
    "fleet": "Fleet",
    "engine": "Engine",
    "tune": "Tuning task",
    "changelog": "Changelog entry",
    "runners": "Runners",
    "thresholds": "Thresholds",
    "priority": "Queue priority",
    "row": "Result row",
}
# The parts of a schema that have a table of their own. All others are written out where they are used.
PARTS = {("master", "worker"), ("engine", "setting"), ("engine", "router")}
GROUPS = {
    "launch": ("Points that were not measured", "The command exits 1, unless the point was skipped."),
    "server": (
        "Why a server failed",
        "Its log is searched for the first real error, and so are those of the servers beside it. The reason then has "
        "this `cause`, with a `log_line` and `advice`. Warnings do not count, nor does anything from before the last "
        "point that the server survived. With no cause, the detail ends with the log's last lines.",
    ),
    "invalid": ("Invalid points", "Such a point keeps its result and stays off curves, and the command exits 1."),
    "warning": ("Warnings", "The point is valid: its throughput, TTFT and TPOT are right, or absent."),
    "request": ("Failed requests", "A row counts these in `infersweep.requests.by_cause`."),
    "external": ("Results of scripts and other tools", "These make a point invalid too."),
    "eval": ("Evals", "These fail the score gate."),
    "trial": ("Tuning trials", "A trial may also fail for any reason above."),
    "power": ("Power", "These void a point's power figures, and leave its throughput standing."),
    "finding": ("Findings", "These say [why a valid point is no faster](../why.md). An engine may give other advice."),
}
BOUNDS = re.compile(r"\s*\[[\d.<=]*x[<>][=\d.]+]|; [\d.<=]*x[<>][=\d.]+(?=[];])")  # as click prints a range
TYPES = {"string": "text", "integer": "whole number", "boolean": "true or false", "array": "list", "object": "mapping"}


def escaped(text):
    """Keep Markdown from reading `<` and `*` outside code spans as markup."""
    return re.sub(r"(`[^`]*`)|([<*])", lambda found: found[1] or f"\\{found[2]}", text)


def table(header, rows):
    lines = [" | ".join(escaped(" ".join(cell.split())).replace("|", "\\|") for cell in row) for row in (header, *rows)]
    return "\n".join([f"| {lines[0]} |", "|---" * len(header) + "|", *(f"| {line} |" for line in lines[1:])])


def names(words):
    return ", ".join(f"`{word}`" for word in words)


def sentence(text):
    return text and text[0].upper() + text[1:] + ("" if text.endswith(".") else ".")


def link(title, text=None):
    return f"[{text or title}](#{title.lower().replace(' ', '-')})"


def commands_page():
    yield "# Commands"
    yield "This is each command's `--help`. Data goes to standard output, and messages go to standard error."
    yield (
        "The exit code is 0 for success, 1 for a failure or an invalid result, 2 for bad usage, and 128 plus its "
        "number for a signal."
    )
    yield (
        'For completion in bash, put `eval "$(_INFERSWEEP_COMPLETE=bash_source infersweep)"` in `~/.bashrc`. '
        "`zsh_source` and `fish_source` work likewise."
    )
    for title, commands in SECTIONS.items():
        yield table(
            [title, ""], [(link(f"infersweep {name}", f"`{name}`"), summary) for name, summary in commands.items()]
        )
    for path, command in all_commands().items():
        if command is cli:
            continue
        name = " ".join(["infersweep", *path])
        context = click.Context(command, info_name=name)
        yield f"{'#' * (len(path) + 1)} {name}"
        yield f"`{name} {' '.join(command.collect_usage_pieces(context))}`"
        for paragraph in inspect.cleandoc(command.help).split("\n\n"):
            verbatim = re.sub(r"^\x08\n(Examples?:\n)?", "", paragraph)
            language = "sh" if paragraph.startswith("\b\nExample") else "text"
            block = inspect.cleandoc(f"\n{verbatim}")
            yield escaped(paragraph) if verbatim == paragraph else f"```{language}\n{block}\n```"
        if flags := [record for option in command.params if (record := option.get_help_record(context))]:
            yield table(["Flag", "Meaning"], [(f"`{flag}`", BOUNDS.sub("", meaning)) for flag, meaning in flags])


class Keys:
    """The keys of one schema, as rows of tables."""

    def __init__(self, name):
        self.name, self.root = name, load_schema(name)

    def resolved(self, node):
        """Follow a reference. A description beside it wins over the target's."""
        if "$ref" not in node:
            return node
        steps = node["$ref"].split("/")[1:]
        target = self.resolved(reduce(getitem, steps, self.root))
        if (self.name, steps[-1]) in PARTS:
            return {"part": steps[-1], "description": node.get("description", target["description"])}
        return target | {key: value for key, value in node.items() if key != "$ref"}

    def kind(self, node):
        if "part" in node:
            return link(f"{FILES[self.name]} {node['part']}", node["part"])
        if "anyOf" in node:  # the others are a template for it, or a list of it
            return self.kind(self.resolved(node["anyOf"][0]))
        if choices := node.get("enum") or ("const" in node and [node["const"]]):
            return "text" if "tput_per_gpu" in choices else names(choices)
        types = [node["type"]] if isinstance(node.get("type"), str) else node.get("type", [])
        return " or ".join(TYPES.get(each, each) for each in types if each != "null")

    def inner(self, node):
        """Return the mapping that holds a node's keys, and the step that leads to it."""
        for step, key in (("[]", "items"), (".NAME", "additionalProperties")):
            if isinstance(node.get(key), dict) and "properties" in (child := self.resolved(node[key])):
                return child, step
        return node, ""

    def rows(self, node, prefix=""):
        for key, raw in node.get("properties", {}).items():
            child = self.resolved(raw)
            holder, step = self.inner(child)
            meaning, keys = child.get("description", ""), holder.get("properties", {})
            if not meaning.endswith("."):  # it is worded to follow "must be", in an error
                meaning = sentence(meaning)
            # Keys that need no word of their own, or that are all one kind of part, are listed in their parent's row.
            is_listed = not any("description" in each for each in keys.values())
            if keys and is_listed and "tput_per_gpu" not in keys:
                meaning += f" Keys: {names(keys)}."
            yield f"`{prefix}{key}`", self.kind(child) + ", required" * (key in node.get("required", ())), meaning
            if not is_listed:
                yield from self.rows(holder, f"{prefix}{key}{step}.")

    def tables(self):
        top = self.root["definitions"]["recipe"] if self.name == "recipe" else self.inner(self.root)[0]
        yield FILES[self.name], self.root.get("description", ""), list(self.rows(top))
        definitions = self.root.get("definitions", {})
        if entries := [each for each in definitions.values() if "title" in each]:
            yield "Search-space entry", "One item of a `search-space`.", list(self.entry_rows(entries))
        for name, part in definitions.items():
            if (self.name, name) in PARTS:
                yield f"{FILES[self.name]} {name}", part["description"], list(self.rows(part))

    def entry_rows(self, entries):
        """The kinds of entry share most keys, so they share a table."""
        found = defaultdict(list)
        for entry in entries:
            for key, kind, meaning in self.rows(entry | {"required": ()}):
                required = " (required)" * (key.strip("`") in entry["required"])
                found[key, kind, meaning].append(entry["title"].removeprefix("a ").removesuffix(" entry") + required)
        for (key, kind, meaning), where in found.items():
            yield key, kind, meaning if len(where) == len(entries) else f"{meaning} In: {', '.join(where)}."


def files_page():
    yield "# Keys of every file"
    yield ", ".join(map(link, FILES.values())) + "."
    yield (
        "These come from the [JSON Schemas](../../utils/infersweep/core/schemas). An editor completes keys from them, "
        "if the file starts with the comment `# yaml-language-server: $schema=PATH`."
    )
    for name in FILES:
        for title, description, rows in Keys(name).tables():
            yield f"{'##' if title == FILES[name] else '###'} {title}"
            yield escaped(description)
            yield table(["Key", "Takes", "Meaning"], rows)


def metrics_page():
    yield "# Metrics"
    yield (
        "These names are the columns of CSVs and DataFrames, and the names of SLOs. STATISTIC is one of "
        f"{names(STATISTICS)}. In `agg_bmk.json` a duration is in seconds, and its name has no `_ms`. "
        "[How figures are taken](../metrics.md) has the method."
    )
    rows = [
        (
            f"`{metric.column.replace(metric.statistic, 'STATISTIC') if metric.statistic else metric.column}`",
            "ms" if metric.is_duration else metric.unit,
            "higher" if metric.higher_is_better else "lower",
            metric.meaning,
        )
        for metric in METRICS.values()
    ]
    yield table(["Column", "Unit", "Better", "Meaning"], dict.fromkeys(rows))


def reasons_page():
    yield "# Reason codes"
    yield "A reason has a `code` for programs, and a `detail` that says what was seen."
    logged = {cause.code: Explanation(sentence(cause.summary), cause.advice) for cause in causes_of({})}
    for group, explained in (explanations() | {"server": logged | explanations()["server"]}).items():
        title, introduction = GROUPS[group]
        yield f"## {title}"
        yield introduction
        codes = defaultdict(list)
        for code, explanation in explained.items():
            codes[explanation].append(code)
        cure = "Try" if group == "finding" else "Cure"
        yield table(
            ["Code", "Cause", cure], [(names(same), why.cause, sentence(why.cure)) for why, same in codes.items()]
        )


def pages():
    makers = {"commands": commands_page, "files": files_page, "metrics": metrics_page, "reasons": reasons_page}
    note = "<!-- `make docs` writes this page from the code. Edit the code, not the page. -->"
    return {FOLDER / f"{name}.md": "\n\n".join([note, *make()]) + "\n" for name, make in makers.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
