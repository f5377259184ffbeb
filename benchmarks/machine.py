"""Print the processor, the BLAS kernel and the versions that the figures belong to."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info

LIBRARIES = {"llvmlite", "torch", "jax", "scikit-learn", "autograd", "micrograd"}


def main() -> None:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    print(f"- Processor: {model[1] if model else platform.processor()}, {os.cpu_count()} cores")
    for pool in threadpool_info():
        print(
            f"- BLAS: {pool['internal_api']} {pool['version']}, kernel {pool.get('architecture')}"
        )
    installed = {f"{d.name} {d.version}" for d in metadata.distributions() if d.name in LIBRARIES}
    print(
        f"- Python {platform.python_version()}",
        f"numpy {np.__version__}",
        *sorted(installed),
        sep=", ",
    )


if __name__ == "__main__":
    main()
