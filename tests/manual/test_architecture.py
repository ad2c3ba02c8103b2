"""The path that the architecture page follows is the code's."""

import importlib
import re
from operator import attrgetter

from tests.support import ROOT


def test_each_step_names_a_function_that_is_there():
    steps = re.findall(
        r"`([\w.]+)`\s+in\s+`([\w/]+)\.py`", (ROOT / "docs/architecture.md").read_text().split("## Layers")[0]
    )
    assert len(steps) >= 10
    for name, module in steps:
        assert callable(attrgetter(name)(importlib.import_module(f"infersweep.{module.replace('/', '.')}")))
