"""Prompts from a JSON Lines file. Each line is sent once: the first ones warm up, and the rest are measured."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from functools import cached_property
from itertools import islice
from typing import Any

import orjson

from infersweep.core.errors import Fault, InputError, refuse
from infersweep.core.files import read_jsonl
from infersweep.core.messages import warn
from infersweep.loadgen.prompts import Prompt, user_turn
from infersweep.loadgen.settings import BenchmarkSettings, FilePrompts
from infersweep.loadgen.tokenizer import Tokenizer, load_tokenizer

_LENGTH_KEYS = (
    *("output_len", "output_tokens", "output_length", "osl"),
    *("max_tokens", "max_completion_tokens", "max_new_tokens", "max_output_tokens"),
)
# To pass over one of these would measure another load than the file's.
_TIME_KEY = re.compile(r"(timestamp|time|t|ts|delay|arrival(_time)?|arrived_at|(start|send)_time)(_[mun]?s)?")
_REQUEST_KEY = re.compile(
    r"system(_prompt)?|tools|tool_choice|response_format|temperature|top_[pk]|stop|n|min_tokens|ignore_eos"
    r"|extra(_body)?|(image|audio|video)(s|_urls?|_files)?"
)
_MAX_FAULTS = 20
_TELLING_CHARACTERS = 16


class FileSource:
    def __init__(self, settings: BenchmarkSettings, file: FilePrompts) -> None:
        self._settings, self._file = settings, file
        self.lines = self._check()

    def prompts(self, count: int, warmup: bool) -> Iterator[Prompt]:
        first = 0 if warmup else self._settings.warmups
        return (self._prompt(line) for _, line in islice(self._lines(), first, first + count))

    @cached_property
    def _tokenizer(self) -> Tokenizer | None:
        """For text. Without one the server's counts stand, so it is loaded only where it is named or needed."""
        settings = self._settings
        needed = settings.tokenizer or settings.chat_template or settings.prompt_format == "ids"
        return load_tokenizer(settings.tokenizer or settings.model) if needed else None

    def _lines(self) -> Iterator[tuple[int, Any]]:
        """With keys in one spelling, and without those that a table's export left empty."""
        for number, line in read_jsonl(self._file.path):
            if isinstance(line, dict):
                line = {_spelling(key): value for key, value in line.items() if value is not None}
            yield number, line

    def _check(self) -> int:
        """Refuse the file's bad lines, and count those that may be used."""
        settings, path = self._settings, self._file.path
        if path.exists() and not path.is_file():
            raise InputError(Fault(path, None, "is not a regular file; save the prompts in one"))
        wanted = settings.warmups + settings.requests if settings.requests else None
        faults: list[Fault] = []
        unused: dict[str, int] = {}  # with the first line that has it
        lines = 0
        for number, line in islice(self._lines(), wanted):
            lines += 1
            if problem := self._problem(line):
                faults += [Fault(path, number, problem)][: _MAX_FAULTS - len(faults)]
            else:
                unused |= dict.fromkeys(line.keys() - {"prompt", "messages", _length_key(line), *unused}, number)
        faults += [Fault(path, unused[key], harm) for key in unused if (harm := self._harm_of_ignoring(key))]
        refuse(faults)
        if lines < (needed := wanted or settings.warmups + 1):
            message = f"holds {lines} of the {needed} prompts needed, warm-up included; add lines or ask for fewer"
            raise InputError(Fault(path, None, message))
        if unused:
            warn(f"{path}: these keys are not used: {', '.join(key[:40] for key in sorted(unused)[:_MAX_FAULTS])}")
        return lines

    def _harm_of_ignoring(self, key: str) -> str | None:
        if _TIME_KEY.fullmatch(key) and not self._settings.open_loop:
            return f'"{key}" times the requests, and such times are not replayed; remove it, or give --request-rate'
        if _REQUEST_KEY.fullmatch(key):
            return f'"{key}" would not be sent; remove it, and say it in "messages" or for all lines with --extra-body'
        if key not in _LENGTH_KEYS and get_close_matches(key, _LENGTH_KEYS, cutoff=0.85):
            return f'unknown key "{key}"; write "output_len" for the length of the reply, or remove it'
        return None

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
            if not (_list_of(dict, line["messages"]) and all(map(_is_message, line["messages"]))):
                return '"messages" must be a list of objects with "role" and "content"'
            if self._settings.route != "chat" and not self._settings.chat_template:
                return '"messages" needs --backend openai-chat or --use-chat-template'
        elif _list_of(int, line["prompt"]) and min(line["prompt"]) >= 0:
            if self._settings.route == "chat" or self._settings.chat_template:
                return "token ids cannot go through a chat route or template; give text"
        elif not (isinstance(line["prompt"], str) and line["prompt"]):
            return '"prompt" must be text or a list of token ids, and not empty'
        return None

    def _output_len(self, line: dict[str, Any]) -> Any:
        length = line[key] if (key := _length_key(line)) else self._file.output_len
        return int(length) if isinstance(length, float) and length.is_integer() else length  # pandas writes 200.0

    def _prompt(self, line: dict[str, Any]) -> Prompt:
        settings, max_tokens = self._settings, self._output_len(line)
        prompt: Any = line.get("prompt")
        if isinstance(prompt, list):
            return Prompt({"prompt": prompt}, len(prompt), max_tokens)
        messages = [each | {"role": each["role"].strip().lower()} for each in line.get("messages") or user_turn(prompt)]
        if settings.route == "chat":
            return Prompt({"messages": messages}, None, max_tokens)
        if (tokenizer := self._tokenizer) is None:
            return Prompt({"prompt": prompt}, None, max_tokens)
        text = self._templated(tokenizer, messages) if settings.chat_template else prompt
        if settings.chat_template and settings.prompt_format == "ids":
            ids = tokenizer.encode(text)
        else:
            text = tokenizer.without_opening(text)
            ids = tokenizer.opening_ids + tokenizer.encode(text)
        return Prompt({"prompt": ids if settings.prompt_format == "ids" else text}, len(ids), max_tokens)

    def _templated(self, tokenizer: Tokenizer, messages: list[dict[str, Any]]) -> str:
        """Many templates pass over a role that they do not know."""
        text = tokenizer.chat_template(messages)
        for role in {each["role"] for each in messages} - {"user", "assistant", "tool"}:
            said = next(each.get("content") for each in messages if each["role"] == role)
            if isinstance(said, str) and said.strip()[:_TELLING_CHARACTERS] not in text:
                problem = f'the chat template of {tokenizer.name} drops the role "{role:.40}"; say it as "user"'
                raise InputError(Fault(self._file.path, None, problem))
        return text


def _spelling(key: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[- ]", "_", key.strip()).lower()


def _length_key(line: dict[str, Any]) -> str | None:
    return next((key for key in _LENGTH_KEYS if key in line), None)


def _list_of(kind: type, value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(type(each) is kind for each in value)


def _is_message(message: dict[str, Any]) -> bool:
    says_something = isinstance(message.get("content"), str | list) or "tool_calls" in message
    return isinstance(message.get("role"), str) and says_something
