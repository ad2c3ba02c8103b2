import json
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path
from unittest.mock import ANY

import click
import pytest

from infersweep.core.errors import InputError, UsageError
from infersweep.workspace import pin
from infersweep.workspace.renewal import SOURCE_FILE
from infersweep.workspace.scaffold import renew_workflows, scaffold
from tests.github.standin.state import git
from tests.support import ROOT, infersweep, write_files

COMMIT = "c" * 40
PINNED = f"git+https://example.org/infersweep.git@{COMMIT}"


def commit_all(root):
    git(root, "init", "--quiet")
    git(root, "add", "--all")
    git(root, "commit", "--quiet", "-m", "Start")


def content(root):
    return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_the_scaffold_passes_check_plans_and_has_this_projects_workflows(tmp_path):
    infersweep("init", "repo", "--source", PINNED, cwd=tmp_path)
    root = tmp_path / "repo"
    assert "warning" not in infersweep("check", cwd=root).stderr
    dry_run = ["run", "full-sweep", "--config-files", "configs/nvidia-master.yaml", "--dry-run", "--json"]
    (job,) = json.loads(infersweep(*dry_run, cwd=root).stdout)["jobs"]
    assert job["launch"] and len(job["points"]) == 5
    ours = content(ROOT / ".github") | {"actions/infersweep/source.txt": f"{PINNED}\n".encode()}
    del ours["workflows/test.yml"]
    assert content(root / ".github") == ours | {"actions/infersweep/as-written.json": ANY}


def test_nothing_of_the_users_is_replaced_unless_they_ask_for_the_workflows(tmp_path):
    write_files(tmp_path, {"README.md": "mine", "perf-changelog.yaml": "# mine", ".github/workflows/sweep.yml": "old"})
    before = content(tmp_path)
    with pytest.raises(InputError, match=r"perf-changelog\.yaml: exists already"):
        scaffold(tmp_path, PINNED)
    assert content(tmp_path) == before
    write_files(tmp_path, {".github/actions/infersweep/infersweep-0.0.1-py3-none-any.whl": "old"})
    renew_workflows(tmp_path, PINNED)
    after = content(tmp_path)
    assert [name for name in before if before[name] != after[name]] == [".github/workflows/sweep.yml"]
    assert not any(name.endswith(".whl") or name.startswith("configs") for name in after)
    assert [text for name, text in after.items() if name.endswith(".orig")] == [b"old"]


def test_a_workflow_that_git_holds_is_renewed_without_a_copy(tmp_path):
    write_files(tmp_path, {".github/workflows/sweep.yml": "old"})
    commit_all(tmp_path)
    infersweep("init", tmp_path, "--workflows-only", "--source", PINNED)
    assert not list(tmp_path.rglob("*.orig"))


@pytest.mark.parametrize(
    "source",
    [
        "infersweep",
        "infersweep==1.0",
        "git+https://example.org/x@main",
        "missing.whl",
        PINNED.replace("//", "//token@"),
        f"https://example.org/i.whl?token=t#sha256={'d' * 64}",
    ],
)
def test_a_source_that_is_not_pinned_or_holds_a_login_is_refused(tmp_path, source):
    with pytest.raises(UsageError):
        scaffold(tmp_path, source)
    assert not content(tmp_path)


@pytest.mark.parametrize(
    ("origin", "expected"),
    [
        ({"url": "https://example.org/infersweep.git", "vcs_info": {"vcs": "git", "commit_id": COMMIT}}, PINNED),
        (
            {"url": "https://example.org/i.whl", "archive_info": {"hashes": {"sha256": "d" * 64}}},
            f"https://example.org/i.whl#sha256={'d' * 64}",
        ),
        ({"url": "https://example.org/i.whl", "archive_info": {}}, None),
        ({"url": "file:///home/me/infersweep", "vcs_info": {"vcs": "git", "commit_id": COMMIT}}, None),
        ({"url": "ssh://git@example.org/infersweep", "vcs_info": {"vcs": "git", "commit_id": COMMIT}}, None),
        ({"url": "file:///home/me/infersweep", "dir_info": {"editable": True}}, None),
    ],
)
def test_only_a_url_that_a_runner_can_fetch_is_taken_from_the_installation(tmp_path, monkeypatch, origin, expected):
    write_files(tmp_path, {"direct_url.json": json.dumps(origin)})
    monkeypatch.setattr(metadata, "distribution", lambda _: metadata.Distribution.at(tmp_path))
    assert pin.installed_url() == expected


def test_an_installation_knows_the_wheel_or_the_checkout_that_it_equals(tmp_path):
    wheel = tmp_path / "infersweep.whl"
    wheel.write_bytes(pin.installed_wheel().content)
    assert pin.is_installed_from(str(wheel)) and pin.is_installed_from(str(ROOT))
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr("infersweep/newer.py", "")
    assert not any(map(pin.is_installed_from, (str(wheel), str(tmp_path), PINNED)))


def test_a_source_that_cannot_be_installed_is_never_replaced_by_the_runners_own(tmp_path):
    write_files(tmp_path, {"bin/infersweep": "#!/bin/sh\nexit 1\n"})
    (tmp_path / "bin/infersweep").chmod(0o755)
    env = {"GITHUB_PATH": str(tmp_path / "path"), "RUNNER_TEMP": str(tmp_path), "RUNNER_TOOL_CACHE": str(tmp_path)}
    env["PATH"] = f"{tmp_path}/bin:/usr/bin:/bin"
    command = ["bash", ROOT / ".github/actions/infersweep/install.sh"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 1 and "INFERSWEEP_VENV" in done.stderr
    assert not (tmp_path / "path").exists()


@pytest.mark.slow
def test_the_built_wheel_carries_the_workflows_and_every_data_file(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    names = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    assert {f"infersweep/shipped/.github/{name}" for name in content(ROOT / ".github")} <= set(names)
    assert "infersweep/workspace/scaffold_files/gitignore" in names
    assert pin.is_installed_from(str(next(tmp_path.glob("*.whl"))))


@pytest.mark.slow
def test_the_action_installs_the_scaffolds_wheel_once_and_that_scaffolds_the_same(tmp_path):
    """With no index at all, so a bare name could not be what it installs. `init` needs click alone."""
    root = tmp_path / "repo"
    scaffold(root)
    commit_all(root)
    (tmp_path / "libraries").mkdir()
    (tmp_path / "libraries/click").symlink_to(Path(click.__file__).parent)
    (tmp_path / "libraries/python3").symlink_to(sys.executable)
    env = {"PATH": f"{tmp_path}/libraries:/usr/bin:/bin", "PYTHONPATH": str(tmp_path / "libraries")}
    env |= {"PIP_NO_INDEX": "1", "PIP_NO_DEPS": "1", "GITHUB_PATH": str(tmp_path / "path")}
    env |= {"RUNNER_TEMP": str(tmp_path), "RUNNER_TOOL_CACHE": str(tmp_path / "tools")}

    def install():
        subprocess.run(["bash", ".github/actions/infersweep/install.sh", ""], cwd=root, env=env, check=True)
        return Path((tmp_path / "path").read_text().splitlines()[-1], "infersweep")

    installed_at = install().stat().st_mtime_ns
    command = install()
    assert command.stat().st_mtime_ns == installed_at
    subprocess.run([command, "init", tmp_path / "again"], env=env, check=True, capture_output=True)
    assert (tmp_path / "again" / SOURCE_FILE).read_text().endswith(".whl\n")
    assert all((root / name).read_bytes() == text for name, text in content(tmp_path / "again").items())


def renewed(root, expect=0):
    return infersweep("init", ".", "--workflows-only", "--source", PINNED, cwd=root, expect=expect).stderr


def as_of_an_older_release(root, name, new, old):
    """Make it so that `init` once wrote `old` where it now writes `new`."""
    for path in (root / name, root / ".github/actions/infersweep/as-written.json"):
        path.write_text(path.read_text().replace(new, old))


@pytest.mark.parametrize("has_record", [True, False])
@pytest.mark.slow
def test_a_sites_edits_survive_renewing_and_a_clash_is_named(tmp_path, has_record):
    infersweep("init", tmp_path, "--source", PINNED)
    name = ".github/workflows/run-sweep.yml"
    as_of_an_older_release(tmp_path, name, "17 1 * * *", "17 2 * * *")
    if not has_record:
        (tmp_path / ".github/actions/infersweep/as-written.json").unlink()
    commit_all(tmp_path)
    own = "\n  ours:\n    runs-on: ubuntu-latest\n    steps: [{run: 'true'}]\n"
    (tmp_path / name).write_text((tmp_path / name).read_text() + own)
    for _ in range(2):
        assert "Redo" not in renewed(tmp_path)
        assert (tmp_path / name).read_text() == (ROOT / name).read_text() + own

    as_of_an_older_release(tmp_path, name, "17 1 * * *", "17 2 * * *")
    (tmp_path / name).write_text((tmp_path / name).read_text().replace("17 2 * * *", "0 0 * * 0"))
    assert f"Redo your edits of {name}" in renewed(tmp_path)
    assert "0 0 * * 0" in next((tmp_path / ".github/workflows").glob("run-sweep.yml.*.orig")).read_text()


def test_replacing_another_harnesss_workflows_lists_what_is_left_to_do(tmp_path):
    old = "jobs:\n  bench:\n    uses: ./.github/workflows/template.yml\n  ingest:\n    runs-on: x\n"
    old += "    steps: [{run: 'curl -u ${{ secrets.SITE_PAT }} api/dispatches'}]\n"
    workflows = {"run-sweep.yml": old, "template.yml": "on: workflow_call\n", "README.md": "Ours"}
    write_files(tmp_path, {f".github/workflows/{name}": text for name, text in workflows.items()})
    write_files(tmp_path, {"test_gate.py": "open('run-sweep.yml')\n", "other.py": "# as run-sweep.yml does\n"})
    commit_all(tmp_path)
    told = renewed(tmp_path)
    for words in (
        "git rm .github/workflows/template.yml",
        "DASHBOARD_TOKEN",
        "SITE_PAT",
        "too: ingest",
        "test_gate.py",
    ):
        assert words in told
    assert "other.py" not in told and "Python 3.11" in told
    assert (tmp_path / ".github/workflows/README.md").read_text() == "Ours"
