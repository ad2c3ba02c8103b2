"""A launch is the fully rendered image, arguments and environment of every server of a deployment."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

# What only a launcher knows stands in a launch as @@NAME@@, which keeps ports and paths out of fingerprints.
BLANK = re.compile(r"@@([A-Z][A-Z0-9_]*)@@")
PEER_BLANK = re.compile(r"([A-Z]+)_(\d+)_([A-Z_]+)")  # the name of another process's: its role, its replica, and what

# The folders of a server's DIR that it may write to: a profiler's, and that of a command which runs to its end.
TRACE_FOLDER, OUTPUT_FOLDER = "traces", "output"


def blank(name: str) -> str:
    return f"@@{name}@@"


@dataclass(frozen=True)
class Span:
    """The commands that replace a server's own where one replica needs more GPUs than a node has."""

    leader: tuple[str, ...]  # on its first node, which takes the requests
    follower: tuple[str, ...]  # on each other node
    mpi: bool = False  # `leader` is instead started once for each GPU, as one MPI job


@dataclass(frozen=True)
class Server:
    """One kind of process of a deployment.

    Every launcher fills the blanks HOST, PORT and DIR (the folder into which it writes `files`).
    `launch.layout` has those that join several servers.
    """

    role: str  # "server" on a single node; else "prefill", "decode", "router" or a service's name
    argv: tuple[str, ...]
    env: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # name -> text
    gpus: int = 0  # of each replica
    replicas: int = 1
    span: Span | None = None
    service: bool = False  # the other servers start only once this one listens on its PORT
    api_key: tuple[str, ...] = ()  # the variables and flags by which it can be given a key to ask for
    setup: tuple[str, ...] = ()  # shell commands that run before it, in its container

    @property
    def is_worker(self) -> bool:
        """Whether it runs the engine."""
        return self.role != "router" and not self.service

    @property
    def blanks(self) -> list[str]:
        return BLANK.findall("\n".join([*self.argv, *self.env.values(), *self.files.values(), *self.setup]))

    @property
    def argvs(self) -> tuple[tuple[str, ...], ...]:
        """Each command that may start it: its own, and those of a replica on several nodes."""
        return (self.argv, self.span.leader, self.span.follower) if self.span else (self.argv,)

    @property
    def whole_argv(self) -> tuple[str, ...]:
        """The set-up and then the server, in one shell, so that what the first exports reaches the second."""
        return ("sh", "-ec", "\n".join([*self.setup, 'exec "$@"']), "sh", *self.argv) if self.setup else self.argv

    def filled(self, values: Mapping[str, str]) -> "Server":
        """This server with the named blanks filled in."""

        def fill(text: str) -> str:
            return BLANK.sub(lambda found: values.get(found[1], found[0]), text)

        def words(argv: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(map(fill, argv))

        return replace(
            self,
            argv=words(self.argv),
            setup=words(self.setup),
            span=self.span and Span(words(self.span.leader), words(self.span.follower), self.span.mpi),
            env={name: fill(value) for name, value in self.env.items()},
            files={name: fill(text) for name, text in self.files.items()},
        )

    @cached_property
    def command(self) -> str:
        """The command as a person would paste it into a shell."""
        variables = (f"{name}={shlex.quote(value)}" for name, value in self.env.items())
        return " ".join([*variables, shlex.join(self.whole_argv)])


@dataclass(frozen=True)
class Dialect:
    """How an engine's OpenAI-style API differs from the others'."""

    fixed_length_body: dict[str, Any] = field(default_factory=lambda: {"ignore_eos": True})  # forces max_tokens
    token_ids: bool = True  # takes a prompt as token ids
    keep_alive: bool = True  # a connection can be used again after a streamed response
    metrics_path: str | None = "/metrics"


@dataclass(frozen=True)
class SharedMemory:
    """What each worker keeps in /dev/shm."""

    gb: float
    file_prefix: str


@dataclass(frozen=True)
class Launch:
    engine: str
    image: str
    served_model: str  # the name that requests carry
    servers: tuple[Server, ...]
    health_path: str = "/health"
    dialect: Dialect = field(default_factory=Dialect)
    context_length: int | None = None  # of one request; None is the model's own
    prefix_cache: bool = False  # hits are wanted, rather than a fault of the measurement
    version_argv: tuple[str, ...] = ()  # prints the engine's version
    boot_timeout_s: float = 3600
    registry: str | None = None  # how the router lists its workers; see `launch.health`
    session_header: str | None = None  # the router keeps requests with one value of this header on one worker
    ranks_per_worker: int = 1  # that the router must know, to keep a session on one
    shared_memory: SharedMemory | None = None
    task: bool = False  # it serves nothing: its command measures one point by itself, and ends

    def filled(self, values: Mapping[str, str]) -> "Launch":
        return replace(self, servers=tuple(server.filled(values) for server in self.servers))

    @property
    def workers(self) -> list[Server]:
        return [server for server in self.servers if server.is_worker]
