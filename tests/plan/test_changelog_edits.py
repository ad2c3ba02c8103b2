"""The gate, and the commands that write the changelog."""

import random

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from infersweep.core.errors import InputError
from infersweep.plan.changelog import Changelog, change_between
from infersweep.plan.changelog_edits import entry_text
from infersweep.plan.changelog_layout import laid_out
from tests.plan.support import HISTORY, Scratch, entry, four_kinds, link, write_configs
from tests.support import ROOT, shared, write_files

NEW = "\n" + entry("toy-sf")
PULL = ["--pr-number", "7", "--repo", "acme/sweeps"]


@pytest.fixture
def changelog(command, repo):
    return lambda *args, expect=0: command("changelog", *args, cwd=repo.root, expect=expect).stderr


@given(st.text(), st.text(min_size=1))
def test_any_text_survives_in_an_entry(description, key):
    fields = {"description": [description], "config-keys": [key], "append-only": True, "pr-link": description}
    text = entry_text(fields)
    assert yaml.safe_load(text) == [fields]
    assert text.startswith("- config-keys:\n")
    assert len(text.splitlines()) == 6


def test_add_appends_and_passes_the_gate(repo, changelog):
    changelog("add", "--config-keys", "*-sf", "toy-mf", "--description", 'a: "b" # 混合', "--description", "no")
    changelog("add", "--config-keys", "toy-sa", "--description", "c", "--evals-only")
    assert repo.changelog.read_text().startswith(HISTORY + "\n- config-keys:\n")
    assert yaml.safe_load(repo.changelog.read_text())[2:] == [
        {"config-keys": ["*-sf", "toy-mf"], "description": ['a: "b" # 混合', "no"], "pr-link": "XXX"},
        {"config-keys": ["toy-sa"], "description": ["c"], "evals-only": True, "pr-link": "XXX"},
    ]
    assert changelog("check") == "perf-changelog.yaml: 2 new entries, 12 points\n"


@pytest.mark.parametrize("flags", ["toy-xx", "toy-sf --pr-link soon", "toy-sf --append-only --evals-only"])
def test_a_refused_add_leaves_the_file(repo, changelog, flags):
    changelog("add", "--description", "d", "--config-keys", *flags.split(), expect=1)
    assert repo.changelog.read_text() == HISTORY


def test_no_entry_is_added_to_another_kind_of_file(repo, changelog):
    repo.changelog.write_text(recipes := "- flags: {--a: 1}\n")
    changelog("add", "--description", "d", "--config-keys", "toy-sf", expect=1)
    assert repo.changelog.read_text() == recipes


@pytest.mark.parametrize("committed", [False, True])
def test_the_first_entry_of_a_repository(command, tmp_path, committed):
    repo = Scratch(write_configs(tmp_path, four_kinds()))
    repo.commit("# Append below.\n" if committed else None)
    repo.changelog.write_text("# Append below.\n")
    command("changelog", "check", cwd=tmp_path)
    command("changelog", "add", "--config-keys", "toy-sf", "--description", "d", cwd=tmp_path)
    assert "1 new entry" in command("changelog", "check", cwd=tmp_path).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "history", [lambda: shared("inferencex/perf-changelog.yaml"), lambda: ROOT / "perf-changelog.yaml"]
)
def test_real_histories_take_an_entry(command, tmp_path, history):
    repo = Scratch(write_configs(tmp_path, four_kinds()))
    repo.commit(history().read_bytes())
    command("changelog", "add", "--config-keys", "toy-sf", "--description", "d", cwd=tmp_path)
    command("changelog", "canonicalize", "--base-ref", "main", *PULL, cwd=tmp_path)
    assert "1 new entry" in command("changelog", "check", cwd=tmp_path).stderr
    assert repo.changelog.read_bytes().startswith(history().read_bytes())


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (HISTORY + NEW.rstrip(), 18),
        (HISTORY + NEW + "\n", 19),
        (HISTORY + NEW.lstrip(), 13),
        (HISTORY.replace("  \n\n", "\n") + NEW, 6),
        ((HISTORY + NEW).replace("\n", "\r\n"), 1),
        (NEW.lstrip() + "\n" + HISTORY, 1),
    ],
)
def test_bad_spacing_or_placing_stops_nothing_and_can_be_fixed(repo, changelog, text, line):
    repo.commit(text)
    message = changelog("check", "--base-ref", "main", "--head-ref", "pr")
    assert message.startswith(f"warning: perf-changelog.yaml:{line}: ")
    assert "--fix" in message and "1 new entry" in message
    changelog("check", "--fix")
    assert repo.changelog.read_bytes() == (HISTORY + NEW).encode()


def test_the_gate_refuses_a_link_that_is_none(repo, changelog):
    repo.changelog.write_text(HISTORY + "\n" + entry("toy-sf", "soon"))
    assert 'pr-link is "soon"' in changelog("check", expect=1)


@pytest.mark.parametrize(
    "text",
    [
        HISTORY + "\n- pr-link: XXX\n  config-keys: [toy-sf]\n  description: [d]\n",
        HISTORY + NEW.replace("Change ", "Change\t"),
        HISTORY.replace(link(1), link(9)) + NEW,
        NEW.lstrip() + "\n" + HISTORY.replace("  \n\n", "\n"),
    ],
)
def test_an_entry_in_any_layout_passes_and_gets_its_link(repo, changelog, text):
    repo.changelog.write_text(text)
    assert "1 new entry" in changelog("check")
    changelog("canonicalize", "--base-ref", "main", *PULL)
    assert "XXX" not in repo.changelog.read_text() and "warning" not in changelog("check")


@pytest.mark.parametrize("seed", range(30))
def test_new_entries_are_found_wherever_they_stand_and_no_edit_passes_for_one(seed):
    rng = random.Random(seed)
    old = [entry(rng.choice(["a", "b"]), link(number)) for number in range(1, rng.randint(2, 7))]
    texts = list(old)
    for _ in range(rng.randint(1, 3)):
        texts.insert(rng.randint(0, len(texts)), entry(rng.choice(["a", "b", "c"])))
    base = Changelog.parse("\n".join(old).encode(), "base")
    change = change_between(base, Changelog.parse(rng.choice(["", "\n", "\n \n"]).join(texts).encode(), "head"))
    new = [text for text in texts if text not in old]
    assert [texts[index] for index in change.added] == new and not change.corrected
    assert laid_out(change) == "\n".join(old + new).encode()
    texts[texts.index(rng.choice(old))] = entry("edited", link(1))
    with pytest.raises(InputError):
        change_between(base, Changelog.parse("\n".join(texts).encode(), "head"))


def test_the_gate_passes_a_link_correction_behind_main(repo, changelog):
    repo.commit(HISTORY.replace(link(1), link(9)))
    repo.advance_main(HISTORY + NEW)
    assert "0 new entries" in changelog("check", "--head-ref", "pr")


def test_changes_that_no_entry_selects_are_warned_of(repo, changelog):
    configs = four_kinds()
    configs["toy-mf"]["image"] = configs["toy-ma"]["image"] = "example/engine:2"
    write_configs(repo.root, configs)
    write_files(repo.root, {"benchmarks/toy.yaml": "match: {tp: 2}\nflags: {--max-num-seqs: 64}\n"})
    repo.commit(HISTORY + "\n" + entry("toy-ma"))
    warnings = [line.split(": ")[2] for line in changelog("check").splitlines()[:-1]]
    assert [text.partition(", but")[0] for text in warnings] == [
        'config "toy-sf" has a changed recipe, engine or fleet',
        'config "toy-mf" changed',
    ]


def test_canonicalize_changes_only_the_new_placeholders(repo, changelog):
    note = "\n# A note\n\n"
    repo.commit(HISTORY + NEW + note + entry("XXX", link("XXX")))
    for _ in range(2):
        changelog("canonicalize", "--base-ref", "main", *PULL)
        assert repo.changelog.read_text() == HISTORY + "\n" + entry("toy-sf", link(7)) + note + entry("XXX", link(7))


def test_canonicalize_refuses_the_link_of_another_pull_request(repo, changelog):
    repo.commit(text := HISTORY + NEW + "\n" + entry("toy-mf", link(8)))
    assert link(7) in changelog("canonicalize", "--base-ref", "main", *PULL, expect=1)
    assert repo.changelog.read_text() == text


def conflict(repo, branch, main):
    repo.commit(branch)
    repo.advance_main(main)
    assert repo.git("merge", "main", check=False).returncode


def test_a_conflict_becomes_mains_bytes_and_our_entries(repo, changelog):
    main = HISTORY + "\n\n" + entry("toy-mf", link(3))
    conflict(repo, HISTORY + NEW + "\n" + entry("toy-mf"), main)
    changelog("resolve-conflict", *PULL)
    assert repo.changelog.read_text() == main + "\n" + entry("toy-sf", link(7))
    assert "1 new entry" in changelog("check")


def test_a_conflict_over_a_corrected_link(repo, changelog):
    conflict(repo, HISTORY.replace(link(2), link(9)), HISTORY + NEW)
    changelog("resolve-conflict", *PULL)
    assert repo.changelog.read_text() == HISTORY.replace(link(2), link(9)) + NEW


@pytest.mark.parametrize(
    ("branch", "main", "words"),
    [
        (HISTORY + NEW, HISTORY + "\n" + entry("toy-sf", link(3)), "already has every entry"),
        (HISTORY.replace(link(2), link(8)), HISTORY.replace(link(2), link(9)), "in another way"),
    ],
)
def test_a_conflict_that_cannot_be_resolved_is_left(repo, changelog, branch, main, words):
    assert "not in conflict" in changelog("resolve-conflict", *PULL, expect=1)
    conflict(repo, branch, main)
    before = repo.changelog.read_bytes()
    assert words in changelog("resolve-conflict", *PULL, expect=1)
    assert repo.changelog.read_bytes() == before
