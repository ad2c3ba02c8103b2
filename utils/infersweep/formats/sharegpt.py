"""Conversations in ShareGPT's shape."""

from itertools import groupby
from typing import Any, NamedTuple

from infersweep.formats.fields import Json, with_plain_keys

KEYS = ("conversations", "conversation")

_ROLES = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "assistant", "bing", "bard", "model"), "assistant"),
    "system": "system",
}


class Exchange(NamedTuple):
    """One turn of a conversation."""

    messages: list[Json]  # those that it adds
    reply: str | None  # as it was recorded; None after a last message that got none


def _message(said: Any) -> tuple[str, str]:
    said = with_plain_keys(said) if isinstance(said, dict) else {}
    speaker, text = said.get("from", said.get("role")), said.get("value", said.get("content"))
    if not isinstance(speaker, str) or not isinstance(text, str):
        raise ValueError('each message of a conversation needs "from" and "value", both text')
    if (role := _ROLES.get(speaker.strip().lower())) is None:
        raise ValueError(f'a message is from "{speaker[:20]}"; write human, gpt or system')
    return role, text


def exchanges_in(conversation: Any) -> list[Exchange]:
    """Split a conversation into turns; none where the user never speaks. Raises ValueError, worded for people.

    ShareGPT cuts long conversations up, so many begin with a reply. It is dropped, since chat templates refuse that.
    """
    if not isinstance(conversation, list):
        raise ValueError('"conversations" must be a list of messages')
    spoken = (each for each in map(_message, conversation) if each[1].strip())
    exchanges: list[Exchange] = []
    waiting: list[Json] = []
    for role, run in groupby(spoken, key=lambda each: each[0]):
        text = "\n\n".join(each[1] for each in run)
        if role != "assistant":
            waiting.append({"role": role, "content": text})
        elif waiting and waiting[-1]["role"] == "user":
            exchanges.append(Exchange(waiting, text))
            waiting = []
    return [*exchanges, Exchange(waiting, None)] if waiting and waiting[-1]["role"] == "user" else exchanges
