"""A loopback stand-in for GitHub's REST API. Whatever breaks GitHub's description lands in `violations`."""

import json
import socket
import threading
import traceback
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.github.standin.contract import find_operation
from tests.github.standin.routes import HANDLERS, Page, Refused
from tests.github.standin.state import GIT_ENV, LOGINS, REPO, TOKEN, State


@dataclass
class Request:
    api: str
    path: str
    query: dict
    body: object
    login: str | None
    arguments: dict = field(default_factory=dict)


@dataclass
class Reply:
    status: int
    body: object = None  # JSON, or bytes
    headers: dict = field(default_factory=dict)


class StandIn(State):
    def __init__(self, folder):
        super().__init__(folder)
        self.url = None
        self.calls = []  # operation ids, and "storage"
        self.faults = {}  # operation id -> replies to give first, one a request
        self.violations = []
        self._lock = threading.RLock()

    @property
    def env(self):
        """What points the infersweep command, and git, at this stand-in."""
        return GIT_ENV | {"GITHUB_API_URL": self.url, "GH_TOKEN": TOKEN, "GH_REPO": REPO, "NO_PROXY": "127.0.0.1"}

    def answer(self, method, request):
        with self._lock:
            try:
                return self._answer(method, request)
            except Refused as refusal:
                return Reply(refusal.args[0], {"message": refusal.args[1]})
            except Exception:
                self.violations.append(f"{method} {request.path}: {traceback.format_exc()}")
                return Reply(400, {"message": "the stand-in refuses this request"})

    def _answer(self, method, request):
        operation = None if request.path.startswith("/storage/") else find_operation(method, request.path)
        self.calls.append(operation.id if operation else "storage")
        if self.faults.get(self.calls[-1]):
            return self.faults[self.calls[-1]].pop(0)
        if not operation:
            _, storage, run_id, name = request.path.split("/")
            assert storage == "storage", "no such operation"
            return Reply(200, self.runs[int(run_id)].zipped(name), {"Content-Type": "application/zip"})
        is_public = operation.id == "repos/compare-commits-with-basehead"
        if not (request.login or is_public):
            raise Refused(401, "Bad credentials")
        assert not (faults := operation.request_faults(request.query, request.body)), faults
        request.arguments = operation.arguments
        if not (
            request.path.startswith(f"/repos/{REPO}/") or is_public or operation.id == "repos/create-dispatch-event"
        ):
            raise Refused(404, "Not Found")
        status, body = HANDLERS[operation.id](self, request)
        headers = {"Location": body} if status == 302 else {}
        if isinstance(body, Page):
            body, headers = _paged(body, request)
        return Reply(status, operation.reply(status, body), headers)

    @contextmanager
    def serving(self, listener=None):
        """Serve on a listening socket, by default a new one on loopback, and give its URL."""
        server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        server.socket.close()
        server.socket, server.standin = listener or socket.create_server(("127.0.0.1", 0)), self
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.socket.getsockname()[1]}"
        finally:
            server.shutdown()
            server.server_close()


def _paged(page, request):
    size, number = min(int(request.query.get("per_page", 30)), 100), int(request.query.get("page", 1))
    items = page.items[(number - 1) * size : number * size]
    following = f"{request.api}{request.path}?{urlencode(request.query | {'page': number + 1})}"
    headers = {"Link": f'<{following}>; rel="next"'} if number * size < len(page.items) else {}
    return {page.total: len(page.items), page.key: items} if page.key else items, headers


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        url = urlsplit(self.path)  # absolute from gh, which takes us for its proxy
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        token = self.headers.get("Authorization", "").rpartition(" ")[2]
        if token and url.path.startswith("/storage/") and not url.netloc:
            self.server.standin.violations.append("a token was sent to the target of a redirect")
        api = f"http://{self.headers['Host']}"
        request = Request(api, url.path, dict(parse_qsl(url.query)), json.loads(content or "null"), LOGINS.get(token))
        reply = self.server.standin.answer(self.command, request)
        body = (
            b""
            if reply.body is None
            else reply.body
            if isinstance(reply.body, bytes)
            else json.dumps(reply.body).encode()
        )
        self.send_response(reply.status)
        for name, value in ({"Content-Type": "application/json", "Content-Length": len(body)} | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def log_message(self, *_):
        pass
