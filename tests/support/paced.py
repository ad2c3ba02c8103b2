"""The reference server: an OpenAI-style stream with known timing and injectable faults. See paced_server.c."""

import json
import subprocess
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support import program


def build_paced_server(folder):
    binary = Path(folder) / "paced_server"
    subprocess.run([program("cc"), "-O2", "-o", binary, Path(__file__).with_name("paced_server.c")], check=True)
    return binary


@dataclass
class PacedServer:
    pid: int
    port: int

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def truth(self, reset=False):
        """What really happened; a perfect client's TTFT is `mean_ttft_ms + mean_read_lag_ms`."""
        with urllib.request.urlopen(f"{self.url}/truth{'?reset' * reset}") as reply:
            return json.load(reply)


@contextmanager
def paced_server(binary, **options):
    """Options are the server's flags: `ttft_ms=5, fail_every=4, fail_mode="cut"`."""
    flags = [text for name, value in options.items() for text in (f"--{name.replace('_', '-')}", str(value))]
    with subprocess.Popen([binary, "--port", "0", *flags], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield PacedServer(process.pid, int(process.stdout.readline()))
        finally:
            process.kill()
