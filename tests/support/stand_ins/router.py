"""A router that lists its workers as SGLang's does, and hands each connection to the next one.

python router.py HOST PORT [--prefill URL | --decode URL]...
"""

import itertools
import json
import select
import socket
import socketserver
import sys
from collections import Counter
from contextlib import suppress
from urllib.parse import urlsplit

from infersweep.core.http import fetch

host, port, *words = sys.argv[1:]
workers = list(zip(words[::2], words[1::2], strict=True))
turns = itertools.cycle(urlsplit(url) for _, url in workers)


def serve(client, *_):
    first = client.recv(1 << 16)
    if first.startswith(b"GET /workers"):
        ready = Counter(flag for flag, url in workers if fetch(f"{url}/health").status == 200)
        stats = {f"{role}_count": ready[f"--{role}"] for role in ("prefill", "decode", "regular")}
        client.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps({"stats": stats}).encode())
        return
    target = next(turns) if first.startswith(b"POST") else urlsplit(workers[0][1])
    with suppress(OSError), socket.create_connection((target.hostname, target.port)) as worker:
        worker.sendall(first)
        while data := (source := select.select([client, worker], [], [])[0][0]).recv(1 << 16):
            (worker if source is client else client).sendall(data)


socketserver.ThreadingTCPServer((host, int(port)), serve).serve_forever()
