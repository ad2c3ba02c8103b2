"""A scratch repository of images, whose engines are the built-in ones with the stand-in for a command."""

import json
import sys

from tests.support import ROOT, write_files
from tests.support.sweeps import dump, toy_config

ENGINE = [sys.executable, str(ROOT / "tests/support/image_engine.py")]
_STAND_IN = {"command": ENGINE, "version-command": ["echo", "1"], "tuning": {"help": [*ENGINE, "--help"]}}
ENGINE_FILES = {
    "engines/toy-server.yaml": dump({"extends": "vllm-omni", **_STAND_IN}),
    "engines/xdit.yaml": dump({"extends": "xdit", **_STAND_IN}),
}


def images_config(concs=(1,), entry=None, framework="toy-server", **block):
    space = [{"tp": 1, "conc-list": list(concs), **(entry or {})}]
    block = {"size": "64x32", "steps": 2} | {name.replace("_", "-"): value for name, value in block.items()}
    return toy_config(framework=framework, scenarios={"images": [block | {"search-space": space}]})


def images_repository(root, configs=None, recipes=()):
    return write_files(
        root,
        {
            "configs/toy-master.yaml": dump(configs or {"toy": images_config()}),
            "configs/runners.yaml": dump({"labels": {"local": ["local_0"]}}),
            **ENGINE_FILES,
            "benchmarks/toy.yaml": dump([{"load": {"warmups-per-conc": 1}}, *recipes]),
        },
    )


def image_rows(folder):
    return json.loads((folder / "agg_images.json").read_text())
