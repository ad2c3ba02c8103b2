"""Tiles for the fused-MoE kernel. `tile_search.py` and `moe_kernels.py` run in the engine's Python, and not in ours."""
