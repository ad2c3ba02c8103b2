"""Placing a launch's servers on nodes, and filling in the blanks that join them.

A process's own blanks are HOST (to listen on), ADDRESS (how the other servers reach its node), PORT and DIR. Any other
name that ends in _PORT is one more free port, shared by the nodes of a replica. ROLE_N_NAME, such as PREFILL_0_PORT, is
that blank of a role's Nth replica. A replica on several nodes also has NODES, NODE_RANK, LEADER_ADDRESS and FOLLOWERS
(ADDRESS:PORT of its other nodes, joined by commas). On one node all addresses are loopback, but for the HOST of a
server to which we send requests ourselves.
"""

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from infersweep.core.errors import InfersweepError
from infersweep.core.launch import OUTPUT_FOLDER, PEER_BLANK, TRACE_FOLDER, Launch, Server
from infersweep.launch.node import LOOPBACK


@dataclass(frozen=True)
class Placement:
    """One replica's share of one node."""

    server: Server
    replica: int
    rank: int  # among the replica's nodes
    ranks: int
    node: int
    gpus: range  # places among the job's GPUs of that node

    @property
    def name(self) -> str:
        replica = f"-{self.replica}" if self.server.replicas > 1 else ""
        node = f"-node{self.rank}" if self.rank else ""
        return f"{self.server.role}{replica}{node}"

    @property
    def mpi(self) -> bool:
        return self.ranks > 1 and bool(self.server.span and self.server.span.mpi)


@dataclass(frozen=True)
class Node:
    name: str
    address: str
    free_port: Callable[[], int]


@dataclass(frozen=True)
class PlacedServer:
    """A process that is ready to start."""

    placement: Placement
    server: Server  # with no blank left
    folder: Path  # its DIR
    address: str
    port: int

    @property
    def name(self) -> str:
        return self.placement.name

    @property
    def url(self) -> str:
        return f"http://{self.address}:{self.port}"

    @property
    def writable_folders(self) -> list[Path]:
        """Those that its launch names."""
        texts = (*self.server.argv, *self.server.env.values())
        folders = (self.folder / name for name in (TRACE_FOLDER, OUTPUT_FOLDER))
        return [folder for folder in folders if any(str(folder) in text for text in texts)]


def _nodes_spanned(server: Server, gpus_per_node: int) -> int:
    nodes, rest = divmod(server.gpus, gpus_per_node)
    needs = f"a {server.role} process needs {server.gpus} GPUs and a node has {gpus_per_node}"
    if not server.span:
        raise InfersweepError(f"{needs}, but this launch cannot span nodes; use a multi-node config or larger nodes")
    if rest:
        raise InfersweepError(f"{needs}; a worker that spans nodes must fill them all")
    return nodes


def placements_of(launch: Launch, gpus_per_node: int) -> list[Placement]:
    """Put each worker on the first node with room. Routers and services go to the first node."""
    used: list[int] = []
    placements = []
    for server in launch.servers:
        for replica in range(server.replicas):
            ranks = _nodes_spanned(server, gpus_per_node) if server.gpus > gpus_per_node else 1
            share = server.gpus // ranks
            for rank in range(ranks):
                node = next((node for node, taken in enumerate(used) if taken + share <= gpus_per_node), len(used))
                if node == len(used):
                    used.append(0)
                placements.append(Placement(server, replica, rank, ranks, node, range(used[node], used[node] + share)))
                used[node] += share
    return placements


def gpus_by_node(placements: Sequence[Placement]) -> list[int]:
    nodes = range(1 + max(placement.node for placement in placements))
    return [sum(len(placement.gpus) for placement in placements if placement.node == node) for node in nodes]


class _Blanks:
    def __init__(
        self, placements: Sequence[Placement], nodes: Sequence[Node], folder: Path, internal: Collection[str]
    ) -> None:
        self._seats = {
            (placement.server.role.upper(), placement.replica, placement.rank): placement for placement in placements
        }
        self._nodes, self._folder, self._internal = nodes, folder, internal
        self._ports: dict[tuple[str, str], int] = {}

    def _peer(self, placement: Placement, rank: int) -> Placement:
        return self._seats[placement.server.role.upper(), placement.replica, rank]

    def _port(self, placement: Placement, name: str) -> str:
        if (placement.name, name) not in self._ports:
            self._ports[placement.name, name] = self._nodes[placement.node].free_port()
        return str(self._ports[placement.name, name])

    def _followers(self, placement: Placement) -> str:
        followers = (self._peer(placement, rank) for rank in range(1, placement.ranks))
        return ",".join(f"{self.value(peer, 'ADDRESS')}:{self.value(peer, 'PORT')}" for peer in followers)

    def value(self, placement: Placement, name: str) -> str:
        if (found := PEER_BLANK.fullmatch(name)) and (other := self._seats.get((found[1], int(found[2]), 0))):
            return self.value(other, found[3])
        if name == "PORT":
            return self._port(placement, name)
        if name.endswith("_PORT") and not found:
            return self._port(self._peer(placement, 0), name)
        if name == "FOLLOWERS":
            return self._followers(placement)
        alone, own = len(self._nodes) == 1, self._nodes[placement.node].address
        address, leader = (LOOPBACK, LOOPBACK) if alone else (own, self._nodes[self._peer(placement, 0).node].address)
        host = address if placement.server.role in self._internal else own
        known = {"HOST": host, "ADDRESS": address, "LEADER_ADDRESS": leader, "DIR": self._folder / placement.name}
        return str((known | {"NODES": placement.ranks, "NODE_RANK": placement.rank}).get(name, f"@@{name}@@"))

    def placed(self, placement: Placement) -> PlacedServer:
        server = placement.server
        if server.span and placement.ranks > 1:
            server = replace(server, argv=server.span.follower if placement.rank else server.span.leader)
        filled = server.filled({name: self.value(placement, name) for name in server.blanks})
        return PlacedServer(
            placement,
            filled,
            self._folder / placement.name,
            self.value(placement, "HOST"),
            int(self.value(placement, "PORT")),
        )


def ports_by_node(placements: Sequence[Placement]) -> list[int]:
    """Count the free ports that each node must offer."""
    counters = [itertools.count() for _ in gpus_by_node(placements)]
    place(placements, [Node("", "", counter.__next__) for counter in counters], Path())
    return list(map(next, counters))


def place(
    placements: Sequence[Placement], nodes: Sequence[Node], folder: Path, internal: Collection[str] = ()
) -> list[PlacedServer]:
    """Fill in every process's blanks. Only other servers connect to those of the `internal` roles."""
    return list(map(_Blanks(placements, nodes, folder, internal).placed, placements))
