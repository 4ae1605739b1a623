import os
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[1] / "infer"))
from served_models import write_plain
from servers import Server


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    os.environ["KGEN_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["KGEN_DEVICE"] = os.environ.get("KGEN_TEST_DEVICE", "sim")


@pytest.fixture(scope="session")
def plain(tmp_path_factory, environment):
    """A small llama with random weights. Its kernels serve every model of these tests."""
    return write_plain(tmp_path_factory.mktemp("plain") / "plain model.gguf").compile()


@pytest.fixture(scope="session")
def server(plain):
    """For the tests that need no flags of their own. Each leaves it idle."""
    with Server(plain.path, "-np", 4) as running:
        yield running


def pytest_configure(config):
    # The client says this of /v1/completions, which is under test.
    config.addinivalue_line("filterwarnings", "ignore:deprecated:DeprecationWarning")
