"""The server's count of output tokens, held against what was asked for and what was streamed.

Each rule judges the total, since that is what the figures rest on. `core/reasons.yaml` explains them.
"""

import re
from collections.abc import Callable, Sequence
from statistics import median

from infersweep.core.result import Reason
from infersweep.loadgen.request_record import RequestRecord

_WRONG_SHARE = 0.05
_UNBACKED_REPLIES = 0.25  # of those whose text was kept
_ONE_TOKEN_A_CHUNK = 1.1
# Text may stand for this many times the tokens that it shows; for more where special tokens can hide among others.
_HIDDEN_FACTOR, _HIDDEN_AMONG_OTHERS_FACTOR = 1.25, 2
_MERGES_WHEN_READ_AGAIN = re.compile(r"(\S{1,8}?|\s)\1{2,}|\ufffd")
_SHORTEST_DEGENERATE = 8


def long_outputs(good: Sequence[RequestRecord], max_tokens: Sequence[int]) -> Reason | None:
    """Some servers count the token that ends a reply, so each may have one more."""
    pairs = [(each.output_tokens or 0, max_tokens[each.index]) for each in good]
    over = [tokens - limit - 1 for tokens, limit in pairs if tokens > limit + 1]
    if sum(over) <= _WRONG_SHARE * sum(min(pair) for pair in pairs):
        return None
    seen = f"by the server's usage, {len(over)} of {len(good)} replies had more tokens than asked for"
    return Reason("outputs_too_long", f"{seen}; check that it honours the request's limit, and how it counts")


def undercounted(good: Sequence[RequestRecord]) -> Reason | None:
    """A chunk with text holds a token, but for the few that a reasoning or tool parser splits."""
    pairs = [(each.text_chunks, each.output_tokens) for each in good if each.output_tokens]
    chunks, tokens = (sum(pair[side] for pair in pairs) for side in (0, 1))
    if sum(max(0, streamed - counted - 2) for streamed, counted in pairs) <= _WRONG_SHARE * tokens:
        return None
    seen = f"the server's usage counts {tokens:,} output tokens, and {chunks:,} chunks with text came"
    return Reason("usage_mismatch", f"{seen}; check the server, and any gateway that cuts its stream up")


def overcounted(good: Sequence[RequestRecord], count: Callable[[str], int] | None = None) -> Reason | None:
    """Judges the replies whose text was kept. `count` is the tokenizer's, where there is one."""
    kept = [each for each in good if each.text is not None and each.output_tokens]
    unbacked = [each for each in kept if _is_unbacked(each, count)]
    if not unbacked or len(unbacked) < _UNBACKED_REPLIES * len(kept):
        return None
    first = unbacked[0]
    seen = (
        f"in {len(unbacked)} of {len(kept)} replies checked, the server's usage counts more tokens than came, such as "
        f"{first.output_tokens:,} for {len(first.text or ''):,} characters in {first.text_chunks:,} chunks"
    )
    return Reason("usage_mismatch", f"{seen}; check the server, and any gateway that rewrites its stream")


def _is_unbacked(reply: RequestRecord, count: Callable[[str], int] | None) -> bool:
    text, tokens, chunks = reply.text or "", (reply.output_tokens or 0) - 2, reply.text_chunks
    if reply.empty_chunks or not chunks:  # tokens without text are coming, and nobody can count those
        return False
    steps = _steps(reply) / chunks
    if tokens <= _HIDDEN_FACTOR * steps * chunks:
        return False
    if tokens > _HIDDEN_FACTOR * steps * len(encoded := text.encode(errors="replace")):  # a token has a byte or more
        return True
    if count is None:
        return False
    shown = count(encoded.decode()) + sum(len(found[0]) for found in _MERGES_WHEN_READ_AGAIN.finditer(text))
    factor = _HIDDEN_FACTOR if shown <= _ONE_TOKEN_A_CHUNK * chunks else _HIDDEN_AMONG_OTHERS_FACTOR
    return tokens > factor * steps * shown


def _steps(reply: RequestRecord) -> float:
    """The chunks that the reply's time has room for: some servers say nothing while they make special tokens."""
    span_s = (reply.last_token or 0) - (reply.first_text or 0)
    if gaps_s := [gap_s for gap_s in reply.gaps_s if gap_s]:
        return max(reply.text_chunks, 1 + span_s / median(gaps_s))
    return float("inf") if span_s else reply.text_chunks


def degenerate(good: Sequence[RequestRecord]) -> Reason | None:
    """Logits that are NaN pick token 0, which is "!" in the common vocabularies."""
    texts = [each.text for each in good if each.text is not None]
    broken = sum(len(text) >= _SHORTEST_DEGENERATE and text.count("!") > 0.9 * len(text) for text in texts)
    if 2 * broken <= len(texts):
        return None
    seen = f'{broken} of {len(texts)} replies checked were nothing but "!", as from an engine that computes NaN'
    return Reason("output_degenerate", f"{seen}; check its precision and kernels, or say that the weights are random")
