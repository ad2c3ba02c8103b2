import json

import pytest

from tests.plan.support import FIRST, HISTORY, SECOND, entry, four_kinds, link, write_configs
from tests.support import infersweep

REFS = ["--base-ref", "main", "--head-ref", "pr"]
NEW = "\n" + entry("toy-sf")
APPEND_ONLY = "  append-only: true\n"


@pytest.fixture
def plan(command, repo):
    def run(*flags, expect=0):
        done = command("plan", *REFS, *flags, cwd=repo.root, expect=expect)
        return done.stderr if expect else json.loads(done.stdout)

    return run


def concs(plan):
    lists = {f"{nodes}.{name}": rows for nodes in ("single_node", "multi_node") for name, rows in plan[nodes].items()}
    lists |= {name: rows for name, rows in plan.items() if name.endswith("evals") and rows}
    return {name: [row["conc"] for row in rows] for name, rows in lists.items()}


def test_a_branch_behind_main_plans_its_own_entries(repo):
    repo.commit(HISTORY + NEW)
    repo.advance_main(HISTORY + "\n" + entry("toy-mf", link(3)))
    plan = json.loads(infersweep("plan", *REFS, "--changelog-file", repo.changelog, cwd=repo.root).stdout)
    assert concs(plan) == {"single_node.8k1k": [4, 8, 16, 32, 64], "evals": [32, 64]}
    assert [each["config-keys"] for each in plan["changelog_metadata"]["entries"]] == [["toy-sf"]]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("  \n\n", "").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.rstrip().encode("utf-16"),
        lambda text: text.replace(link(1), link(9)).encode(),
    ],
)
def test_spacing_encoding_and_corrected_links_plan_nothing_more(repo, plan, saved):
    repo.commit(saved(HISTORY + NEW))
    assert concs(plan("--evals-only")) == {"evals": [32, 64]}


def test_no_new_entry_is_an_empty_plan(repo, plan):
    assert concs(plan()) == {}
    assert len(plan()) == 7
    assert concs(plan("--base-ref", "0" * 40)) == {}


def test_trimming_covers_every_kind_but_not_evals(repo, plan):
    repo.commit(HISTORY + "\n" + entry("toy-*"))
    assert concs(plan("--trim-conc")) == {
        "single_node.8k1k": [4],
        "single_node.agentic": [2],
        "multi_node.8k1k": [[8]],
        "multi_node.agentic": [[16]],
        "evals": [32, 64],
        "agentic_evals": [8],
        "multinode_evals": [[32, 8, 64]],
        "multinode_agentic_evals": [[32]],
    }


def test_overlapping_entries_plan_each_point_once(repo, plan):
    repo.commit(HISTORY + NEW + NEW + "\n" + entry("toy-sf", more="  all-evals: true\n"))
    assert concs(plan()) == {"single_node.8k1k": [4, 8, 16, 32, 64], "evals": [4, 8, 16, 32, 64]}


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (HISTORY.replace("Change older", "Other") + NEW, 10, "line 8 of main:perf-changelog.yaml was edited"),
        (SECOND + NEW, 1, "line 1 of main:perf-changelog.yaml was removed"),
        (FIRST, 8, "was removed"),
        (SECOND + "\n" + FIRST, 7, "was moved"),
        (HISTORY.replace(link(2), "XXX"), 12, 'pr-link became "XXX"'),
        (HISTORY + "\n" + entry("toy-s?"), 15, 'no config matches "toy-s?"'),
        (HISTORY + "\n" + entry("toy-sf", more="  eval-only: true\n"), 18, 'did you mean "evals-only"'),
        (HISTORY + "\n" + entry("toy-sf", more=APPEND_ONLY + "  all-evals: true\n"), 19, "remove all-evals"),
    ],
)
def test_refusals_name_the_line(repo, plan, text, line, words):
    repo.commit(text)
    message = plan(expect=1)
    assert message.startswith(f"perf-changelog.yaml:{line}: ")
    assert words in message


def test_an_unknown_ref_is_named(plan):
    assert 'no commit "--output=x"' in plan("--base-ref=--output=x", expect=1)


def first_entry(configs, key):
    return next(iter(configs[key]["scenarios"].values()))[0]["search-space"][0]


def more_points():
    configs = four_kinds()
    first_entry(configs, "toy-sf")["conc-end"] = 128
    first_entry(configs, "toy-mf")["conc-list"] = [256, 32, 8, 64, 2]
    return configs


def test_append_only_plans_the_new_points_on_the_merge_commit_too(repo, plan):
    write_configs(repo.root, more_points())
    repo.commit(HISTORY + "\n" + entry("toy-*f", more=APPEND_ONLY))
    newer = four_kinds()
    newer["toy-sa"]["image"] = "example/engine:2"
    repo.advance_main(configs=newer)
    expected = {"single_node.8k1k": [128], "multi_node.8k1k": [[256, 2]]}
    assert concs(plan()) == expected
    repo.git("switch", "-q", "--detach", "main")
    repo.git("merge", "-q", "--no-edit", "pr")
    assert concs(plan()) == expected


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda configs: configs["toy-sf"].update(image="other"), "lost or changed its point"),
        (lambda configs: configs["toy-sa"].update(image="other"), '"toy-sa" changed, and no new entry selects it'),
        (lambda configs: configs.pop("toy-ma"), '"toy-ma" was removed'),
        (lambda configs: configs.update(four_kinds()), "no new point"),
        (
            lambda configs: configs["toy-sf"]["scenarios"]["fixed-seq-len"][0]["search-space"].append(
                {"tp": 2, "spec-decoding": "mtp", "conc-list": [4]}
            ),
            "a curve that was not measured",
        ),
    ],
)
def test_append_only_refuses_any_other_change(repo, plan, edit, words):
    edit(configs := more_points())
    write_configs(repo.root, configs)
    repo.commit(HISTORY + "\n" + entry("toy-*f", more=APPEND_ONLY))
    assert words in plan(expect=1)
