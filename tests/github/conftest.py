import pytest

from infersweep.github.api import GitHub
from infersweep.github.client import RestClient
from tests.github.project import toy_project
from tests.github.standin.state import REPO, TOKEN


@pytest.fixture
def waits():
    """The seconds that the `github` fixture would have slept."""
    return []


@pytest.fixture
def github(hub, waits):
    return GitHub(RestClient(hub.url, TOKEN, sleep=waits.append), REPO)


@pytest.fixture
def project(hub, tmp_path, paced_binary):
    return toy_project(hub, tmp_path / "project", paced_binary)
