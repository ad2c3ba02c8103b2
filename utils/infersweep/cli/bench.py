"""`infersweep bench`: the load generator alone, with the flags of InferenceX's and vLLM's serving benchmark."""

import math
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from infersweep.cli.spaced import SpacedCommand, SpacedOption
from infersweep.core.errors import InfersweepError, UsageError
from infersweep.core.load import LoadSettings
from infersweep.core.messages import warn
from infersweep.core.names import safe_name

if TYPE_CHECKING:
    from infersweep.loadgen.settings import BenchmarkSettings, FilePrompts, RandomPrompts

_BACKENDS = ("vllm", "openai", "sglang", "openai-chat")
_RANDOM_PROMPTS = 1000
_PATH = click.Path(path_type=Path)


class _BenchCommand(SpacedCommand):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """vLLM takes --random_input_len for --random-input-len."""
        split = (arg.partition("=") if arg.startswith("--") else ("", "", arg) for arg in args)
        return super().parse_args(ctx, [name.replace("_", "-") + equals + value for name, equals, value in split])


@click.command(cls=_BenchCommand, context_settings={"show_default": True})
@click.option("--model", required=True, help="The model's name, and its tokenizer unless one is named.")
@click.option("--served-model-name", help="The name that requests carry, where it differs.")
@click.option("--backend", type=click.Choice(_BACKENDS), default="vllm", help="All but openai-chat post completions.")
@click.option("--base-url", help="The server, such as https://host:8443. A key is read from OPENAI_API_KEY.")
@click.option("--host", default="127.0.0.1", help="The server, without --base-url.")
@click.option("--port", type=click.IntRange(1, 65535), default=8000, metavar="INTEGER")
@click.option("--endpoint", help="The route.  [default: /v1/completions or /v1/chat/completions]")
@click.option("--tokenizer", help="A Hub id, a folder, a tokenizer.json or a GGUF file.")
@click.option("--tokenizer-mode", expose_value=False, help="Accepted and ignored.")
@click.option("--trust-remote-code", is_flag=True, expose_value=False, help="Accepted; a model's code never runs.")
@click.option("--dataset-name", type=click.Choice(["random", "custom"]), help="custom reads --dataset-path.")
@click.option("--dataset-path", type=_PATH, help='JSONL prompts: {"prompt": ...} or {"messages": [...]} a line.')
@click.option("--custom-output-len", default=256, help="Output tokens for lines without an output_len.")
@click.option("--random-input-len", default=1024, help="The longest prompt, in tokens.")
@click.option("--random-output-len", default=128, help="The longest reply, in tokens.")
@click.option("--random-range-ratio", default=1.0, help="The shortest length, as a share of the longest.")
@click.option("--random-prefix-len", default=0, help="Further tokens, which all prompts share.")
@click.option("--prompt-format", type=click.Choice(["text", "ids"]), default="text", help="ids needs no tokenizer.")
@click.option("--use-chat-template", is_flag=True, help="Count the model's chat template in, and apply it.")
@click.option(
    "--ignore-eos/--no-ignore-eos",
    default=None,
    help="Force each reply to its length; a shorter one has failed.  [default: for random prompts]",
)
@click.option("--extra-body", metavar="JSON", help="More fields for each request; null removes one.")
@click.option("--seed", default=0, help="Decides lengths, prompts and arrivals.")
@click.option("--num-prompts", type=int, help=f"Requests to measure.  [default: {_RANDOM_PROMPTS}, or the whole file]")
@click.option("--num-warmups", default=0, help="Requests before them, under the same limits.")
@click.option("--max-concurrency", type=int, help="The most requests in flight.")
@click.option("--request-rate", default=math.inf, help="Requests a second; inf is a closed loop.")
@click.option("--burstiness", default=1.0, help="1 is Poisson, less is burstier, inf is even.")
@click.option("--workers", type=int, help="Client processes.  [default: by the load and the cores]")
@click.option(
    "--idle-timeout", default=float(LoadSettings.idle_timeout_s), metavar="S", help="Silence that is a stall."
)
@click.option("--max-failed-share", default=LoadSettings.max_failed_share, help="More failures make it invalid.")
@click.option("--allow-prefix-cache", is_flag=True, help="Hits in the server's prefix cache are wanted.")
@click.option("--disaggregated", is_flag=True, help="Prefill and decode run on different workers.")
@click.option("--random-weights", is_flag=True, help="The model's weights are dummies, so it may say anything.")
@click.option("--goodput", cls=SpacedOption, metavar="NAME:MS", help="Limits on ttft, tpot or e2el.")
@click.option("--profile", is_flag=True, help="Run the engine's profiler around the measurement.")
@click.option("--percentile-metrics", default="ttft,tpot,itl,e2el", help="The latencies to report.")
@click.option("--metric-percentiles", default="75,90,95,99,99.9", help="Their percentiles.")
@click.option("--save-result", is_flag=True, help="Write the raw result as JSON.")
@click.option("--save-detailed", is_flag=True, help="Write it with each request's timings, text and error.")
@click.option("--result-dir", type=_PATH, help="Where to write it.  [default: here]")
@click.option("--result-filename", help="Its name.  [default: from the backend, load, model and time]")
@click.option("--disable-tqdm", is_flag=True, help="Show no progress.")
def command(**flags: Any) -> None:
    """Load one OpenAI-compatible server, and report its speed with a verdict.

    It exits 1, after writing the result, when the point is invalid.

    \b
    Example:
      infersweep bench --model Qwen/Qwen3-8B --port 8000 --ignore-eos --save-result \\
        --random-input-len 1024 --random-output-len 256 --num-prompts 640 --max-concurrency 64
    """
    from infersweep.core.progress import progress_for, watcher
    from infersweep.formats.bench_summary import bench_summary
    from infersweep.formats.raw_result import verdict_in
    from infersweep.loadgen import result_file
    from infersweep.loadgen.benchmark import Benchmark

    benchmark, path = Benchmark(_settings(flags)), _result_path(flags)
    if path:
        result_file.claim(path)
    host = f"[{flags['host'].strip('[]')}]" if ":" in flags["host"] else flags["host"]
    with progress_for(quiet=flags["disable_tqdm"]).step("requests") as advance:
        raw = benchmark.run(flags["base_url"] or f"http://{host}:{flags['port']}", watcher(advance))
    try:
        if path:
            result_file.save(path, raw)
    finally:
        click.echo(bench_summary(raw))
    reasons, warnings = verdict_in(raw)
    for warning in warnings:
        warn(warning.detail)
    if reasons:
        raise InfersweepError("\n  ".join(["the point is invalid", *map(str, reasons)]))


def _settings(flags: dict[str, Any]) -> "BenchmarkSettings":

    from infersweep.loadgen.settings import BenchmarkSettings

    chat = flags["backend"] == "openai-chat" or (flags["endpoint"] or "").rstrip("/").endswith("chat/completions")
    default_requests = None if flags["dataset_path"] else _RANDOM_PROMPTS
    return BenchmarkSettings(
        flags["model"],
        _prompts(flags),
        requests=default_requests if flags["num_prompts"] is None else flags["num_prompts"],
        concurrency=flags["max_concurrency"],
        warmups=flags["num_warmups"],
        rate=flags["request_rate"],
        burstiness=flags["burstiness"],
        served_model=flags["served_model_name"],
        tokenizer=flags["tokenizer"],
        backend=flags["backend"],
        route="chat" if chat else "completions",
        path=flags["endpoint"],
        prompt_format=flags["prompt_format"],
        chat_template=flags["use_chat_template"],
        force_length=not flags["dataset_path"] if flags["ignore_eos"] is None else flags["ignore_eos"],
        extra_body=_extra_body(flags["extra_body"]),
        seed=flags["seed"],
        prefix_cache=flags["allow_prefix_cache"],
        disaggregated=flags["disaggregated"],
        random_weights=flags["random_weights"],
        idle_timeout_s=flags["idle_timeout"],
        max_failed_share=flags["max_failed_share"],
        workers=flags["workers"],
        slos_ms=_slos_ms(flags["goodput"] or ()),
        latencies=tuple(_items(flags["percentile_metrics"])),
        percentiles=tuple(_number(item, "--metric-percentiles") for item in _items(flags["metric_percentiles"])),
        detailed=flags["save_detailed"],
        profile=flags["profile"],
    )


def _prompts(flags: dict[str, Any]) -> "RandomPrompts | FilePrompts":
    from infersweep.loadgen.settings import FilePrompts, RandomPrompts

    if flags["dataset_name"] == ("random" if flags["dataset_path"] else "custom"):
        raise UsageError("--dataset-path goes with --dataset-name custom, and not with random")
    if flags["dataset_path"]:
        return FilePrompts(flags["dataset_path"], flags["custom_output_len"])
    if flags["random_range_ratio"] == 0:
        raise UsageError(
            "--random-range-ratio 0 is fixed lengths to vLLM, and any length to InferenceX; "
            "give 1 for fixed lengths, or 0.0001 for lengths from 1 token up"
        )
    return RandomPrompts(
        *(flags[f"random_{name}"] for name in ("input_len", "output_len", "range_ratio", "prefix_len"))
    )


def _items(text: str) -> list[str]:
    return text.lower().replace(",", " ").split()


def _number(text: str, flag: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise UsageError(f'{flag}: "{text}" is not a number') from None


def _slos_ms(values: tuple[str, ...]) -> dict[str, float]:
    pairs = [item.partition(":") for value in values for item in _items(value)]
    if any(not colon for _, colon, _ in pairs):
        raise UsageError("--goodput takes limits in milliseconds, such as ttft:500 tpot:50")
    return {name: _number(limit, "--goodput") for name, _, limit in pairs}


def _extra_body(text: str | None) -> dict[str, Any]:
    import orjson

    with suppress(orjson.JSONDecodeError):
        if isinstance(fields := orjson.loads(text or "{}"), dict):
            return fields
    raise UsageError("""--extra-body takes a JSON object, such as '{"top_p": 0.9}'""")


def _result_path(flags: dict[str, Any]) -> Path | None:
    if not (flags["save_result"] or flags["save_detailed"] or flags["result_dir"] or flags["result_filename"]):
        return None
    limit = f"-concurrency{flags['max_concurrency']}" if flags["max_concurrency"] else ""
    model, now = flags["model"].rstrip("/").rpartition("/")[2], time.strftime("%Y%m%d-%H%M%S")
    usual = safe_name(f"{flags['backend']}-{flags['request_rate']}qps{limit}-{model}-{now}") + ".json"
    path: Path = (flags["result_dir"] or Path()) / (flags["result_filename"] or usual)
    return path
