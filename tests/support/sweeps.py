"""A scratch sweep repository whose engine is the reference server, so that a whole run takes a second."""

import json

import yaml

from tests.support import infersweep, write_files


def paced_engine(binary):
    """An engine file for the reference server. It takes any TP, having no model to split."""
    return {
        "command": [str(binary)],
        "flags": {"--port": "{{ port }}", "--ttft-ms": 5, "--tpot-ms": 1},
        "served-model": "paced",  # as it lists itself, so that it also passes for the toy model behind --endpoint
        "settings": {"tp": {}, "no-prefix-cache": {}},
    }


def toy_config(concs=(1, 2, 4), isl=32, osl=16, entry=None, **fields):
    """One config. `fields` use underscores for hyphens; `entry` adds to its search-space entry."""
    space = [{"tp": 1, "conc-list": list(concs), **(entry or {})}]
    return {
        "image": "example/engine:1",
        "model": "example/Toy",
        "model-prefix": "toy",
        "precision": "fp8",
        "framework": "paced",
        "runner": "local",
        "multinode": False,
        "scenarios": {"fixed-seq-len": [{"isl": isl, "osl": osl, "search-space": space}]},
    } | {name.replace("_", "-"): value for name, value in fields.items()}


def dump(data):
    return yaml.safe_dump(data, sort_keys=False)


def toy_repository(root, binary, configs=None, recipes=(), files=None):
    """`configs` go into configs/toy-master.yaml. Prompts are token ids, so no tokenizer is needed."""
    quick = {"load": {"prompt-format": "ids", "requests-per-conc": 4, "warmups-per-conc": 1}}
    return write_files(
        root,
        {
            "configs/toy-master.yaml": dump(configs or {"toy-fp8-cpu-paced": toy_config()}),
            "configs/runners.yaml": dump({"labels": {"local": ["local_0"]}}),
            "engines/paced.yaml": dump(paced_engine(binary)),
            "benchmarks/toy.yaml": dump([quick, *recipes]),
            **(files or {}),
        },
    )


RUN_TOY = ["run", "full-sweep", "--config-files", "configs/toy-master.yaml"]


def run_toy(root, *flags, out="out", **options):
    return infersweep(*RUN_TOY, "--out", out, *flags, cwd=root, **options)


def rows_of(run_folder):
    return json.loads((run_folder / "agg_bmk.json").read_text())


def results_of(run_folder):
    """The stored results as JSON, by concurrency and repeat."""
    results = [json.loads(path.read_text()) for path in (run_folder / "results").glob("*.json")]
    return sorted(results, key=lambda result: (result["planned"]["point"]["conc"], result["repeat"]))


def multi_node_config(concs=(2, 4), settings=(), isl=32, osl=16, **fields):
    """One prefill worker on one GPU, and two decode workers on two each."""
    role = {"num-worker": 1, "tp": 1, "ep": 1, "dp-attn": False}
    prefill = role | {"additional-settings": list(settings)}
    entry = {"conc-list": list(concs), "prefill": prefill, "decode": role | {"num-worker": 2, "tp": 2}}
    scenarios = {"fixed-seq-len": [{"isl": isl, "osl": osl, "search-space": [entry]}]}
    facts = {"framework": "dynamo-sglang", "multinode": True, "disagg": True, "kv_p2p_transfer": "nixl"}
    return toy_config(**facts | {"scenarios": scenarios} | fields)
