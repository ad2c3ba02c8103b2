"""What a replay's replies say against its figures. The rules are those of a fixed-length point, where they apply."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from infersweep.core.result import Reason
from infersweep.loadgen import usage, verdict, window
from infersweep.loadgen.agentic.lanes import Turn
from infersweep.loadgen.counters import Counters
from infersweep.loadgen.metrics import ClientReport, Requests
from infersweep.loadgen.outcome import Cause, Outcome
from infersweep.loadgen.workers import Delivery

FORCING_ADVICE = (
    "how often drafts are accepted on a replay's synthetic text says nothing of real text, so set "
    "`vars: {acceptance_length: N}` in a recipe, to the length measured on real text"
)
_LENGTH_TOLERANCE, _TEMPLATE_TOKENS = 0.10, 128
_MOST_TEXTS_CHECKED = 64
_STALL_LEEWAY = 5  # a prompt that misses the cache takes far longer than one of its length that hits


@dataclass(frozen=True)
class Judge:
    lanes: int
    duration_s: int
    max_failed_share: float
    count_tokens: Callable[[str], int]
    random_weights: bool
    speculative: bool  # by the config, and so with a forced acceptance length

    def reasons(
        self, turns: Sequence[Turn], delivery: Delivery, client: ClientReport, counters: Counters
    ) -> Iterator[Reason | None]:
        """`turns` include those that were still running when the grace ended."""
        answered = [turn for turn in turns if turn.outcome.ok]
        good = [replace(turn.outcome, index=index) for index, turn in enumerate(answered)]
        yield (limited := verdict.client_limit(client, delivery.duration_s))
        if not good:
            return
        texts = [each for each in good if each.text is not None]
        texts = texts[:: 1 + len(texts) // _MOST_TEXTS_CHECKED]
        too_long = usage.long_outputs(good, [turn.call.output_tokens for turn in answered])
        yield too_long or usage.undercounted(good) or usage.overcounted(texts, self.count_tokens)
        yield None if self.random_weights else usage.degenerate(texts)
        yield _prompt_mismatch(answered)
        yield window.replaced(delivery.outcomes, counters.started_since(delivery.began_unix))
        if counters.acceptance_length and not self.speculative:
            seen = "the server decoded speculatively, which the config must say in its spec-decoding"
            yield Reason("acceptance_not_forced", f"{seen}; {FORCING_ADVICE}")
        if not limited and not verdict.failures(_ended(turns), self.max_failed_share):
            yield verdict.buffered_streams(good)
            yield self._stalled(delivery)

    def warnings(self, turns: Sequence[Turn]) -> Iterator[Reason | None]:
        if good := [turn.outcome for turn in turns if turn.outcome.ok]:
            yield verdict.tolerated_failures(_ended(turns), self.max_failed_share)
            yield verdict.missing_text(good)

    def _stalled(self, delivery: Delivery) -> Reason | None:
        """An unfinished request kept its lane idle until the time was up, unless tokens still came after that."""
        closed = delivery.began + self.duration_s
        outcomes: list[Outcome] = []
        for each in delivery.outcomes:
            if each.cause is not Cause.ABANDONED:
                outcomes.append(each)
            elif (each.last_token or 0) < closed:
                outcomes.append(replace(each, ended=max(each.sent, min(each.ended, closed))))
        measured_s = max(each.ended for each in outcomes) - delivery.began
        return window.stalled(outcomes, measured_s, self.lanes, _STALL_LEEWAY)


def _ended(turns: Sequence[Turn]) -> Requests:
    return Requests.of([turn.outcome for turn in turns if turn.outcome.cause is not Cause.ABANDONED])


def _prompt_mismatch(answered: Sequence[Turn]) -> Reason | None:
    """Throughput counts the server's prompt tokens, so they must be the traces'."""
    counted = [turn for turn in answered if turn.outcome.prompt_tokens is not None]
    ours = sum(turn.call.input_tokens for turn in counted)
    theirs = sum(turn.outcome.prompt_tokens or 0 for turn in counted)
    if abs(theirs - ours) <= _LENGTH_TOLERANCE * ours + _TEMPLATE_TOKENS * len(counted):
        return None
    seen = f"the server counted {theirs / ours:.0%} of the traces' prompt tokens"
    return Reason(
        "prompt_tokens_mismatch", f"{seen}; use its own tokenizer, and check that its template keeps the text"
    )
