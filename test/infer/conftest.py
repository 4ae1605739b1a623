import os
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parent))
from models import Tiny


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Sends the tests that share costly fixtures to one worker: those of an architecture, or else those of a file."""
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        architecture = parameters.get("name") if "compiled" in item.fixturenames else None
        item.add_marker(pytest.mark.xdist_group(architecture or item.path.stem))


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    folder = tmp_path_factory.getbasetemp()
    # Each worker's folder lies in that of the whole run, where they can share the kernels that they compile.
    if "PYTEST_XDIST_WORKER" in os.environ:
        folder = folder.parent
    os.environ["KGEN_CACHE_DIR"] = str(folder / "cache")
    os.environ["KGEN_DEVICE"] = os.environ.get("KGEN_TEST_DEVICE", "sim")
    return {name: os.environ[name] for name in ("KGEN_CACHE_DIR", "KGEN_DEVICE")}


@pytest.fixture(autouse=True)
def restored_environment(environment, monkeypatch):
    """A worker may come here from the tests of another folder, which have settings of their own."""
    for name, value in environment.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory, environment):
    """A small llama with a tokenizer, and its kernels beside it."""
    return Tiny(tmp_path_factory.mktemp("tiny") / "tiny model.gguf").write().compile()
