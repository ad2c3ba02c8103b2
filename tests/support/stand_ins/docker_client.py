"""The `docker` command: hands its arguments, environment and output to the daemon, and proxies SIGTERM."""

import json
import os
import signal
import socket
import sys

with socket.socket(socket.AF_UNIX) as daemon:
    daemon.connect(sys.argv[1])
    request = json.dumps({"argv": sys.argv[2:], "env": dict(os.environ)}).encode()
    socket.send_fds(daemon, [b"!"], [1, 2])
    daemon.sendall(request + b"\n")
    signal.signal(signal.SIGTERM, lambda number, _: daemon.sendall(b"%d\n" % number))
    sys.exit(int(daemon.recv(16)))
