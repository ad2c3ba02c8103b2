"""The state that both stand-ins answer from; `tests.support.gpus.FakeGpus` writes it."""

import json
import os
import time
from pathlib import Path

MIB = 1 << 20


def boards(vendor):
    """None where this vendor's driver is not loaded."""
    path = os.environ.get("FAKE_GPUS")
    state = json.loads(Path(path).read_text()) if path else {}
    return state["boards"] if state.get("vendor") == vendor else None


def joules(board):
    return board["joules"] + (time.time() - board["since"]) * board["watts"] * board["counter_gain"]
