"""Free TCP ports."""

import random
import socket
import threading
from collections import deque

from infersweep.core.errors import InfersweepError

# Below the kernel's ephemeral range: during a long boot, an outgoing connection could take a port from there.
_PORTS = range(10_000, 32_000)
# An engine binds its port only minutes after we chose it, and SGLang and vLLM also take one more for each rank.
_handed_out: deque[int] = deque(maxlen=128)
_ELBOW_ROOM = 80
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
            if all(abs(port - other) > _ELBOW_ROOM for other in _handed_out) and _is_free(port):
                _handed_out.append(port)
                return port
    raise InfersweepError(f"found no free port from {_PORTS.start} to {_PORTS.stop - 1}")
