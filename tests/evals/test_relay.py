"""What the relay makes of an engine's refusals."""

import json

import pytest

from infersweep.core.http import HttpResponse
from infersweep.evals import relay

ANSWER = HttpResponse(200, json.dumps({"choices": [{"message": {"content": "42"}}]}).encode())


@pytest.mark.parametrize(
    ("status", "said", "answer"), [(400, b"over the\ncontext", "42"), (400, b"no model", ""), (403, b"context", "")]
)
def test_only_a_limit_past_the_context_is_dropped(monkeypatch, status, said, answer):
    refusal = HttpResponse(status, said)
    monkeypatch.setattr(relay, "fetch", lambda _, body, **__: refusal if "max_tokens" in body else ANSWER)
    request = {"messages": [{"role": "user", "content": "6 x 7?"}], "max_tokens": 9000}
    assert relay.Relay("http://127.0.0.1:1", 1, "").answer(request) == answer
