from contextlib import ExitStack

import pytest
from hypothesis import settings

from tests.support.paced import build_paced_server, paced_server

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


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
