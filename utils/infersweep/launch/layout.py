"""Placing a launch's servers on nodes, and filling in the blanks that join them.

A process's own blanks are HOST (to listen on), ADDRESS (how the other servers reach its node), PORT and DIR. Any other
name that ends in _PORT is one more free port, shared by the nodes of a replica. ROLE_N_NAME, such as PREFILL_0_PORT, is
that blank of a role's Nth replica. A replica on several nodes also has NODES, NODE_RANK, LEADER_ADDRESS and FOLLOWERS
(ADDRESS:PORT of its other nodes, joined by commas). On one node all addresses are loopback, but for the HOST of a
server to which we send requests ourselves.
"""

import itertools
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from infersweep.core.errors import InfersweepError
from infersweep.core.launch import BLANK, Launch, Server
from infersweep.launch.ports import LOOPBACK

_REFERENCE = re.compile(r"([A-Z]+)_(\d+)_([A-Z_]+)")


@dataclass(frozen=True)
class Seat:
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
        return f"{self.server.role}{replica}" + (f"-node{self.rank}" if self.rank else "")


@dataclass(frozen=True)
class Node:
    name: str
    address: str
    free_port: Callable[[], int]


@dataclass(frozen=True)
class Placed:
    """A process that is ready to start."""

    seat: Seat
    server: Server  # with no blank left
    folder: Path  # its DIR
    address: str
    port: int

    @property
    def url(self) -> str:
        return f"http://{self.address}:{self.port}"

    @property
    def mpi(self) -> bool:
        return self.seat.ranks > 1 and bool(self.server.span and self.server.span.mpi)


def _nodes_spanned(server: Server, gpus_per_node: int) -> int:
    nodes, rest = divmod(server.gpus, gpus_per_node)
    needs = f"a {server.role} process needs {server.gpus} GPUs and a node has {gpus_per_node}"
    if not server.span:
        raise InfersweepError(f"{needs}, but this launch cannot span nodes; use a multi-node config or larger nodes")
    if rest:
        raise InfersweepError(f"{needs}; a worker that spans nodes must fill them all")
    return nodes


def seats_of(launch: Launch, gpus_per_node: int) -> list[Seat]:
    """Each worker goes to the first node with room. Routers and services go to the first node."""
    used: list[int] = []
    seats = []
    for server in launch.servers:
        for replica in range(server.replicas):
            ranks = _nodes_spanned(server, gpus_per_node) if server.gpus > gpus_per_node else 1
            share = server.gpus // ranks
            for rank in range(ranks):
                node = next((node for node, taken in enumerate(used) if taken + share <= gpus_per_node), len(used))
                used += [0] * (node + 1 - len(used))
                seats.append(Seat(server, replica, rank, ranks, node, range(used[node], used[node] + share)))
                used[node] += share
    return seats


def gpus_by_node(seats: Sequence[Seat]) -> list[int]:
    nodes = range(1 + max(seat.node for seat in seats))
    return [sum(len(seat.gpus) for seat in seats if seat.node == node) for node in nodes]


class _Blanks:
    def __init__(self, seats: Sequence[Seat], nodes: Sequence[Node], folder: Path, internal: Collection[str]) -> None:
        self._seats = {(seat.server.role.upper(), seat.replica, seat.rank): seat for seat in seats}
        self._nodes, self._folder, self._internal = nodes, folder, internal
        self._ports: dict[tuple[str, str], int] = {}

    def _peer(self, seat: Seat, rank: int) -> Seat:
        return self._seats[seat.server.role.upper(), seat.replica, rank]

    def _port(self, seat: Seat, name: str) -> str:
        if (seat.name, name) not in self._ports:
            self._ports[seat.name, name] = self._nodes[seat.node].free_port()
        return str(self._ports[seat.name, name])

    def _followers(self, seat: Seat) -> str:
        followers = (self._peer(seat, rank) for rank in range(1, seat.ranks))
        return ",".join(f"{self.value(peer, 'ADDRESS')}:{self.value(peer, 'PORT')}" for peer in followers)

    def value(self, seat: Seat, name: str) -> str:
        if (found := _REFERENCE.fullmatch(name)) and (other := self._seats.get((found[1], int(found[2]), 0))):
            return self.value(other, found[3])
        if name == "PORT":
            return self._port(seat, name)
        if name.endswith("_PORT") and not found:
            return self._port(self._peer(seat, 0), name)
        if name == "FOLLOWERS":
            return self._followers(seat)
        alone, own = len(self._nodes) == 1, self._nodes[seat.node].address
        address, leader = (LOOPBACK, LOOPBACK) if alone else (own, self._nodes[self._peer(seat, 0).node].address)
        host = address if seat.server.role in self._internal else own
        known = {"HOST": host, "ADDRESS": address, "LEADER_ADDRESS": leader, "DIR": self._folder / seat.name}
        return str((known | {"NODES": seat.ranks, "NODE_RANK": seat.rank}).get(name, f"@@{name}@@"))

    def placed(self, seat: Seat) -> Placed:
        server = seat.server
        if server.span and seat.ranks > 1:
            server = replace(server, argv=server.span.follower if seat.rank else server.span.leader)
        names = BLANK.findall("\n".join([*server.argv, *server.env.values(), *server.files.values()]))
        filled = server.filled({name: self.value(seat, name) for name in names})
        return Placed(seat, filled, self._folder / seat.name, self.value(seat, "HOST"), int(self.value(seat, "PORT")))


def ports_by_node(seats: Sequence[Seat]) -> list[int]:
    """How many free ports each node must offer."""
    counters = [itertools.count() for _ in gpus_by_node(seats)]
    place(seats, [Node("", "", counter.__next__) for counter in counters], Path())
    return list(map(next, counters))


def place(seats: Sequence[Seat], nodes: Sequence[Node], folder: Path, internal: Collection[str] = ()) -> list[Placed]:
    """Only other servers connect to those of the `internal` roles."""
    return list(map(_Blanks(seats, nodes, folder, internal).placed, seats))
