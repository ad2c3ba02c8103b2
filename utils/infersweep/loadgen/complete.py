"""The text of single completions, for checks of what a server says rather than how fast."""

from collections.abc import Mapping, Sequence
from typing import Any

from infersweep.core.job import LoadSettings
from infersweep.core.launch import Dialect
from infersweep.loadgen.client import Client, Request
from infersweep.loadgen.endpoint import ROUTES, Endpoint
from infersweep.loadgen.outcome import Outcome
from infersweep.loadgen.wire import request_body


def complete(
    url: str,
    model: str,
    prompt: str | Sequence[Mapping[str, Any]],
    max_tokens: int,
    dialect: Dialect,
    idle_timeout_s: float = LoadSettings.idle_timeout_s,
    api_key: str | None = None,
) -> Outcome:
    """One greedy completion of a text, or of messages on the chat route. See the outcome's `text`, `ok` and `error`."""
    route, field = ("completions", "prompt") if isinstance(prompt, str) else ("chat", "messages")
    refused = {name: None for name, value in dialect.fixed_length_body.items() if value is None}
    outcomes: list[Outcome] = []
    endpoint = Endpoint.parse(url, ROUTES[route], dialect.keep_alive, api_key)
    with Client(endpoint, idle_timeout_s, keep_text=True) as client:
        client.send(Request(request_body(model, {field: prompt}, max_tokens, refused)), outcomes.append)
        client.run()
    return outcomes[0]
