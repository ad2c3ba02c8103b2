"""The search for tiles, in the engine's own Python: `tile_search.py REQUEST.json FOLDER` writes FOLDER/tiles.json.

Compiling a tile takes a thousand times as long as timing it. So each round compiles a few tiles for every batch size
in several processes, whose work reaches this one through Triton's cache, and then halves them down to one with the GPU
otherwise idle. A round's tiles are the leader's neighbours, other sizes' leaders, and some that are drawn by lot.
"""

from __future__ import annotations

import importlib
import itertools
import json
import multiprocessing
import random
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple, Protocol

BATCH_SIZES = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 1536, 2048, 3072, 4096)  # as the engines ship
_NEIGHBOURS, _DRAWN = 8, 4  # for one size in one round
_SEARCHING_SHARE = 0.85  # of the time; the rest is for the last halving and the verdicts
_LEAST_SPEEDUP = 1.01
_MAX_ERROR = 0.02  # of the output's norm. It leaves room for another order of summing in 16 bits
_VERDICT_ROUNDS, _VERDICT_REPLAYS = 5, 4

Tile = tuple[tuple[str, Any], ...]


class Tiles(NamedTuple):
    up: Tile
    down: Tile | None = None  # None is the same


class Kernel(Protocol):
    """An engine's fused kernel, with weights of one layer's shape."""

    grid: Mapping[str, Sequence[int]]  # the values of each key of a tile
    folder: str  # of a config file, under the one that the engine is told of

    def compilers(self) -> int:
        """How many more of these the host and the GPU have room for."""

    def shipped(self) -> dict[str, str]:
        """The engine's own files that a folder of ours would hide, by their paths in it."""

    def default(self, tokens: int) -> tuple[dict[str, Any], dict[str, Any] | None]:
        """The tiles that the engine takes today."""

    def suits(self, tokens: int, tile: dict[str, Any]) -> bool: ...

    def seconds(self, tokens: int, up: dict[str, Any], down: dict[str, Any] | None, replays: int) -> float:
        """The time of one call; with no replays it is only compiled. It raises for a tile that cannot run."""

    def error(self, tokens: int, up: dict[str, Any], down: dict[str, Any] | None) -> float:
        """How far its output is from the default's, as a share of that."""


@cache
def _kernel(name: str, layer: str) -> Kernel:
    module, _, kind = name.partition(":")
    kernel: Kernel = getattr(importlib.import_module(module), kind)(json.loads(layer))
    return kernel


def _frozen(tile: Mapping[str, Any]) -> Tile:
    return tuple(sorted(tile.items()))


def _thawed(tiles: Tiles) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """New ones each time, since SGLang takes keys out of a tile that it uses."""
    return dict(tiles.up), dict(tiles.down) if tiles.down else None


def _compile(which: tuple[str, str], tiles: Tiles, sizes: Sequence[int]) -> list[tuple[int, Tiles]]:
    kernel, compiled = _kernel(*which), []
    for tokens in sizes:
        with suppress(Exception):  # Triton has several ways to say that a tile does not fit
            kernel.seconds(tokens, *_thawed(tiles), 0)
            compiled.append((tokens, tiles))
    return compiled


class Search:
    def __init__(self, which: tuple[str, str]) -> None:
        self._which, self._kernel = which, _kernel(*which)
        defaults = {tokens: self._kernel.default(tokens) for tokens in BATCH_SIZES}
        self._defaults = {
            tokens: Tiles(_frozen(up), _frozen(down) if down else None) for tokens, (up, down) in defaults.items()
        }
        self._leaders = dict(self._defaults)
        self._tried = set(self._defaults.items())
        grid = self._kernel.grid
        self._by_lot = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
        self._draw = random.Random(0)
        self._draw.shuffle(self._by_lot)
        self.timed = 0

    def _neighbours(self, tile: Mapping[str, Any]) -> list[dict[str, Any]]:
        grid = self._kernel.grid
        start = {key: min(values, key=lambda value: abs(value - tile.get(key, 0))) for key, values in grid.items()}
        steps = ((key, values.index(start[key]) + step, values) for key, values in grid.items() for step in (-1, 1))
        found = [start | {key: values[place]} for key, place, values in steps if 0 <= place < len(values)]
        self._draw.shuffle(found)
        return found

    def _challengers(self, tokens: int, side: str) -> Iterator[Tiles]:
        """The down projection has the rows of the up projection's tile, since both read one sorting of the tokens."""
        leader, place = self._leaders[tokens], BATCH_SIZES.index(tokens)
        rows = {"BLOCK_SIZE_M": dict(leader.up)["BLOCK_SIZE_M"]}

        def untried(tiles: Sequence[dict[str, Any]]) -> Iterator[Tiles]:
            for tile in (each | rows if side == "down" else each for each in tiles):
                pair = Tiles(leader.up, _frozen(tile)) if side == "down" else Tiles(_frozen(tile))
                if (tokens, pair) not in self._tried and self._kernel.suits(tokens, tile):
                    self._tried.add((tokens, pair))
                    yield pair

        def own(tiles: Tiles) -> dict[str, Any]:
            return dict(getattr(tiles, side) or tiles.up)

        yield from untried([own(self._leaders[size]) for size in BATCH_SIZES[max(place - 2, 0) : place + 3]])
        yield from itertools.islice(untried(self._neighbours(own(leader))), _NEIGHBOURS)
        yield from itertools.islice(untried(self._by_lot), _DRAWN)

    def _seconds(self, tokens: int, tiles: Tiles, replays: int) -> float:
        return self._kernel.seconds(tokens, *_thawed(tiles), replays)

    def _halve(self, tokens: int, challengers: Sequence[Tiles]) -> Tiles:
        """Each step times the faster half again, for twice as long. A wrong winner is out, and the rest go again."""
        leader = self._leaders[tokens]
        left, replays = [leader, *challengers], 1
        while len(left) > 1:
            times = {tiles: self._seconds(tokens, tiles, replays) for tiles in left}
            left, replays = sorted(left, key=times.__getitem__)[: (len(left) + 1) // 2], 2 * replays
        if left[0] == leader or self._kernel.error(tokens, *_thawed(left[0])) <= _MAX_ERROR:
            return left[0]
        print(f"{tokens} tokens: {_thawed(left[0])} gives another output than the default", flush=True)
        return self._halve(tokens, [each for each in challengers if each != left[0]])

    def improve(self, side: str, deadline: float) -> None:
        with multiprocessing.get_context("spawn").Pool(max(self._kernel.compilers(), 1)) as pool:
            while time.monotonic() < deadline:
                # By rank and not by size, so that a round which is cut short has something for every size.
                wanted: dict[Tiles, list[int]] = {}
                columns = [[(tokens, each) for each in self._challengers(tokens, side)] for tokens in BATCH_SIZES]
                for tokens, tiles in filter(None, itertools.chain(*itertools.zip_longest(*columns))):
                    wanted.setdefault(tiles, []).append(tokens)
                if not wanted:
                    return
                pending = [pool.apply_async(_compile, (self._which, *each)) for each in wanted.items()]
                for each in pending:
                    each.wait(max(deadline - time.monotonic(), 0))
                compiled = [pair for each in pending if each.ready() for pair in each.get()]
                if not all(each.ready() for each in pending):
                    pool.terminate()
                for tokens in BATCH_SIZES:
                    self._leaders[tokens] = self._halve(tokens, [tiles for size, tiles in compiled if size == tokens])
                self.timed += len(compiled)
                print(f"{side}: {self.timed} tiles timed, {max(deadline - time.monotonic(), 0):.0f} s left", flush=True)

    def verdict(self, tokens: int) -> tuple[Tiles, dict[str, float]]:
        """Fresh, alternating timings, since those that chose the leader flatter it."""
        sides = self._defaults[tokens], self._leaders[tokens]
        rounds = [[self._seconds(tokens, each, _VERDICT_REPLAYS) for each in sides] for _ in range(_VERDICT_ROUNDS)]
        default_s, tuned_s = map(median, zip(*rounds, strict=True))
        is_faster = sides[0] != sides[1] and default_s > _LEAST_SPEEDUP * tuned_s
        return sides[is_faster], {
            "tokens": tokens,
            "default_s": default_s,
            "tuned_s": tuned_s if is_faster else default_s,
        }


def _tune(kernel_name: str, layer: dict[str, Any], seconds: float) -> tuple[dict[str, str], dict[str, Any]]:
    """Return the files by their paths, and the account of the search."""
    started, which = time.monotonic(), (kernel_name, json.dumps(layer))
    search, kernel, sides = Search(which), _kernel(*which), Tiles._fields[: len(layer["files"])]
    for done, side in enumerate(sides, start=1):
        search.improve(side, started + _SEARCHING_SHARE * seconds * done / len(sides))
    verdicts = {tokens: search.verdict(tokens) for tokens in BATCH_SIZES}
    files = {}
    for name, side in zip(layer["files"], sides, strict=True):
        by_size = {str(tokens): dict(getattr(tiles, side) or tiles.up) for tokens, (tiles, _) in verdicts.items()}
        files[str(Path(kernel.folder, name))] = json.dumps(by_size, indent=4) + "\n"
    timings = [timing for _, timing in verdicts.values()]
    return files, {
        "files": list(files),
        "timings": timings,
        "timed": search.timed,
        "seconds": time.monotonic() - started,
    }


def main(request_file: str, folder: str) -> None:
    request = json.loads(Path(request_file).read_text())
    shipped: dict[str, str] = {}
    tuned: dict[str, str] = {}
    layers = []
    for layer in request["layers"]:
        layer["routing"] = layer["routing"] and str(Path(request_file).with_name(layer["routing"]))
        files, account = _tune(request["kernel"], layer, request["seconds"] / len(request["layers"]))
        shipped |= _kernel(request["kernel"], json.dumps(layer)).shipped()
        tuned |= files
        layers.append(account)
        _kernel.cache_clear()
    Path(folder, "tiles.json").write_text(json.dumps({"files": shipped | tuned, "layers": layers}))


if __name__ == "__main__":
    main(*sys.argv[1:])
