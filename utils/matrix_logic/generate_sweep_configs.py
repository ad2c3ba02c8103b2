#!/usr/bin/env python3
"""`infersweep matrix`, under the name that InferenceX gives it."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from infersweep.cli.main import main

    main(["matrix", *sys.argv[1:]])
