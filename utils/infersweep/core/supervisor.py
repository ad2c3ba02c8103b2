"""Runs one command, copies its output with secrets blanked, and outlives every process that the command starts.

It is run as a script by `children`, also on Slurm nodes, so it uses the standard library alone:

    python -I -S supervisor.py GRACE_S STATUS_FD PARENT_PID SECRET,NAMES COMMAND...

As a subreaper it inherits whatever a daemon orphans, so nothing below it can get away. It stops the tree when the
command ends, on SIGTERM, and when its parent dies, even of SIGKILL. If it is killed itself, a shell that it left
for the purpose does. STATUS_FD and PARENT_PID may be 0 for none.
"""

import contextlib
import ctypes
import os
import select
import signal
import sys
import time

TAG_VARIABLE = "INFERSWEEP_STARTED_AS"  # marks every process of the tree, for whoever must find them without us
_PR_SET_CHILD_SUBREAPER = 36
_BLANK = b"[secret]"
_TICK_S = 0.2
_CANNOT_START = 127
# Reads the command's process group, and then a line that relieves it. If the pipe closes first, the supervisor is dead.
# The kernel's parent-death signal would reach the command alone, and none of an engine's workers.
_WATCHDOG = """
send() { kill -s "$1" -- "-$group" $(grep -lsxzF "$tag" /proc/[0-9]*/environ | cut -d/ -f3); }
exec 3<&0
(read -r group && ! read -r relieved && { send TERM; sleep "$grace"; send KILL; }) <&3 &
"""


class _Output:
    """Copies a pipe to standard output. A secret may arrive in two reads, so its possible start is held back."""

    def __init__(self, pipe: int, secrets: list[bytes]) -> None:
        self.pipes, self._secrets, self._held = [pipe], secrets, b""

    def copy(self) -> None:
        chunk = os.read(self.pipes[0], 1 << 16)
        text = self._held + chunk
        for secret in self._secrets:
            text = text.replace(secret, _BLANK)
        starts = (size for secret in self._secrets for size in range(1, len(secret)) if text.endswith(secret[:size]))
        cut = len(text) - (max(starts, default=0) if chunk else 0)
        self._held = text[cut:]
        _write(1, text[:cut])
        if not chunk:
            self.pipes = []

    def drain(self) -> None:
        deadline = time.monotonic() + _TICK_S  # a surviving child may write for ever
        while self.pipes and time.monotonic() < deadline and select.select(self.pipes, [], [], 0)[0]:
            self.copy()


def _write(descriptor: int, data: bytes) -> None:
    with contextlib.suppress(OSError):  # a full disk costs the log, and must not stall the engine
        while data:
            data = data[os.write(descriptor, data) :]


def _descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    with contextlib.suppress(OSError):
        for pid in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
            with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as stat:  # noqa: PTH123
                children.setdefault(int(stat.read().rpartition(b")")[2].split()[1]), []).append(int(pid))
    found = [os.getpid()]
    for parent in found:
        found += children.pop(parent, [])
    return found[1:]


def _start_watchdog(grace_s: str) -> int:
    """The pipe to it. It is nobody's child and no Python, so what kills the harness and its supervisors misses it."""
    reader, writer = os.pipe()
    silent = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
    streams = [(os.POSIX_SPAWN_DUP2, reader, 0), *silent]
    tag = f"{TAG_VARIABLE}={os.environ.get(TAG_VARIABLE)}"
    env = {"PATH": os.defpath, "grace": grace_s, "tag": tag}
    os.waitpid(os.posix_spawn("/bin/sh", ["sh", "-c", _WATCHDOG], env, file_actions=streams, setpgroup=0), 0)
    os.close(reader)
    return writer


class _Supervisor:
    def __init__(self, argv: list[str], secrets: list[bytes]) -> None:
        self.asked_to_stop = False
        self.exit_code: int | None = None
        self._wakeup, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD):
            signal.signal(number, self._on_signal)
        reader, writer = os.pipe()
        self.output = _Output(reader, secrets)
        streams = [(os.POSIX_SPAWN_DUP2, writer, 1), (os.POSIX_SPAWN_DUP2, writer, 2)]
        restored = (signal.SIGPIPE, signal.SIGXFSZ)  # Python ignores these two
        self.pid = os.posix_spawnp(argv[0], argv, os.environ, file_actions=streams, setpgroup=0, setsigdef=restored)
        os.close(writer)

    def _on_signal(self, number: int, _frame: object) -> None:
        self.asked_to_stop |= number != signal.SIGCHLD

    def tick(self) -> bool:
        """Wait briefly for output or a signal. False once no process is left."""
        ready = select.select([self._wakeup, *self.output.pipes], [], [], _TICK_S)[0]
        if self._wakeup in ready:
            os.read(self._wakeup, 4096)
        if set(ready) & set(self.output.pipes):
            self.output.copy()
        return self.reap()

    def reap(self) -> bool:
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.pid:
                    self.exit_code = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True

    def send(self, number: int) -> None:
        """Signal each process once. Without /proc (macOS), the command's process group is all that we can see."""
        for pid in _descendants() if sys.platform == "linux" else [-self.pid]:
            with contextlib.suppress(OSError):
                os.kill(pid, number)

    def stop(self, grace_s: float) -> None:
        deadline = time.monotonic() + grace_s
        if self.reap():
            self.send(signal.SIGTERM)
            while self.tick() and time.monotonic() < deadline:
                pass
        while self.reap():
            self.send(signal.SIGKILL)
            self.tick()
        self.output.drain()


def main(grace_s: str, status_fd: str, parent: str, secret_names: str, *argv: str) -> int:
    if int(status_fd):
        os.set_inheritable(int(status_fd), False)
    watchdog = _start_watchdog(grace_s)  # while orphans still pass us by
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    secrets = {os.fsencode(os.environ.get(name, "")) for name in secret_names.split(",")} - {b""}
    try:
        supervisor = _Supervisor(list(argv), sorted(secrets, key=len, reverse=True))
    except OSError as error:
        _write(1, os.fsencode(f"cannot start {argv[0]}: {error.strerror}\n"))
        return _CANNOT_START
    _write(watchdog, b"%d\n" % supervisor.pid)
    while supervisor.exit_code is None and not supervisor.asked_to_stop and int(parent) in (0, os.getppid()):
        supervisor.tick()
    if supervisor.exit_code is not None and int(status_fd):
        supervisor.output.drain()
        _write(int(status_fd), b"%d" % supervisor.exit_code)  # said at once: the rest of the tree may be slow to die
    supervisor.stop(float(grace_s))
    _write(watchdog, b"\n")
    code = supervisor.exit_code or 0
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
