import os
import shlex
import shutil
import time

import pytest
from conftest import BUILD, ROOT, build, run


def test_the_example_against_the_installed_package(prefix, app):
    build(app, f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_BUILD_TYPE=Release")
    assert run(app / "out/app") == "found row 42\n"
    libraries = [line.split()[0].lower() for line in run("ldd", app / "out/app").splitlines()]
    assert not [name for name in libraries if any(word in name for word in ("llvm", "cuda", "cublas", "nvrtc"))]
    runtime = next(prefix.glob("lib*/**/libkgen.so")).stat().st_size
    assert runtime < 1e6
    assert (app / "out/app").stat().st_size + runtime <= 3e6


def test_the_example_against_a_git_url(app, tmp_path, same_objects):
    repository = tmp_path / "kgen.git"
    run("git", "init", "--bare", repository)
    git = ["git", f"--git-dir={repository}", f"--work-tree={ROOT}", "-c", "user.name=test", "-c", "user.email="]
    run(*git, "symbolic-ref", "HEAD", "refs/heads/main")
    run(*git, "add", "--", *run("git", "ls-files", cwd=ROOT).splitlines(), cwd=ROOT)
    run(*git, "commit", "-m", "The working tree")
    flags = [f"-DKGEN_GIT_URL=file://{repository}", "-DCMAKE_CUDA_ARCHITECTURES=52;80-real;90"]
    flags += [f"-D{name}={value}" for name, value in same_objects.items()]
    run("cmake", "-GNinja", "-S", app, "-B", app / "out", *flags)
    sample = "compiler/pipeline.cpp"
    assert (app / "out/_deps/kgen-src" / sample).read_bytes() == (ROOT / sample).read_bytes()
    # The clone has the checkout's files, but ccache knows those only by their own paths.
    build(app, f"-DFETCHCONTENT_SOURCE_DIR_KGEN={ROOT}")
    assert run(app / "out/app") == "found row 42\n"


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_two_libraries_are_rebuilt_only_when_an_input_changes(prefix, tmp_path, generator):
    source = tmp_path / "two libraries"
    source.mkdir()
    kgen = shutil.copy(prefix / "bin/kgen", source)
    has_nvrtc = any(
        os.path.exists(f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/{d}/libnvrtc.so") for d in ("lib", "lib64")
    )
    files = {
        "CMakeLists.txt": f"""cmake_minimum_required(VERSION 3.25)
            project(two CXX)
            find_package(kgen REQUIRED)
            kgen_add_kernels(one SOURCES "o ne.kg" TARGETS sm_80 TUNING t.json DEFINES N=4 MIN_DRIVER 470)
            kgen_add_kernels(two SOURCES two.kg {"extra.cu" * has_nvrtc} TARGETS 80)
            add_executable(app main.cpp)
            target_link_libraries(app PRIVATE one two)""",
        "o ne.kg": "kernel k(x: f32[N]) -> (y: f32[N]) { y = x }",
        "two.kg": "kernel k(x: f16[N]) -> (y: f16[N]) { y = x }",
        "extra.cu": '#include "a b.h"\nextern "C" __global__ void set(int* p) { *p = VALUE; }',
        "a b.h": "#define VALUE 1\n",
        "t.json": (ROOT / "test/released/tuning1.json").read_text(),
        "main.cpp": '#include "one.h"\n#include "two.h"\nint main() { return one_load(nullptr) || two_load(nullptr); }',
    }
    for name, text in files.items():
        (source / name).write_text(text)

    def rebuilt():
        log = build(source, f"-G{generator}", f"-DCMAKE_PREFIX_PATH={prefix}", f"-DKGEN_EXECUTABLE={kgen}")
        return [name for name in ("one", "two") if f"Compiling the kernels of {name}" in log]

    assert rebuilt() == ["one", "two"]
    run(source / "out/app")
    changes = {"o ne.kg": ["one"], "t.json": ["one"], "a b.h": ["two"] * has_nvrtc, "kgen": ["one", "two"]}
    for name, expected in changes.items():
        assert rebuilt() == []
        time.sleep(0.05)
        (source / name).touch()
        assert rebuilt() == expected, name


def test_a_project_in_a_folder_that_no_depfile_can_name(prefix, tmp_path):
    app = shutil.copytree(ROOT / "examples/cmake_app", tmp_path / "it's = here")
    build(app, "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    assert run(app / "out/app") == "found row 42\n"
    assert "Compiling the kernels" not in build(app)


def test_pkg_config_and_emitted_c(prefix, app):
    environment = os.environ | {"PKG_CONFIG_PATH": str(next(prefix.glob("lib*/**/pkgconfig")))}
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "kgen", env=environment))
    run(prefix / "bin/kgen", "compile", "ops.kg", "-DD=256", "--target=80", "--emit=c", "-o", "ops.c", cwd=app)
    folder = next(flag[2:] for flag in flags if flag.startswith("-L"))
    run("cc", "-Wall", "-Werror", "main.c", "ops.c", *flags, f"-Wl,-rpath,{folder}", cwd=app)
    assert run(app / "a.out") == "found row 42\n"


def test_the_deb_and_the_tarball_hold_a_working_kgen(tmp_path):
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    run("dpkg-deb", "-x", next(tmp_path.glob("*.deb")), tmp_path / "deb")
    shutil.unpack_archive(next(tmp_path.glob("*.tar.gz")), tmp_path / "tar")
    for kind in ("deb", "tar"):
        assert "ok" in run(next(tmp_path.glob(f"{kind}/*/bin/kgen")), "check", ROOT / "examples/cast.kg")
