"""The real `docker`, but for what needs a GPU: python docker.py REAL_DOCKER LOG ARGUMENT...

It takes the options for devices out of `run`, and writes each call's arguments to LOG as a line of JSON.
"""

import json
import os
import sys
from pathlib import Path

real, log, *words = sys.argv[1:]
with Path(log).open("a") as file:
    print(json.dumps(words), file=file)
devices = {place for place, word in enumerate(words) if word in ("--gpus", "--device")}
os.execv(real, [real, *(word for place, word in enumerate(words) if not {place, place - 1} & devices)])
