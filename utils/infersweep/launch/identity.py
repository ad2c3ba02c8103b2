"""Which engine build, which weights and which processor a job meets."""

import hashlib
import os
import platform
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from infersweep.core import children
from infersweep.core.errors import InfersweepError
from infersweep.core.job import Job
from infersweep.core.secrets import without_secrets

_SAMPLE_BYTES = 1 << 16
_VERSION_TIMEOUT_S = 600  # vLLM imports all of itself first, which takes minutes on a cold network disk


def version_in(stdout: str, stderr: str) -> str | None:
    """Engines log before they answer, with the time of day, so only one line is kept."""
    lines = [line.strip() for line in f"{stderr}\n{stdout}".splitlines() if line.strip()]
    return next((line for line in lines if line.lower().startswith("version")), lines[-1] if lines else None)


@cache
def _version(argv: tuple[str, ...], env: tuple[tuple[str, str], ...]) -> str | None:
    try:
        done = children.run(
            argv, env=without_secrets(os.environ) | dict(env), inherit_env=False, timeout_s=_VERSION_TIMEOUT_S
        )
    except InfersweepError:  # the boot says what is wrong, and reuse goes by the program's contents
        return None
    return version_in(done.stdout, done.stderr)


def engine_version(argv: Sequence[str], env: Mapping[str, str]) -> str | None:
    """What the command prints, asked once a process. None where it fails."""
    finds_the_engine = {name: value for name, value in env.items() if name.endswith("PATH")}
    return _version(tuple(argv), tuple(finds_the_engine.items())) if argv else None


def files_identity(path: Path) -> str:
    """Names, sizes, and samples from each file's start, middle and end: weights are too large to read whole."""
    summary = hashlib.sha256()
    for file in sorted(path.glob("[!.]*")) if path.is_dir() else [path]:
        if file.is_file():
            size = file.stat().st_size
            summary.update(os.fsencode(f"{file.name}:{size}:"))
            with file.open("rb") as content:
                for offset in (0, size // 2, max(0, size - _SAMPLE_BYTES)):
                    summary.update(os.pread(content.fileno(), _SAMPLE_BYTES, offset))
    return f"files-{summary.hexdigest()[:16]}"


def hub_cache(env: Mapping[str, str]) -> Path:
    """Where huggingface_hub keeps models under this environment."""
    home = env.get("HF_HOME") or Path(env.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "huggingface"
    return Path(env.get("HF_HUB_CACHE") or Path(home) / "hub").expanduser()


def local_weights(job: Job) -> list[Path]:
    """The model files and folders of this host that the job's config or commands name."""
    words = [word for server in (job.launch.servers if job.launch else ()) for word in server.argv[1:]]
    found = [word for word in words if word.endswith(".gguf") or os.path.isfile(f"{word}/config.json")]  # noqa: PTH113
    return [Path(word) for word in dict.fromkeys([*found, job.deployment.model]) if os.path.exists(word)]  # noqa: PTH110


def model_revision(job: Job, env: Mapping[str, str]) -> str | None:
    """The identity of local weights, else the commit in the Hub cache; None before the first download."""
    with suppress(OSError, ValueError):
        if weights := local_weights(job):
            return "+".join(map(files_identity, weights))
        folder = hub_cache(env) / f"models--{job.deployment.model.replace('/', '--')}"
        return (folder / "refs" / "main").read_text().strip()
    return None


@cache
def cpu_name() -> str:
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
