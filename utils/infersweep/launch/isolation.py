"""Containers for code that nobody has reviewed: no secret, no route beyond the host, and no file of it to write to."""

import ipaddress
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path

from infersweep.core import children
from infersweep.core.errors import InfersweepError, UsageError
from infersweep.core.files import expand_path
from infersweep.core.job import Job
from infersweep.core.launch import Launch
from infersweep.core.leases import leased, unique_name
from infersweep.core.named_files import mentions_in
from infersweep.launch.base import launch_of
from infersweep.launch.docker import NETWORK_LEASE, DockerFleet, DockerLauncher, private_ipc, remove_network
from infersweep.launch.fleet import Mount, split_secrets
from infersweep.launch.layout import PlacedServer


class _IsolatedFleet(DockerFleet):
    rocm_rights = ()

    def compile_caches(self, *_: object, **__: object) -> dict[str, str]:
        """A patch could leave a kernel there for the baseline to load."""
        return {}

    def mounts_of(self, job: Job, process: PlacedServer | None = None) -> list[Mount]:
        """The process's own folders, and the models that it names. A fleet's other mounts may hold anything."""
        own = DockerFleet.mounts_of(replace(self, hf_cache=None, mounts=()), job, process)
        words = [each.word for server in launch_of(job).servers for each in mentions_in(*server.argv[1:])]
        of_the_hub = {f"models--{word.replace('/', '--')}" for word in words}
        cached = [
            Mount.same_path(path)
            for path in expand_path(self.hf_cache or "").glob("models--*")
            if path.name in of_the_hub
        ]
        named = list(map(Path, words))
        inside = (
            Mount(mount.source / path.relative_to(mount.target), str(path), read_only=True)
            for mount in map(Mount.parse, self.mounts)
            for path in named
            if path.is_relative_to(mount.target)
        )
        return list({mount.target: mount for mount in (*cached, *own, *inside)}.values())


class _IsolatedLauncher(DockerLauncher):
    @contextmanager
    def _network(self, launch: Launch) -> Iterator[tuple[str, list[str]]]:
        """An internal network has no route beyond this host, and does not reach what listens on its loopback."""
        if len(launch.servers) > 1:
            raise InfersweepError("unreviewed code runs only in a launch of one server, with no router or sidecar")
        with leased(NETWORK_LEASE, unique_name(), remove_network) as name:
            children.run(["docker", "network", "create", "--internal", name])
            subnet = children.run(
                ["docker", "network", "inspect", "--format", "{{(index .IPAM.Config 0).Subnet}}", name]
            ).stdout
            address = ipaddress.ip_network(subnet.strip())[2]  # the first after the gateway goes to its only container
            yield str(address), ["--network", name, *private_ipc(launch), "--security-opt", "no-new-privileges"]


def isolated(launcher: object) -> DockerLauncher:
    if not isinstance(launcher, DockerLauncher):
        raise UsageError(
            "a proposed patch is unreviewed code, and runs only in a container; name a Docker fleet with --fleet"
        )
    fleet = _IsolatedFleet(**{each.name: getattr(launcher.fleet, each.name) for each in fields(launcher.fleet)})
    return _IsolatedLauncher(
        replace(fleet, env=split_secrets(fleet.env)[0], pass_env=(), docker=replace(fleet.docker, args=()))
    )
