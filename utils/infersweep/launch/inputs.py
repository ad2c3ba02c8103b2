"""What a job meets on this machine that no fingerprint shows: the engine's build, weights, variables and files."""

import hashlib
import os
import platform
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from infersweep.core import children
from infersweep.core.errors import InfersweepError
from infersweep.core.files import cache_dir
from infersweep.core.job import Job
from infersweep.core.launch import Server
from infersweep.core.named_files import (
    Mention,
    files_under,
    holds_weights,
    inputs_among,
    local_weights,
    mentions_in,
    mentions_of,
)
from infersweep.core.result import NOT_INSTALLED, PROGRAM, WRITTEN
from infersweep.core.secrets import holds_secret, without_secrets
from infersweep.core.stored import digest
from infersweep.launch.base import ExternalLauncher, Launcher
from infersweep.launch.fleet import Fleet, Mount

_SAMPLE_BYTES = 1 << 16
_VERSION_TIMEOUT_S = 600  # vLLM imports all of itself first, which takes minutes on a cold network disk
# The engines' variables, and those of the libraries under them.
_READ_BY_ENGINES = re.compile(
    r"(VLLM|SGLANG|SGL|TRTLLM|TLLM|TRT|ATOM|AITER|LLAMA|GGML|DYN|LMCACHE|MOONCAKE|MC|MORI|NIXL|UCX|FI|NVSHMEM|NCCL|RCCL"
    r"|CUDA|CUBLAS\w*|CUDNN|CUTLASS|NVIDIA_TF32|NVTE|HIP|HIPBLASLT|HSA|ROCM?|ROCBLAS|MIOPEN|CK|GPU|AMDGCN|TORCH\w*"
    r"|PYTORCH|TRITON|FLASHINFER|FLASH_ATTENTION|DG|DEEPEP|SAFETENSORS|OMP|GOMP|KMP|MKL|OPENBLAS|RAYON|TOKENIZERS)_\w+"
    r"|LD_PRELOAD|LD_LIBRARY_PATH"
)
# Which GPUs, ports and folders a run gets, and how much it logs, change no number.
_HARMLESS = re.compile(r"VISIBLE_DEVICES$|(^|_)(PORT|HOST|HOST_IP)$|CACHE_(DIR|ROOT|PATH)$|_LOG(GING)?_|USAGE_STATS")
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
# Reading costs idle GPUs about a second a GB. Past this, large files count by samples and by when they changed.
_READ_WHOLE_BYTES = 2 << 30
_SMALL_BYTES = 16 << 20
_SYSTEM_FOLDERS = ("/bin/", "/dev/", "/etc/", "/lib/", "/lib64/", "/proc/", "/sbin/", "/sys/", "/usr/")
_FIND_PACKAGE = "import importlib.util as u, sys; s = u.find_spec(sys.argv[1]); print(s.origin or '')"


def version_in(stdout: str, stderr: str) -> str | None:
    """Pick the line with the version. Engines log before they answer, with the time of day."""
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
    """Run a version command, once a process. None where it fails."""
    finds_the_engine = {name: value for name, value in env.items() if name.endswith("PATH")}
    return _version(tuple(argv), tuple(finds_the_engine.items())) if argv else None


def files_identity(path: Path) -> str:
    """Hash names, sizes, and samples from each file's start, middle and end: weights are too large to read whole."""
    summary = hashlib.sha256()
    for file in sorted(path.glob("[!.]*")) if path.is_dir() else [path]:
        if file.is_file():
            size = file.stat().st_size
            summary.update(os.fsencode(f"{file.name}:{size}:"))
            with file.open("rb") as content:
                for offset in (0, size // 2, max(0, size - _SAMPLE_BYTES)):
                    summary.update(os.pread(content.fileno(), _SAMPLE_BYTES, offset))
    return f"files-{summary.hexdigest()[:16]}"


def _hub_refs(model: str, env: Mapping[str, str]) -> Path:
    """Return the folder in which the Hub's cache notes the commit of each branch, under an engine's variables.

    huggingface_hub can say this only for our own environment, and only of a file that we can name.
    """
    home = env.get("HF_HOME") or Path(env.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "huggingface"
    hub = Path(env.get("HF_HUB_CACHE") or Path(home) / "hub").expanduser()
    return hub / f"models--{model.replace('/', '--')}" / "refs"


def model_revision(job: Job, env: Mapping[str, str]) -> str | None:
    """Identify local weights, else give the commit in the Hub cache; None before the first download."""
    with suppress(OSError, ValueError):
        if weights := local_weights(job):
            return "+".join(map(files_identity, weights))
        return (_hub_refs(job.deployment.model, env) / "main").read_text().strip()
    return None


@cache
def cpu_name() -> str:
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


@cache
def _content(path: Path, size: int, changed_ns: int) -> str:
    """Hash a file's first `size` bytes. It is read again only once it has changed."""
    summary = hashlib.sha256()
    with path.open("rb") as file:
        while size and (piece := file.read(min(size, 1 << 20))):
            summary.update(piece)
            size -= len(piece)
    return summary.hexdigest()


def _identity(path: Path) -> str:
    files = [(file, file.stat()) for file in files_under(path) if os.access(file, os.R_OK)]
    whole = sum(status.st_size for _, status in files) <= _READ_WHOLE_BYTES
    contents = {
        str(file.relative_to(path)): _content(file, status.st_size, status.st_ctime_ns)
        if whole or status.st_size <= _SMALL_BYTES
        else f"{files_identity(file)} {status.st_mtime_ns // 10**9}"
        for file, status in files
    }
    return contents.get(".", digest(contents))[:64]


def _package_of(python: str, name: str, env: Mapping[str, str]) -> Iterator[Path]:
    """Find a Python package's files, since an engine that is patched in place keeps its version."""
    with suppress(InfersweepError):
        if origin := children.run(
            [python, "-c", _FIND_PACKAGE, name], env=without_secrets(env), inherit_env=False
        ).stdout.strip():
            yield Path(origin).parent if origin.endswith("__init__.py") else Path(origin)


def _program_files(server: Server, env: Mapping[str, str]) -> Iterator[Path]:
    """Yield the program, and what it only starts: a Python package, or the programs that a script names."""
    if not (found := shutil.which(server.argv[0], path=env.get("PATH"))):
        return
    with Path(found).open("rb") as file:
        head = file.read(_SMALL_BYTES // 256).decode(errors="replace")
    if server.argv[1:2] == ("-m",) and len(server.argv) > 2:
        yield from _package_of(found, server.argv[2].partition(".")[0], env)
    elif script := re.match(r"#!(\S*python\S*)\n(?:.*\n)*?from (\w+)\S* import (\w+)\n[\s\S]*sys.exit\(\3\(", head):
        if packages := list(_package_of(script[1], script[2], env)):
            yield from packages
            return  # an installer wrote it, with the path of its own virtualenv
    elif head.startswith("#!"):
        words = (each.word for each in mentions_in(head) if "/" in each.word and "\0" not in each.word)
        yield from (Path(word) for word in dict.fromkeys(words) if shutil.which(word))
    yield Path(found)


class JobInputs:
    """What a job reads. It is made before the boot, so that a file edited meanwhile counts as the engine read it."""

    def __init__(self, job: Job, launcher: Launcher | ExternalLauncher, root: Path, traces: str | None = None) -> None:
        """`traces` is the revision of those that a replay downloads."""
        self._root = root.absolute()
        fleet: Fleet | None = launcher.fleet
        self._launch = launch = job.launch
        own_env = fleet.engine_env(job) if fleet else {}
        self._env = {**os.environ, **own_env}
        self._mounts = [Mount.parse(text) for text in fleet.mounts] if fleet else []
        variables = self._inherited(fleet, job.deployment.framework, own_env) if fleet else {}
        self._fixed = {f"the variable {name}": digest(value)[:16] for name, value in variables.items()}
        if traces:
            self._fixed["the revision of the traces"] = traces
        if launch and launch.servers and isinstance(launcher, Launcher) and not launcher.runs_image:
            programs = [[*map(_identity, _program_files(server, self._env))] for server in launch.servers]
            self._fixed[PROGRAM] = digest(programs)[:16] if any(programs) else NOT_INSTALLED
        settings = {**variables, **(fleet.env if fleet else {})}
        self._mentions = [
            *mentions_of(launch),
            *(each for item in settings.items() if item[0] != "LD_LIBRARY_PATH" for each in mentions_in(*item)),
            *(Mention(each.load.tokenizer or job.deployment.model) for each in job.points if launch),
            *([Mention(job.deployment.model)] if fleet else []),
        ]
        self._before = {path: (_identity(path), path.stat().st_size) for path in self._paths()}

    @staticmethod
    def _inherited(fleet: Fleet, framework: str, own_env: Mapping[str, str]) -> dict[str, str]:
        prefix = framework.upper().replace("-", "_") + "_"

        def is_read(name: str) -> bool:
            passed_to_all = fleet.inherits_env and bool(_READ_BY_ENGINES.fullmatch(name) or name.startswith(prefix))
            return (passed_to_all or name in fleet.pass_env) and name not in own_env and not _HARMLESS.search(name)

        return {name: value for name, value in os.environ.items() if is_read(name) and not holds_secret(name, value)}

    def _locate(self, word: str) -> Path:
        path = self._root / os.path.expanduser(word)  # noqa: PTH111 (Path.expanduser raises on an unknown user)
        mount = next((mount for mount in self._mounts if path.is_relative_to(mount.target)), None)
        return mount.source / path.relative_to(mount.target) if mount else path

    def _paths(self) -> list[Path]:
        return inputs_among(self._mentions, self._root, self._locate)

    def _revisions(self) -> Iterator[tuple[str, str]]:
        """Yield the Hub's models' commits, in the engine's cache or else the client's: `main`, and any named branch."""
        words = {each.word for each in self._mentions} | {"main"}
        for model in filter(_HUB_ID.fullmatch, sorted(words)):
            folders = (_hub_refs(model, env) for env in (self._env, os.environ))
            if refs := next(filter(os.path.isdir, folders), None):
                commits = [ref.read_text().strip() for ref in files_under(refs) if ref.name in words]
                yield f"the revision of {model}", "+".join(commits)

    def _as_read(self, path: Path) -> str:
        """Identify a path as the job read it. What the job made, or only added to, is its log or its cache."""
        now = _identity(path)
        if path not in self._before:
            return now if holds_weights(path) else WRITTEN
        before, size = self._before[path]
        if now == before or holds_weights(path):
            return before
        return WRITTEN if path.is_dir() or _content(path, size, path.stat().st_ctime_ns) == before else before

    def identities(self) -> dict[str, str]:
        """Identify each input. Names lack their folders: they are published, and a moved checkout changes no number."""
        found = {**self._fixed, **dict(self._revisions())}
        for path in dict.fromkeys([*self._before, *self._paths()]):
            name = f"the {'folder' if path.is_dir() else 'file'} {path.name}"
            while name in found:
                name += "'"
            identity = self._as_read(path) if path.exists() else self._before[path][0]
            found[name] = identity if identity == WRITTEN else digest(identity)[:16]
        return found

    def private_paths(self) -> dict[str, str]:
        """List the folders of this machine that the job's commands show, each with a variable to stand for it."""
        known = {"$HOME": Path.home(), "$INFERSWEEP_CACHE": cache_dir(), "$PWD": self._root}
        private = {str(path): name for name, path in known.items() if path != path.parent}
        servers = self._launch.servers if self._launch else ()
        words = [*(server.argv[0] for server in servers), *(each.word for each in mentions_of(self._launch))]
        for word in words:
            covered = word.startswith((*_SYSTEM_FOLDERS, *(f"{path}/" for path in private)))
            folder = os.path.dirname(word.rstrip("/"))  # noqa: PTH120 (any text)
            if word.startswith("/") and folder != "/" and not covered and os.path.isdir(folder):  # noqa: PTH112
                private[folder] = f"$DIR{sum(name.startswith('$DIR') for name in private.values()) + 1}"
        return private
