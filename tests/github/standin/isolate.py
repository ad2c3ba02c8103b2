"""Run in a new network namespace: raise loopback, hand a listening socket to the parent, and become a command.

Usage: isolate.py SOCKET_FD PORT COMMAND...
"""

import fcntl
import os
import socket
import struct
import sys

SET_INTERFACE_FLAGS, UP_LOOPBACK_RUNNING = 0x8914, 0x49

with socket.socket() as control, socket.socket(fileno=int(sys.argv[1])) as parent:
    fcntl.ioctl(control, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP_LOOPBACK_RUNNING))
    with socket.create_server(("127.0.0.1", int(sys.argv[2]))) as listener:
        socket.send_fds(parent, [b"listener"], [listener.fileno()])
os.execv(sys.argv[3], sys.argv[3:])
