import socket
from contextlib import ExitStack

import pytest
from hypothesis import settings

from tests.github.standin.server import StandIn
from tests.support.paced import build_paced_server, paced_server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def closed_port():
    """An address that refuses connections. It is GitHub and every registry, unless a test names its own."""
    with socket.socket() as unlistening, pytest.MonkeyPatch.context() as patch:
        unlistening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unlistening.getsockname()[1]}"
        patch.setenv("GITHUB_API_URL", f"http://{address}")
        patch.setenv("INFERSWEEP_REGISTRY_MIRROR", address)
        yield address


@pytest.fixture
def hub(tmp_path_factory):
    """The stand-in for GitHub."""
    standin = StandIn(tmp_path_factory.mktemp("hub"))
    with standin.serving() as standin.url:
        yield standin
    assert not standin.violations, "\n".join(standin.violations)


@pytest.fixture(scope="session")
def paced_binary(tmp_path_factory):
    return build_paced_server(tmp_path_factory.mktemp("paced"))


@pytest.fixture
def paced(paced_binary):
    """Start reference servers for one test: `server = paced(ttft_ms=5, tpot_ms=1)`."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(paced_server(paced_binary, **options))


@pytest.fixture(scope="session")
def llama():
    """The real llama.cpp and a real small model, as the demo installs them: `.server`, `.gguf` and `.tokenizer`."""
    from infersweep.workspace.demo import install_demo

    return install_demo()
