"""A real sweep on a real NVIDIA GPU: a busy GPU is refused, power is valid, and energy is the counter's within 1%.

    python -m tests.perf.real_gpu --out /tmp/real-gpu

It needs torch and transformers[serving] beside infersweep. The model is a 1B Llama with random weights, made here.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pynvml
import yaml

TOLERANCE = 0.01
SHAPE = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "num_key_value_heads": 8}


def write_repository(root, model):
    workload = {"isl": 256, "osl": 64, "search-space": [{"tp": 1, "conc-list": [1, 4, 16, 64]}]}
    what = {"image": "none", "model": str(model), "model-prefix": "llama1b", "precision": "bf16"}
    where = {"framework": "transformers", "runner": "h100", "multinode": False}
    files = {
        "configs/gpu-master.yaml": {
            "llama1b-bf16-h100-transformers": what | where | {"scenarios": {"fixed-seq-len": [workload]}}
        },
        "configs/runners.yaml": {"labels": {"h100": ["local_0"]}},
        "benchmarks/llama1b.yaml": {
            "match": {"model-prefix": "llama1b"},
            "flags": {"--dtype": "bfloat16", "--cb-max-memory-percent": 0.3},
            "load": {"requests-per-conc": 3, "min-requests": 10, "warmups-per-conc": 1},
        },
    }
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(yaml.safe_dump(content, sort_keys=False))


def make_model_and_hold_gpu(folder, tokenizer_name, ready):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

    tokenizer = AutoTokenizer.from_pretrained(tokenizer_name)
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(LlamaConfig(vocab_size=len(tokenizer), **SHAPE), dtype=torch.bfloat16)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    ready.set()
    threading.Event().wait()


@contextmanager
def stranger_on_the_gpu(model, tokenizer):
    """The process that makes the model stays on the GPU, as somebody else's work would."""
    ready = multiprocessing.Event()
    stranger = multiprocessing.Process(target=make_model_and_hold_gpu, args=(model, tokenizer, ready))
    stranger.start()
    try:
        while not ready.wait(0.2):
            if not stranger.is_alive():
                sys.exit("the model could not be made")
        yield stranger
    finally:
        stranger.kill()
        stranger.join()


@contextmanager
def counter_changes():
    """Each new value of GPU 0's counter with its time, read about 70 times a second by none of infersweep's code."""
    pynvml.nvmlInit()
    handle, changes, stop = pynvml.nvmlDeviceGetHandleByIndex(0), [], threading.Event()

    def watch():
        while not stop.wait(0.01):
            joules = pynvml.nvmlDeviceGetTotalEnergyConsumption(handle) / 1000
            if not changes or joules != changes[-1][1]:
                changes.append((time.time(), joules))

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield changes
    finally:
        stop.set()


def sweep(root, out, **options):
    selection = ["full-sweep", "--config-files", "configs/gpu-master.yaml", "--no-evals"]
    argv = [sys.executable, "-m", "infersweep", "run", *selection, "--require-power", "--out", out]
    return subprocess.run(argv, cwd=root, text=True, **options)


def is_refused(root, stranger):
    done = sweep(root, "refused", env=os.environ | {"INFERSWEEP_GPU_WAIT_S": "1"}, stderr=subprocess.PIPE)
    refused = done.returncode == 1 and f"is busy: process {stranger.pid} " in done.stderr and stranger.is_alive()
    print(f"{done.stderr}\nbusy GPU refused, and its process {stranger.pid} named and left alone: {refused}")
    return refused


def errors_against(changes, run):
    """Print each point's published energy beside the counter's, and yield the relative error."""
    print("conc  window s  published J  counter J   error  samples' error  J/output token")
    for row in json.loads((run / "agg_bmk.json").read_text()):
        (audit_file,) = run.glob(f"jobs/*/power_validation_*_conc{row['conc']}_*.json")
        audit = json.loads(audit_file.read_text())
        edges = [audit["benchmark_window"][f"{edge}_time_unix"] for edge in ("start", "end")]
        counted = np.diff(np.interp(edges, *zip(*changes, strict=True))).item()
        (evidence,) = audit["infersweep"]["per_gpu"].values()
        published = row["total_gpu_energy_j"]
        error = published / counted - 1
        print(
            f"{row['conc']:4} {edges[1] - edges[0]:9.1f} {published:12.1f} {counted:10.1f} {error:+7.2%}"
            f" {evidence['samples_j'] / counted - 1:+15.2%} {row['joules_per_output_token']:15.3f}"
        )
        yield abs(error)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the model, the configs and the runs")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a Hub id or a folder")
    options = parser.parse_args()
    root = options.out.absolute()
    write_repository(root, root / "model")
    with stranger_on_the_gpu(root / "model", options.tokenizer) as stranger:
        refused = is_refused(root, stranger)
    with counter_changes() as changes:
        if sweep(root, "run").returncode:
            sys.exit("the sweep failed, or its power is invalid")
    worst = max(errors_against(changes, root / "run"))
    print(f"largest energy error {worst:.2%} (target: at most {TOLERANCE:.0%})")
    sys.exit(not (refused and worst <= TOLERANCE))


if __name__ == "__main__":
    main()
