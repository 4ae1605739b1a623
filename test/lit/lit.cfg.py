import os
import shutil

import lit.formats

build = lit_config.params["build"]
here = os.path.dirname(os.path.abspath(__file__))
root = os.path.dirname(os.path.dirname(here))

config.name = "kgen"
config.test_format = lit.formats.ShTest(execute_external=True)
config.suffixes = [".kg", ".test"]
config.test_source_root = here
config.test_exec_root = os.path.join(build, "test/lit")
config.environment["PATH"] = os.pathsep.join([f"{build}/bin", lit_config.params["tools"], os.environ["PATH"]])
config.environment["KGEN_CACHE_DIR"] = f"{build}/test/cache"
config.environment["KGEN_DEVICE"] = "sim"

# Under `%counts`, each of these that no directive matches is an error, so a CHECK-COUNT is exact.
counted = [".entry", ".local", "mma.sync", "wgmma.mma_async", "dp4a."]

# `%refused COMMAND` must exit with 1 and `%exits N COMMAND` with N. Its messages go to standard output.
config.substitutions += [
    ("%counts", "FileCheck " + " ".join(f"--implicit-check-not={word}" for word in counted)),
    ("%refused", "%exits 1"),
    ("%exits", """sh -c '"$@" 2>&1; test $? = $0'"""),
    ("%examples", f"'{root}/examples'"),
    ("%root", f"'{root}'"),
    ("%include", f"-I'{root}/runtime/include'"),
]
if shutil.which("ptxas") or os.path.exists("/usr/local/cuda/bin/ptxas"):
    config.available_features.add("ptxas")
