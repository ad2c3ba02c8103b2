"""A tiny byte-level BPE tokenizer with a chat template, made without the network."""

import json
from itertools import product
from pathlib import Path

CHAT_TEMPLATE = (
    "{% for message in messages %}<|start|>{{ message.role }}\n{{ message.content }}{{ eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
SPACE = "Ġ"  # how byte-level vocabularies spell a space


def vocabulary_and_merges():
    """All 256 bytes, and 1,200 words and their stems. As in real ones, neighbouring ids can merge when read again."""
    from tokenizers.pre_tokenizers import ByteLevel

    consonants, vowels = "bdfghklmnprstvw", "aeiou"
    merges = [(SPACE, c) for c in consonants]
    merges += [(SPACE + c, v) for c, v in product(consonants, vowels)]
    merges += [(SPACE + c + v, d) for c, v, d in product(consonants, vowels, consonants)]
    merges += list(product(vowels, consonants))
    tokens = [*sorted(ByteLevel.alphabet()), *("".join(pair) for pair in merges)]
    return {token: number for number, token in enumerate(tokens)}, merges


def write_tokenizer(folder):
    """Write tokenizer.json and tokenizer_config.json into `folder`, and return it: pass it as the tokenizer."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    tokenizer = Tokenizer(models.BPE(*vocabulary_and_merges()))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|start|>", "<|end|>"])
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": CHAT_TEMPLATE, "eos_token": "<|end|>"}))
    return folder
