"""The demo's set-up: llama.cpp and a small real model, kept in the user's cache."""

import fcntl
import shutil
from dataclasses import dataclass
from pathlib import Path

from infersweep.core.errors import InfersweepError
from infersweep.core.files import cache_dir, cached_programs
from infersweep.core.messages import say
from infersweep.core.repository import Repository
from infersweep.workspace.conda import install_packages

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REPOSITORY = Repository(Path(__file__).with_name("demo_files"))
_GGUF = "models/SmolLM2-135M-Instruct-Q8_0.gguf"  # in the cache, where the demo's recipe looks for it


@dataclass(frozen=True)
class Demo:
    server: Path  # llama-server
    gguf: Path
    tokenizer: Path  # the checkpoint's folder
    model: str = MODEL
    repository: Repository = REPOSITORY


def _server() -> Path:
    if found := shutil.which("llama-server"):
        return Path(found)
    programs = cached_programs()
    if not (programs / "llama-server").exists():
        say(f"Installing llama.cpp from conda-forge into {programs.parent} (about 200 MB, once)")
    try:
        install_packages(["llama.cpp * cpu*"], programs.parent)
    except InfersweepError as error:
        raise InfersweepError(f"{error}\nCheck the network, or put a llama-server of your own on PATH.") from None
    return programs / "llama-server"


def _checkpoint() -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    needed = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    cached = [try_to_load_from_cache(MODEL, name) for name in needed]
    if all(isinstance(path, str) for path in cached):
        return Path(str(cached[0])).parent
    say(f"Fetching {MODEL} from Hugging Face (270 MB, once)")
    try:
        fetched = [hf_hub_download(MODEL, name) for name in needed]  # by name, since a mirror may list no files
    except Exception as error:  # the Hub client raises its HTTP library's errors as well as its own
        raise InfersweepError(f"cannot fetch {MODEL}: {error}\nCheck the network, and run again.") from None
    return Path(fetched[0]).parent


def install_demo() -> Demo:
    """Install whatever is still missing."""
    gguf = cache_dir() / _GGUF
    gguf.parent.mkdir(parents=True, exist_ok=True)
    with (cache_dir() / "demo.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        server, checkpoint = _server(), _checkpoint()
        if not gguf.exists():
            from infersweep.workspace.gguf_export import export_gguf

            say("Converting the model to 8-bit GGUF")
            export_gguf(checkpoint, gguf)
    return Demo(server, gguf, checkpoint)
