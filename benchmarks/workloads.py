"""Every benchmark, with the floor it must reach and the goal it aims for."""

from dataclasses import replace
from typing import Any

from benchmarks.formulas import FAMILIES
from benchmarks.spec import Contender, Limit, Ratio, Script, Workload

ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS", "NUMBA")}
PEERS = "(torch|jax|sklearn)-.*"
MNIST = {"model": [784, 128, 64, 10], "data": "mnist", "batch_size": 64}


def both_thread_counts(name: str, module: str, **options: Any) -> dict[str, Contender]:
    return {
        f"{name}-1": Contender(module, options, ONE_THREAD),
        f"{name}-all": Contender(module, options),
    }


def script(module: str, expression: str, one_thread: bool = False) -> Script:
    """A new process that prints `expression`, in which `c` is a contender's module."""
    return Script(
        f"import json, os, sys; os.environ.update({ONE_THREAD if one_thread else {}})\n"
        f"from benchmarks import problems; from benchmarks.contenders import {module} as c\n"
        f"print(json.dumps({expression}))"
    )


def to_97(module: str, one_thread: bool = False, **options: Any) -> Script:
    # Luck decides between two epochs and three, so each round has another seed.
    trial = f"c.train(**{MNIST | options}, seed=int(sys.argv[1]))"
    return script(module, f"problems.train_to_97({trial})", one_thread)


OURS = {"ours": Contender("ours")}
LOOP = {"ours-loop": Contender("ours", {"way": "loop"})}
COMPILED = {"compiled": Contender("ours", {"way": "compile"})}
TORCH = both_thread_counts("torch", "with_torch")
SKLEARN = both_thread_counts("sklearn", "with_sklearn")
JAX = {"jax-jit": Contender("with_jax"), "jax-scan": Contender("with_jax", {"scan": True})}
AUTOGRAD = {"autograd": Contender("with_autograd")}
LIMIT = {"limit": Contender("limit")}

WORKLOADS = {
    "mnist": Workload(
        "One epoch of 784-128-64-10 on MNIST with Adam, by batch size.",
        task="train",
        cases={f"batch-{size}": MNIST | {"batch_size": size} for size in (64, 32, 256)},
        contenders=OURS | LOOP | COMPILED | TORCH | JAX | SKLEARN | LIMIT,
        targets=[
            Ratio("ours", "torch-.*", 1.25, 2, cases="batch-64"),
            Ratio("ours", "sklearn-.*", 1.8, 3, cases="batch-64"),
            Ratio("ours", "torch-.*", 1, 2, cases="batch-(32|256)"),
            Ratio("ours-loop", "ours"),
            Ratio("compiled", "jax-scan", 1.2, 2, cases="batch-64"),
            Ratio("compiled", "torch-.*", 3, 5, cases="batch-64"),
            Ratio("compiled", PEERS, 1, 2, cases="batch-(32|256)"),
            Ratio("compiled", "limit", goal=0.75, cases="batch-(32|256)"),
        ],
    ),
    "variants": Workload(
        "One epoch on standardised inputs, which have no zeros; of 784-512-256-10 on 20,000 "
        "images; and of 784-100-50-30-10 on 30,000 standardised images at batch 100.",
        task="train",
        cases={
            "dense": MNIST | {"data": "dense"},
            "wide": MNIST | {"model": [784, 512, 256, 10], "rows": 20_000},
            "odd": {
                "model": [784, 100, 50, 30, 10],
                "data": "dense",
                "batch_size": 100,
                "rows": 30_000,
            },
        },
        contenders=OURS | COMPILED | TORCH | JAX | LIMIT,
        targets=[
            Ratio("ours", "torch-.*"),
            Ratio("compiled", PEERS, 1, 2),
            Ratio("compiled", "limit", goal=0.75),
        ],
    ),
    "busy": Workload(
        "An MNIST epoch while another process keeps one core busy; 0.667× is 1.5 times slower.",
        task="train",
        cases={"": MNIST | {"exact": True}},
        contenders={
            **OURS,
            "ours-busy": Contender("ours", busy_core=True),
            "compiled-1": replace(COMPILED["compiled"], environment=ONE_THREAD),
            "compiled-busy": replace(COMPILED["compiled"], busy_core=True),
        },
        targets=[
            Ratio("ours-busy", "ours", 1 / 1.5),
            Ratio("compiled-busy", "compiled-1", 1 / 1.5),
        ],
        check="sum of weights",
        tolerance=0,
    ),
    "import": Workload(
        "A process that only imports the library.",
        contenders={"ours": Script("import tinygrad_ann"), "numpy": Script("import numpy")},
        targets=[Limit("ours", 0.05, beyond="numpy")],
    ),
    "process": Workload(
        "A whole process: import, load MNIST, and train until the test accuracy is 97%. "
        "Each round has its own seed.",
        contenders={
            "ours": to_97("ours"),
            "torch-1": to_97("with_torch", one_thread=True),
            "torch-all": to_97("with_torch"),
            "jax-jit": to_97("with_jax"),
            "jax-scan": to_97("with_jax", scan=True),
        },
        targets=[
            Ratio("ours", "torch-.*", 2, 3),
            Ratio("ours", "jax-.*", 1.3, 2),
            Ratio("ours", "torch-.*", 1, measure="memory"),
            Ratio("ours", "jax-.*", 1, measure="memory"),
        ],
    ),
    "scalar": Workload(
        "A scalar 2-16-16-1 network on 20 points, forward and backward: the same graph operator "
        "by operator, and from each library's own Neuron.",
        task="scalar_graph",
        cases={"operators": {"built_in": False}, "neurons": {"built_in": True}},
        contenders=OURS | {"micrograd": Contender("with_micrograd")},
        targets=[Ratio("ours", "micrograd", 1.7, 3)],
        check="sum of gradients",
        tolerance=1e-4,
        repeat_for=0.25,
    ),
    "ops": Workload(
        "Forward and backward through each family of operations, in float64, by size.",
        task="operations",
        cases={
            f"{family}-{size}": {"family": family, "shape": square if family == "linalg" else shape}
            for size, shape, square in [
                ("10", [2, 5], [3, 3]),
                ("1e4", [100, 100], [100, 100]),
                ("1e6", [1000, 1000], [1000, 1000]),
            ]
            for family in FAMILIES
        },
        contenders=OURS | TORCH | AUTOGRAD,
        targets=[
            Ratio("ours", "torch-.*", 1.5, cases=".*-10"),
            Ratio("ours", "autograd", 3, cases=".*-10"),
            Ratio("ours", "torch-.*", cases=".*-1e[46]"),
            Ratio("ours", "autograd", 1, cases=".*-1e[46]"),
        ],
        check="sum of gradients",
        tolerance=1e-6,
        repeat_for=0.015,
    ),
    "rows": Workload(
        "Time per row of a loop over a tensor's rows, backward included: 1× is linear, and "
        "quadratic would be 0.06×.",
        task="row_loop",
        cases={"iterate": {"indexed": False}, "index": {"indexed": True}},
        contenders={f"ours-{rows}": Contender("ours", {"rows": rows}) for rows in (500, 8000)},
        targets=[Ratio("ours-8000", "ours-500", 1 / 1.5, 1)],
        check="mean gradient",
        tolerance=0,
        repeat_for=0.1,
    ),
    "derivatives": Workload(
        "A 100 × 100 Hessian (Rosenbrock's function) and Jacobian (two tanh layers).",
        task="derivatives",
        cases={kind: {"kind": kind} for kind in ("hessian", "jacobian")},
        contenders=OURS | AUTOGRAD,
        targets=[Ratio("ours", "autograd", 2)],
        check="sum of entries",
        tolerance=1e-9,
        repeat_for=0.1,
    ),
    "lenet": Workload(
        "One training step of LeNet-5 at batch 64; nhwc is PyTorch's channels-last layout.",
        task="train",
        cases={
            "": {
                "model": "lenet",
                "data": "images",
                "batch_size": 64,
                "rows": 6400,
                "per_step": True,
            }
        },
        contenders={
            **OURS,
            **COMPILED,
            **TORCH,
            **both_thread_counts("torch-nhwc", "with_torch", channels_last=True),
            **JAX,
        },
        targets=[Ratio("ours", "torch-.*", 1), Ratio("compiled", PEERS, 1.3, 2)],
        tolerance=0.05,
    ),
    "layers": Workload(
        "One training step at batch 32: an LSTM (28 steps, 32 to 64), a transformer block "
        "(32 tokens, width 64, 4 heads), and an embedding MLP with batch norm.",
        task="train",
        cases={
            model: {"model": model, "data": data, "batch_size": 32, "per_step": True}
            for model, data in [
                ("lstm", "sequences"),
                ("transformer", "sentences"),
                ("embedding", "fields"),
            ]
        },
        contenders=OURS | COMPILED | TORCH,
        targets=[Ratio("ours", "torch-.*", 1), Ratio("compiled", "torch-.*")],
        tolerance=0.05,
    ),
    "estimator": Workload(
        "`MLPClassifier.fit` for two epochs of MNIST: 128-64 at batch 64, and the default network.",
        task="estimator",
        cases={"128-64": {"hidden_layer_sizes": [128, 64], "batch_size": 64}, "default": {}},
        contenders=OURS | {"compiled": Contender("ours", {"compile": True})} | SKLEARN,
        targets=[Ratio("ours", "sklearn-.*", 1.8), Ratio("compiled", "sklearn-.*")],
    ),
    "predict": Workload(
        "The working memory of `predict`, apart from its result, on ten times the rows.",
        contenders={
            f"ours-{rows}": script("ours", f"c.predict_memory({rows})")
            for rows in (10_000, 100_000)
        },
        targets=[Ratio("ours-100000", "ours-10000", 1, measure="memory")],
    ),
    "moons": Workload(
        "One training step of 2-16-16-1 on moons at batch 32, through `fit`.",
        task="train",
        cases={
            "": {
                "model": [2, 16, 16, 1],
                "data": "moons",
                "batch_size": 32,
                "epochs": 20,
                "per_step": True,
            }
        },
        contenders=OURS | COMPILED | TORCH | JAX,
        targets=[
            Ratio("ours", "torch-.*"),
            Ratio("compiled", "torch-.*", 20, 50),
            Ratio("compiled", "jax-scan", 1, 2),
        ],
    ),
    "custom": Workload(
        "One step with a user-written loss on small tensors, through `tg.compile`.",
        task="custom_loss",
        contenders={
            **OURS,
            "compiled": Contender("ours", {"compiled": True}),
            "compiled-numpy": Contender("ours", {"compiled": True, "backend": "numpy"}),
            **TORCH,
        },
        targets=[
            Ratio("compiled", "torch-.*", 4, 8),
            Ratio("compiled", "ours", 2, 4),
            Ratio("compiled-numpy", "ours"),
        ],
        check="loss",
    ),
    "compilation": Workload(
        "The first compiled `fit` of the MNIST model in a new process, Numba's import included.",
        contenders={
            "cold": script("ours", "c.first_compilation(cached=False)"),
            "cached": script("ours", "c.first_compilation(cached=True)"),
        },
        targets=[Limit("cold", 5), Limit("cached", 1)],
    ),
    "drawing": Workload(
        "Laying out and saving a scalar graph of 200 nodes.",
        task="drawing",
        cases={"svg": {"suffix": ".svg"}},
        contenders=OURS,
        targets=[Limit("ours", 1)],
        check="nodes",
    ),
}
