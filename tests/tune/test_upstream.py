"""The engine's newer pull requests, as next experiments."""

import socket

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def workshop(workshop):
    workshop.engine(releases={"repository": "lab/engine"}, **{"version-command": ["echo", "engine 1.2.0+cu130"]})
    return workshop.task(mode="shadow")


def test_those_that_name_the_model_are_next_experiments_and_github_learns_only_the_release(workshop, hub):
    later = ["Faster Toy attention (#2)", "Tidy the docs (#3)"]
    hub.add_upstream("lab/engine", {"v1.2.0": (None, ["Toy arrives (#1)"]), "main": ("v1.2.0", later)})
    asked, answer = [], hub.answer
    hub.answer = lambda method, request: asked.append(request) or answer(method, request)
    decision = workshop.run(env=hub.env)
    assert decision["upstream"] == ["Merged in lab/engine after v1.2.0: #2 Faster Toy attention (toy)"]
    assert "Faster Toy attention" in (workshop.root / "out/report.md").read_text().partition("# Next")[2]
    assert asked and "toy" not in str(asked).lower() and not decision["degraded"]
    asked.clear()
    assert workshop.run("--skip-upstream", out="again", env=hub.env)["upstream"] == [] == asked


@pytest.mark.parametrize("listens", [False, True], ids=["refuses", "never answers"])
def test_a_github_that_is_down_only_degrades_the_session(workshop, listens):
    with socket.socket() as github:
        github.bind(("127.0.0.1", 0))
        if listens:
            github.listen()
        decision = workshop.run(env={"GITHUB_API_URL": f"http://127.0.0.1:{github.getsockname()[1]}"})
    (note,) = decision["degraded"]
    assert "pull requests of lab/engine are not listed" in note and decision["baseline_value"]
    assert "waiting" not in workshop.done.stderr
