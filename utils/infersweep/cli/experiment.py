"""The flags that `sweep` and `capacity` share: what is served, and what is sent to it."""

from collections.abc import Callable, Container
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from infersweep.cli.limits import goodput_limits
from infersweep.cli.spaced import SpacedCommand, SpacedOption
from infersweep.core.errors import UsageError
from infersweep.core.load import RANDOM_PROMPT_SETTINGS

if TYPE_CHECKING:
    from infersweep.core.workloads import Images
    from infersweep.sweep.experiment import Experiment
    from infersweep.sweep.request import RunRequest

F = TypeVar("F", bound=Callable[..., Any])

COUNT = click.IntRange(1, 10**8)
_SIZE = click.IntRange(0, 10**8)
_USUAL_LENGTH = 1024
_LOAD = (
    *RANDOM_PROMPT_SETTINGS,
    *("prompt_format", "route", "chat_template", "tokenizer", "burstiness", "seed", "workers"),
    *("method", "max_error_pct", "num_prompts", "duration_s"),
)


class Positive(click.FloatRange):
    def __init__(self) -> None:
        super().__init__(0, 1e9, min_open=True)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if (number := super().convert(value, param, ctx)) != number:
            self.fail("nan is not a number", param, ctx)
        return number

    def _describe_range(self) -> str:
        return "x>0"


class ExperimentCommand(SpacedCommand):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """What --vary names is a flag itself, and all that follows -- is the server's."""
        own, rest = (args[: args.index("--")], args[args.index("--") + 1 :]) if "--" in args else (args, [])
        words = iter(own)
        left = super().parse_args(ctx, [f"--vary={next(words, '')}" if word == "--vary" else word for word in words])
        ctx.params["server_flags"] = tuple(rest)
        return left

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- SERVER FLAGS]"]


_OPTIONS = (
    click.option("--model", help="A Hub id, a folder or a .gguf file.  [default: the --endpoint's]"),
    click.option("--framework", help="The engine.  [default: the one that is installed, or the image's]"),
    click.option("--image", help="Run the engine in this container."),
    click.option(
        "--tp", type=COUNT, metavar="N", help="Tensor parallelism.  [default: the least that holds the model]"
    ),
    click.option("--ep", type=COUNT, metavar="N", default=1, help="Expert parallelism."),
    click.option("--fleet", help="A fleet of runners/.  [default: this host]"),
    click.option("--endpoint", metavar="URL", help="Measure this server, which is neither started nor stopped."),
    click.option("--gpus", type=COUNT, metavar="N", help="How many GPUs are behind the endpoint."),
    click.option("--hardware", help="The GPU's name in the rows, or cpu.  [default: as found]"),
    click.option("--precision", help="Its name in the rows.  [default: from the model]"),
    click.option(
        "--max-model-len", type=COUNT, metavar="N", help="The server's context.  [default: what the requests need]"
    ),
    click.option(
        "--vary",
        multiple=True,
        metavar="FLAG=A,B",
        help="Launch once for each value of a flag, a VARIABLE, image, or a size such as tp.",
    ),
    click.option("--isl", type=COUNT, metavar="N", help=f"Input tokens.  [default: {_USUAL_LENGTH}]"),
    click.option(
        "--osl", type=COUNT, metavar="N", help=f"Output tokens.  [default: {_USUAL_LENGTH}, or the data set's]"
    ),
    click.option(
        "--range-ratio",
        type=Positive(),
        metavar="SHARE",
        help="The shortest length, as a share of those.  [default: 0.8]",
    ),
    click.option("--isl-stddev", type=_SIZE, metavar="N", help="Draw input lengths log-normally around --isl."),
    click.option("--osl-stddev", type=_SIZE, metavar="N", help="Draw output lengths log-normally around --osl."),
    click.option("--prefix-len", type=_SIZE, metavar="N", help="Further tokens, which prompts share."),
    click.option("--prefix-groups", type=COUNT, metavar="N", help="How many different prefixes there are."),
    click.option(
        "--dataset-path",
        metavar="FILE",
        help="ShareGPT, JSON Lines, or a Mooncake, Azure or BurstGPT trace; or hf://datasets/OWNER/NAME/FILE.",
    ),
    click.option("--skip-too-long", is_flag=True, help="Leave out what the context cannot hold."),
    click.option(
        "--prompt-format", type=click.Choice(["text", "ids"]), help="ids needs no tokenizer.  [default: text]"
    ),
    click.option("--route", type=click.Choice(["completions", "chat"]), help="[default: chat for conversations]"),
    click.option("--chat-template", is_flag=True, default=None, help="Wrap prompts in the model's chat template."),
    click.option("--tokenizer", help="A Hub id, a folder, a tokenizer.json or a GGUF file.  [default: the model's]"),
    click.option("--extra-body", metavar="JSON", help="More fields for each request."),
    click.option(
        "--burstiness", type=Positive(), metavar="SHAPE", help="Of an open loop: 1 is Poisson, and less is burstier."
    ),
    click.option(
        "--goodput", cls=SpacedOption, metavar="NAME:MS", help="A good request's limits on ttft, tpot or e2el."
    ),
    click.option("--seed", type=click.IntRange(0, 2**31), metavar="N", help="Decides lengths, prompts and arrivals."),
    click.option(
        "--workers", type=click.IntRange(1, 256), metavar="N", help="Client processes.  [default: by the load]"
    ),
    click.option(
        "--out", type=click.Path(file_okay=False, path_type=Path), help="[default: a new folder in ./results]"
    ),
    click.option("--resume", is_flag=True, help="Measure only what --out lacks or holds as invalid."),
    click.option("--dry-run", is_flag=True, help="Print the commands, and start nothing."),
)


def experiment_options(command: F) -> F:
    for option in reversed(_OPTIONS):
        option(command)
    return command


def image_options(command: F) -> F:
    click.option("--images-per-request", type=COUNT, metavar="N", help="With --image-size.  [default: 1]")(command)
    click.option("--steps", type=COUNT, metavar="N", help="Denoising steps, with --image-size.  [default: 20]")(command)
    return click.option("--image-size", metavar="WxH", help="Ask a diffusion model for images of this size.")(command)


def is_given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is not click.core.ParameterSource.DEFAULT


def images_of(flags: dict[str, Any], heeded: Container[str]) -> "Images | None":
    """Read the workload of `image_options`. Any flag but those and the `heeded` ones is then refused."""
    from infersweep.core.workloads import Images

    stated = {name: flags[name] for name in ("steps", "images_per_request") if flags.get(name)}
    if flags.get("image_size") is None:
        if stated:
            raise UsageError("--steps and --images-per-request go with --image-size WxH")
        return None
    for option in click.get_current_context().command.params:
        name = option.name or ""
        if name in flags and name not in (*stated, "image_size") and name not in heeded and is_given(name):
            raise UsageError(f"{option.opts[0]} has no effect on images; leave it out")
    return Images(flags["image_size"], **stated)


def extra_body(text: str | None) -> dict[str, Any]:
    import orjson

    try:
        if isinstance(stated := orjson.loads(text or "{}"), dict):
            return stated
    except orjson.JSONDecodeError:
        pass
    raise UsageError("""--extra-body takes a JSON object, such as '{"top_p": 0.9}'""")


def experiment_of(flags: dict[str, Any], images: "Images | None" = None) -> "Experiment":
    from infersweep.core.workloads import Dataset, FixedLength, Workload
    from infersweep.sweep.experiment import Experiment
    from infersweep.sweep.subject import Subject

    workload: Workload = images or FixedLength(flags["isl"] or _USUAL_LENGTH, flags["osl"] or _USUAL_LENGTH)
    if path := flags["dataset_path"]:
        if idle := next((name for name in ("isl", *RANDOM_PROMPT_SETTINGS) if flags[name] is not None), None):
            raise UsageError(
                f"--{idle.replace('_', '-')} shapes random prompts, and a data set has its own; leave it out"
            )
        workload = Dataset(path, flags["osl"], skip_too_long=flags["skip_too_long"])
    if flags["prefix_groups"] and not flags["prefix_len"]:
        raise UsageError("--prefix-groups needs --prefix-len")
    load = {name.replace("_", "-"): flags[name] for name in _LOAD if flags.get(name) is not None}
    if (tokenizer := load.get("tokenizer")) and Path(tokenizer[:200]).exists():
        load["tokenizer"] = str(Path(tokenizer).absolute())
    sections = {"goodput": goodput_limits(flags["goodput"]), "extra-body": extra_body(flags["extra_body"])}
    load |= {name: section for name, section in sections.items() if section}
    subject = Subject(**{each.name: flags[each.name] for each in fields(Subject) if each.name in flags})
    return Experiment(subject, workload, load, flags["vary"], flags["max_model_len"])


def request_of(flags: dict[str, Any], experiment: "Experiment") -> "RunRequest":
    from infersweep.sweep.request import RunRequest

    shared = {
        name: flags[name] for name in ("out", "resume", "dry_run", "endpoint", "repeats", "profile") if name in flags
    }
    return RunRequest(**shared, fleet=flags["fleet"] or experiment.subject.fleet_name)
