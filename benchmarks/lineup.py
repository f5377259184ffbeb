"""The contenders that workloads share, under the names that the tables show."""

from dataclasses import replace
from typing import Any

from benchmarks.spec import Contender

RELEASE = "4621d3d"  # 0.1.0
ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS")}


def both_thread_counts(name: str, module: str, **options: Any) -> dict[str, Contender]:
    return {
        f"{name}-1": Contender(module, options, ONE_THREAD),
        f"{name}-all": Contender(module, options),
    }


def now_and_released(contender: Contender) -> dict[str, Contender]:
    return {"eager": contender, "released": replace(contender, commit=RELEASE)}


OURS = {"ours": Contender("ours")}
PURE = {"pure": Contender("ours", {"pure": True})}
UNCOMPILED = Contender("ours", {"compile": False})
EAGER = now_and_released(UNCOMPILED)
ENGINE = now_and_released(Contender("our_engine"))
TORCH = both_thread_counts("torch", "with_torch")
TORCH_NHWC = both_thread_counts("torch-nhwc", "with_torch", channels_last=True)
TORCH_1 = {"torch-1": TORCH["torch-1"]}
JIT = {"jax-jit": Contender("with_jax")}
SCAN = {"jax-scan": Contender("with_jax", {"scan": True})}
AUTOGRAD = {"autograd": Contender("with_autograd")}
LIMIT = {"limit": Contender("limit")}
TRAINERS = OURS | EAGER | TORCH | JIT | SCAN
