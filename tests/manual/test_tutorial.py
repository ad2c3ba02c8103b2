"""The tutorial works as it is written, on the real llama.cpp."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT
from tests.support.sweeps import rows_of

TUTORIAL = (ROOT / "docs/tutorial.md").read_text()


def steps():
    """Its blocks as shell text, but for the installation and what needs GitHub itself."""
    for language, block in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", TUTORIAL):
        if language == "yaml":
            yield f"cat > {block.split()[1]} <<'END'\n{block}END\n"
        elif language == "sh" and not re.search(r"(?m)^(pip|gh) ", block):
            yield block


def test_it_is_short():
    assert len(TUTORIAL.split()) < 1000


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.usefixtures("llama")
def test_it_leads_from_a_curve_to_a_branch_that_asks_for_a_sweep(tmp_path):
    (tmp_path / "gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
    env = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "GIT_CONFIG_GLOBAL": str(tmp_path / "gitconfig"),
    }
    script = "".join([*steps(), "infersweep plan --base-ref main --head-ref first-sweep > ../plan.json"])
    done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]

    assert len(rows_of(tmp_path / "demo")) == 4
    (before,), (after,) = (rows_of(tmp_path / "sweeps/results" / side) for side in ("before", "after"))
    assert "--parallel 1 " in after["infersweep"]["command"] + " "
    assert "--parallel 8 " in before["infersweep"]["command"] + " "
    assert "1 point compared" in done.stdout
    assert "Qwen/Qwen3-8B" in (tmp_path / "plan.json").read_text()
