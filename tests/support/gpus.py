"""Fake GPUs, served to this process and its children by stand-ins for `pynvml` and `amdsmi`.

gpus = FakeGpus(tmp_path, count=4)           # or vendor="amd"
infersweep("run", ..., env=gpus.env)         # for a child process
gpus.install(monkeypatch)                    # for this one, and every child after it
gpus.occupy(1, pid=123, memory_mib=9000)     # the state is a file, so a change shows at once everywhere
"""

import json
import os
import sys
import time
from pathlib import Path

LIBRARIES = Path(__file__).with_name("gpu_libraries")
_VISIBILITY = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_NAMES = {"nvidia": "NVIDIA H100 80GB HBM3", "amd": "AMD Instinct MI300X"}


class FakeGpus:
    """GPU `n` draws `watts + 10 n`. `host` keeps the UUIDs of two fake nodes apart.

    A test that tells GPUs apart by their watts passes `counters=False`. Samples of a steady draw are exact, whereas a
    counter that is read 2 ms late is 2% off over a toy point's tenth of a second.
    """

    def __init__(self, folder, count=1, vendor="nvidia", watts=300, host=0, counters=True, name=None):
        self.path = Path(folder) / f"fake-gpus-{host}.json"
        self.vendor, self.name = vendor, name or _NAMES[vendor]
        self.boards = [self._board(host, index, watts + 10 * index, counters) for index in range(count)]
        self._save()

    def _board(self, host, index, watts, counter):
        tail = "-0000-4000-8000-00000000c0de" if self.vendor == "nvidia" else "0000c0de"
        return {
            "uuid": f"GPU-{0xA0 + index:02x}{host:06x}{tail}",
            "name": self.name,
            "watts": watts,
            "since": time.time(),
            "joules": 1e6,
            "counter_gain": 1 if counter else None,  # None: no counter; 0: a frozen one; anything else: a wrong one
            "sensors": ["instant", "average"],
            "celsius": 45,
            "used_mib": 0,
            "processes": [],
            "node": 2 + index,  # AMD: the kernel's node number, which orders GPUs for the runtime
        }

    def _save(self):
        partial = self.path.with_suffix(".partial")
        partial.parent.mkdir(parents=True, exist_ok=True)
        partial.write_text(json.dumps({"vendor": self.vendor, "boards": self.boards}))
        partial.replace(self.path)

    @property
    def uuids(self):
        return [board["uuid"] for board in self.boards]

    @property
    def env(self):
        paths = [str(LIBRARIES), *filter(None, [os.environ.get("PYTHONPATH")])]
        return {"PYTHONPATH": os.pathsep.join(paths), "FAKE_GPUS": str(self.path), "INFERSWEEP_GPU_WAIT_S": "0.3"}

    def install(self, monkeypatch):
        from infersweep.gpu import amd, nvidia

        for name in _VISIBILITY:
            monkeypatch.delenv(name, raising=False)
        for name, value in self.env.items():
            monkeypatch.setenv(name, value)
        with monkeypatch.context() as loading:
            loading.syspath_prepend(LIBRARIES)
            loading.delitem(sys.modules, "pynvml")
            fake_nvml, fake_smi = __import__("pynvml"), __import__("amdsmi")
            del sys.modules["amdsmi"]
        monkeypatch.setattr(nvidia, "pynvml", fake_nvml)
        monkeypatch.setattr(amd, "_library", lambda: fake_smi)
        return self

    def change(self, index, **values):
        board, now = self.boards[index], time.time()
        board["joules"] += (now - board["since"]) * board["watts"] * (board["counter_gain"] or 0)
        board.update(values, since=now)
        self._save()

    def occupy(self, index, pid=None, memory_mib=9000):
        """With no pid, the memory's owner is hidden, as it is from inside another container."""
        self.change(index, used_mib=memory_mib, processes=[[pid, memory_mib]] if pid else [])

    def free(self, index):
        self.change(index, used_mib=0, processes=[])
