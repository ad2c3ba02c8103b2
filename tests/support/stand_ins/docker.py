"""Docker's daemon, after its CLI reference. As there, a container is no child of its client, and outlives it."""

import argparse
import csv
import json
import os
import secrets
import signal
import socket
import socketserver
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.stand_ins import install


class RefusedError(Exception):
    """Its arguments are the exit code and the message."""


class _Parser(argparse.ArgumentParser):
    def error(self, message):
        raise RefusedError(125, message)


def _parse(argv, switches=(), options=()):
    parser = _Parser(allow_abbrev=False)
    for name in switches:
        parser.add_argument(f"--{name}", action="store_true")
    for name in options:
        parser.add_argument(f"--{name}", action="append", default=[])
    parser.add_argument("rest", nargs=argparse.REMAINDER)
    return parser.parse_args(argv)


_RUN_OPTIONS = "name label pull network ipc ulimit gpus device group-add cap-add security-opt mount env entrypoint"


def _fields(text):
    return dict(each.partition("=")[::2] for each in next(csv.reader([text])))


@dataclass
class Container:
    argv: list
    options: argparse.Namespace
    env: dict
    process: subprocess.Popen

    @property
    def mounts(self):
        return [_fields(mount) for mount in self.options.mount]

    @property
    def gpus(self):
        return [uuid for request in self.options.gpus for uuid in _fields(request)["device"].split(",")]

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


@dataclass
class Docker:
    root: Path
    images: dict = field(default_factory=dict)  # name -> id
    registry: dict = field(default_factory=dict)
    containers: dict = field(default_factory=dict)
    history: list = field(default_factory=list)  # every container that ran

    @property
    def env(self):
        return {"PATH": f"{self.root}/bin{os.pathsep}{os.environ['PATH']}"}

    def info(self, argv):
        assert _parse(argv, options=["format"]).format == ["{{.DockerRootDir}}"]
        return str(self.root)

    def image(self, argv):
        (name,) = _parse(argv[1:], options=["format"]).rest
        if name not in self.images:
            raise RefusedError(1, f"Error response from daemon: No such image: {name}")
        return self.images[name]

    def pull(self, argv):
        if argv[0] not in self.registry:
            raise RefusedError(1, f"Error response from daemon: manifest for {argv[0]} not found: manifest unknown")
        self.images[argv[0]] = self.registry[argv[0]]
        return f"Status: Downloaded newer image for {argv[0]}"

    def ps(self, argv):
        labels = {each.removeprefix("label=") for each in _parse(argv, ["all", "quiet"], ["filter"]).filter}
        return "\n".join(key for key, each in self.containers.copy().items() if labels <= set(each.options.label))

    def rm(self, argv):
        for key in _parse(argv, ["force", "volumes"]).rest:
            if not (container := self.containers.pop(key, None)):
                raise RefusedError(1, f"Error response from daemon: No such container: {key}")
            container.kill()
        return ""

    def start(self, argv, client_env, out, err):
        options = _parse(argv, ["rm", "init"], _RUN_OPTIONS.split())
        image, *arguments = options.rest
        if image not in self.images:
            raise RefusedError(125, f"docker: Error response from daemon: No such image: {image}.")
        for mount in map(_fields, options.mount):
            if not Path(mount["source"]).exists():
                raise RefusedError(125, f"bind source path does not exist: {mount['source']}")
        pairs = (each.partition("=") for each in options.env)
        env = {name: value if equals else client_env.get(name, "") for name, equals, value in pairs}
        command, whole_env = [*options.entrypoint, *arguments], {"PATH": os.defpath} | env
        process = subprocess.Popen(command, env=whole_env, stdout=out, stderr=err, start_new_session=True)
        self.containers[key := secrets.token_hex(6)] = container = Container(argv, options, env, process)
        self.history.append(container)
        return key, container

    def run(self, request, signals, out, err):
        key, container = self.start(request["argv"][1:], request["env"], out, err)

        def proxy():
            with suppress(OSError, ValueError):
                for line in signals:
                    container.process.send_signal(int(line))

        threading.Thread(target=proxy, daemon=True).start()
        code = container.process.wait()
        container.kill()
        if container.options.rm:
            self.containers.pop(key, None)
        return code if code >= 0 else 128 - code


def _answer(docker, connection):
    out, err = socket.recv_fds(connection, 1, 2)[1]
    lines = connection.makefile()
    request, code = json.loads(lines.readline()), 0
    try:
        if request["argv"][0] == "run":
            code = docker.run(request, lines, out, err)
        else:
            os.write(out, f"{getattr(docker, request['argv'][0])(request['argv'][1:])}\n".encode())
    except RefusedError as refusal:
        code = refusal.args[0]
        os.write(err, f"{refusal.args[1]}\n".encode())
    finally:
        os.close(out)
        os.close(err)
    with suppress(OSError):
        connection.sendall(b"%d" % code)


@contextmanager
def docker_daemon():
    with tempfile.TemporaryDirectory(prefix="docker-") as folder:  # a socket's path must be short
        docker, address = Docker(Path(folder)), f"{folder}/socket"
        install("docker_client", docker.root / "bin" / "docker", address)
        with socketserver.ThreadingUnixStreamServer(address, lambda client, *_: _answer(docker, client)) as server:
            threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
            try:
                yield docker
            finally:
                server.shutdown()
                for container in docker.history:
                    if container.process.poll() is None:
                        container.kill()
