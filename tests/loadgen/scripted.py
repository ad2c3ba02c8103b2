"""A stand-in server that says exactly what a test scripts, for what the reference server cannot do."""

import json
import ssl
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
END = b"0\r\n\r\n"
CLOSE = object()


def chunk(body):
    return b"%x\r\n%b\r\n" % (len(body), body)


def event(value):
    data = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return f"data: {data}\n\n".encode()


def text(piece, finish=None, **more):
    return {"choices": [{"index": 0, "text": piece, "finish_reason": finish}], **more}


def delta(**fields):
    return {"choices": [{"index": 0, "delta": fields}]}


def usage(completion_tokens, prompt_tokens=8, **more):
    return {"choices": [], "usage": {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens, **more}}


def stream(*values):
    return [HEAD, *(chunk(event(value)) for value in values), END]


def plain(status, body):
    return [b"HTTP/1.1 %d X\r\ncontent-length: %d\r\n\r\n%b" % (status, len(body.encode()), body.encode())]


def answer(body, **more):
    """A faultless reply to a request of token ids."""
    tokens = body.get("max_tokens") or body["max_completion_tokens"]
    counts = usage(tokens, len(body.get("prompt", "12345678")), **more)
    return stream(*[text(" a")] * (tokens - 1), text(" z", "length"), counts, "[DONE]")


@dataclass
class Scripted:
    url: str = ""
    bodies: list = field(default_factory=list)
    headers: list = field(default_factory=list)
    paths: list = field(default_factory=list)


@contextmanager
def scripted_server(script=answer, pages=lambda path: None, certificate=None):
    """`script(body)` gives the bytes to write, seconds to wait and CLOSE. `pages(path)` answers other requests."""
    seen = Scripted()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self):
            seen.paths.append(self.path)
            if not (body := self.rfile.read(int(self.headers.get("content-length", 0)))):
                page = pages(self.path)
                return self.play(plain(404, "") if page is None else plain(200, page))
            seen.bodies.append(request := json.loads(body))
            seen.headers.append(dict(self.headers))
            return self.play(script(request))

        do_GET = do_POST

        def play(self, steps):
            for step in steps:
                if step is CLOSE:
                    self.close_connection = True
                elif isinstance(step, bytes):
                    self.wfile.write(step)
                else:
                    time.sleep(step)

        def handle(self):
            with suppress(OSError):
                super().handle()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket.listen(128)
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        seen.url = f"http{'s' * bool(certificate)}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield seen
        finally:
            server.shutdown()
