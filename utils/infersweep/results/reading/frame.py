"""Results as a pandas DataFrame."""

import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from infersweep.core.messages import count
from infersweep.results.reading.conditions import LOAD_FIELDS
from infersweep.results.reading.flat import COLUMNS, FIGURE_COLUMNS, flatten
from infersweep.results.reading.records import admit
from infersweep.results.reading.sources import load

if TYPE_CHECKING:
    from pandas import DataFrame


def load_results(*paths: str | os.PathLike[str], invalid: bool = False, projected: bool = False) -> "DataFrame":
    """Run folders, agg_bmk.json files, single rows, CSVs and history files as one table, with a row for each point.

    Invalid and projected points are left out with a warning, unless asked for; the columns `valid` and `projected`
    then mark them. Power figures of another schema version are left out with a warning. Latencies are in
    milliseconds, and `docs/results.md` lists the columns.
    """
    import pandas as pd

    loaded = load(*map(Path, paths))
    records, left_out = admit(loaded.records, invalid=invalid, projected=projected)
    for kind, number in left_out.items():
        warnings.warn(f"left out {count(number, f'{kind} point')}; {kind}=True includes them", stacklevel=2)
    if loaded.shortfalls:
        warnings.warn(f"{count(len(loaded.shortfalls), 'planned point')} missing or invalid", stacklevel=2)
    for caveat in loaded.caveats:
        warnings.warn(caveat, stacklevel=2)
    frame = pd.DataFrame([flatten(record) for record in records]) if records else pd.DataFrame(columns=COLUMNS)
    return frame.astype(dict.fromkeys((*FIGURE_COLUMNS, *LOAD_FIELDS), float))
