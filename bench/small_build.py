"""Times cold builds of the small and the full library, in folders of their own and without ccache.

It needs only Python's standard library. Its arguments go to both configurations, such as -DCMAKE_CXX_COMPILER=clang++.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Ninja would take the name `tensorferry` for the program's file.
LIBRARY = "src/libtensorferry.a"


def children_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def timed_build(title: str, *options: str) -> tuple[float, float]:
    """Returns the seconds that the library takes to build, on the clock and of the CPUs."""
    environment = os.environ | {"CCACHE_DISABLE": "1"}
    with tempfile.TemporaryDirectory() as folder:
        configure = ["cmake", "-GNinja", "-S", str(ROOT), "-B", folder, "-DCMAKE_BUILD_TYPE=Release", *options]
        subprocess.run(configure, env=environment, stdout=subprocess.DEVNULL, check=True)
        start, used = time.perf_counter(), children_seconds()
        subprocess.run(
            ["ninja", "--quiet", "-C", folder, "-j", str(os.cpu_count()), LIBRARY], env=environment, check=True
        )
        wall, cpu = time.perf_counter() - start, children_seconds() - used
        size = Path(folder, LIBRARY).stat().st_size
    print(f"{title}: {wall:.0f} s, {cpu:.0f} s of CPU, {size / 1e6:.1f} MB", flush=True)
    return wall, cpu


def main() -> None:
    options = ["-DTENSORFERRY_CUDA_KERNELS=OFF", *sys.argv[1:]]
    small = timed_build("small", "-DTENSORFERRY_SMALL=ON", *options)
    full = timed_build("full", *options)
    print(f"small over full: {small[0] / full[0]:.2f} on the clock, {small[1] / full[1]:.2f} of CPU (bar 0.33)")


if __name__ == "__main__":
    main()
