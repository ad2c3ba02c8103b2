"""The manual and --help say what the product does: their examples parse or run, and their links lead somewhere."""

import re
import shlex
import shutil
import subprocess
import sys

import click
import pytest

from infersweep import __version__
from tests.support import ROOT, infersweep, write_files
from tests.support.commands import all_commands

pytestmark = pytest.mark.slow
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "evals/EVALS.md",
    ROOT / ".github/workflows/README.md",
    *sorted(ROOT.glob("docs/**/*.md")),
]
COMMANDS = all_commands()
HEAVY = {"cattrs", "huggingface_hub", "jinja2", "jsonschema", "numpy", "pandas", "requests", "rich", "scipy"}


def blocks(language):
    written = [page.read_text() for page in PAGES if page.parent.name != "reference"]  # that one repeats --help
    return [block for text in written for block in re.findall(rf"(?ms)^ *```{language}\n(.*?)^ *```", text)]


def invocations(text):
    """The arguments of each `infersweep ...` in shell text."""
    for found in re.finditer(
        r"(?m)(?:^\s*(?:\w+=\S+ +)*|\| |&& )(?:\.venv/bin/)?infersweep (.*)", text.replace("\\\n", " ")
    ):
        words = shlex.split(found[1], comments=True)
        yield tuple(words[: next((i for i, word in enumerate(words) if word in ("|", ">", "&&")), None)])


IN_DOCS = sorted({words for block in blocks("sh") for words in invocations(block)})
IN_HELP = {path: list(invocations(command.help.partition("Example")[2])) for path, command in COMMANDS.items()}


def assert_parses(words):
    path = max((path for path in COMMANDS if words[: len(path)] == path), key=len)
    command, arguments = COMMANDS[path], words[len(path) :]
    assert not isinstance(command, click.Group) or arguments[0].startswith("-"), f"no command in {words}"
    known = {
        name for option in command.get_params(click.Context(command)) for name in option.opts + option.secondary_opts
    }
    own = arguments[: arguments.index("--")] if "--" in arguments else arguments
    assert {word.partition("=")[0] for word in own if re.match(r"--?[a-z]", word)} <= known, words


@pytest.mark.parametrize("path", COMMANDS, ids=" ".join)
def test_every_help_has_an_example_of_real_flags(path):
    assert IN_HELP[path]
    for words in IN_HELP[path]:
        assert_parses(words)


def test_the_manuals_commands_have_real_flags():
    assert len(IN_DOCS) > 20
    for words in IN_DOCS:
        assert_parses(words)


@pytest.mark.parametrize(
    "words", [w for w in IN_DOCS if "--config-files" in w and (w[0] == "matrix" or "--dry-run" in w)], ids=" ".join
)
def test_the_manuals_commands_that_start_nothing_run(words):
    assert len(infersweep(*words, cwd=ROOT).stdout) > 100


def test_the_manuals_files_pass_check(tmp_path):
    """A YAML example whose first line is a comment with its path."""
    files = {found[1]: block for block in blocks("yaml") if (found := re.match(r"# (\S+\.yaml)\b", block))}
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    shutil.copytree(ROOT / "benchmarks", tmp_path / "benchmarks")
    assert len(files) >= 3
    files |= {f"data/gsm8k-{split}.jsonl": '{"question": "1 + 1?", "answer": "#### 2"}' for split in ("test", "train")}
    infersweep("check", cwd=write_files(tmp_path, files))


def assert_leads_somewhere(path, anchor):
    assert path.exists()
    if anchor:
        titles = re.findall(r"(?m)^#+ (.*)", path.read_text())
        assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], path.name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        assert_leads_somewhere(page.parent / target if target else page, anchor)


@pytest.mark.parametrize(("readme", "base"), [("README.md", ROOT), ("docs/README.zh-CN.md", ROOT / "docs")])
def test_each_readme_lists_every_page(readme, base):
    pages = [str(page.relative_to(base)) for page in ROOT.glob("docs/**/*.md") if page != ROOT / readme]
    assert [page for page in pages if f"]({page})" not in (ROOT / readme).read_text()] == []


def test_pages_that_the_code_and_the_shipped_files_name_are_there():
    files = [
        path
        for folder in ("utils", ".github", "configs", "benchmarks", "runners", "evals")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".py", ".yaml", ".yml", ".md", ".json", ".sh")
    ]
    named = {
        found
        for path in [*files, ROOT / "perf-changelog.yaml"]
        for found in re.findall(r"(?<![\w/])(docs/[\w/.-]+\.md)(?:#([\w-]+))?", path.read_text())
    }
    assert len(named) > 5
    for page, anchor in named:
        assert_leads_somewhere(ROOT / page, anchor)


def test_help_loads_no_heavy_library():
    code = "import sys; from tests.support.commands import all_commands; all_commands(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert HEAVY.intersection(loaded.split()) == set()


def test_version():
    assert infersweep("--version").stdout == f"infersweep, version {__version__}\n"


@pytest.mark.parametrize(("typed", "offered"), [("ma", "matrix"), ("run full-sweep --rep", "--repeats")])
def test_shell_completion(typed, offered):
    env = {
        "_INFERSWEEP_COMPLETE": "bash_complete",
        "COMP_WORDS": f"infersweep {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    assert infersweep(env=env).stdout == f"plain,{offered}\n"
