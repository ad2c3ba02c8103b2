"""`--write` changes the tags, and nothing else."""

import pytest
import yaml

from tests.bump.support import MASTER, NEW, OLD, QWEN, VLLM, config, contents, proposals, repository
from tests.github.standin.state import git
from tests.support import infersweep, write_files
from tests.support.sweeps import dump, multi_node_config

pytestmark = pytest.mark.slow

RECIPES = "benchmarks/multi_node/srt-slurm-recipes"
REST = "".join(f"  {line}\n" for line in dump(config()).splitlines()[1:])
# `NEW` marks what is to change.
TYPED = f"""# Über {OLD}
first: &first
  image:   "NEW"  # was {OLD}
{REST}
merged: {{<<: *first, precision: fp4}}
spelled:
  image: &image 'docker.io#NEW'
{REST}aliased: {{<<: *first, image: *image}}
longer: {{<<: *first, image: {OLD}-cu130}}
pinned: {{<<: *first, image: "{OLD}@sha256:00"}}"""


def multi_node(*settings):
    return multi_node_config(settings=settings, image=OLD, **QWEN | {"framework": "dynamo-vllm"})


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_only_the_tags_change_however_the_file_is_written(registry, tmp_path, encoding, newline):
    def saved(image):
        return TYPED.replace("NEW", image).replace("\n", newline).encode(encoding)

    root, real = repository(tmp_path), tmp_path / "real.yaml"
    real.write_bytes(saved(OLD))
    real.chmod(0o640)
    (root / MASTER).unlink()
    (root / MASTER).symlink_to(real)
    before = contents(root)
    assert "-> v0.28.0" in infersweep("bump", "--config-files", MASTER, cwd=root).stdout and contents(root) == before
    ascii_locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    infersweep("bump", "--config-files", MASTER, "--write", cwd=root, env=ascii_locale)
    assert real.read_bytes() == saved(NEW) and real.stat().st_mode & 0o777 == 0o640
    (entry,) = yaml.safe_load((root / "perf-changelog.yaml").read_text())
    assert entry["config-keys"] == ["first", "merged", "spelled", "aliased"]
    assert entry["description"] == [f"Update {OLD} to v0.28.0"]


def test_the_change_passes_the_gate_and_is_made_once(registry, tmp_path):
    root = repository(tmp_path, {"a": config(), "b": config(f"{VLLM}:v0.27.0"), "c": config(precision="fp4")})
    for words in ("init --quiet --initial-branch=main", "add .", "commit --quiet -m Start"):
        git(root, *words.split())
    infersweep("bump", "--config-keys", "a", "b", "--write", cwd=root)
    assert [each["image"] for each in yaml.safe_load((root / MASTER).read_text()).values()] == [NEW, NEW, OLD]
    assert infersweep("changelog", "check", cwd=root).stderr == "perf-changelog.yaml: 2 new entries, 6 points\n"
    after = contents(root)
    assert "1 image, 1 current" in infersweep("bump", "--config-keys", "a", "b", "--write", cwd=root).stderr
    assert contents(root) == after


def test_the_configs_own_recipes_follow_and_what_is_left_is_named(registry, tmp_path):
    recipe = "model: {container: 'NEW'}\nidentity:\n  container:\n    image: NEW\n  frameworks: {vllm: 0.27.1}\n"
    files = {f"{RECIPES}/{name}.yaml": recipe.replace("NEW", OLD) for name in ("own", "eval", "unused")}
    files["runners/launch_h200.sh"] = f'# {OLD}\nCONTAINER_KEY="{OLD}"\n'
    own = multi_node("CONFIG_FILE=recipes/own.yaml:base", "EVAL_CONFIG_FILE=recipes/eval.yaml")
    root = repository(tmp_path, {"own": own, "far": multi_node("CONFIG_FILE=recipes/far.yaml")}, files)
    script, identity, far = proposals(root, "--write")["own"]["by_hand"]
    texts = [(root / name).read_text() for name in files]
    assert texts == [recipe.replace("NEW", NEW)] * 2 + list(files.values())[2:]
    assert script.endswith("runners/launch_h200.sh:2") and "own.yaml:5 and 1 other" in identity and "far.yaml" in far


def shared_anchor(root):
    write_files(root, {MASTER: f"a: &a\n  image: {OLD}\n{REST}b: {{<<: *a, precision: fp4}}\n"})
    return f'{MASTER}:2: "b" shares this image'


def shared_recipe(root):
    both = multi_node("CONFIG_FILE=recipes/both.yaml")
    masters = {MASTER: dump({"a": both}), "configs/other-master.yaml": dump({"b": both})}
    write_files(root, masters | {f"{RECIPES}/both.yaml": f"model: {{container: {OLD}}}"})
    return '"b" shares this recipe'


def broken_changelog(root):
    write_files(root, {"perf-changelog.yaml": "- a: [\n"})
    return "is not YAML"


@pytest.mark.parametrize("spoil", [shared_anchor, shared_recipe, broken_changelog])
def test_a_refusal_leaves_every_file_as_it_was(registry, tmp_path, spoil):
    said, before = spoil(repository(tmp_path, {"a": config()})), contents(tmp_path)
    done = infersweep("bump", "--config-files", MASTER, "--config-keys", "a", "--write", cwd=tmp_path, expect=1)
    assert said in done.stderr and contents(tmp_path) == before
