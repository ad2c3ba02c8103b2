"""The files in which models ship a vocabulary, each read into a tokenizer of the `tokenizers` library."""

import base64
from pathlib import Path
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

from infersweep.core.errors import Fault, InputError
from infersweep.core.files import read_text

ADVICE = "name another tokenizer (--tokenizer, or load.tokenizer in a recipe)"

# Only a tokenizer.json says how text is split before merging. For other files we use the rule of the family that
# ships them; the server's own count of each prompt is checked in any case.
_TAIL = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_WORD = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
_GPT2_SPLIT = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LLAMA3_SPLIT = _WORD + r"|\p{N}{1,3}" + _TAIL
_CASED_WORD = r"[^\r\n\p{L}\p{N}]?(?:\p{Lu}*[\p{L}\p{M}&&\P{Lu}&&\P{Han}]+|\p{Lu}+)"
_TIKTOKEN_SPLIT = r"\p{Han}+|" + _CASED_WORD + r"|\p{N}{1,3}" + _TAIL
_GGUF_SPLITS = {
    "gpt-2": _GPT2_SPLIT,
    "smollm": _GPT2_SPLIT.replace(r" ?\p{N}+", r"\p{N}"),
    "qwen2": _WORD + r"|\p{N}" + _TAIL,
    "gpt-4o": _TIKTOKEN_SPLIT,
    "kimi-k2": _TIKTOKEN_SPLIT,
}
_GGUF_NORMAL_TOKEN = 1


def from_json(path: Path) -> Any:
    text = read_text(path)
    try:
        return Tokenizer.from_str(text)
    except Exception as error:  # the library raises nothing narrower
        raise InputError(Fault(path, None, f"is not a tokenizer.json ({error}); {ADVICE}")) from None


def from_merges(vocabulary: Path, merges: Path) -> Any:
    try:
        return _byte_level(models.BPE.from_file(str(vocabulary), str(merges)), _GPT2_SPLIT)
    except Exception as error:
        raise InputError(Fault(vocabulary, None, f"is not a BPE vocabulary ({error}); {ADVICE}")) from None


def from_tiktoken(path: Path) -> Any:
    """Each line is a token in base64 and its rank. Any two tokens that join into a third are a merge of its rank."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]  # other bytes are spelled from U+0100 on
    spelling = {byte: 256 + place for place, byte in enumerate(sorted(set(range(256)) - set(printable)))}
    try:
        rows = (line.split() for line in read_text(path).splitlines() if line.strip())
        ranks = {base64.b64decode(token).decode("latin-1").translate(spelling): int(rank) for token, rank in rows}
    except ValueError as error:
        raise InputError(Fault(path, None, f"is not a tiktoken file ({error}); {ADVICE}")) from None
    tokens = sorted(ranks, key=ranks.__getitem__)
    halves = ((token[:cut], token[cut:]) for token in tokens for cut in range(1, len(token)))
    merges = [(left, right) for left, right in halves if left in ranks and right in ranks]
    return _byte_level(models.BPE(ranks, merges, ignore_merges=True), _TIKTOKEN_SPLIT)


def from_gguf(path: Path) -> tuple[Any, dict[str, Any]]:
    """The tokenizer in a model's metadata, and what tokenizer_config.json would say of it."""
    from gguf import GGUFReader

    try:
        fields = GGUFReader(path).fields
        found = {
            name.rpartition(".")[2]: each.contents() for name, each in fields.items() if name.startswith("tokenizer.")
        }
        if found.get("model") != "gpt2":
            raise ValueError("it is not byte-level BPE")
        tokens = found["tokens"]
        model = models.BPE({token: n for n, token in enumerate(tokens)}, [tuple(m.split(" ")) for m in found["merges"]])
    except Exception as error:
        raise InputError(Fault(path, None, f"holds no tokenizer that we can read ({error}); {ADVICE}")) from None
    tokenizer = _byte_level(model, _GGUF_SPLITS.get(found.get("pre", "gpt-2"), _LLAMA3_SPLIT))
    kinds = found.get("token_type", ())
    tokenizer.add_special_tokens([tokens[n] for n, kind in enumerate(kinds) if kind != _GGUF_NORMAL_TOKEN])
    named = {name: tokens[found[f"{name}_id"]] for name in ("bos_token", "eos_token") if f"{name}_id" in found}
    return tokenizer, {name: found.get(name) for name in ("chat_template", "add_bos_token")} | named


def _byte_level(model: Any, split: str) -> Any:
    tokenizer = Tokenizer(model)
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(split), "isolated"), spell])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer
