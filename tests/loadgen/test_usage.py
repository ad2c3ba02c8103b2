"""The server's counts, held against streams as engines and faulty servers send them."""

import pytest

from infersweep.loadgen import usage as rules
from infersweep.loadgen.overlap import Overlap, Shared
from infersweep.loadgen.prometheus import Scraper
from infersweep.loadgen.request_record import RequestRecord
from infersweep.loadgen.settings import BenchmarkSettings, FilePrompts, RandomPrompts
from infersweep.loadgen.tokenizer import load_tokenizer
from infersweep.loadgen.verdict import Tokens, prompt_mismatch, unasked_cache_hits
from tests.loadgen.scripted import text, usage
from tests.loadgen.test_reply import CAPTURES, GOOD, read, timed

WORDS = [" ba", " dek", " fi", " gol", " hu", " kam", " le", " mip"]  # one token each


def streamed(texts, tokens, closed_at=None):
    """A chunk each 10 ms, and perhaps an empty one to close."""
    events = [(1 + place / 100, text(piece)) for place, piece in enumerate(texts)]
    closing = [(closed_at, text("", "length"))] if closed_at else []
    return timed(*events, *closing, (8, usage(tokens)))


def code(outcome, limit, count=None):
    found = (
        rules.long_outputs([outcome], [limit]) or rules.undercounted([outcome]) or rules.overcounted([outcome], count)
    )
    return found and found.code


@pytest.mark.parametrize(
    ("texts", "tokens", "closed_at", "without_tokenizer", "with_tokenizer"),
    [
        pytest.param(WORDS * 8, 64, None, None, None, id="honest"),
        pytest.param(WORDS * 8, 65, None, None, None, id="the ending token is counted"),
        pytest.param(WORDS * 8, 640, None, "outputs_too_long", "outputs_too_long", id="ten times the limit"),
        pytest.param(WORDS * 32, 64, None, "usage_mismatch", "usage_mismatch", id="four chunks a token"),
        pytest.param([*WORDS * 8, "<", "/"], 64, None, None, None, id="a parser splits a token"),
        pytest.param(WORDS, 64, None, "usage_mismatch", "usage_mismatch", id="an eighth came"),
        pytest.param(WORDS * 4, 64, 1.311, None, "usage_mismatch", id="half came"),
        pytest.param(["".join(WORDS)] * 2, 64, None, None, "usage_mismatch", id="a quarter came, in two chunks"),
        pytest.param(["".join(WORDS)] * 8, 64, None, None, None, id="a stream interval"),
        pytest.param(["".join(WORDS[:5])] * 8, 64, None, None, None, id="special tokens among others"),
        pytest.param(["a" * 8] * 8, 64, None, None, None, id="one token over and over"),
        pytest.param([*WORDS, *[""] * 7], 64, None, None, None, id="merged tokens without text"),
        pytest.param(WORDS, 64, 1.63, None, None, id="silence after the end of the text"),
        pytest.param(["\ufffd" * 3] * 8, 64, None, None, None, id="bytes that are no characters"),
    ],
)
def test_usage_against_the_stream(tokenizer, texts, tokens, closed_at, without_tokenizer, with_tokenizer):
    outcome = streamed(texts, tokens, closed_at)
    assert code(outcome, 64) == without_tokenizer
    assert code(outcome, 64, load_tokenizer(tokenizer).count) == with_tokenizer


def test_a_run_that_merges_when_it_is_read_again_is_not_a_lie():
    assert code(streamed(["=" * 8] * 8, 64), 64, lambda said: len(said) // 16) is None


@pytest.mark.parametrize("name", [name for name, (*_, tokens, _) in GOOD.items() if tokens])
def test_real_engines_count_what_they_stream(name):
    outcome = read([CAPTURES[name]])
    assert (code(outcome, outcome.output_tokens), rules.degenerate([outcome])) == (None, None)


@pytest.mark.parametrize(("piece", "broken"), [("!", True), (" the", False), ("\ufffd", False), ("\n", False)])
def test_only_the_mark_of_nan_is_degenerate(piece, broken):
    assert bool(rules.degenerate([streamed([piece] * 32, 32)])) == broken


def test_a_first_chunk_is_not_weighed_by_its_text_where_most_tokens_have_none():
    assert streamed(["ab", *[""] * 8, "c"], 100).corrected_tpot_s == pytest.approx(0.001)


def test_chunks_that_came_with_the_first_are_counted_with_it():
    outcome = timed(*((1 + max(place, 5) / 100, text(" a")) for place in range(16)), (2, usage(16)))
    assert outcome.corrected_tpot_s == pytest.approx(0.010)


def tokens_of(cached, theirs=1000, ours=1000, disaggregated=False):
    outcome = RequestRecord(prompt_tokens=theirs, cached_tokens=cached, output_tokens=1)
    return Tokens.of([outcome], [ours], Scraper(None, None), disaggregated)


RANDOM = BenchmarkSettings("model", RandomPrompts(1000, 8), requests=1, prompt_format="ids")


@pytest.mark.parametrize(
    ("cached", "prefix", "hit"), [(51, 0, False), (53, 0, True), (251, 200, False), (253, 200, True)]
)
def test_cache_hits_just_under_and_just_over_the_limit(cached, prefix, hit):
    assert bool(unasked_cache_hits(tokens_of(cached), RANDOM, Shared(prefix))) == hit


@pytest.mark.parametrize(("cached", "hit"), [(999, False), (1000, False), (896, False), (500, True)])
def test_transferred_kv_is_no_cache_hit(cached, hit):
    assert bool(unasked_cache_hits(tokens_of(cached, disaggregated=True), RANDOM, Shared())) == hit
    assert unasked_cache_hits(tokens_of(cached), RANDOM, Shared())


@pytest.mark.parametrize(("theirs", "cut"), [(1001, False), (960, False), (900, True)])
def test_prompts_of_token_ids_may_not_be_truncated(theirs, cut):
    assert bool(prompt_mismatch(tokens_of(0, theirs), RANDOM)) == cut


def shared(prompts, warmups=()):
    overlap = Overlap()
    for prompt in (*prompts, *warmups):
        overlap.add({"messages" if isinstance(prompt[0], dict) else "prompt": prompt}, warmup=prompt in warmups)
    return overlap.shared()


def test_what_a_files_prompts_share():
    one, other = [1, 2, 3, 4], [1, 2, 5, 6]
    assert (shared([one, [7, 8]]).share, shared([one, other]).share, shared([one, one]).share) == (0, 0.25, 0.5)
    assert shared([one], warmups=[other, other]).share == 0.5
    assert shared([[{"role": "user", "content": [{"type": "image_url"}]}]]) is None


@pytest.mark.parametrize(("cached", "hit"), [(40, False), (139, True)])
def test_the_servers_template_is_shared_by_a_files_messages(tmp_path, cached, hit):
    settings = BenchmarkSettings("model", FilePrompts(tmp_path, 8), requests=None, route="chat")
    prompts = [[{"role": "user", "content": [{"type": "text", "text": letter * 400}]}] for letter in "ab"]
    assert bool(unasked_cache_hits(tokens_of(cached, 140, None), settings, shared(prompts))) == hit
