"""The steady method beside the classic one and a long run, on one boot of real vLLM.

    python -m tests.perf.real_steady --model FOLDER --out /tmp/real-steady

It needs `vllm` on PATH, and takes about nine minutes. The weights are random, so the folder needs only a config and a
tokenizer. The long run's throughput is the plain count of its window, without the steady method's correction.
"""

import argparse
import json
import statistics
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from infersweep.launch.node import free_port

LONG_WAVES, SEEDS = 24, (1, 2, 3)


def bench(options, name, conc, *flags):
    lengths = ["--random-input-len", options.isl, "--random-output-len", options.osl, "--random-range-ratio", 0.8]
    argv = [sys.executable, "-m", "infersweep", "bench", "--model", options.model, "--base-url", options.url, *lengths]
    argv += ["--prompt-format", "ids", "--random-weights", "--ready-check-timeout-sec", 300, "--disable-tqdm"]
    argv += ["--max-concurrency", conc, "--result-dir", options.out, "--result-filename", f"{name}-{conc}.json", *flags]
    subprocess.run(list(map(str, argv)), check=True, stdout=subprocess.DEVNULL)
    return json.loads((options.out / f"{name}-{conc}.json").read_text())


def line(name, raw, truth, seconds):
    ttft = " / ".join(f"{raw[f'{each}_ttft_ms']:,.0f}" for each in ("mean", "p99"))
    return f"  {name:8} {raw['output_throughput'] / truth - 1:+6.1%} {seconds:6.1f} s  TTFT {ttft} ms"


def point(options, conc):
    usual = ["--num-prompts", 10 * conc, "--num-warmups", 2 * conc]
    warmup = bench(options, "warmup", conc, "--num-prompts", 2 * conc, "--seed", 8)  # apart, so that it is timed
    classic = bench(options, "classic", conc, "--num-prompts", 10 * conc)
    classic_s = warmup["duration"] + classic["duration"]
    steady = [bench(options, f"steady{seed}", conc, *usual, "--method", "steady", "--seed", seed) for seed in SEEDS]
    endless = ["--method", "steady", "--max-error-pct", 0, "--seed", 9]
    long = bench(options, "long", conc, "--num-prompts", LONG_WAVES * conc, *endless)
    truth = long["infersweep"]["steady"]["counted_output_tokens"] / long["duration"]
    took_s = [each["infersweep"]["steady"]["elapsed_s"] for each in steady]
    print(f"conc {conc}: {truth:,.0f} output tokens/s", line("classic", classic, truth, classic_s), sep="\n")
    print(*(line("steady", each, truth, seconds) for each, seconds in zip(steady, took_s, strict=True)), sep="\n")
    print(line("long", long, truth, long["infersweep"]["steady"]["elapsed_s"]), flush=True)
    is_true = all(abs(each["output_throughput"] / truth - 1) <= 0.02 for each in steady)
    return is_true and statistics.median(took_s) <= classic_s / 3


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--url", help="of a server that runs already")
    parser.add_argument("--conc", type=int, nargs="+", default=[8, 32, 128])
    parser.add_argument("--isl", default=1024)
    parser.add_argument("--osl", default=256)
    options = parser.parse_args()
    options.out.mkdir(parents=True)
    with ExitStack() as stack:
        if not options.url:
            port = free_port()
            options.url, log = f"http://127.0.0.1:{port}", stack.enter_context((options.out / "server.log").open("w"))
            argv = [
                "vllm",
                "serve",
                options.model,
                "--host",
                "127.0.0.1",
                "--port",
                str(port),
                "--load-format",
                "dummy",
            ]
            argv += ["--max-model-len", "2048", "--no-enable-prefix-caching"]
            stack.callback(stack.enter_context(subprocess.Popen(argv, stdout=log, stderr=log)).terminate)
        met = [point(options, conc) for conc in options.conc]
    print(f"within 2% of the long run, in a third of the classic time: {'met' if all(met) else 'MISSED'}")
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
