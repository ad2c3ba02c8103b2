from pathlib import Path

import pytest
from click.testing import CliRunner

from infersweep.cli.project import command
from infersweep.core.errors import InfersweepError
from tests.support.projections import parse_csv, write_csv


@pytest.fixture
def ask(tmp_path):
    """`infersweep project` in this process. Anchors are rows or a path; `ask.warnings` is the last standard error."""

    def run(anchors, *queries, flags=(), expect=0):
        source = anchors if isinstance(anchors, Path) else anchors and write_csv(tmp_path / "anchors.csv", anchors)
        args = ["--queries", write_csv(tmp_path / "queries.csv", queries), *(["--anchors", source] if source else [])]
        done = CliRunner().invoke(command, [*map(str, args), *flags])
        if not isinstance(done.exception, InfersweepError | None):
            raise done.exception
        run.warnings = done.stderr + str(done.exception or "")
        assert done.exit_code == expect, run.warnings
        rows = parse_csv(done.stdout)
        if expect and not rows:
            return None
        assert len(rows) == len(queries), done.stderr
        return rows if len(queries) > 1 else rows[0]

    return run
