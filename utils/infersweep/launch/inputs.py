"""What a job reads on this machine without its fingerprint showing it: variables, files, downloads and the program."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from infersweep.core import children
from infersweep.core.errors import InfersweepError
from infersweep.core.files import cache_dir
from infersweep.core.job import Job
from infersweep.core.launch import Server
from infersweep.core.named_files import Mention, files_under, holds_weights, inputs_among, mentions_in, mentions_of
from infersweep.core.result import NOT_INSTALLED, PROGRAM, WRITTEN
from infersweep.core.secrets import holds_secret, without_secrets
from infersweep.core.stored import digest
from infersweep.launch.base import Delegate, Launcher, engine_env
from infersweep.launch.containers import Mount
from infersweep.launch.fleet import Fleet
from infersweep.launch.identity import files_identity, hub_cache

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


@cache
def _content(path: Path, size: int, changed_ns: int) -> str:
    """Of the first `size` bytes; read again only once the file has changed."""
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
    """An engine that is patched in place keeps its version."""
    with suppress(InfersweepError):
        if origin := children.run(
            [python, "-c", _FIND_PACKAGE, name], env=without_secrets(env), inherit_env=False
        ).stdout.strip():
            yield Path(origin).parent if origin.endswith("__init__.py") else Path(origin)


def _program_files(server: Server, env: Mapping[str, str]) -> Iterator[Path]:
    """The program, and what it is only the door to: a Python package, or the programs that a script starts."""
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


class Inputs:
    """Made before the boot, so that a file edited while the job runs is recorded as the engine read it."""

    def __init__(self, job: Job, launcher: Launcher | Delegate, root: Path, traces: str | None = None) -> None:
        """`traces` is the revision of those that a replay downloads."""
        self._root = root.absolute()
        fleet: Fleet | None = getattr(launcher, "fleet", None)  # an endpoint has none
        self._launch = launch = job.launch
        own_env = engine_env(fleet, job) if fleet else {}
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
            passed_to_all = fleet.kind != "docker" and bool(_READ_BY_ENGINES.fullmatch(name) or name.startswith(prefix))
            return (passed_to_all or name in fleet.pass_env) and name not in own_env and not _HARMLESS.search(name)

        return {name: value for name, value in os.environ.items() if is_read(name) and not holds_secret(name, value)}

    def _locate(self, word: str) -> Path:
        path = self._root / os.path.expanduser(word)  # noqa: PTH111 (Path.expanduser raises on an unknown user)
        mount = next((mount for mount in self._mounts if path.is_relative_to(mount.target)), None)
        return mount.source / path.relative_to(mount.target) if mount else path

    def _paths(self) -> list[Path]:
        return inputs_among(self._mentions, self._root, self._locate)

    def _revisions(self) -> Iterator[tuple[str, str]]:
        """Of the Hub's models in the engine's cache, else in the client's: `main`, and any branch that is named."""
        words = {each.word for each in self._mentions} | {"main"}
        for model in filter(_HUB_ID.fullmatch, sorted(words)):
            folders = (hub_cache(env) / f"models--{model.replace('/', '--')}/refs" for env in (self._env, os.environ))
            if refs := next(filter(os.path.isdir, folders), None):
                commits = [ref.read_text().strip() for ref in files_under(refs) if ref.name in words]
                yield f"the revision of {model}", "+".join(commits)

    def _as_read(self, path: Path) -> str:
        """What the job made, or only added to, is its log or its cache."""
        now = _identity(path)
        if path not in self._before:
            return now if holds_weights(path) else WRITTEN
        before, size = self._before[path]
        if now == before or holds_weights(path):
            return before
        return WRITTEN if path.is_dir() or _content(path, size, path.stat().st_ctime_ns) == before else before

    def identities(self) -> dict[str, str]:
        """Named without their folders, since they are published and a moved checkout changes no number."""
        found = {**self._fixed, **dict(self._revisions())}
        for path in dict.fromkeys([*self._before, *self._paths()]):
            name = f"the {'folder' if path.is_dir() else 'file'} {path.name}"
            while name in found:
                name += "'"
            identity = self._as_read(path) if path.exists() else self._before[path][0]
            found[name] = identity if identity == WRITTEN else digest(identity)[:16]
        return found

    def private_paths(self) -> dict[str, str]:
        """The folders of this machine that the job's commands show, each with a variable to stand for it."""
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
