"""Logs GPU power and energy counters: `python -m infersweep.gpu.sampler --out FILE [--gpus UUID...]`.

It is a process of its own because reading a counter takes milliseconds, which must not delay a token's timestamp.
"""

import argparse
import os
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from infersweep.core.errors import InfersweepError
from infersweep.core.sample_log import SAMPLE_INTERVAL_S, Sample, append_samples
from infersweep.gpu.devices import Device, require_gpus

# InferenceX's reader finds its three columns in this header too.
HEADER = "timestamp,index,power_w,energy_j,uuid,sensor,format_version\n"
_FORMAT_VERSION = 1
# NVIDIA's counter advances every 100 ms, so reading faster gains little.
_INTERVAL_S = 0.1
# With many GPUs or a slow driver the interval stretches, to keep the driver free for the engine.
_MAX_READING_SHARE = 0.2
_MAX_INTERVAL_S = 1.0


def sampler_argv(out: Path, devices: Sequence[Device]) -> list[str]:
    """The command that samples these GPUs of this host for as long as the calling process lives."""
    uuids = [device.uuid for device in devices]
    return [sys.executable, "-m", __spec__.name, "--out", str(out), "--parent", str(os.getpid()), "--gpus", *uuids]


def state_log(power_log: Path) -> Path:
    """Name the file in which the same sampler logs utilisation, clocks and memory."""
    return power_log.with_name(power_log.stem.replace("gpu_metrics", "gpu_state") + ".jsonl")


def _state(device: Device) -> Sample:
    power = device.power()
    return {"time": time.time(), "gpu": device.uuid, **vars(device.state()), "power_w": power and power.watts}


def _line(device: Device) -> str:
    """One sample. A reading that failed leaves a gap, for the audit to judge."""
    power = device.power()
    if power is None:
        return ""
    before = time.time()
    joules = device.energy_j()
    stamp = (before + time.time()) / 2
    counter = "" if joules is None else f"{joules:.3f}"
    return f"{stamp:.4f},{device.index},{power.watts:.3f},{counter},{device.uuid},{power.sensor},{_FORMAT_VERSION}\n"


def _append(out: Path, text: str) -> None:
    # Closing the file each time is what shows the lines to a reader on another node of a network file system.
    with out.open("a") as file:
        file.write(text)


def _begin(out: Path) -> None:
    """Start the file, or carry on after an earlier boot's last whole line."""
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.open("ab+") as file:
        file.seek(0)
        earlier = file.read()
        if not HEADER.encode().startswith(earlier[: len(HEADER)]):
            raise InfersweepError(f"{out} holds something other than this sampler's log; move it away")
        file.truncate(earlier.rfind(b"\n") + 1)
    if not out.stat().st_size:
        _append(out, HEADER)


def _is_alive(parent: int | None, first_parent: int) -> bool:
    return os.getppid() == first_parent and (parent is None or Path(f"/proc/{parent}").exists())


def _sample(devices: Sequence[Device], out: Path, parent: int | None, first_parent: int) -> None:
    _begin(out)
    state_due = 0.0
    while _is_alive(parent, first_parent):
        began = time.monotonic()
        _append(out, "".join(map(_line, devices)))
        spent = time.monotonic() - began
        if began >= state_due:
            append_samples(state_log(out), list(map(_state, devices)))
            state_due = began + max(SAMPLE_INTERVAL_S, (time.monotonic() - began - spent) / _MAX_READING_SHARE)
        interval = min(max(_INTERVAL_S, spent / _MAX_READING_SHARE), _MAX_INTERVAL_S)
        time.sleep(max(began + interval - time.monotonic(), 0))


def _main() -> None:
    first_parent = os.getppid()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    parser = argparse.ArgumentParser(prog=f"python -m {__spec__.name}", description="Log GPU power and energy.")
    parser.add_argument("--out", type=Path, required=True, help="the CSV file to append to")
    parser.add_argument("--gpus", nargs="+", metavar="UUID", help="by default, the visible ones")
    parser.add_argument("--parent", type=int, metavar="PID", help="also end when this process does")
    options = parser.parse_args()
    try:
        gpus = require_gpus()
        devices = gpus.by_uuid(options.gpus) if options.gpus else gpus.devices
        if not any(device.power() for device in devices):
            raise InfersweepError("no visible GPU reports its power")
        _sample(devices, options.out, options.parent, first_parent)
    except (InfersweepError, OSError) as error:
        sys.exit(f"power is not sampled: {error}")


if __name__ == "__main__":
    _main()
