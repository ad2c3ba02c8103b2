"""What `bench` makes of its flags, and of those that are pasted from vLLM's and SGLang's benchmarks."""

import math
import re
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from infersweep.cli.experiment import extra_body, images_of, is_given
from infersweep.cli.limits import goodput_limits, items, number, slo_limits
from infersweep.core.errors import InfersweepError, UsageError, suggestion

if TYPE_CHECKING:
    from infersweep.launch.endpoint import ServedModel
    from infersweep.loadgen.settings import BenchmarkSettings, ImageSettings, RandomPrompts

F = TypeVar("F", bound=Callable[..., Any])
Flags = dict[str, Any]

BACKENDS = (
    "vllm",
    "openai",
    "sglang",
    "sglang-oai",
    "lmdeploy",
    "openai-chat",
    "sglang-oai-chat",
    "vllm-chat",
    "lmdeploy-chat",
    "openai-images",
)
USUAL_PROMPTS = 1000
# The flags that mean something beside --image-size.
_WITH_IMAGES = (
    *("model", "served_model_name", "backend", "base_url", "host", "port", "endpoint", "header", "extra_body", "seed"),
    *("ready_check_timeout_sec", "num_prompts", "num_warmups", "duration", "max_concurrency", "request_rate"),
    *("burstiness", "idle_timeout", "max_failed_share", "metric_percentiles", "save_result", "result_dir"),
    *("result_filename", "output_file", "metadata", "disable_tqdm"),
)

_SAMPLING = {"temperature": float, "top_p": float, "top_k": int, "min_p": float, "logprobs": int}
_SAMPLING |= dict.fromkeys(("frequency_penalty", "presence_penalty", "repetition_penalty"), float)
# Other names for flags of ours, with the same meaning. An empty one asks for what we do anyway.
_SAME = {
    "--input-len": "--random-input-len",
    "--sharegpt-output-len": "--output-len",
    "--sharegpt-context-len": "--skip-too-long --max-model-len",
    "--warmup-requests": "--num-warmups",
    "--disable-ignore-eos": "--no-ignore-eos",
    "--apply-chat-template": "--use-chat-template",
    "--extra-request-body": "--extra-body",
    "--tokenize-prompt": "--prompt-format=ids",
    "--output-details": "--save-detailed",
    "--prefix-repetition-prefix-len": "--random-prefix-len",
    "--prefix-repetition-suffix-len": "--random-input-len",
    "--prefix-repetition-output-len": "--random-output-len",
    "--prefix-repetition-num-prefixes": "--prefix-groups",
    "--gsp-system-prompt-len": "--random-prefix-len",
    "--gsp-question-len": "--random-input-len",
    "--gsp-output-len": "--random-output-len",
    "--gsp-num-groups": "--prefix-groups",
    "--disable-shuffle": "",
}
# Flags whose meaning we lack, by their start, with what to do.
_REFUSED = {
    "--ramp-up-": "a ramp blends many loads into one figure; `infersweep sweep --request-rate 1 2 4` measures each",
    "--disable-stream": "replies are always streamed, since TTFT and TPOT need that",
    "--use-beam-search": "beam search is not streamed, so it has no TTFT or TPOT",
    "--lora-": "requests name one model; give the adapter as --served-model-name",
    "--flush-cache": "no cache is flushed; change --seed, and a point that hits the cache unasked is invalid",
    "--hf-": "columns are not mapped; name a file, as in --dataset-path hf://datasets/OWNER/NAME/FILE",
    "--append-result": "--output-file adds a line to a file",
    "--random-mm-": "only text is generated",
    "--mooncake-": "--dataset-path replays the trace, and --time-scale speeds it up",
    "--no-oversample": "leave out --num-prompts, and a file is sent once",
    "--sonnet-": "use random prompts with --random-prefix-len",
}
# The names of data sets that are random prompts, each with the defaults that its flags have at home.
_RANDOM_SETS: dict[str, Flags] = {
    "random": {},
    "random-ids": {},
    "prefix_repetition": {
        "random_prefix_len": 256,
        "random_input_len": 256,
        "random_output_len": 128,
        "prefix_groups": 10,
    },
    "generated-shared-prefix": {
        "random_prefix_len": 2048,
        "random_input_len": 128,
        "random_output_len": 256,
        "prefix_groups": 64,
    },
}
_FILE_SETS = ("custom", "sharegpt", "burstgpt", "mooncake", "timed_trace")
_PROMPTS_A_GROUP = 16  # SGLang's
_HEADER = re.compile(r"[!#$%&'*+.^`|~\w-]+", re.ASCII)
_OUR_HEADERS = ("content-length", "transfer-encoding", "connection")


def in_our_words(args: Iterable[str]) -> list[str]:
    words = []
    for arg in args:
        name, equals, value = arg.partition("=") if arg.startswith("--") else ("", "", arg)
        name = name.replace("_", "-")  # vLLM takes --random_input_len too
        if advice := next((advice for start, advice in _REFUSED.items() if name.startswith(start)), None):
            raise UsageError(f"{name} is not taken: {advice}")
        *before, name = _SAME.get(name, name).split(" ")
        words += [*before, name + equals + value] if name or not arg.startswith("--") else []
    return words


def sampling_options(command: F) -> F:
    click.option("--gsp-prompts-per-group", type=int, hidden=True)(command)
    for name, kind in reversed(_SAMPLING.items()):
        text = "Sent with each request, as are --top-p, --top-k, --min-p, --logprobs and the penalties.  [default: 0]"
        click.option(f"--{name.replace('_', '-')}", type=kind, help=text, hidden=name != "temperature")(command)
    return command


def pairs(values: Iterable[str], flag: str) -> dict[str, str]:
    """A refusal quotes nothing, since a header may hold a key."""
    split = [re.split("[=:]", value, maxsplit=1) for value in values]
    if any(len(pair) < 2 or not pair[0].strip() for pair in split):
        raise UsageError(f"{flag} takes NAME=VALUE")
    return {name.strip(): text.strip() for name, text in split}


def _headers(values: Iterable[str]) -> dict[str, str]:
    headers = pairs(values, "--header")
    for name, text in headers.items():
        if not (_HEADER.fullmatch(name) and text.isascii() and text.isprintable()) or name.lower() in _OUR_HEADERS:
            raise UsageError("--header has a character that no header can hold, or a name that the connection needs")
    return headers


def _listed_model(flags: Flags, url: str) -> "ServedModel | None":
    """Ask the server what it serves, where the flags leave something open."""
    from dataclasses import replace

    from infersweep.launch.endpoint import models_in
    from infersweep.loadgen.endpoint import Endpoint

    wait_s, wants_context = flags["ready_check_timeout_sec"], flags["dataset_path"] and not flags["max_model_len"]
    if flags["model"] and not (wait_s or wants_context):
        return None
    endpoint = replace(Endpoint.parse(url, "/v1/models"), headers=_headers(flags["header"]))
    deadline = time.monotonic() + wait_s
    while (answer := endpoint.fetch("GET", endpoint.path)).status in (None, 503) and time.monotonic() < deadline:
        time.sleep(0.5)
    listed = models_in(answer)
    if name := flags["served_model_name"] or flags["model"]:
        return (
            next((each for each in listed if each.name == name), None) if flags["model"] else next(iter(listed), None)
        )
    if not listed:
        raise InfersweepError(f"{endpoint.url} gives {answer}, and names no model; start the server, or give --model")
    return listed[0]


def _random_prompts(flags: Flags) -> "RandomPrompts":
    from infersweep.loadgen.settings import RandomPrompts

    if flags["random_range_ratio"] == 0:
        raise UsageError(
            "--random-range-ratio 0 is fixed lengths to vLLM, and any length to InferenceX; "
            "give 1 for fixed lengths, or 0.0001 for lengths from 1 token up"
        )
    output_len = flags["random_output_len"] if flags["output_len"] is None else flags["output_len"]
    shape = (
        flags[name] for name in ("random_range_ratio", "random_prefix_len", "isl_stddev", "osl_stddev", "prefix_groups")
    )
    return RandomPrompts(flags["random_input_len"], output_len, *shape)


def _of_random_prompts(flags: Flags) -> Flags:
    """Return the settings that random prompts decide."""
    flags = flags | {
        name: usual for name, usual in _RANDOM_SETS[flags["dataset_name"] or "random"].items() if not is_given(name)
    }
    requests: int | None = USUAL_PROMPTS
    if flags["dataset_name"] == "generated-shared-prefix":
        requests = flags["prefix_groups"] * (flags["gsp_prompts_per_group"] or _PROMPTS_A_GROUP)
    return {
        "prompts": _random_prompts(flags),
        "requests": requests,
        "force_length": True,
        "time_scale": flags["time_scale"] or 0,
    }


def _of_file(flags: Flags) -> Flags:
    """Return the settings that a file decides. Under a --dataset-name it is read as that name's own client does."""
    from infersweep.core.messages import say
    from infersweep.loadgen.hub_files import locate_dataset
    from infersweep.loadgen.settings import FilePrompts
    from infersweep.loadgen.traffic import FileKind

    path, name = locate_dataset(flags["dataset_path"]), flags["dataset_name"]
    kind = FileKind.of(path)
    file = FilePrompts(
        path, flags["custom_output_len"], flags["output_len"], flags["skip_too_long"], name == "sharegpt"
    )
    is_replayed = (
        kind.timed and name != "burstgpt" and math.isinf(flags["request_rate"]) and flags["method"] == "classic"
    )
    if kind.timed and not (is_replayed or flags["time_scale"]):
        say(f"the times in {path} are not used, since other flags give the load")
    if file.first_turns:
        say("--dataset-name sharegpt sends first turns alone, as vLLM does; without it, conversations run turn by turn")
    runs_free = kind.is_plain or (name == "sharegpt" and not (flags["backend"] or "").startswith("sglang"))
    return {
        "prompts": file,
        "requests": USUAL_PROMPTS if name in ("sharegpt", "burstgpt") else None,
        "force_length": not runs_free,
        "time_scale": flags["time_scale"] or float(is_replayed),
        "wants_chat": kind.needs_chat and not (file.first_turns or flags["use_chat_template"]),
    }


def _of_data(flags: Flags) -> Flags:
    name, known = flags["dataset_name"], (*_RANDOM_SETS, *_FILE_SETS)
    if name and name not in known:
        raise UsageError(
            f'--dataset-name "{name}" is not taken; {suggestion(name, known)}, or give --dataset-path alone'
        )
    if name and (name in _FILE_SETS) != bool(flags["dataset_path"]):
        raise UsageError(
            f"--dataset-path goes with --dataset-name {', '.join(_FILE_SETS)} or none, and each of those needs it"
        )
    return _of_file(flags) if flags["dataset_path"] else _of_random_prompts(flags)


def _client_settings(flags: Flags, listed: "ServedModel | None", requests: int | None) -> Flags:
    """Return the fields of `ClientSettings`. `requests` stands in for --num-prompts."""
    return {
        "model": flags["model"] or (listed.model if listed else flags["served_model_name"]),
        "requests": requests if flags["num_prompts"] is None else flags["num_prompts"],
        "concurrency": flags["max_concurrency"],
        "warmups": flags["num_warmups"],
        "duration_s": flags["duration"],
        "rate": flags["request_rate"],
        "burstiness": flags["burstiness"],
        "served_model": flags["served_model_name"] or (listed.name if listed else None),
        "path": flags["endpoint"],
        "headers": _headers(flags["header"]),
        "extra_body": {name: flags[name] for name in _SAMPLING if flags[name] is not None}
        | extra_body(flags["extra_body"]),
        "seed": flags["seed"],
        "idle_timeout_s": flags["idle_timeout"],
        "max_failed_share": flags["max_failed_share"],
        "percentiles": tuple(number(item, "--metric-percentiles") for item in items(flags["metric_percentiles"])),
    }


def image_settings_of(flags: Flags, url: str) -> "ImageSettings | None":
    """None where the flags ask for tokens."""
    from infersweep.core.load import LoadSettings
    from infersweep.loadgen.settings import ImageSettings

    images = images_of(flags, _WITH_IMAGES)
    if flags["backend"] and (flags["backend"] == "openai-images") != bool(images):
        raise UsageError("--backend openai-images and --image-size WxH go together")
    if not images:
        return None
    if flags["max_concurrency"] is None and math.isinf(flags["request_rate"]):
        flags = flags | {"max_concurrency": 1}
    requests = None if flags["duration"] else LoadSettings().requests(flags["max_concurrency"] or 1)
    client = _client_settings(flags, _listed_model(flags, url), requests)
    return ImageSettings(**client, images=images, backend="openai-images")


def settings_of(flags: Flags, url: str) -> "BenchmarkSettings":
    from infersweep.core.load import LoadSettings
    from infersweep.core.metrics import slos_of
    from infersweep.loadgen.settings import BenchmarkSettings, Precision

    data, is_steady = _of_data(flags), flags["method"] == "steady"
    if not is_steady and (flags["slo"] or is_given("max_error_pct")):
        raise UsageError("--slo and --max-error-pct go with --method steady")
    listed = _listed_model(flags, url)
    backend = flags["backend"] or ("openai-chat" if data.get("wants_chat") and not flags["endpoint"] else "vllm")
    requests, conc = None if flags["duration"] else data["requests"], flags["max_concurrency"]
    if is_steady and conc and not (flags["duration"] or flags["dataset_path"]):  # what the classic method would cost
        requests = (LoadSettings.requests_per_conc + LoadSettings.warmups_per_conc * (not flags["num_warmups"])) * conc
    return BenchmarkSettings(
        **_client_settings(flags, listed, requests),
        prompts=data["prompts"],
        steady=Precision(flags["max_error_pct"] / 100, slos=slos_of(slo_limits(flags["slo"]))) if is_steady else None,
        time_scale=data["time_scale"],
        tokenizer=flags["tokenizer"],
        backend=backend,
        route="chat"
        if backend.endswith("chat") or (flags["endpoint"] or "").rstrip("/").endswith("chat/completions")
        else "completions",
        prompt_format=flags["prompt_format"],
        chat_template=flags["use_chat_template"],
        force_length=data["force_length"] if flags["ignore_eos"] is None else flags["ignore_eos"],
        context_length=flags["max_model_len"] or (listed.context if listed else None),
        prefix_cache=flags["allow_prefix_cache"],
        disaggregated=flags["disaggregated"],
        random_weights=flags["random_weights"],
        workers=flags["workers"],
        slos_ms=goodput_limits(flags["goodput"]),
        latencies=tuple(items(flags["percentile_metrics"])),
        detailed=flags["save_detailed"],
        profile=flags["profile"],
    )
