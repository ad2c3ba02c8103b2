import pytest

from tests.bump.support import VLLM
from tests.support.registry import StandInRegistry


@pytest.fixture
def registry(hub, monkeypatch):
    """The stand-in registry, which the command asks for every image, and the stand-in for GitHub."""
    with StandInRegistry({VLLM: ["v0.27.1", "v0.28.0", "v0.29.0rc1", "v0.28.0-cu129", "latest"]}).serving() as standin:
        for name, value in (hub.env | {"INFERSWEEP_REGISTRY_MIRROR": standin.host}).items():
            monkeypatch.setenv(name, value)
        yield standin
