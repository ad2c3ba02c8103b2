"""A loopback relay between lm-eval and the engine, which lets lm-eval run unpatched.

lm-eval reads only `content`, cannot tell a cut answer from a wrong one, and gives up all its answers when one request
keeps failing. The relay hands it each answer as plain content, and notes how the request ended.
"""

import json
import re
import secrets
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Literal

import requests

from infersweep.core.secrets import redact
from infersweep.core.stored import digest
from infersweep.loadgen.endpoint import Endpoint

_RETRY_PAUSES_S = (0.5, 2.0)
_OVER_THE_CONTEXT = re.compile(r"HTTP 400: .*(context|max_tokens)", re.DOTALL)
_END_OF_THOUGHT = "</think>"


@dataclass(frozen=True)
class Answer:
    text: str
    ending: Literal["finished", "truncated", "errored"]
    error: str = ""
    worth_retrying: bool = False


def conversation_key(messages: Sequence[dict[str, Any]]) -> str:
    return digest([[message["role"], message["content"]] for message in messages])


def _answer_in(reply: Any) -> Answer:
    """A model's thoughts count only where it said nothing else."""
    choice = reply["choices"][0]
    message = choice["message"]
    thoughts, _, said = (message.get("content") or "").rpartition(_END_OF_THOUGHT)
    text = said if said.strip() else thoughts or message.get("reasoning_content") or message.get("reasoning") or ""
    return Answer(text, "truncated" if choice.get("finish_reason") == "length" else "finished")


class Relay:
    def __init__(self, url: str, timeout_s: float, api_key: str | None) -> None:
        self._endpoint = Endpoint.parse(url, "/v1/chat/completions", api_key=api_key)
        self._timeout_s = timeout_s
        self._closed = threading.Event()
        self.endings: dict[str, str] = {}  # by conversation_key
        self.errors: Counter[str] = Counter()

    def answer(self, request: dict[str, Any]) -> str:
        # lm-eval adds a `type` to each message, which strict servers refuse.
        messages = [{"role": each["role"], "content": each["content"]} for each in request["messages"]]
        body = request | {"messages": messages}
        answer = self._ask(body)
        if _OVER_THE_CONTEXT.match(answer.error):  # with no limit, the answer gets what room the prompt leaves
            body.pop("max_tokens", None)
            answer = self._ask(body)
        for pause_s in _RETRY_PAUSES_S:
            if answer.worth_retrying and not self._closed.wait(pause_s):
                answer = self._ask(body)
        self.endings[conversation_key(messages)] = answer.ending
        if answer.error:
            self.errors[redact(self._endpoint.without_key(answer.error))[:300]] += 1
        return answer.text

    def _ask(self, body: dict[str, Any]) -> Answer:
        key = {"Authorization": f"Bearer {self._endpoint.api_key}"} if self._endpoint.api_key else {}
        try:
            with requests.Session() as session:
                session.trust_env = False  # like the load generator, never through a proxy
                reply = session.post(self._endpoint.url, json=body, headers=key, timeout=self._timeout_s)
        except requests.RequestException as error:
            return Answer("", "errored", type(error).__name__, not isinstance(error, requests.ReadTimeout))
        if reply.ok:
            with suppress(ValueError, LookupError, TypeError, AttributeError):
                return _answer_in(reply.json())
        passing = (
            reply.status_code >= HTTPStatus.INTERNAL_SERVER_ERROR or reply.status_code == HTTPStatus.TOO_MANY_REQUESTS
        )
        return Answer("", "errored", f"HTTP {reply.status_code}: {reply.text}", passing)

    @contextmanager
    def serving(self) -> Iterator[str]:
        """The URL for lm-eval. Its path is unguessable, since the relay adds our key to what it is sent."""
        with _Server(self, f"/{secrets.token_hex(16)}") as server:
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}{server.route}"
            finally:
                self._closed.set()
                server.shutdown()


class _Server(ThreadingHTTPServer):
    request_queue_size = 4096  # lm-eval opens all its connections at once
    block_on_close = False

    def __init__(self, relay: Relay, route: str) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.relay, self.route = relay, route


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_POST(self) -> None:
        if self.path != self.server.route:
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        text = self.server.relay.answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        reply = json.dumps({"choices": [{"index": 0, "message": {"role": "assistant", "content": text}}]}).encode()
        with suppress(ConnectionError):  # lm-eval was stopped
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

    def log_message(self, format: str, *args: Any) -> None:
        pass
