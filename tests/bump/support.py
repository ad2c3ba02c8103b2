import json

from tests.support import infersweep, write_files
from tests.support.sweeps import dump, toy_config

VLLM = "vllm/vllm-openai"
OLD, NEW = f"{VLLM}:v0.27.1", f"{VLLM}:v0.28.0"
MASTER = "configs/gpu-master.yaml"
QWEN = {"model": "Qwen/Qwen3.5-397B-A17B-FP8", "model_prefix": "qwen3.5", "framework": "vllm", "runner": "h200"}


def config(image=OLD, **fields):
    return toy_config(**QWEN | {"image": image} | fields)


def repository(root, configs=None, files=None):
    base = {MASTER: dump(configs or {"qwen": config()}), "configs/runners.yaml": dump({"labels": {"h200": ["h200_0"]}})}
    return write_files(root, base | {"perf-changelog.yaml": ""} | (files or {}))


def proposals(root, *flags, **options):
    """By each image's first config."""
    images = json.loads(infersweep("bump", "--json", *flags, cwd=root, **options).stdout)["images"]
    return {each["configs"][0]: each for each in images}


def contents(root):
    return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}
