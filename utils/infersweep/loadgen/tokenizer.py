"""A model's tokenizer and chat template, from a Hub id, a folder, a tokenizer.json or a GGUF file."""

from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from infersweep.core.errors import InfersweepError
from infersweep.core.files import read_json, read_text
from infersweep.loadgen.vocabularies import ADVICE, from_gguf, from_json, from_merges, from_tiktoken


class Tokenizer:
    def __init__(self, name: str) -> None:
        self.name = name
        self._inner = self._load()
        self._inner.no_truncation()
        self._inner.no_padding()

    def encode(self, text: str) -> list[int]:
        """With no special tokens added."""
        return list(self._inner.encode(text, add_special_tokens=False).ids)

    def count(self, text: str) -> int:
        return len(self._inner.encode(text, add_special_tokens=False))

    def decode(self, ids: list[int]) -> str:
        return str(self._inner.decode(ids))

    @cached_property
    def opening_ids(self) -> list[int]:
        """The special tokens, such as BOS, that an engine puts before a prompt that it is sent as text."""
        if self._inner.post_processor is None:
            begin = self._special_tokens().get("bos_token") if self._config.get("add_bos_token") else None
            return self.encode(begin) if begin else []
        encoded = self._inner.encode("a")
        return list(encoded.ids[: [*encoded.special_tokens_mask, 0].index(0)])

    def without_opening(self, text: str) -> str:
        """A chat template writes those tokens too, and the model would get them twice."""
        return text.removeprefix("".join(map(self._inner.id_to_token, self.opening_ids)))

    @cached_property
    def ordinary_ids(self) -> list[int]:
        """The base vocabulary without special tokens."""
        added = self._inner.get_added_tokens_decoder()
        return [number for number in range(self._inner.get_vocab_size(with_added_tokens=False)) if number not in added]

    @cached_property
    def chat_template(self) -> Callable[[list[dict[str, Any]]], str]:
        """Renders messages, with the prompt for the assistant's turn."""
        from infersweep.loadgen.chat_template import (
            DEEPSEEK_TEMPLATE,
            DEEPSEEK_TOKENS,
            TEMPLATE_ADVICE,
            compile_template,
        )

        path = self._find("chat_template.jinja", download="chat_template" not in self._config)
        source = read_text(path) if path else self._config.get("chat_template")
        if isinstance(source, list):
            source = next((each["template"] for each in source if each.get("name") == "default"), None)
        if not source and all(self._inner.token_to_id(token) is not None for token in DEEPSEEK_TOKENS):
            source = DEEPSEEK_TEMPLATE
        if not source:
            raise InfersweepError(f"{self.name} has no chat template; {TEMPLATE_ADVICE}")
        lacks_a_token = any(name in source and name not in self._config for name in ("bos_token", "eos_token"))
        return compile_template(source, self._special_tokens(download=lacks_a_token), self.name)

    def _special_tokens(self, download: bool = False) -> dict[str, Any]:
        """By their names in a template. Older models list them in a file of their own."""
        listed = self._object_in("special_tokens_map.json", download)
        named = {
            key: value for key, value in (*listed.items(), *self._config.items()) if key.endswith("_token") and value
        }
        return {key: value.get("content") if isinstance(value, dict) else value for key, value in named.items()}

    @cached_property
    def _config(self) -> dict[str, Any]:
        return self._object_in("tokenizer_config.json")

    def _object_in(self, file_name: str, download: bool = True) -> dict[str, Any]:
        content = read_json(path) if (path := self._find(file_name, download)) else None
        return content if isinstance(content, dict) else {}

    def _load(self) -> Any:
        local = Path(self.name).expanduser()
        if local.suffix == ".gguf" and local.is_file():
            if beside := self._find("tokenizer.json"):
                return from_json(beside)
            inner, self._config = from_gguf(local)
            return inner
        for download in (False, True):  # whatever is here is used without asking the network
            if path := local if local.is_file() else self._find("tokenizer.json", download):
                return from_json(path)
            if (vocabulary := self._find("vocab.json", download)) and (merges := self._find("merges.txt")):
                return self._with_added_tokens(from_merges(vocabulary, merges))
            if ranks := self._find("tiktoken.model", download):
                return self._with_added_tokens(from_tiktoken(ranks))
        raise InfersweepError(
            f"{self.name} has no tokenizer.json, vocab.json with merges.txt, or tiktoken.model; {ADVICE}"
        )

    def _with_added_tokens(self, inner: Any) -> Any:
        inner.add_special_tokens([token["content"] for token in self._config.get("added_tokens_decoder", {}).values()])
        return inner

    def _find(self, file_name: str, download: bool = True) -> Path | None:
        local = Path(self.name).expanduser()
        if local.exists():
            path = (local if local.is_dir() else local.parent) / file_name
            return path if path.is_file() else None
        if self.name.startswith(("/", ".", "~")) or self.name.endswith((".json", ".gguf")) or self.name.count("/") > 1:
            raise InfersweepError(f"the tokenizer {self.name} does not exist here; {ADVICE}")
        return _from_hub(self.name, file_name, download)


@cache
def load_tokenizer(name: str) -> Tokenizer:
    return Tokenizer(name)


def _from_hub(repository: str, file_name: str, download: bool) -> Path | None:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    try:
        cached = try_to_load_from_cache(repository, file_name)  # a path, None, or a mark that the Hub has no such file
        if cached is not None or not download:
            return Path(cached) if isinstance(cached, str) else None
        return Path(hf_hub_download(repository, file_name))
    except Exception as error:  # the Hub's client passes on those of whichever HTTP library it uses
        if isinstance(error, EntryNotFoundError) and not isinstance(error, LocalEntryNotFoundError):
            return None
        if file_name in ("chat_template.jinja", "tokenizer_config.json", "special_tokens_map.json"):  # offline
            return None
        seen = str(error).strip().partition("\n")[0]
        raise InfersweepError(
            f"cannot fetch the tokenizer of {repository} from the Hugging Face Hub ({seen}); "
            f"set HF_TOKEN if the model is gated, or {ADVICE}"
        ) from None
