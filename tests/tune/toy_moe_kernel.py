"""A stand-in for an engine's fused-MoE kernel. Its fastest tile is wrong, and its largest does not compile."""

import math


def best_rows(tokens):
    return 16 if tokens < 256 else 64


class Kernel:
    folder = ""

    def __init__(self, layer):
        self.layer = layer
        self.grid = {"BLOCK_SIZE_M": (16, 32, 64), "BLOCK_SIZE_N": (32, 64, 128, 256, 512)}

    def compilers(self):
        return 1

    def shipped(self):
        return {"E=1,N=1,device_name=Toy.json": "{}"}

    def default(self, tokens):
        return {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 32}, None

    def suits(self, tokens, tile):
        return True

    def seconds(self, tokens, up, down, replays):
        down = down or up
        assert up["BLOCK_SIZE_M"] == down["BLOCK_SIZE_M"]
        if 512 in (up["BLOCK_SIZE_N"], down["BLOCK_SIZE_N"]):
            raise RuntimeError("out of resource: shared memory")
        padding = abs(math.log2(up["BLOCK_SIZE_M"] / best_rows(tokens)))
        return 1e-6 * tokens * (2 + padding + 256 / up["BLOCK_SIZE_N"] + abs(down["BLOCK_SIZE_N"] - 64) / 1000)

    def error(self, tokens, up, down):
        return 0.5 if up["BLOCK_SIZE_N"] == 256 else 0.001
