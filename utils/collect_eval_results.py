#!/usr/bin/env python3
"""InferenceX's name for the eval half of `infersweep collect`: collect_eval_results.py DIR [NAME]."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parent))
    from infersweep.cli.main import main

    main(["eval", "collect", *sys.argv[1:]])
