"""Prompts and conversations from a file: our JSON Lines, or ShareGPT."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from functools import cached_property
from itertools import islice
from typing import Any

import orjson

from infersweep.core.errors import Fault, InfersweepError, InputError
from infersweep.core.files import read_jsonl
from infersweep.core.messages import warn
from infersweep.core.result import Reason
from infersweep.formats import sharegpt
from infersweep.formats.fields import Json, number_in, with_plain_keys
from infersweep.formats.request_traces import first_line_of
from infersweep.formats.sharegpt import Exchange
from infersweep.loadgen.data_file import MAX_FAULTS, DataSource, Entry, Survey
from infersweep.loadgen.prompts import Prompt, user_turn
from infersweep.loadgen.settings import BenchmarkSettings, FilePrompts
from infersweep.loadgen.tokenizer import Tokenizer, load_tokenizer

_LENGTH_KEYS = (
    *("output_len", "output_tokens", "output_length", "osl"),
    *("max_tokens", "max_completion_tokens", "max_new_tokens", "max_output_tokens"),
)
_TIME_KEYS = {"timestamp": 1000, "timestamp_s": 1, "timestamp_ms": 1000}  # with their units in a second
# To pass over one of these would measure another load than the file's.
_OTHER_TIME_KEY = re.compile(r"(timestamp|time|t|ts|delay|arrival(_time)?|arrived_at|(start|send)_time)(_[mun]?s)?")
_REQUEST_KEY = re.compile(
    r"system(_prompt)?|tools|tool_choice|response_format|temperature|top_[pk]|stop|n|min_tokens|ignore_eos"
    r"|extra(_body)?|(image|audio|video)(s|_urls?|_files)?"
)
_TELLING_CHARACTERS = 16
_BYTES_A_TOKEN = 4  # of English text, where there is no tokenizer to ask
_TOKENS_A_MESSAGE = 5  # that chat templates add, and a mark likewise
# vLLM's benchmark takes a first turn within these, in tokens.
_LEAST_TOKENS, _MOST_PROMPT_TOKENS, _MOST_TOKENS = 4, 1024, 2048


def is_conversation(line: Json) -> bool:
    return any(key in line for key in sharegpt.KEYS)


def has_time(line: Json) -> bool:
    return any(key in line for key in _TIME_KEYS)


class FileSource(DataSource):
    def __init__(self, settings: BenchmarkSettings, file: FilePrompts) -> None:
        self._unused: set[str] = set()  # keys
        super().__init__(settings, file)

    def prompts(self, count: int | None, warmup: bool) -> Iterator[Prompt]:
        made = (each for entry, mark in self.chosen(warmup) for each in self._prompts(entry, mark))
        return islice(made, count)

    @cached_property
    def _first(self) -> Json:
        return first_line_of(self._file.path)

    @property
    def format(self) -> str:  # type: ignore[override]
        return "sharegpt" if is_conversation(self._first) else "jsonl"

    @property
    def gives_lengths(self) -> bool:
        return bool(self._file.fixed_output_len or is_conversation(self._first) or _length_key(self._first))

    @property
    def _may_repeat(self) -> bool:
        return super()._may_repeat and (self._file.fresh or is_conversation(self._first))

    @property
    def warnings(self) -> list[Reason]:
        if not is_conversation(self._first) or self._file.fixed_output_len or self._counter:
            return super().warnings
        seen = (
            f"without a tokenizer, a recorded reply is taken to have a token for each {_BYTES_A_TOKEN} bytes; name one"
        )
        return [*super().warnings, Reason("lengths_estimated", seen)]

    @cached_property
    def _tokenizer(self) -> Tokenizer | None:
        """For text. Without one the server's counts stand, so it is loaded only where it is named or needed."""
        settings = self._settings
        needed = settings.tokenizer or settings.chat_template or settings.prompt_format == "ids"
        return load_tokenizer(settings.tokenizer or settings.model) if needed else None

    @cached_property
    def _counter(self) -> Tokenizer | None:
        if self._tokenizer:
            return self._tokenizer
        with suppress(InfersweepError):
            return load_tokenizer(self._settings.model)
        return None

    def _count(self, text: str) -> int:
        return max(1, self._counter.count(text) if self._counter else len(text.encode()) // _BYTES_A_TOKEN)

    # Reading

    def _survey(self, wanted: int | None) -> Survey:
        survey = super()._survey(wanted)
        if names := sorted(self._unused)[:MAX_FAULTS]:
            warn(f"{self._file.path}: these keys are not used: {', '.join(key[:40] for key in names)}")
        return survey

    def _entries(self) -> Iterator[Entry]:
        for number, line in read_jsonl(self._file.path):
            try:
                yield self._entry(number, with_plain_keys(line))
            except ValueError as error:
                yield Entry(number, fault=str(error))

    def _entry(self, number: int, line: Any) -> Entry:
        """Raises ValueError, worded for people. It never quotes the line, which is private."""
        if not isinstance(line, dict) or sum(key in line for key in ("prompt", "messages", *sharegpt.KEYS)) != 1:
            raise ValueError(
                'write each line as {"prompt": "..."} or {"messages": [...]}, with "output_len" if you like, or as '
                'ShareGPT\'s {"conversations": [...]}'
            )
        try:
            orjson.dumps(line)
        except orjson.JSONEncodeError as error:
            raise ValueError(f"cannot be sent as JSON ({error})") from None
        self._check_keys(line)
        entry = self._conversation(number, line) if is_conversation(line) else self._single(number, line)
        return entry._replace(time_s=self._time_s(line))

    def _check_keys(self, line: Json) -> None:
        used = {
            "prompt",
            "messages",
            *sharegpt.KEYS,
            *(["id"] if is_conversation(line) else ()),  # a part of ShareGPT's format
            _length_key(line),
            *(_TIME_KEYS if self._settings.time_scale else ()),
        }
        for key in line.keys() - used - self._unused:
            if key not in _TIME_KEYS and _OTHER_TIME_KEY.fullmatch(key) and self._settings.rate == float("inf"):
                raise ValueError(f'"{key}" times the requests; write "timestamp" in ms from the start, or remove it')
            if _REQUEST_KEY.fullmatch(key):
                advice = 'remove it, and say it in "messages" or for all lines with --extra-body'
                raise ValueError(f'"{key}" would not be sent; {advice}')
            if key not in _LENGTH_KEYS and get_close_matches(key, _LENGTH_KEYS, cutoff=0.85):
                raise ValueError(f'unknown key "{key}"; write "output_len" for the length of the reply, or remove it')
            self._unused.add(key)

    def _time_s(self, line: Json) -> float | None:
        if not (key := next((key for key in _TIME_KEYS if key in line), None)):
            return None
        if (time := number_in(line[key])) is None and self._settings.time_scale:
            raise ValueError(f'"{key}" must be a number')
        return time and time / _TIME_KEYS[key]

    def _output_len(self, line: Json) -> int:
        length = self._file.fixed_output_len or (line[key] if (key := _length_key(line)) else self._file.output_len)
        length = int(length) if isinstance(length, float) and length.is_integer() else length  # pandas writes 200.0
        if type(length) is not int or not 0 < length < 2**31:
            raise ValueError(f"the output length is {length!r:.20}; give a whole number above 0")
        return length

    def _single(self, number: int, line: Json) -> Entry:
        settings, prompt, output = self._settings, line.get("prompt"), self._output_len(line)
        if "messages" in line:
            if not (_list_of(dict, line["messages"]) and all(map(_is_message, line["messages"]))):
                raise ValueError('"messages" must be a list of objects with "role" and "content"')
            if settings.route != "chat" and not settings.chat_template:
                raise ValueError('"messages" needs --backend openai-chat or --use-chat-template')
            texts = [each["content"] for each in line["messages"] if isinstance(each.get("content"), str)]
        elif isinstance(prompt, list) and _list_of(int, prompt) and min(prompt) >= 0:
            if settings.route == "chat" or settings.chat_template:
                raise ValueError("token ids cannot go through a chat route or template; give text")
            return Entry(number, line, None, 1, len(prompt), output, len(prompt) + output + 2 * self._file.fresh)
        elif isinstance(prompt, str) and prompt:
            texts = [prompt]
        else:
            raise ValueError('"prompt" must be text or a list of token ids, and not empty')
        return Entry(number, line, None, 1, sum(map(len, texts)) / _BYTES_A_TOKEN, output, self._context(texts, output))

    def _conversation(self, number: int, line: Json) -> Entry:
        exchanges = sharegpt.exchanges_in(next(line[key] for key in sharegpt.KEYS if key in line))
        if not exchanges:
            return Entry(number, unusable="in which the user never speaks")
        if self._file.first_turns:
            return self._first_turn(number, exchanges[0])
        if self._settings.route != "chat":
            raise ValueError(
                "a conversation needs --backend openai-chat; --dataset-name sharegpt sends first turns alone"
            )
        output, own_lengths = self._output_len(line), not (self._file.fixed_output_len or _length_key(line))
        turns = [each if own_lengths else each._replace(reply=None) for each in exchanges]
        texts = [text for turn in turns for text in (*(each["content"] for each in turn.messages), turn.reply or "")]
        unrecorded = output * sum(turn.reply is None for turn in turns)
        said = unrecorded + sum(len(turn.reply or "") for turn in turns) / _BYTES_A_TOKEN
        read = sum(map(len, texts)) / _BYTES_A_TOKEN * (len(turns) + 1) / 2 - said  # each turn repeats those before
        return Entry(number, (turns, output), None, len(turns), max(1, read), said, self._context(texts, unrecorded))

    def _first_turn(self, number: int, turn: Exchange) -> Entry:
        text = turn.messages[-1]["content"]
        tokens, output = self._count(text), self._file.fixed_output_len or self._count(turn.reply or "")
        is_short = tokens < _LEAST_TOKENS or (output < _LEAST_TOKENS and not self._file.fixed_output_len)
        if is_short or tokens > _MOST_PROMPT_TOKENS or tokens + output > _MOST_TOKENS:
            return Entry(number, unusable="outside the lengths that vLLM's benchmark takes")
        return Entry(number, {"prompt": text, "output_len": output}, None, 1, tokens, output, tokens + output)

    def _context(self, texts: list[str], more: int) -> int:
        """A token has at least a byte, so most lines need no tokenizing."""
        more += _TOKENS_A_MESSAGE * (len(texts) * (self._settings.route == "chat") + 2 * self._file.fresh)
        at_most = more + sum(len(text.encode()) for text in texts)
        is_sure = at_most <= (self._settings.context_length or at_most)
        return at_most if is_sure else more + sum(map(self._count, texts))

    # Making requests

    def _prompts(self, entry: Entry, mark: str) -> Iterator[Prompt]:
        if isinstance(entry.content, dict):
            yield replace(self._prompt(entry.content, mark), time_s=entry.time_s)
            return
        turns, output = entry.content
        for place, turn in enumerate(turns):
            messages = turn.messages if place else _marked(turn.messages, mark)
            max_tokens = output if turn.reply is None else self._count(turn.reply)
            yield Prompt({"messages": messages}, None, max_tokens, follows=bool(place), time_s=entry.time_s)

    def _prompt(self, line: Json, mark: str) -> Prompt:
        settings, max_tokens = self._settings, self._output_len(line)
        prompt: Any = line.get("prompt")
        if isinstance(prompt, list):
            ids = [1000 + int(mark[at : at + 3], 16) for at in (0, 3) if mark] + prompt
            return Prompt({"prompt": ids}, len(ids), max_tokens)
        messages = [each | {"role": each["role"].strip().lower()} for each in line.get("messages") or user_turn(prompt)]
        messages = _marked(messages, mark)
        prompt = messages[0].get("content")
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


def _marked(messages: list[Json], mark: str) -> list[Json]:
    """All prompts of a pass get the same mark, so they share with each other what they did, and nothing with others."""
    if not mark:
        return messages
    content = messages[0].get("content") or ""
    marked = f"[{mark}] {content}" if isinstance(content, str) else [{"type": "text", "text": f"[{mark}]"}, *content]
    return [messages[0] | {"content": marked}, *messages[1:]]


def _length_key(line: dict[str, Any]) -> str | None:
    return next((key for key in _LENGTH_KEYS if key in line), None)


def _list_of(kind: type, value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(type(each) is kind for each in value)


def _is_message(message: dict[str, Any]) -> bool:
    says_something = isinstance(message.get("content"), str | list) or "tool_calls" in message
    return isinstance(message.get("role"), str) and says_something
