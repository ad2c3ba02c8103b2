"""Engines simulated from published ladders, for judging the search that projects first.

An engine is one series of `data/measured/serving.csv.gz`: a model on a GPU at one pair of lengths, in each layout that
was measured. Its layouts and loads are those rows. No row records a flag, so the rest is drawn by lot, in forms that
the projector does not share: what each regime does, how that varies by layout and load, and what a small chunk costs.
"""

import csv
import gzip
import math
import random
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import product
from statistics import median

from infersweep.core.point import Parallelism
from infersweep.core.summary import closed_loop_tput
from infersweep.projection.types import Layout, Limits, Query, Regime
from infersweep.tune.search.baseline import establish_baseline
from infersweep.tune.search.budget import Spent
from infersweep.tune.search.confirm import search_and_confirm
from infersweep.tune.search.critic import Critic
from infersweep.tune.search.goal import Goal
from infersweep.tune.search.projected import Projector
from infersweep.tune.search.scheduler import TrialScheduler
from infersweep.tune.search.space import Family, Parameter
from infersweep.tune.search.trials import ANCHOR, Journal, Stage, TrialResult
from infersweep.tune.task import Budget, Model, Objective, SearchSettings, TaskWorkload, TuneTask

CANDIDATES, NOISE = 60, 0.01
BOOT_S, ANCHOR_S, RUNG_S = 421, 222, 30  # the last is for each further load on a boot, but for an anchor's
CHUNK = "--max-num-batched-tokens"
_SERIES = ("source", "model", "hardware", "framework", "precision", "spec", "isl", "osl")


def read_series(path):
    """Those with mean latencies at four loads or more, in each of several layouts."""
    rows = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    with gzip.open(path, "rt") as file:
        for row in csv.DictReader(file):
            if (
                row["source"] in ("infx-db", "nv-lab")
                and row["disagg"] != "true"
                and row["mean_ttft_ms"]
                and row["gpus"] == row["tp"]
            ):
                layout = Parallelism(int(row["tp"]), ep=int(row["ep"]), dp_attention=row["dp_attention"] == "true")
                latencies = float(row["mean_tpot_ms"]), float(row["mean_ttft_ms"])
                rows[tuple(map(row.get, _SERIES))][layout][int(row["conc"])].append(latencies)
    found = []
    for key, layouts in rows.items():
        ladders = {layout: rungs for layout, rungs in layouts.items() if len(rungs) >= 4}
        concs = sorted(set.intersection(*map(set, ladders.values()))) if len(ladders) > 1 else []
        if len(concs) >= 4:
            table = {
                (layout, conc): tuple(map(median, zip(*rungs[conc], strict=True)))
                for layout, rungs in ladders.items()
                for conc in concs
            }
            found.append((dict(zip(_SERIES, key, strict=True)), table))
    return found


class MeasuredEngine:
    """The baseline is the widest layout. The SLO is a TPOT that about half of the candidates keep."""

    def __init__(self, series, seed):
        self.about, self.table = series
        draw, self.noise = random.Random(f"{seed} {self.about}"), random.Random(f"noise {seed}")
        self.isl, self.osl = int(self.about["isl"]), int(self.about["osl"])
        self.layouts = sorted(
            {layout for layout, _ in self.table}, key=lambda each: (-each.tp, each.ep, each.dp_attention)
        )[:3]
        self.concs = sorted({conc for _, conc in self.table})[-5:]
        # 60 is 3 regimes in 2 layouts with 2 chunks at 5 loads, or the like. Any excess cannot be launched.
        regimes = ["a", "b"] if len(self.concs) * len(self.layouts) != 8 else ["a", "b", "c"]
        self.effects = {None: (0, 0)} | {
            name: (draw.uniform(-0.15, 0.1), draw.uniform(-0.03, 0.03)) for name in regimes
        }
        self.quirks = {pair: draw.gauss(0, 0.015) for pair in product(regimes, self.layouts)}
        self.chunk_costs = draw.uniform(-0.01, 0.1), draw.uniform(0.05, 0.6)
        launches = [
            (layout, name, chunk) for chunk in (False, True) for name in self.effects for layout in self.layouts
        ]
        self.launches = launches[: math.ceil(CANDIDATES / len(self.concs))]
        self.candidates = [(*launch, conc) for launch in self.launches for conc in self.concs]
        tpots = sorted(self.truth(*each)["mean_tpot_ms"] for each in self.candidates)
        self.slo_ms = tpots[draw.randrange(len(tpots) * 2 // 5, len(tpots) * 4 // 5)] * draw.uniform(1, 1.1)
        self.task = TuneTask(
            "measured",
            Model("none"),
            Objective("tput_per_gpu"),
            workload=TaskWorkload(self.isl, self.osl, conc_sweep_concs=tuple(self.concs)),
            slo={"mean_tpot_ms": self.slo_ms},
            budget=Budget(80, 24),
            search=SearchSettings(backend="projection"),
        )

    def truth(self, layout, regime, chunk, conc):
        tpot_ms, ttft_ms = self.table[layout, conc]
        level, slope = self.effects[regime]
        factor = math.exp(level + slope * math.log2(conc / self.concs[2]) + self.quirks.get((regime, layout), 0))
        tpot_ms, ttft_ms = (
            each * factor * (1 + chunk * cost) for each, cost in zip((tpot_ms, ttft_ms), self.chunk_costs, strict=True)
        )
        tput = closed_loop_tput(conc, self.isl, self.osl, ttft_ms / 1000, tpot_ms / 1000) / layout.gpus
        return {"mean_tpot_ms": tpot_ms, "mean_ttft_ms": ttft_ms, "tput_per_gpu": tput}

    def launch_of(self, setting):
        """The value of `tp` names a whole layout, by its place."""
        return self.layouts[int(setting.get("tp", 0))], setting.get("--backend"), CHUNK in setting

    def query_of(self, setting):
        layout, _, chunk = self.launch_of(setting)
        about = self.about
        regime = Regime(
            (about["model"],), about["framework"], about["hardware"], about["precision"] or "bf16", about["spec"]
        )
        limits = Limits(prefill_chunk=self.isl // 4 if chunk else None)
        return Query(regime, Layout.of(layout), self.isl, self.osl, int(setting["conc"]), limits=limits)

    def __call__(self, order, name="", timeout_s=0):
        launch, goal, runs = self.launch_of(order.setting), Goal(self.task), {}
        for conc in order.ladder or [int(order.setting["conc"])]:
            if not goal.has_climbed(order, runs):
                slower = self.noise.gauss(1, NOISE)
                metrics = {
                    key: value / slower if "tput" in key else value * slower
                    for key, value in self.truth(*launch, conc).items()
                }
                runs[conc] = TrialResult(metrics | {"duration_s": 60})
        seconds = ANCHOR_S if order.series == ANCHOR else BOOT_S + RUNG_S * (len(runs) - 1)
        return replace(goal.of_ladder(order, runs), seconds=seconds, gpus=launch[0].gpus)

    def tune(self):
        values = {
            "tp": map(str, range(1, len(self.layouts))),
            "--backend": filter(None, self.effects),
            CHUNK: ["small"],
            "conc": ["1"],
        }
        parameters = {name: Parameter(name, Family.LAYOUT, tuple(each)) for name, each in values.items()}
        critic = Critic(
            self.task, parameters, lambda each: None if self.launch_of(each) in self.launches else "no candidate"
        )
        small = [place for place, layout in enumerate(self.layouts) if layout.tp <= 4] or [0]
        scheduler = TrialScheduler(self.task, self, Journal())
        projector = Projector(self.query_of, {"tp": str(small[0])} if small[0] else {})
        return search_and_confirm(
            scheduler, establish_baseline(scheduler, {}), critic, (), projector
        ), scheduler.journal.trials


@dataclass(frozen=True)
class Ending:
    near_best: bool  # within 3% of the best candidate that keeps the SLO by two deviations of the noise
    booting_all: float  # these four are GPU-hours
    search: float
    baseline: float
    confirmation: float
    errors: list


def ending_of(engine):
    outcome, trials = engine.tune()
    truths = [engine.truth(*each) for each in engine.candidates]
    best = max(each["tput_per_gpu"] for each in truths if each["mean_tpot_ms"] <= engine.slo_ms * (1 - 2 * NOISE))
    setting = outcome.verdict.setting
    found = setting and engine.truth(*engine.launch_of(setting), int(setting["conc"]))
    stages = (Stage.ANCHOR, Stage.SCREEN), (Stage.BASELINE,), (Stage.CONFIRM,)
    return Ending(
        bool(found) and found["mean_tpot_ms"] <= engine.slo_ms and found["tput_per_gpu"] >= 0.97 * best,
        sum(layout.gpus for layout, *_ in engine.candidates) * BOOT_S / 3600,
        *(Spent.on([trial for trial in trials if trial.stage in each]).gpu_hours for each in stages),
        [abs(run.projected / run.measured - 1) for run in outcome.projection.runs],
    )
