"""Image registries on loopback: Debian's real one, and a stand-in for the paging, tokens and limits that it lacks."""

import hashlib
import json
import re
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import requests

from tests.support import eventually, program

_MANIFEST = "application/vnd.oci.image.manifest.v1+json"


@contextmanager
def real_registry(folder):
    """Give its host and port."""
    config = {
        "version": 0.1,
        "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
        "http": {"addr": "127.0.0.1:0"},
    }
    (folder / "config.yml").write_text(json.dumps(config))
    argv = [program("docker-registry"), "serve", folder / "config.yml"]
    with (folder / "log").open("w") as log, subprocess.Popen(argv, stdout=log, stderr=log) as process:
        try:
            yield eventually(lambda: re.search(r"listening on ([\d.:]+)", (folder / "log").read_text()))[1]
        finally:
            process.kill()


def push(host, name, tags):
    """Push an image with no layers."""
    session, digest = requests.Session(), f"sha256:{hashlib.sha256(b'{}').hexdigest()}"
    session.trust_env = False
    upload = session.post(f"http://{host}/v2/{name}/blobs/uploads/").headers["Location"]
    session.put(upload, params={"digest": digest}, data=b"{}").raise_for_status()
    config = {"mediaType": "application/vnd.oci.image.config.v1+json", "digest": digest, "size": 2}
    manifest = {"schemaVersion": 2, "mediaType": _MANIFEST, "config": config, "layers": []}
    for tag in tags:
        url = f"http://{host}/v2/{name}/manifests/{tag}"
        session.put(url, json=manifest, headers={"Content-Type": _MANIFEST}).raise_for_status()


class StandInRegistry(ThreadingHTTPServer):
    """It gives short pages to the bearer of an anonymous token."""

    def __init__(self, tags):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.tags, self.host = tags, f"127.0.0.1:{self.server_port}"
        self.page_size, self.uses_per_token = 2, 1000
        self.service = "stand-in"  # nvcr.io names none
        self.faults = {}  # the number of a request for tags, from 1 -> its status, body and headers
        self.seen = []  # each request's path and Authorization
        self._uses_left = {}

    def answer(self, path, query, authorization):
        self.seen.append((path, authorization))
        if path == "/token":
            if authorization or query.get("service") != self.service:
                return 400, {}, {}
            self._uses_left[f"Bearer {(token := str(len(self.seen)))}", query["scope"]] = self.uses_per_token
            return 200, {"token": token}, {}
        if fault := self.faults.get(sum(each != "/token" for each, _ in self.seen)):
            return fault
        name = re.fullmatch("/v2/(.+)/tags/list", path)[1]
        if not self._uses_left.get(grant := (authorization, f"repository:{name}:pull")):
            realm = "login" if authorization else "token"  # as nvcr.io answers an expired token
            service = f',service="{self.service}"' if self.service else ""
            return 401, {}, {"WWW-Authenticate": f'Bearer realm="http://{self.host}/{realm}"{service},scope="a,b"'}
        self._uses_left[grant] -= 1
        if name not in self.tags:
            return 404, {"errors": [{"code": "NAME_UNKNOWN"}]}, {}
        rest = [tag for tag in sorted(self.tags[name]) if tag > query.get("last", "")]
        page = rest[: self.page_size]
        link = {"Link": f'<{path}?last={page[-1]}&n={self.page_size}>; rel="next"'} if page != rest else {}
        return 200, {"name": name, "tags": page}, link

    @contextmanager
    def serving(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield self
        finally:
            self.shutdown()
            self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        status, body, headers = self.server.answer(url.path, dict(parse_qsl(url.query)), self.headers["Authorization"])
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in ({"Content-Length": len(content)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
