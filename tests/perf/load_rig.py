"""Runs a load generator on one core against the reference server on another. Linux only."""

import ctypes
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from infersweep.core.files import cache_dir
from tests.support import INFERSWEEP
from tests.support.paced import build_paced_server, paced_server

TOKENIZER = "openai-community/gpt2"
AIPERF = "aiperf==0.13.0"
_PR_SET_CHILD_SUBREAPER = 36


@dataclass(frozen=True)
class Workload:
    conc: int
    requests: int
    isl: int = 1024
    osl: int = 256
    ttft_ms: float = 50
    tpot_ms: float = 10


@dataclass(frozen=True)
class Run:
    ttft_ms: float
    tpot_ms: float
    report: dict
    truth: dict
    cpu_s: float  # of the client's whole process tree
    server_cpu_s: float
    peak_mb: float  # of its largest process
    launched_unix: float

    @property
    def ttft_error_ms(self):
        return self.ttft_ms - self.truth["mean_ttft_ms"] - self.truth["mean_read_lag_ms"]

    @property
    def tpot_error_percent(self):
        return 100 * (self.tpot_ms / self.truth["mean_tpot_ms"] - 1)


def install_aiperf():
    """AIPerf in an environment of its own in the cache, since it brings over a gigabyte of dependencies."""
    home = cache_dir() / AIPERF.replace("==", "-")
    if not (home / "bin" / "aiperf").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin" / "pip", "install", "--quiet", AIPERF], check=True)
    return home / "bin" / "aiperf"


class Rig:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.binary = build_paced_server(folder)
        self.server_core, self.client_core, *_ = sorted(os.sched_getaffinity(0))
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)  # so that a client's orphans count in its CPU time

    def ours(self, load, prompt_format):
        def command(url):
            flags = f"""--base-url {url} --model {TOKENIZER} --prompt-format {prompt_format} --ignore-eos
                --random-input-len {load.isl} --random-output-len {load.osl} --max-concurrency {load.conc}
                --num-prompts {load.requests} --save-result --result-filename ours.json"""
            return [*INFERSWEEP, "bench", *flags.split()]

        costs = self._run(load, command)
        report = json.loads((self.folder / "ours.json").read_text())
        assert report["completed"] == load.requests, report["infersweep"]
        return Run(report["mean_ttft_ms"], report["mean_tpot_ms"], report, *costs)

    def aiperf(self, load, program):
        def command(url):
            flags = f"""--url {url} --model paced --tokenizer {TOKENIZER} --endpoint-type completions --streaming
                --isl {load.isl} --osl {load.osl} --concurrency {load.conc} --request-count {load.requests}
                --num-dataset-entries {load.requests} --extra-inputs ignore_eos:true --use-server-token-count
                --no-gpu-telemetry --no-server-metrics --ui-type none --artifact-dir aiperf"""
            return [program, "profile", *flags.split()]

        costs = self._run(load, command)
        report = json.loads((self.folder / "aiperf" / "profile_export_aiperf.json").read_text())
        return Run(report["time_to_first_token"]["avg"], report["inter_token_latency"]["avg"], report, *costs)

    def _run(self, load, command):
        log = self.folder / "client.log"
        for stale in self.folder.rglob("*.json"):
            stale.unlink()
        with paced_server(self.binary, ttft_ms=load.ttft_ms, tpot_ms=load.tpot_ms, prompt_tokens=load.isl) as server:
            os.sched_setaffinity(server.pid, {self.server_core})
            os.sched_setaffinity(0, {self.client_core})
            launched = time.time()
            with log.open("w") as output:
                client = subprocess.Popen(
                    command(server.url), cwd=self.folder, stdout=output, stderr=output, process_group=0
                )
            usages = _wait_for_group(client.pid)
            truth = server.truth()
            assert truth["completed"] == load.requests, log.read_text()[-2000:]
            server_cpu_s = int(Path(f"/proc/{server.pid}/schedstat").read_text().split()[0]) / 1e9
        cpu_s = sum(usage.ru_utime + usage.ru_stime for usage in usages)
        return truth, cpu_s, server_cpu_s, max(usage.ru_maxrss for usage in usages) / 1024, launched


def _wait_for_group(group):
    usages = []
    try:
        with suppress(ChildProcessError):
            while True:
                usages.append(os.wait4(-group, 0)[2])
    finally:
        with suppress(ProcessLookupError):
            os.killpg(group, 9)
    return usages
