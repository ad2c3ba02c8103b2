"""The one owner of child processes. Every wait has a deadline, and a child's whole tree ends with it."""

import os
import select
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

from infersweep.core import limits
from infersweep.core.errors import InfersweepError
from infersweep.core.leases import take_lease, unique_name
from infersweep.core.messages import warn
from infersweep.core.secrets import redact, secret_names
from infersweep.core.supervisor import TAG_VARIABLE

if TYPE_CHECKING:
    import psutil

PROCESS_LEASE = "processes"
_GRACE_S = 5.0  # GitHub kills a cancelled step 10 s after its SIGINT
_KILL_WAIT_S = 60.0  # a process inside a GPU driver call outlasts SIGKILL for a while
_TAIL_BYTES = 16_000


def supervised(argv: Sequence[str], python: str = sys.executable, grace_s: float = _GRACE_S) -> list[str]:
    """Wrap a command in a supervisor of its own, for a Slurm node that shares our files."""
    return _supervisor_argv(python, grace_s, 0, 0, os.environ) + list(argv)


def _supervisor_argv(python: str, grace_s: float, status_fd: int, parent: int, env: Mapping[str, str]) -> list[str]:
    script = str(Path(__file__).with_name("supervisor.py"))
    return [python, "-I", "-S", script, str(grace_s), str(status_fd), str(parent), ",".join(secret_names(env))]


def require_program(name: str, advice: str = "install it, or add its folder to PATH", path: str | None = None) -> None:
    if not shutil.which(name, path=path):
        raise InfersweepError(f"the program {name} was not found; {advice}")


class Child:
    """A long-lived command whose output, with secrets blanked, is appended to `log`. Use it in a `with` block.

    `env` adds to our environment, or with `inherit_env=False` is the whole of it.
    """

    def __init__(
        self,
        argv: Sequence[str],
        log: Path,
        *,
        env: Mapping[str, str] | None = None,
        inherit_env: bool = True,
        cwd: Path | None = None,
        grace_s: float = _GRACE_S,
    ) -> None:
        self.log, self._grace_s = log, grace_s
        self._exit_code: int | None = None
        self._polling = threading.Lock()
        self._lease = take_lease(PROCESS_LEASE, unique_name())
        # setproctitle, which vLLM and SGLang call, would otherwise wipe the tag from /proc/PID/environ.
        tag = {TAG_VARIABLE: self.tag, "SPT_NOENV": "1"}
        try:
            self._start(argv, {**(os.environ if inherit_env else {}), **(env or {}), **tag}, cwd)
        except (OSError, ValueError) as error:
            self._lease.release()
            raise InfersweepError(f"cannot start {argv[0]}: {error}") from error
        self._started = time.monotonic()

    def _start(self, argv: Sequence[str], env: Mapping[str, str], cwd: Path | None) -> None:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        reader, writer = os.pipe()
        self._status = os.fdopen(reader, "rb", buffering=0)
        with os.fdopen(writer, "wb"), self.log.open("ab") as output:
            self._log_start = output.tell()
            self._supervisor = subprocess.Popen(
                [*_supervisor_argv(sys.executable, self._grace_s, writer, os.getpid(), env), *argv],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=env,
                cwd=cwd,
                pass_fds=[writer],
                start_new_session=True,  # Ctrl-C reaches us alone, and we stop things in order
            )

    @property
    def tag(self) -> str:
        """The mark by which `tagged` finds its processes."""
        return self._lease.name

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def poll(self) -> int | None:
        """The command's exit code, negative for a signal, or None while it runs."""
        with self._polling:
            if self._exit_code is None and _readable(self._status.fileno(), 0):
                said = self._status.read(16)
                self._exit_code = int(said) if said else self._supervisor.wait()
            return self._exit_code

    def wait(self, timeout_s: float) -> int | None:
        """As `poll`, after waiting at most this long for the end."""
        if self._exit_code is None:
            _readable(self._status.fileno(), timeout_s)
        return self.poll()

    def output(self, max_bytes: int = limits.MIB) -> str:
        """Return the end of what this child wrote."""
        try:
            with self.log.open("rb") as file:
                file.seek(max(self._log_start, file.seek(0, os.SEEK_END) - max_bytes))
                return file.read(max_bytes).decode(errors="replace")
        except OSError:
            return ""

    def tail(self, lines: int = 40) -> str:
        text = self.output(_TAIL_BYTES)
        # A progress bar redraws its line after each carriage return.
        shown = [line.rstrip().rpartition("\r")[2] for line in text.split("\n") if line.strip()]
        return redact("\n".join(shown[-lines:]))

    def state(self) -> str:
        """Say how it ended, or how long it has run."""
        code, age = self.poll(), f"{time.monotonic() - self._started:.1f} s"
        if code is None:
            return f"is still running after {age}"
        if code < 0:
            return f"was killed by signal {-code} ({signal.strsignal(-code)}) after {age}"
        return f"exited with code {code} after {age}"

    def exit_summary(self) -> str:
        """Give its state, and then its last lines."""
        state, tail = self.state(), self.tail()
        return f"{state}; its log is {self.log}\n{tail}" if tail else f"{state}, and wrote nothing"

    def ask_to_stop(self) -> None:
        """Begin stopping without waiting, so that several children go down together."""
        self._supervisor.terminate()

    def stop(self) -> None:
        """SIGTERM to the whole tree, SIGKILL after the grace period, and wait until it is gone."""
        try:
            self._stop()
        finally:
            self._stop()  # Ctrl-C may have cut the first attempt short

    def _stop(self) -> None:
        if self._status.closed:
            return
        self.ask_to_stop()
        try:
            code = self._supervisor.wait(self._grace_s + _KILL_WAIT_S)
        except subprocess.TimeoutExpired:
            warn(f"a process that writes to {self.log} survives SIGKILL; its GPU driver may be stuck")
            self._lease.abandon()
            code = -signal.SIGKILL
        else:
            if code < 0 or sys.platform != "linux":  # the supervisor was killed itself, or cannot see orphans
                kill_tagged(self.tag)
            self._lease.release()
            self.poll()
        with self._polling:
            self._exit_code = code if self._exit_code is None else self._exit_code
            self._status.close()


def _readable(descriptor: int, timeout_s: float) -> bool:
    poller = select.poll()  # select() refuses descriptors past 1023, which a large load reaches
    poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(timeout_s * 1000))


def wait_until(is_done: Callable[[], bool], timeout_s: float) -> bool:
    """Ask, more and more slowly, until the answer is yes or the time is up."""
    started = time.monotonic()
    while not is_done():
        if (waited := time.monotonic() - started) > timeout_s:
            return False
        time.sleep(min(2, 0.05 + waited / 5))
    return True


def tagged(*tags: str) -> set["psutil.Process"]:
    """Find this host's processes that descend from a Child with one of these tags."""
    import psutil

    found = set()
    for pid in set(psutil.pids()) - {os.getpid()}:
        with suppress(psutil.Error):
            if (process := psutil.Process(pid)) not in found and process.environ().get(TAG_VARIABLE) in tags:
                found |= {process, *process.children(recursive=True)}
    return found


def kill_tagged(tag: str) -> int:
    """Kill the processes that descend from the Child with this tag, and count them."""
    import psutil

    killed: set[psutil.Process] = set()
    deadline = time.monotonic() + _KILL_WAIT_S
    while (alive := tagged(tag)) and time.monotonic() < deadline:
        for process in alive:
            with suppress(psutil.Error):
                process.kill()
        killed |= alive
        time.sleep(0.02)
    return len(killed)


def run_bytes(
    argv: Sequence[str], timeout_s: float, env: Mapping[str, str], cwd: Path | None, check: bool
) -> subprocess.CompletedProcess[bytes]:
    """Run a short command to its end. One that is missing, late or (with `check`) fails raises InfersweepError."""
    name = " ".join(argv[:2])
    try:
        done = subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout_s,
            env=env,
            cwd=cwd,
            start_new_session=True,  # a second Ctrl-C must not reach a clean-up command
        )
    except subprocess.TimeoutExpired:
        raise InfersweepError(f"`{name}` gave no answer within {timeout_s:g} s") from None
    except (OSError, ValueError) as error:
        raise InfersweepError(f"cannot run {argv[0]}: {getattr(error, 'strerror', error)}") from None
    if check and done.returncode:
        said = redact((done.stderr or done.stdout).decode(errors="replace").strip()[-2000:])
        raise InfersweepError(f"`{name}` exited with code {done.returncode}: {said}")
    return done


def run(
    argv: Sequence[str],
    *,
    timeout_s: float = 120,
    env: Mapping[str, str] | None = None,
    inherit_env: bool = True,
    check: bool = True,
) -> subprocess.CompletedProcess[str]:
    """As `run_bytes`, for a command that prints text. `env` and `inherit_env` are as a Child's."""
    done = run_bytes(argv, timeout_s, {**(os.environ if inherit_env else {}), **(env or {})}, None, check)
    stdout, stderr = (output.decode(errors="replace") for output in (done.stdout, done.stderr))
    return subprocess.CompletedProcess(argv, done.returncode, stdout, stderr)
