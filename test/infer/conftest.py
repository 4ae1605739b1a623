import os
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parent))
from models import Tiny


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    os.environ["KGEN_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["KGEN_DEVICE"] = os.environ.get("KGEN_TEST_DEVICE", "sim")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory, environment):
    """A small llama with a tokenizer, and its kernels beside it."""
    return Tiny(tmp_path_factory.mktemp("tiny") / "tiny model.gguf").write().compile()
