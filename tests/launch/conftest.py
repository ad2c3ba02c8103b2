import pytest

from infersweep.launch.base import Site


@pytest.fixture(autouse=True)
def own_claims(tmp_path, monkeypatch):
    """Leftovers are looked for among this test's claims alone."""
    monkeypatch.setenv("INFERSWEEP_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "job", "test_0")
