"""A raw result of `bench`, for the terminal."""

from infersweep.core.messages import count
from infersweep.formats.extension import KEY
from infersweep.formats.fields import Json

_LABEL_WIDTH, _CELL_WIDTH = 16, 10


def bench_summary(raw: Json) -> str:
    ours = raw[KEY]
    facts = {
        "Requests": _requests(raw),
        "Tokens": _figures(raw, total_input_tokens="{:,} in", total_output_tokens="{:,} out"),
        "Throughput": _figures(
            raw,
            images_per_second="{:,.3f} images/s",
            output_throughput="{:,.1f} output tok/s",
            total_token_throughput="{:,.1f} total tok/s",
            request_throughput="{:,.2f} req/s",
        ),
        "Steady": _steady(ours["steady"]) if "steady" in ours else "",
        "After opening": _figures(
            ours.get("after_opening", {}), mean_ttft_ms="TTFT mean {:,.1f} ms", p99_ttft_ms="p99 {:,.1f} ms"
        ),
        "Goodput": _figures(raw, request_goodput="{:,.2f} req/s")
        + _figures(ours.get("goodput", {}), share=" ({:.1%} of requests)"),
        "Server": _figures(
            ours.get("tokens", {}),
            cached_share="{:.1%} of prompt tokens cached",
            acceptance_length="{:.2f} tokens a step",
        ),
        "Client": _client(ours["client"]) if "client" in ours else "",
        "Verdict": "valid" if ours["valid"] else "INVALID: " + ", ".join(each["code"] for each in ours["reasons"]),
    }
    lines = [label.ljust(_LABEL_WIDTH) + text for label, text in facts.items() if text]
    return "\n".join([*_latencies(raw), *lines])


def _figures(values: Json, **formats: str) -> str:
    return ", ".join(form.format(values[name]) for name, form in formats.items() if name in values)


def _requests(raw: Json) -> str:
    requests = raw[KEY]["requests"]
    failures = "".join(f", {number:,} {cause}" for cause, number in requests["by_cause"].items())
    return f"{requests['completed']:,} of {requests['planned']:,} completed in {raw['duration']:,.2f} s{failures}"


def _steady(account: Json) -> str:
    error = (
        "no bounded error"
        if account["error_pct"] is None
        else f"throughput and TPOT within {account['error_pct']:.1f}%"
    )
    classic = f", where the classic method takes about {account['classic_s']:,.1f} s" if account["classic_s"] else ""
    return f"{error} after {account['elapsed_s']:,.1f} s{classic}"


def _client(client: Json) -> str:
    return _figures(
        client,
        mean_concurrency="concurrency {:,.1f}",
        mean_send_lag_ms="send lag {:,.2f} ms",
        merged_share="{:.1%} of chunks merged",
        busy_share=f"{count(client['workers'], 'worker')} {{:.0%}} busy",
    )


def _latencies(raw: Json) -> list[str]:
    ours, rows = raw[KEY], {}
    for name, samples in ours["samples"].items():
        suffix = f"_{name}_ms"
        rows[name.upper()] = {key.removesuffix(suffix): raw[key] for key in raw if key.endswith(suffix)}, samples
    if not (columns := max((list(row) for row, _ in rows.values()), key=len, default=[])):
        return []
    table = [
        [label, *(f"{row[column]:,.2f}" if column in row else "-" for column in columns), f"{samples:,}"]
        for label, (row, samples) in rows.items()
        if row
    ]
    header = ["ms", *columns, "samples"]
    lines = (
        row[0].ljust(_LABEL_WIDTH) + "".join(f" {cell:>{_CELL_WIDTH}}" for cell in row[1:]) for row in [header, *table]
    )
    return [*lines, ""]
