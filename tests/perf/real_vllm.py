"""Real vLLM on a real NVIDIA GPU, with the shipped recipes: a ladder with valid power, and failures with their causes.

    python -m tests.perf.real_vllm --tokenizer FOLDER --out /tmp/real-vllm

It needs `vllm` on PATH, and takes about seven minutes. The models are Llamas with random weights, made here.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pynvml
import yaml

ROOT = Path(__file__).parents[2]
LLAMA = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "torch_dtype": "bfloat16", "vocab_size": 49152}
LLAMA |= {"max_position_embeddings": 32768, "num_attention_heads": 32, "num_key_value_heads": 8}
SHAPES = {
    "llama1b": {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16},
    "llama8b": {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32},
    "llama200b": {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 240},
}
LADDER = [4, 8, 16, 32, 64, 128]
# By the cause that each must give: the model, and its recipe.
FAILURES = {
    "unknown_flag": ("llama1b", {"flags": {"--max-num-sequences": 8}}),
    "context_too_long": ("llama1b", {"vars": {"max_model_len": 100_000}}),
    "model_missing": ("llama1b", {"vars": {"weights": "example/no-such-model"}}),
    "gpu_out_of_memory": ("llama200b", {}),
    "worker_died": ("llama1b", {"flags": {"--enforce-eager": True}, "load": {"requests-per-conc": 50}}),
}


def write_repository(root, tokenizer, hardware, release):
    shutil.copytree(ROOT / "benchmarks", root / "benchmarks")
    for name, shape in SHAPES.items():
        shutil.copytree(tokenizer, root / name, ignore=shutil.ignore_patterns("config.json", "*.safetensors"))
        (root / name / "config.json").write_text(json.dumps(LLAMA | shape))

    def config(model, concs):
        workload = {"isl": 1024, "osl": 256, "search-space": [{"tp": 1, "conc-list": concs}]}
        what = {"image": f"vllm/vllm-openai:v{release}", "model": model, "model-prefix": model, "precision": "bf16"}
        where = {"framework": "vllm", "runner": hardware, "multinode": False}
        return what | where | {"scenarios": {"fixed-seq-len": [workload]}}

    configs = {f"llama8b-bf16-{hardware}-vllm": config("llama8b", LADDER)}
    configs |= {cause: config(model, [4]) for cause, (model, _) in FAILURES.items()}
    recipes = [{"match": {"config-key": cause}, **recipe} for cause, (_, recipe) in FAILURES.items()]
    files = {
        "configs/gpu-master.yaml": configs,
        "configs/runners.yaml": {"labels": {hardware: ["local_0"]}},
        "benchmarks/llama.yaml": [{"flags": {"--load-format": "dummy"}}, *recipes],
    }
    (root / "configs").mkdir()
    for name, content in files.items():
        (root / name).write_text(yaml.safe_dump(content, sort_keys=False))


def start(root, key, out):
    selection = ["test-config", "--config-files", "configs/gpu-master.yaml", "--config-keys", key, "--no-evals"]
    argv = [sys.executable, "-m", "infersweep", "run", *selection, "--require-power", "--out", out]
    return subprocess.Popen(argv, cwd=root)


def kill_the_engine_core(run, folder):
    """Once it has answered requests."""
    while run.poll() is None and not any("POST /v1/" in log.read_text() for log in folder.glob("jobs/*/server.log")):
        time.sleep(0.5)
    for process in psutil.Process(run.pid).children(recursive=True) if run.poll() is None else ():
        if "EngineCor" in process.name():
            process.kill()


def gave(root, cause):
    reasons = [json.loads(path.read_text())["reasons"] for path in root.glob(f"{cause}/results/*.json")]
    found = [each[0].get("cause") for each in reasons if each]
    print(f"{cause}: named {found}")
    return found == [cause]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the models, the configs and the runs")
    parser.add_argument("--tokenizer", type=Path, required=True, help="a folder with the tokenizer of SmolLM2")
    parser.add_argument("--release", default="0.26.0", help="of the vLLM that is installed")
    options = parser.parse_args()
    root = options.out.absolute()
    pynvml.nvmlInit()
    hardware = pynvml.nvmlDeviceGetName(pynvml.nvmlDeviceGetHandleByIndex(0)).split()[1].lower()
    write_repository(root, options.tokenizer, hardware, options.release)
    for run in [start(root, cause, cause) for cause in FAILURES if cause != "worker_died"]:  # one alone loads weights
        run.wait()
    ladder_is_valid = start(root, "llama8b-*", "run").wait() == 0
    with start(root, "worker_died", "worker_died") as run:
        kill_the_engine_core(run, root / "worker_died")
    right = [gave(root, cause) for cause in FAILURES]
    print(f"every point of the ladder is valid, with valid power: {ladder_is_valid}")
    sys.exit(not (ladder_is_valid and all(right)))


if __name__ == "__main__":
    main()
