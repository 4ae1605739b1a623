"""Cold compile times to a cubin, beside Triton's if it is installed, and how they grow with the kernels."""

import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from harness import KGEN, print_table

KERNELS = {
    "RMSNorm": "kernel k{}(x: f16[M, 4096], const g: f16[4096]) -> (y: f16[M, 4096]) {{ y = rmsnorm(x, g) }}\n",
    "GEMM": "kernel k{}(a: f16[4096, 4096], b: f16[4096, 4096]) -> (c: f16[4096, 4096]) {{ c = linear(a, b) }}\n",
}


def cold(source: str, output: str) -> tuple[float, float]:
    """Seconds and peak megabytes of the whole process."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.kg").write_text(source)
        start = time.perf_counter()
        command = [KGEN, "compile", "k.kg", "--target", "sm_90a", "-o", output]
        process = subprocess.Popen(command, cwd=folder, env=os.environ | {"KGEN_CACHE_DIR": folder})
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit("kgen failed")
        return time.perf_counter() - start, usage.ru_maxrss / 1e3


def main() -> None:
    ours = {name: median(cold(source.format(0), "k.cubin")[0] for _ in range(5)) for name, source in KERNELS.items()}
    growth = [[n, *cold("".join(map(KERNELS["RMSNorm"].format, range(n))), "k.kgb")] for n in (20, 200)]
    print_table(["kernels", "seconds", "MB"], growth)
    try:
        import triton_kernels

        theirs: dict[str, float | str] = {name: triton_kernels.compile_seconds(name) for name in KERNELS}
    except ImportError:
        theirs = dict.fromkeys(KERNELS, "not installed")
    print_table(["kernel", "kgen, s", "Triton, s"], [[name, ours[name], theirs[name]] for name in KERNELS])


if __name__ == "__main__":
    main()
