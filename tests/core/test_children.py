import os
import signal
import subprocess
import sys

import pytest

from infersweep.core import children
from infersweep.core.children import Child
from infersweep.core.errors import InfersweepError
from infersweep.launch.leftovers import remove_leftovers
from tests.support import eventually
from tests.support.launches import alive, kill_with_supervisors

# Leaves a daemon that has its own session, an empty environment, no parent, and ignores SIGTERM.
DAEMON = """(env -i setsid sh -c 'trap "" TERM; echo $$ > daemon; while :; do sleep 1; done' &)"""


@pytest.fixture(autouse=True)
def own_leases(tmp_path, monkeypatch):
    monkeypatch.setenv("INFERSWEEP_CACHE", str(tmp_path / "cache"))


def pid_in(path):
    return int(eventually(lambda: path.exists() and path.read_text()))


def shell(script, folder, **options):
    return Child(["sh", "-c", script], folder / "log", cwd=folder, grace_s=0.1, **options)


def test_stopping_ends_a_double_forked_daemon(tmp_path):
    with shell(f"{DAEMON}; sleep 100", tmp_path):
        daemon = pid_in(tmp_path / "daemon")
    assert not alive(daemon)
    assert not list((tmp_path / "cache").glob("claims/*/*"))


@pytest.mark.slow
def test_the_exit_is_known_while_the_rest_of_the_tree_still_resists(tmp_path):
    script = f"{DAEMON}; until [ -s daemon ]; do sleep 0.01; done; echo out of memory; exit 3"
    with Child(["sh", "-c", script], tmp_path / "log", cwd=tmp_path, grace_s=100) as child:
        assert child.wait(30) == 3
        daemon = pid_in(tmp_path / "daemon")
        assert alive(daemon)
        assert "exited with code 3" in child.exit_summary()
        assert child.exit_summary().endswith("out of memory")
        os.kill(daemon, signal.SIGKILL)


def test_a_signal_is_named(tmp_path):
    with shell("kill -9 $$", tmp_path) as child:
        assert child.wait(30) == -9
        assert "killed by signal 9" in child.exit_summary()


def test_a_secret_is_blanked_even_when_it_comes_in_two_writes(tmp_path):
    script = 'echo "a $HF_TOKEN"; printf hf_abc; sleep 0.1; printf "def123 hf_"'
    with shell(script, tmp_path, env={"HF_TOKEN": "hf_abcdef123"}) as child:
        child.wait(30)
    assert (tmp_path / "log").read_text() == "a [secret]\n[secret] hf_"


def test_the_tail_is_of_this_boot_and_shows_a_progress_bar_once(tmp_path):
    (tmp_path / "log").write_text("an earlier boot\n")
    with shell(r"printf '1%%\r50%%\r100%%\n'", tmp_path) as child:
        child.wait(30)
    assert child.tail() == "100%"


def test_a_full_disk_does_not_stall_the_command(tmp_path):
    (tmp_path / "log").symlink_to("/dev/full")
    with shell("head -c 1000000 /dev/zero", tmp_path) as child:
        assert child.wait(30) == 0


def test_a_missing_program_is_named(tmp_path):
    with Child(["no-such-engine"], tmp_path / "log") as child:
        assert child.wait(30) == 127
        assert "cannot start no-such-engine" in child.tail()
    with pytest.raises(InfersweepError, match="cannot run no-such-engine"):
        children.run(["no-such-engine"])


@pytest.fixture
def harness(tmp_path):
    code = (
        "import pathlib, sys, time; from infersweep.core.children import Child;"
        "child = Child(['sh', '-c', sys.argv[1]], pathlib.Path('log'), grace_s=0.1); time.sleep(100)"
    )
    worker = """setsid sh -c 'trap "" TERM; echo $$ > worker; exec sleep 100' &"""
    script = f"{worker} until [ -s worker ]; do sleep 0.01; done; echo $$ > engine; exec env -i sleep 100"
    with subprocess.Popen([sys.executable, "-c", code, script], cwd=tmp_path) as process:
        yield process, pid_in(tmp_path / "engine")
        process.kill()


def test_the_tree_ends_when_the_harness_is_killed(harness):
    process, engine = harness
    process.kill()
    eventually(lambda: not alive(engine))


def test_the_tree_ends_when_the_harness_and_its_supervisor_are_killed_together(harness, tmp_path):
    process, engine = harness
    kill_with_supervisors(process)
    eventually(lambda: not alive(engine) and not alive(pid_in(tmp_path / "worker")))


def test_leftovers_are_removed_only_once_their_owner_is_dead(harness, tmp_path):
    process, engine = harness
    assert remove_leftovers() == []
    assert alive(engine)
    kill_with_supervisors(process, watchdogs=True)
    os.kill(engine, signal.SIGKILL)
    eventually(lambda: not alive(engine))
    assert remove_leftovers() == ["1 running program"]
    assert not alive(pid_in(tmp_path / "worker"))
    assert remove_leftovers() == []
