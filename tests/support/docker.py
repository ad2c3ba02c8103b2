"""A real Docker engine, private to the tests: its own socket and data folder, and a network with loopback alone."""

import json
import os
import resource
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from infersweep.core.children import Child
from tests.support import INFERSWEEP, ROOT, eventually, program

IMAGE, UNPRIVILEGED_IMAGE = "example/engine:1", "example/unprivileged:1"
SERVER = "/bin/paced_server"
LOCKED_MEMORY = min(8 << 20, resource.getrlimit(resource.RLIMIT_MEMLOCK)[1] % 2**64)  # the daemon may allow no more
_NO_NETWORK = ["--bridge=none", "--iptables=false", "--ip6tables=false", "--ip-forward=false", "--ip-masq=false"]


@dataclass
class Docker:
    root: Path

    @property
    def env(self):
        folders = [str(Path(program(name)).parent) for name in ("docker", "dockerd")]
        path = os.pathsep.join([*folders, os.environ["PATH"]])
        return {"DOCKER_HOST": f"unix://{self.root}/socket", "DOCKER_CONFIG": str(self.root / "client"), "PATH": path}

    @property
    def infersweep(self):
        """The command, in the daemon's network, which is the `host` network of its containers."""
        return [program("nsenter"), f"--net=/proc/{(self.root / 'pid').read_text()}/ns/net", *INFERSWEEP]

    def __call__(self, *words, check=True, **options):
        done = subprocess.run(
            [program("docker"), *words], env=os.environ | self.env, capture_output=True, timeout=120, **options
        )
        assert not (check and done.returncode), done.stderr.decode()
        return done if not check else done.stdout.decode().strip()

    def containers(self):
        return self("ps", "--all", "--format", "{{.Names}}").split()


def _import_images(docker):
    """The reference server and busybox, since no image can be pulled."""
    (programs := docker.root / "image" / "bin").mkdir(parents=True)
    source = Path(__file__).with_name("paced_server.c")
    subprocess.run([program("cc"), "-O2", "-static", "-o", programs / "paced_server", source], check=True)
    shutil.copy(program("busybox"), programs)
    for name in ("sh", "cat", "df", "env", "ls", "sleep", "touch", "true"):
        (programs / name).symlink_to("busybox")
    archive = subprocess.run(["tar", "-C", programs.parent, "-c", "."], capture_output=True, check=True).stdout
    for name, user in ((IMAGE, "0"), (UNPRIVILEGED_IMAGE, "1000")):
        docker("import", "--change", f"USER {user}", "--change", 'ENTRYPOINT ["/missing"]', "-", name, input=archive)


def _skip(why):
    """Unlike a missing program, this is nothing that .ci/run could install."""
    pytest.skip(f"this kernel or user allows no nested Docker engine: {why.strip()[-300:]}")


def _remove_cgroups(name):
    for path in [*Path("/sys/fs/cgroup").glob(name), *Path("/sys/fs/cgroup").glob(f"*/{name}")]:
        with suppress(OSError):
            path.rmdir()


def _in_private():
    """What precedes the daemon's command."""
    # The daemon writes to these whatever it is told, and would take the host's containerd from /run.
    hidden = [each for each in ("/run", "/opt") if Path(each).is_dir() and not ROOT.is_relative_to(each)]
    steps = [*(f"mount -t tmpfs none {each}" for each in hidden), f"{program('ip')} link set lo up", 'exec "$@"']
    # Without the right to raise its limits it is the daemon of many a shared host, wherever the tests run.
    limited = [program("prlimit"), f"--memlock={LOCKED_MEMORY}", program("setpriv"), "--bounding-set=-sys_resource"]
    return [program("unshare"), "--net", "--mount", "sh", "-c", " && ".join(steps), "sh", *limited]


@contextmanager
def docker_engine():
    private = _in_private()
    dockerd = program("dockerd")
    if (tried := subprocess.run([*private, "true"], capture_output=True, text=True)).returncode:
        _skip(tried.stderr)
    docker = Docker(root := Path(tempfile.mkdtemp(prefix="docker-")))  # a socket's path must be short
    (root / "daemon.json").write_text(
        json.dumps({"deprecated-key-path": f"{root}/key", "cgroup-parent": f"/{root.name}"})
    )
    files = {"data-root": "data", "exec-root": "exec", "pidfile": "pid", "config-file": "daemon.json"}
    argv = [*private, dockerd, *(f"--{flag}={root / name}" for flag, name in files.items()), *_NO_NETWORK]
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, root)
        stack.callback(_remove_cgroups, root.name)
        argv += ["--host", docker.env["DOCKER_HOST"], "--storage-driver=vfs"]  # overlay cannot stand on overlay
        argv += ["--exec-opt", "native.cgroupdriver=cgroupfs"]
        daemon = stack.enter_context(Child(argv, root / "daemon.log", env=docker.env, grace_s=30))
        eventually(lambda: daemon.poll() is not None or not docker("info", check=False).returncode, 120)
        if daemon.poll() is not None:
            _skip(daemon.tail(1))
        _import_images(docker)
        if (tried := docker("run", "--rm", "--network=none", "--entrypoint=true", IMAGE, check=False)).returncode:
            _skip(tried.stderr.decode())
        yield docker
