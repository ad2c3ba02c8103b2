"""The parts of the report about kernels: verdicts on patches, tuned tiles, and what to profile next."""

from collections.abc import Iterator

from infersweep.formats.fields import Json
from infersweep.report.document import Block, Code, Grid, Heading, Items
from infersweep.tune.decision import DecisionJson
from infersweep.tune.moe.configs import MOE_CONFIGS
from infersweep.tune.patches.patch import PATCHES

_CORRECT = {True: "yes", False: "no", None: "not run"}


def _verdict_row(patch: Json) -> list[str]:
    gain, speedup = patch["gain"], patch["micro_speedup"]
    end_to_end = f"{gain['median']:+.1f}% ({gain['low']:+.1f}% to {gain['high']:+.1f}%)" if gain else ""
    return [
        patch["name"],
        patch["verdict"],
        _CORRECT[patch["correctness_passed"]],
        f"{speedup:.2f}x" if speedup else "",
        end_to_end,
    ]


def _tiles(tuned: Json) -> Iterator[Block]:
    yield Heading(f"{MOE_CONFIGS}/{tuned['files'][0]}")
    rows = [
        [
            str(each["tokens"]),
            f"{1e6 * each['default_s']:,.1f}",
            f"{1e6 * each['tuned_s']:,.1f}",
            f"{each['default_s'] / each['tuned_s']:.2f}x",
        ]
        for each in tuned["timings"]
    ]
    yield Grid(["tokens", "default us", "tuned us", "speed-up"], rows)
    state = (
        "winner/ holds them as a recipe"
        if tuned["deployable"]
        else "They are not deployable: no A/B has confirmed them"
    )
    yield f"{tuned['timed']:,} tiles were timed in {tuned['seconds']:.0f} s. {state}."


def kernel_work(decision: DecisionJson) -> Iterator[Block]:
    for tuned in decision["moe_tiles"]:
        yield from _tiles(tuned)
    if patches := decision["patches"]:
        yield Heading("Patches")
        yield Grid(
            ["patch", "verdict", "correct", "micro", "end to end (95%)"], list(map(_verdict_row, patches))
        ).without_empty_columns()
        if len(patches) > 1:
            yield Items([f"{each['name']}: {each['reason']}" for each in patches])
        if any(each["unreviewed"] for each in patches):
            yield f"Proposed patches are code that nobody has reviewed. Read them in {PATCHES}/ before you run one."


def follow_up(hot: Json | None) -> Iterator[Block]:
    if hot:
        shapes = ", ".join(f"{name} {value}" for name, value in hot["shapes"].items())
        yield Items(
            [f"{hot['name']} ({hot['kind']}) takes {hot['share']:.0%} of GPU time", f"Its shapes follow from: {shapes}"]
        )
        yield "Profile it under the task's load, and judge a replacement with `infersweep tune patch`:"
        yield Code(hot["command"])
