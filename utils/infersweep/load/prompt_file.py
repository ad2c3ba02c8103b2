"""Prompts from a JSON Lines file. Each line is sent once: the first ones warm up, and the rest are measured."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import orjson

from infersweep.core.errors import Fault, InputError, refuse
from infersweep.core.files import read_jsonl
from infersweep.load.prompts import Prompt, user_turn
from infersweep.load.settings import FilePrompts, Settings
from infersweep.load.tokenizer import load_tokenizer

_LENGTH_KEYS = ("output_len", "output_tokens", "max_tokens", "max_completion_tokens")
_MOST_FAULTS = 20


class FileSource:
    shared_tokens = None  # real prompts share what they share

    def __init__(self, settings: Settings, file: FilePrompts) -> None:
        self._settings, self._file = settings, file
        # Without a tokenizer the server's counts stand, so one is loaded only where it is named or needed.
        needed = settings.tokenizer or settings.chat_template or settings.prompt_format == "ids"
        self._tokenizer = load_tokenizer(settings.tokenizer or settings.model) if needed else None
        self.lines = self._check()

    def prompts(self, count: int, warmup: bool) -> Iterator[Prompt]:
        first = 0 if warmup else self._settings.warmups
        return (self._prompt(line) for _, line in islice(read_jsonl(self._file.path), first, first + count))

    def _check(self) -> int:
        """Refuse the file's bad lines, and count those that may be used."""
        settings, path = self._settings, self._file.path
        if path.exists() and not path.is_file():
            raise InputError(Fault(path, None, "is not a regular file; save the prompts in one"))
        wanted = settings.warmups + settings.requests if settings.requests else None
        faults: list[Fault] = []
        lines = 0
        for number, line in islice(read_jsonl(path), wanted):
            lines += 1
            if len(faults) < _MOST_FAULTS and (problem := self._problem(line)):
                faults.append(Fault(path, number, problem))
        refuse(faults)
        if lines < (needed := wanted or settings.warmups + 1):
            message = f"holds {lines} of the {needed} prompts needed, warm-up included; add lines or ask for fewer"
            raise InputError(Fault(path, None, message))
        return lines

    def _problem(self, line: Any) -> str | None:
        if not isinstance(line, dict) or ("prompt" in line) == ("messages" in line):
            return 'write each line as {"prompt": "..."} or {"messages": [...]}, with "output_len" if you like'
        try:
            orjson.dumps(line)
        except orjson.JSONEncodeError as error:
            return f"cannot be sent as JSON ({error})"
        length = self._output_len(line)
        if type(length) is not int or not 0 < length < 2**31:
            return f"the output length is {length!r}; give a whole number above 0"
        if "messages" in line:
            if not _list_of(dict, line["messages"]):
                return '"messages" must be a list of objects with "role" and "content"'
            if self._settings.route != "chat" and not self._settings.chat_template:
                return '"messages" needs --backend openai-chat or --use-chat-template'
        elif _list_of(int, line["prompt"]):
            if self._settings.route == "chat" or self._settings.chat_template:
                return "token ids cannot go through a chat route or template; give text"
        elif not (isinstance(line["prompt"], str) and line["prompt"]):
            return '"prompt" must be text or a list of token ids, and not empty'
        return None

    def _output_len(self, line: dict[str, Any]) -> Any:
        length = next((line[key] for key in _LENGTH_KEYS if line.get(key) is not None), self._file.output_len)
        return int(length) if isinstance(length, float) and length.is_integer() else length  # pandas writes 200.0

    def _prompt(self, line: dict[str, Any]) -> Prompt:
        settings, tokenizer, max_tokens = self._settings, self._tokenizer, self._output_len(line)
        prompt: Any = line.get("prompt")
        if isinstance(prompt, list):
            return Prompt({"prompt": prompt}, len(prompt), max_tokens)
        messages = line.get("messages") or user_turn(prompt)
        if settings.route == "chat":
            return Prompt({"messages": messages}, None, max_tokens)
        if tokenizer is None:
            return Prompt({"prompt": prompt}, None, max_tokens)
        text = tokenizer.chat_template(messages) if settings.chat_template else prompt
        ids = tokenizer.encode(text)
        return Prompt({"prompt": ids if settings.prompt_format == "ids" else text}, len(ids), max_tokens)


def _list_of(kind: type, value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(type(each) is kind for each in value)
