"""`infersweep bench`: the load generator alone, with the flags of InferenceX's, vLLM's and SGLang's benchmarks."""

import math
import time
from pathlib import Path
from typing import Any

import click

from infersweep.cli.bench_flags import (
    BACKENDS,
    USUAL_PROMPTS,
    image_settings_of,
    in_our_words,
    pairs,
    sampling_options,
    settings_of,
)
from infersweep.cli.experiment import Positive, image_options
from infersweep.cli.spaced import SpacedCommand, SpacedOption
from infersweep.core.errors import InfersweepError
from infersweep.core.load import LoadSettings
from infersweep.core.messages import warn
from infersweep.core.names import safe_name
from infersweep.core.secrets import redact

_PATH = click.Path(path_type=Path)


class _BenchCommand(SpacedCommand):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, in_our_words(args))


@click.command(cls=_BenchCommand, context_settings={"show_default": True})
@click.option("--model", help="The model's name, and its tokenizer unless one is named.  [default: the server's]")
@click.option("--served-model-name", help="The name that requests carry, where it differs.")
@click.option(
    "--backend",
    type=click.Choice(BACKENDS),
    help="Those that end in chat post chats.  [default: vllm, or chat for conversations]",
)
@click.option("--base-url", help="The server, such as https://host:8443. A key is read from OPENAI_API_KEY.")
@click.option("--host", default="127.0.0.1", help="The server, without --base-url.")
@click.option("--port", type=click.IntRange(1, 65535), default=8000, metavar="INTEGER")
@click.option("--endpoint", help="The route.  [default: /v1/completions or /v1/chat/completions]")
@click.option("--header", cls=SpacedOption, gathers=True, metavar="NAME=VALUE", help="More headers for each request.")
@click.option("--ready-check-timeout-sec", default=0, metavar="S", help="Wait this long for the server to answer.")
@click.option("--tokenizer", help="A Hub id, a folder, a tokenizer.json or a GGUF file.")
@click.option("--tokenizer-mode", expose_value=False, help="Accepted and ignored.")
@click.option("--trust-remote-code", is_flag=True, expose_value=False, help="Accepted; a model's code never runs.")
@click.option(
    "--dataset-name",
    metavar="NAME",
    help="As vLLM or SGLang would read it.  [default: random, or by the file's content]",
)
@click.option(
    "--dataset-path",
    metavar="FILE",
    help="ShareGPT, JSON Lines, or a Mooncake, Azure or BurstGPT trace; or hf://datasets/OWNER/NAME/FILE.",
)
@click.option(
    "--time-scale", type=Positive(), metavar="X", help="Replay a file's times so many times faster.  [default: 1]"
)
@click.option("--max-model-len", type=int, help="The context that a file must fit.  [default: the server's]")
@click.option("--skip-too-long", is_flag=True, help="Leave out what the context cannot hold.")
@click.option("--output-len", type=int, help="Output tokens of every request, whatever the data set.")
@click.option("--custom-output-len", default=256, help="Output tokens for lines without an output_len.")
@click.option("--random-input-len", default=1024, help="The longest prompt, in tokens.")
@click.option("--random-output-len", default=128, help="The longest reply, in tokens.")
@click.option("--random-range-ratio", default=1.0, help="The shortest length, as a share of the longest.")
@click.option("--random-prefix-len", default=0, help="Further tokens, which prompts share.")
@click.option("--prefix-groups", default=1, help="How many different prefixes there are.")
@click.option("--isl-stddev", default=0.0, help="Draw input lengths log-normally around the nominal one.")
@click.option("--osl-stddev", default=0.0, help="Draw output lengths log-normally around the nominal one.")
@click.option("--prompt-format", type=click.Choice(["text", "ids"]), default="text", help="ids needs no tokenizer.")
@click.option(
    "--use-chat-template/--skip-chat-template", default=False, help="Count the model's chat template in, and apply it."
)
@click.option(
    "--ignore-eos/--no-ignore-eos",
    default=None,
    help="Force each reply to its length; a shorter one has failed.  [default: unless the file is JSON Lines]",
)
@click.option("--extra-body", metavar="JSON", help="More fields for each request; null removes one.")
@sampling_options
@image_options
@click.option("--seed", default=0, help="Decides lengths, prompts and arrivals.")
@click.option(
    "--num-prompts",
    type=int,
    help=f"Requests to measure.  [default: {USUAL_PROMPTS}, the whole file, or of images 10 for each in flight]",
)
@click.option("--num-warmups", default=0, help="Requests before them, under the same limits.")
@click.option("--duration", type=Positive(), metavar="S", help="Send for this long, in place of a number of requests.")
@click.option("--method", type=click.Choice(["classic", "steady"]), default="classic", help="classic is InferenceX's.")
@click.option("--max-error-pct", default=2.0, help="Where the steady method stops.")
@click.option(
    "--slo",
    cls=SpacedOption,
    gathers=True,
    metavar="METRIC=LIMIT",
    help="It goes on until each is met or missed surely.",
)
@click.option("--max-concurrency", type=int, help="The most requests in flight.  [default: no limit, or of images 1]")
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
@click.option("--output-file", type=_PATH, help="Add it as a line to this file, as SGLang does.")
@click.option(
    "--metadata",
    cls=SpacedOption,
    gathers=True,
    metavar="KEY=VALUE",
    help="More keys for it, such as hardware=h200 tp=8.",
)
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
    from infersweep.loadgen.images import ImageBenchmark
    from infersweep.loadgen.settings import BenchmarkSettings

    host = f"[{flags['host'].strip('[]')}]" if ":" in flags["host"] else flags["host"]
    url, metadata = flags["base_url"] or f"http://{host}:{flags['port']}", pairs(flags["metadata"], "--metadata")
    settings = image_settings_of(flags, url) or settings_of(flags, url)
    benchmark = Benchmark(settings) if isinstance(settings, BenchmarkSettings) else ImageBenchmark(settings)
    path = _result_path(flags | {"model": settings.model, "backend": settings.backend})
    if flags["output_file"]:
        result_file.append(flags["output_file"], None)
    if path:
        result_file.claim(path)
    with progress_for(quiet=flags["disable_tqdm"]).step("requests") as advance:
        raw = benchmark.run(url, watcher(advance))
    raw |= {name: redact(text) for name, text in metadata.items() if name not in raw}
    try:
        if flags["output_file"]:
            result_file.append(flags["output_file"], raw)
        if path:
            result_file.save(path, raw)
    finally:
        click.echo(bench_summary(raw))
    reasons, warnings = verdict_in(raw)
    for warning in warnings:
        warn(warning.detail)
    if reasons:
        raise InfersweepError("\n  ".join(["the point is invalid", *map(str, reasons)]))


def _result_path(flags: dict[str, Any]) -> Path | None:
    if not (flags["save_result"] or flags["save_detailed"] or flags["result_dir"] or flags["result_filename"]):
        return None
    limit = f"-concurrency{flags['max_concurrency']}" if flags["max_concurrency"] else ""
    model, now = flags["model"].rstrip("/").rpartition("/")[2], time.strftime("%Y%m%d-%H%M%S")
    usual = safe_name(f"{flags['backend']}-{flags['request_rate']}qps{limit}-{model}-{now}") + ".json"
    path: Path = (flags["result_dir"] or Path()) / (flags["result_filename"] or usual)
    return path
