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
from typing import Any, Literal, NotRequired, TypedDict

from infersweep.core.http import fetch, without_key
from infersweep.core.secrets import redact
from infersweep.core.stored import digest

_RETRY_PAUSES_S = (0.5, 2.0)
_OVER_THE_CONTEXT = re.compile("context|max_tokens")
_END_OF_THOUGHT = "</think>"


class ChatMessage(TypedDict):
    role: str
    content: str


class _ChatRequest(TypedDict):
    """The keys that the relay reads; it passes on all others."""

    messages: list[ChatMessage]
    max_tokens: NotRequired[int]


@dataclass(frozen=True)
class _Completion:
    text: str
    ending: Literal["finished", "truncated", "errored"]
    error: str = ""
    worth_retrying: bool = False
    is_over_context: bool = False


def conversation_key(messages: Sequence[ChatMessage]) -> str:
    return digest([[message["role"], message["content"]] for message in messages])


def _completion_in(reply: Any) -> _Completion:
    """Read a chat completion. A model's thoughts count only where it said nothing else."""
    choice = reply["choices"][0]
    message = choice["message"]
    thoughts, _, text = (message.get("content") or "").rpartition(_END_OF_THOUGHT)
    if not text.strip():
        text = thoughts or message.get("reasoning_content") or message.get("reasoning") or ""
    return _Completion(text, "truncated" if choice.get("finish_reason") == "length" else "finished")


class Relay:
    def __init__(self, url: str, timeout_s: float, api_key: str) -> None:
        self._url, self._timeout_s, self._api_key = f"{url}/v1/chat/completions", timeout_s, api_key
        self._closed = threading.Event()
        self.endings: dict[str, str] = {}  # by conversation_key
        self.errors: Counter[str] = Counter()

    def answer(self, request: _ChatRequest) -> str:
        # lm-eval adds a `type` to each message, which strict servers refuse.
        request["messages"] = [{"role": each["role"], "content": each["content"]} for each in request["messages"]]
        completion = self._complete(request)
        if completion.is_over_context:  # with no limit, the answer gets what room the prompt leaves
            request.pop("max_tokens", None)
            completion = self._complete(request)
        for pause_s in _RETRY_PAUSES_S:
            if completion.worth_retrying and not self._closed.wait(pause_s):
                completion = self._complete(request)
        self.endings[conversation_key(request["messages"])] = completion.ending
        if completion.error:
            self.errors[redact(without_key(completion.error, self._api_key))[:300]] += 1
        return completion.text

    def _complete(self, request: _ChatRequest) -> _Completion:
        reply = fetch(self._url, method="POST", body=request, api_key=self._api_key, timeout_s=self._timeout_s)
        if reply.status is None:
            return _Completion("", "errored", str(reply), worth_retrying=not reply.timed_out)
        if reply.status == HTTPStatus.OK:
            with suppress(LookupError, TypeError, AttributeError):
                return _completion_in(reply.json())
        is_transient = reply.status >= HTTPStatus.INTERNAL_SERVER_ERROR or reply.status == HTTPStatus.TOO_MANY_REQUESTS
        is_over_context = reply.status == HTTPStatus.BAD_REQUEST and bool(_OVER_THE_CONTEXT.search(reply.text))
        return _Completion("", "errored", f"{reply}: {reply.text}", is_transient, is_over_context)

    @contextmanager
    def serving(self) -> Iterator[str]:
        """Serve, and yield the URL. Its path is unguessable, since the relay adds our key to what it is sent."""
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
