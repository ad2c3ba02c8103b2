import pytest
from click.testing import CliRunner

from infersweep.cli.main import cli
from infersweep.core.errors import InfersweepError
from tests.plan.support import HISTORY, Scratch, four_kinds, write_configs


@pytest.fixture
def command(monkeypatch):
    """Run the command line in this process, for tests with many cases: `.exit_code`, `.stdout` and `.stderr`."""

    def run(*args, cwd, expect=0, stdin=None):
        monkeypatch.chdir(cwd)
        result = CliRunner().invoke(cli, list(map(str, args)), input=stdin)
        if isinstance(result.exception, InfersweepError):
            result.exit_code = result.exception.exit_code
            result.stderr_bytes += str(result.exception).encode()
        elif not isinstance(result.exception, SystemExit | None):
            raise result.exception
        assert expect is None or result.exit_code == expect, result.stderr
        return result

    return run


@pytest.fixture
def repo(tmp_path):
    """A repository with two entries of history on main, checked out on the branch `pr`."""
    scratch = Scratch(write_configs(tmp_path, four_kinds()))
    scratch.commit(HISTORY)
    scratch.git("switch", "-qc", "pr")
    return scratch
