"""A real diffusers pipeline on a CPU: swept, held against the server's own clock, and then tuned.

    python -m tests.perf.real_diffusers --python VENV/bin/python --out /tmp/real-diffusers

That Python needs torch, diffusers, transformers and Pillow. It takes about ten minutes.
"""

import argparse
import json
from pathlib import Path

from tests.support import infersweep, write_files
from tests.support.images import image_rows
from tests.support.sweeps import dump

SUBJECT = ["--model", "example/Tiny", "--framework", "diffusers", "--image-size", "64x64", "--steps", 4]


def engine(python):
    command = [python, str(Path(__file__).with_name("diffusers_server.py"))]
    parameters = {
        "--attention": {"family": "backend", "values": ["sdpa"]},
        "--channels-last": {"family": "kernels"},
        "--skip-steps": {"family": "cache"},
    }
    tuning = {"help": [*command, "--help"], "parameters": parameters}
    return {"command": command, "flags": {"--port": "{{ port }}"}, "tuning": tuning}


def sweep(out):
    infersweep("sweep", *SUBJECT, "--conc", 1, 2, 4, "--out", "sweep", "--", "--log", out / "times", cwd=out)
    times = [tuple(map(float, line.split())) for line in (out / "times").read_text().splitlines()]
    for row in image_rows(out / "sweep"):
        own, times = times[2 * row["conc"] : 12 * row["conc"]], times[12 * row["conc"] :]
        truth = len(own) / (own[-1][1] - min(came for came, _ in own))
        print(f"conc {row['conc']}: {row['images_per_gpu']:.3f} images/s, {row['images_per_gpu'] / truth - 1:+.2%}")


def tune(out):
    task = {"objective": {"metric": "images_per_gpu"}, "search": {"window_s": 5}, "budget": {"max_hours": 0.25}}
    write_files(out, {"task.yaml": json.dumps(task)})
    done = infersweep(
        "tune", "run", "task.yaml", *SUBJECT, "--out", "tuned", "--yes", cwd=out, expect=None, timeout=1200
    )
    print(done.stderr, done.stdout)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--python", required=True)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    folder = write_files(options.out.absolute(), {"engines/diffusers.yaml": dump(engine(options.python))})
    sweep(folder)
    tune(folder)
