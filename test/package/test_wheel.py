import sys

from conftest import ROOT, run


def test_the_wheel_in_a_fresh_environment(tmp_path, same_objects):
    settings = [f"--config-settings=cmake.define.{name}={value}" for name, value in same_objects.items()]
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, ROOT, *settings)
    run(sys.executable, "-m", "venv", tmp_path / "env")
    run(tmp_path / "env/bin/pip", "install", next(tmp_path.glob("kgen-*.whl")), "pytest", "gguf")
    assert "sm_90a" in run(tmp_path / "env/bin/kgen", "targets")
    log = run(tmp_path / "env/bin/pytest", "-rs", "-p", "no:cacheprovider", ROOT / "test/python", cwd=tmp_path)
    print(log)
    assert " passed" in log
