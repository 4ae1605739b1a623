"""These tests use kgen as its users do: installed, packaged or fetched, from outside the checkout."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("KGEN_BUILD", ROOT / "build"))


def run(*command, **options):
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    assert result.returncode == 0, result.stdout
    return result.stdout


def build(source, *flags):
    run("cmake", "-S", source, "-B", source / "out", *flags)
    return run("cmake", "--build", source / "out", "--parallel", str(os.cpu_count()))


@pytest.fixture(scope="session")
def same_objects():
    """Settings under which another build of the checkout finds the main build's objects in ccache."""
    cache = (BUILD / "CMakeCache.txt").read_text()

    def setting(name):
        return re.search(rf"^{name}:\w+=(.*)$", cache, re.MULTILINE)[1]

    settings = {name: setting(name) for name in ("CMAKE_BUILD_TYPE", "CMAKE_CXX_COMPILER", "KGEN_WARNINGS_AS_ERRORS")}
    if not setting("KGEN_CCACHE").endswith("NOTFOUND"):
        settings["CMAKE_CXX_COMPILER_LAUNCHER"] = setting("KGEN_CCACHE")
    return settings


@pytest.fixture(autouse=True)
def environment(tmp_path_factory, monkeypatch):
    """The settings last for one test, because the same process may go on to the tests of another folder."""
    monkeypatch.setenv("KGEN_DEVICE", os.environ.get("KGEN_TEST_DEVICE", "sim"))
    monkeypatch.setenv("KGEN_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "package-cache"))


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """An installation that has been moved."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", BUILD, "--prefix", folder / "first", "--strip")
    return (folder / "first").rename(folder / "moved here")


@pytest.fixture
def app(tmp_path):
    return Path(shutil.copytree(ROOT / "examples/cmake_app", tmp_path / "my app"))
