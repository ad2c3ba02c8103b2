"""`srtctl apply`, after srt-slurm's docs. It submits a real Slurm job that serves, measures and leaves a power package.

python srtctl.py SERVER apply -f RECIPE --tags TAGS, where SERVER is the reference server's program.
"""

import argparse
import json
import os
import runpy
import shlex
import subprocess
import sys
import time
from pathlib import Path

import yaml

sys.path[0] = str(Path(__file__).parents[3])

WATTS = {"prefill": 600, "decode": 400}


def telemetry_of(recipe, cluster):
    """With the defaults of the checkout's schema, whose loader refuses an unknown provider field and slow sampling."""
    schema = runpy.run_path(f"{cluster['srtctl_root']}/src/srtctl/core/schema.py")["TelemetryConfig"]
    if "provider" in recipe["telemetry"] and not hasattr(schema, "provider"):
        sys.exit("Error: telemetry.provider: unknown field")
    telemetry = {"provider": "dcgm-power", **vars(schema), **recipe["telemetry"]}
    if telemetry["enabled"] and telemetry["default_frequency"] > 3:
        sys.exit("Error: telemetry.default_frequency is above the longest gap between samples")
    return telemetry


def apply(server, recipe_file, recipe, cluster):
    aliases = [recipe["model"]["container"]]
    if telemetry_of(recipe, cluster)["enabled"]:
        aliases.append(recipe["telemetry"]["dcgm_exporter"]["container_image"])
    for alias in aliases:
        if not Path(cluster["containers"].get(alias, alias)).is_file():
            sys.exit(f"Error: container '{alias}' not found")
    outputs = Path(cluster["srtctl_root"]) / "outputs"
    job = shlex.join([sys.executable, __file__, server, "job", "-f", recipe_file])
    wrap = f"L={outputs}/$SLURM_JOB_ID/logs; mkdir -p $L; cd $L; exec {job} > sweep_$SLURM_JOB_ID.log 2>&1"
    name = os.environ.get("RUNNER_NAME") or recipe["name"]
    sbatch = ["sbatch", "--parsable", f"--job-name={name}", "--nodes=2", "--output=/dev/null", "--wrap", wrap]
    print(f"\x1b[1;32m✅ Job \x1b[1;36m{subprocess.check_output(sbatch, text=True).strip()}\x1b[0m submitted!")


def write_package(results, roles, commit):
    from tests.support.telemetry import _FIXED_MANIFEST

    raws = [json.loads(path.read_text()) for path in results]
    first, last = int(raws[0]["benchmark_start_time_unix"]) - 1, int(raws[-1]["benchmark_end_time_unix"]) + 3
    times = [eighth / 8 for eighth in range(8 * first, 8 * last)]
    scrapes = list(enumerate(times))
    lines = [f"1,{t},{seq},n1,{n},GPU-{n},{WATTS[role]}" for seq, t in scrapes for n, role in enumerate(roles)]
    Path("power/windows").mkdir(parents=True)
    header = "schema_version,timestamp_unix,scrape_seq,hostname,gpu_index,gpu_uuid,power_w"
    Path("power/samples.csv").write_text("\n".join([header, *lines, ""]))
    keys = [{"benchmark_type": "sa-bench", "concurrency": raw["max_concurrency"]} for raw in raws]
    for path, raw, key in zip(results, raws, keys, strict=True):
        window = {name: raw[name] for name in ("benchmark_start_time_unix", "benchmark_end_time_unix", "duration")}
        window |= {"schema_version": 1, "clock_source": "head_node_unix_clock", "status": "completed", "reason": None}
        Path("power/windows", path.name).write_text(json.dumps(window | key | {"result_path": str(path)}))
    gpus = [{"hostname": "n1", "gpu_index": n} for n in range(len(roles))]
    worker = {"worker_index": 0, "worker_process": 0, "het_group": None}
    span = {"first_sample_time_unix": times[0], "last_sample_time_unix": times[-1]}
    gaps = {f"n1/GPU-{n}": 1 / 8 for n in range(len(roles))}
    covered = {"power_coverage_valid": True, "reason_codes": [], "per_device_max_sample_gap_seconds": gaps}
    manifest = {
        "producer_git_commit": commit,
        "publication_valid": True,
        "expected_devices": [gpu | {"assignments": [worker | {"worker_role": roles[n]}]} for n, gpu in enumerate(gpus)],
        "observed_devices": [gpu | span | {"gpu_uuids": [f"GPU-{n}"]} for n, gpu in enumerate(gpus)],
        "expected_windows": keys,
        "scrape_count": len(times),
        "sample_row_count": len(lines),
        "window_validations": [
            key | covered | {"window_file": f"windows/{path.name}"} for key, path in zip(keys, results, strict=True)
        ],
    }
    Path("power/manifest.json").write_text(json.dumps(_FIXED_MANIFEST | manifest))


def measure(url, recipe, cluster):
    from infersweep.loadgen.api import benchmark_endpoint

    bench, resources = recipe["benchmark"], recipe["resources"]
    ctx, gen = (resources[f"{role}_workers"] * resources[f"gpus_per_{role}"] for role in WATTS)
    (folder := Path(f"sa-bench_isl_{bench['isl']}_osl_{bench['osl']}")).mkdir()
    results = []
    for conc in map(int, bench["concurrencies"].split("x")):
        if str(conc) == recipe.get("environment", {}).get("CRASH_AT_CONC"):
            sys.exit("decode worker 0 exited with code 137")
        if str(conc) == recipe.get("environment", {}).get("HANG_AT_CONC"):
            Path("hanging").touch()
            time.sleep(300)
        raw = benchmark_endpoint(url, "toy", isl=bench["isl"], osl=bench["osl"], conc=conc, prompt_format="ids")
        del raw["infersweep"]
        results.append(folder / f"results_concurrency_{conc}_gpus_{ctx + gen}_ctx_{ctx}_gen_{gen}.json")
        results[-1].write_text(json.dumps(raw))
    if recipe["telemetry"]["enabled"] and telemetry_of(recipe, cluster)["provider"] == "dcgm-power":
        commit = subprocess.check_output(["git", "-C", cluster["srtctl_root"], "rev-parse", "HEAD"], text=True).strip()
        write_package(results, ["prefill"] * ctx + ["decode"] * gen, commit)


def announce(port):
    print(f"Frontend URL: http://{os.environ['SLURMD_NODENAME']}:{port}", flush=True)


def job(server, recipe, cluster):
    print("given:", *(name for name, value in os.environ.items() if value.startswith("dummy-")))
    announce(1)  # as srt-slurm does, long before anything serves
    with subprocess.Popen(
        [server, "--port", "0", "--ttft-ms", "120", "--tpot-ms", "1"], stdout=subprocess.PIPE
    ) as engine:
        try:
            port = int(engine.stdout.readline())
            if recipe["benchmark"]["type"] == "manual":
                print("Benchmark type is 'manual' - server is ready for testing")
                announce(port)
                time.sleep(300)
            measure(f"http://127.0.0.1:{port}", recipe, cluster)
        finally:
            engine.kill()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("server")
    parser.add_argument("command", choices=["apply", "job"])
    parser.add_argument("-f", "--file", required=True)
    parser.add_argument("--tags")
    options = parser.parse_args()
    recipe, cluster = (yaml.safe_load(Path(path).read_text()) for path in (options.file, os.environ["SRTSLURM_CONFIG"]))
    if options.command == "apply":
        apply(options.server, options.file, recipe, cluster)
    else:
        job(options.server, recipe, cluster)


if __name__ == "__main__":
    main()
