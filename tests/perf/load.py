"""The load generator's accuracy and cost, beside NVIDIA's AIPerf. It needs two idle cores and about seven minutes.

python -m tests.perf.load [CHECK...] [--aiperf PATH] [--conc N...]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from infersweep.engines.reading import builtin_engine
from infersweep.loadgen.benchmark import Benchmark
from infersweep.loadgen.collector import collector_argv
from infersweep.loadgen.settings import BenchmarkSettings, RandomPrompts
from infersweep.loadgen.tokenizer import load_tokenizer
from tests.perf.load_rig import TOKENIZER, Rig, Workload, install_aiperf
from tests.support import SHARED_DATA


def report(what, figure, target=None):
    """Print a figure, and say whether it is within its target."""
    met = target is None or abs(figure) <= target
    judgement = "" if target is None else f"  target {target:g}  {'ok' if met else 'MISSED'}"
    print(f"{what:<66}{figure:>10.3f}{judgement}", flush=True)
    return met


def two_waves(conc):
    return Workload(conc, 2 * conc)


def accuracy(rig, options):
    for conc in options.conc:
        run = rig.ours(two_waves(conc), "text")
        yield report(f"concurrency {conc}: error of mean TTFT, ms", run.ttft_error_ms, 0.5)
        yield report(f"concurrency {conc}: error of mean TPOT, %", run.tpot_error_percent, 0.1)
        yield report(f"concurrency {conc}: streams the server never saw at once", conc - run.truth["peak_active"], 0)
        yield report(f"concurrency {conc}: reasons to call it invalid", len(run.report["infersweep"]["reasons"]), 0)
        yield report(f"concurrency {conc}: chunks merged, %", 100 * run.report["infersweep"]["client"]["merged_share"])


def aiperf_accuracy(rig, options):
    for conc in options.conc:
        run = rig.aiperf(two_waves(conc), options.aiperf or install_aiperf())
        yield report(f"AIPerf, concurrency {conc}: error of mean TTFT, ms", run.ttft_error_ms)
        yield report(f"AIPerf, concurrency {conc}: error of mean TPOT, %", run.tpot_error_percent)


def microseconds_a_token(run):
    """The client's CPU time and the server's, by the difference of one wave and four, which cancels start-up."""
    short, long = run(Workload(256, 256)), run(Workload(256, 1024))
    tokens = long.truth["tokens"] - short.truth["tokens"]
    return 1e6 * (long.cpu_s - short.cpu_s) / tokens, 1e6 * (long.server_cpu_s - short.server_cpu_s) / tokens


def cpu_ids(rig, _options):
    trials = [microseconds_a_token(lambda load: rig.ours(load, "ids")) for _ in range(3)]
    lowest, (ours, server), highest = sorted(trials, key=lambda trial: trial[0] / trial[1])
    yield report("ids: our CPU a token, us", ours)
    yield report("ids: the reference server's, us", server)
    spread = " to ".join(f"{trial[0] / trial[1]:.2f}" for trial in (lowest, highest))
    yield report(f"ids: ours over the server's, median of three ({spread})", ours / server, 1.25)


def cpu_text(rig, options):
    program = options.aiperf or install_aiperf()
    ours, _ = microseconds_a_token(lambda load: rig.ours(load, "text"))
    yield report("text: our CPU a token, us", ours)
    theirs, _ = microseconds_a_token(lambda load: rig.aiperf(load, program))
    yield report("text: AIPerf's, us", theirs)
    yield report("text: ours over AIPerf's", ours / theirs, 1 / 3)


def start(rig, _options):
    run = rig.ours(Workload(4, 40, osl=4), "text")
    yield report(
        "from launch to the first request, s", run.report["benchmark_start_time_unix"] - run.launched_unix, 1.5
    )
    load_tokenizer.cache_clear()
    began = time.process_time()
    Benchmark(BenchmarkSettings(TOKENIZER, RandomPrompts(8192, 1024), requests=640, concurrency=64)).prepare()
    yield report("640 text prompts of 8192 tokens, CPU s", time.process_time() - began, 14)


def scale(rig, _options):
    """The server goes as fast as it can, or ten million tokens would take minutes."""
    million = Workload(256, 3907, ttft_ms=0, tpot_ms=0)
    before = rig.ours(million, "ids")
    large = rig.ours(replace(million, requests=10 * million.requests), "ids")
    small_cpu_s = (before.cpu_s + rig.ours(million, "ids").cpu_s) / 2  # on both sides, since a host's speed drifts
    yield report("1 million output tokens: CPU s", small_cpu_s)
    yield report("10 million output tokens: CPU s", large.cpu_s)
    yield report("10 million output tokens: peak memory, MB", large.peak_mb, 400)
    yield report("10 million output tokens: CPU over that of 1 million", large.cpu_s / small_cpu_s, 10)


def timelines(rig, _options):
    """The collector shares the client's core, and reads a real page of vLLM's metrics from a server beside it."""
    os.sched_setaffinity(0, {rig.client_core})
    pages = partial(SimpleHTTPRequestHandler, directory=SHARED_DATA / "streams")
    with ThreadingHTTPServer(("127.0.0.1", 0), pages) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url, names = (
            f"http://127.0.0.1:{server.server_port}/vllm-metrics-excerpt.txt",
            builtin_engine("vllm").tuning["metrics"],
        )
        with subprocess.Popen(
            collector_argv(samples := rig.folder / "samples", [url], names.values(), os.getpid())
        ) as collector:
            errors_ms = [rig.ours(two_waves(256), "text").ttft_error_ms for _ in range(3)]
            collector.terminate()
        server.shutdown()
    assert samples.read_text().count("num_requests_running") > 20
    yield report("with timelines, concurrency 256: worst error of mean TTFT in three, ms", max(errors_ms, key=abs), 0.1)


CHECKS = {check.__name__: check for check in (accuracy, timelines, aiperf_accuracy, cpu_ids, cpu_text, start, scale)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"of {', '.join(CHECKS)}; by default all")
    parser.add_argument("--aiperf", help="the aiperf program; by default it is installed in infersweep's cache")
    parser.add_argument("--conc", type=int, nargs="+", default=[64, 256, 1024])
    options = parser.parse_args()
    if unknown := set(options.checks) - set(CHECKS):
        parser.error(f"no such check: {', '.join(sorted(unknown))}")
    load_tokenizer(TOKENIZER)  # the download is not what is measured
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(folder)
        met = [each for name in options.checks or CHECKS for each in CHECKS[name](rig, options)]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
