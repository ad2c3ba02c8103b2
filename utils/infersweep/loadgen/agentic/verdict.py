"""What a replay's replies say against its figures. The rules are those of a fixed-length point, where they apply."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from infersweep.core.result import Reason
from infersweep.loadgen import usage, verdict, window
from infersweep.loadgen.agentic.lanes import SentCall
from infersweep.loadgen.metrics import ClientReport, RequestTally
from infersweep.loadgen.prometheus import Scraper
from infersweep.loadgen.request_record import RequestRecord
from infersweep.loadgen.workers import LoadRun

FORCING_ADVICE = (
    "how often drafts are accepted on a replay's synthetic text says nothing of real text, so set "
    "`vars: {acceptance_length: N}` in a recipe, to the length measured on real text"
)
_LENGTH_TOLERANCE, _TEMPLATE_TOKENS = 0.10, 128
_MAX_TEXTS_CHECKED = 64
_STALL_LEEWAY = 5  # a prompt that misses the cache takes far longer than one of its length that hits


@dataclass(frozen=True)
class ReplayJudge:
    lanes: int
    duration_s: int
    max_failed_share: float
    count_tokens: Callable[[str], int]
    random_weights: bool
    speculative: bool  # by the config, and so with a forced acceptance length

    def reasons(
        self, turns: Sequence[SentCall], load_run: LoadRun, client: ClientReport, scraper: Scraper
    ) -> Iterator[Reason | None]:
        """`turns` include those that were still running when the grace ended."""
        answered = [turn for turn in turns if turn.record.ok]
        good = [replace(turn.record, index=index) for index, turn in enumerate(answered)]
        yield (limited := verdict.client_limit(client, load_run.duration_s))
        if not good:
            return
        texts = [each for each in good if each.text is not None]
        texts = texts[:: 1 + len(texts) // _MAX_TEXTS_CHECKED]
        too_long = usage.long_outputs(good, [turn.call.output_tokens for turn in answered])
        yield too_long or usage.undercounted(good) or usage.overcounted(texts, self.count_tokens)
        yield None if self.random_weights else usage.degenerate(texts)
        yield _prompt_mismatch(answered)
        yield window.replaced(load_run.records, scraper.started_since(load_run.began_unix))
        if scraper.acceptance_length and not self.speculative:
            seen = "the server decoded speculatively, which the config must say in its spec-decoding"
            yield Reason("acceptance_not_forced", f"{seen}; {FORCING_ADVICE}")
        if not limited and not verdict.failures(_ended(turns), self.max_failed_share):
            yield verdict.buffered_streams(good)
            yield self._stalled(load_run)

    def warnings(self, turns: Sequence[SentCall]) -> Iterator[Reason | None]:
        if good := [turn.record for turn in turns if turn.record.ok]:
            yield verdict.tolerated_failures(_ended(turns), self.max_failed_share)
            yield verdict.missing_text(good)

    def _stalled(self, load_run: LoadRun) -> Reason | None:
        """An unfinished request kept its lane idle until the time was up, unless tokens still came after that."""
        closed = load_run.began + self.duration_s
        records: list[RequestRecord] = []
        for each in load_run.records:
            if not each.unfinished:
                records.append(each)
            elif (each.last_token or 0) < closed:
                records.append(replace(each, ended=max(each.sent, min(each.ended, closed))))
        measured_s = max(each.ended for each in records) - load_run.began
        return window.stalled(records, measured_s, self.lanes, _STALL_LEEWAY)


def _ended(turns: Sequence[SentCall]) -> RequestTally:
    return RequestTally.of([turn.record for turn in turns if not turn.record.unfinished])


def _prompt_mismatch(answered: Sequence[SentCall]) -> Reason | None:
    """Throughput counts the server's prompt tokens, so they must be the traces'."""
    counted = [turn for turn in answered if turn.record.prompt_tokens is not None]
    ours = sum(turn.call.input_tokens for turn in counted)
    theirs = sum(turn.record.prompt_tokens or 0 for turn in counted)
    if abs(theirs - ours) <= _LENGTH_TOLERANCE * ours + _TEMPLATE_TOKENS * len(counted):
        return None
    seen = f"the server counted {theirs / ours:.0%} of the traces' prompt tokens"
    return Reason(
        "prompt_tokens_mismatch", f"{seen}; use its own tokenizer, and check that its template keeps the text"
    )
