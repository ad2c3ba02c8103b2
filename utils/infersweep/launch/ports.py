"""Free TCP ports."""

import random
import socket
import threading
from collections import deque

from infersweep.core.errors import InfersweepError

# Below the kernel's ephemeral range: during a long boot, an outgoing connection could take a port from there.
_PORTS = range(20_000, 29_000)
_handed_out: deque[int] = deque(maxlen=len(_PORTS) // 2)  # an engine binds its port only minutes after we chose it
_choosing = threading.Lock()


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("", port))  # nothing listens, so this opens nothing
        except OSError:
            return False
    return True


def free_port() -> int:
    with _choosing:
        for port in random.SystemRandom().sample(_PORTS, 200):
            if port not in _handed_out and _is_free(port):
                _handed_out.append(port)
                return port
    raise InfersweepError(f"found no free port from {_PORTS.start} to {_PORTS.stop - 1}")
