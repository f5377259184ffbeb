"""Every benchmark, with the floor it must reach and the goal it aims for."""

from dataclasses import replace

from benchmarks.datasets import SEQUENCE
from benchmarks.formulas import FAMILIES
from benchmarks.lineup import (
    AUTOGRAD,
    EAGER,
    ENGINE,
    JIT,
    LIMIT,
    ONE_THREAD,
    OURS,
    PURE,
    RELEASE,
    SCAN,
    TORCH,
    TORCH_1,
    TORCH_NHWC,
    TRAINERS,
    UNCOMPILED,
    both_thread_counts,
    now_and_released,
)
from benchmarks.sizes import MODELS, calls_of, epoch_of, fit_of
from benchmarks.spec import Contender, Limit, Ratio, Workload

PEERS = "(torch|jax)-.*"
NO_SLOWER = Ratio("eager", "released", 1 / 1.1)
EAGER_TARGETS = [NO_SLOWER, Ratio("eager", "torch-.*")]
MODEL_TARGETS = [Ratio("ours", PEERS, 1.3, 2), Ratio("ours", "jax-.*"), *EAGER_TARGETS]


def first_calls(*names: str) -> Workload:
    return Workload(
        "The first compiled step in a new process, with the import of llvmlite but not of the "
        "library. The loss is the second step's.",
        task="steps",
        cases={name: calls_of(name, 1) for name in names},
        contenders=OURS | JIT,
        targets=[Ratio("ours", "jax-jit", 0.67, 2)],
        check="loss",
        tolerance=1e-3,
        timed="first",
        rounds=3,
    )


TRAINING = {
    "mnist": Workload(
        "One epoch of 784-128-64-10 on MNIST at batch 64.",
        task="train",
        cases=epoch_of("mnist"),
        contenders=TRAINERS | LIMIT,
        targets=[
            Ratio("ours", "jax-.*", 2, 3),
            Ratio("ours", "torch-.*", 4, 6),
            Ratio("ours", "limit"),
            *EAGER_TARGETS,
        ],
    ),
    "mlp": Workload(
        "One epoch on inputs with no zeros: 117-93-41-7 on 70,000 rows at batch 52, and "
        "301-173-139-67-13 on 31,000 at batch 90.",
        task="train",
        cases=epoch_of("narrow", "deep"),
        contenders=TRAINERS | LIMIT,
        targets=[*MODEL_TARGETS, Ratio("ours", "limit")],
    ),
    "million": Workload(
        "35 steps of 610-870-540-11, a million weights, at batch 210. Either goal will do.",
        task="train",
        cases=epoch_of("million"),
        contenders=TRAINERS | LIMIT,
        targets=[
            Ratio("ours", PEERS, 1, 2),
            Ratio("ours", "limit", goal=0.85),
            Ratio("ours", "jax-.*"),
            *EAGER_TARGETS,
        ],
    ),
    "gpt": Workload(
        "20 steps of a GPT at batch 19: two causal blocks of width 88 with 4 heads, on 45 tokens.",
        task="train",
        cases=epoch_of("gpt"),
        contenders=TRAINERS | {"torch-compile": Contender("with_torch", {"compile": True})},
        targets=MODEL_TARGETS,
    ),
    "recurrent": Workload(
        "40 steps of a GRU and 60 of an LSTM at batch 36: 47 inputs of 21 numbers, and 76 units.",
        task="train",
        cases=epoch_of("gru", "lstm"),
        contenders=TRAINERS,
        targets=MODEL_TARGETS,
    ),
    "cnn": Workload(
        "16 steps at batch 44 of three convolutions (22, 38 and 54 channels) with batch norm and "
        "pooling, on 3 × 24 × 24 images; nhwc is PyTorch's channels-last layout.",
        task="train",
        cases=epoch_of("cnn"),
        contenders=OURS | EAGER | TORCH | TORCH_NHWC | JIT,
        targets=MODEL_TARGETS,
        tolerance=0.05,
    ),
    "table": Workload(
        "One step of 13-27-19-3 at batch 24, called from Python for each batch.",
        task="steps",
        cases={"": calls_of("table", 1000)},
        contenders=OURS | PURE | EAGER | TORCH | JIT,
        targets=[Ratio("ours", PEERS, 1, 2), Ratio("pure", PEERS), *EAGER_TARGETS],
        check="loss",
    ),
    "estimator": Workload(
        "`MLPClassifier.fit` with its defaults, 200 epochs, on a table of 2,900 × 19; and with "
        "`max_iter=2` on MNIST.",
        task="estimator",
        cases={
            "defaults": {"model": [19, 100, 8], "rows": 2900, "epochs": 200},
            "mnist": {"model": [784, 100, 10], "rows": "mnist", "epochs": 2},
        },
        contenders=OURS | EAGER | both_thread_counts("sklearn", "with_sklearn") | SCAN,
        targets=[Ratio("ours", "sklearn-.*", 2.5, 5), Ratio("ours", "jax-scan"), NO_SLOWER],
        rounds=3,
    ),
}

STARTING_AND_SHARING = {
    "process": Workload(
        "A whole process: import, load MNIST, and train until the test accuracy is 97%.",
        task="to_97",
        cases=epoch_of("mnist"),
        contenders=OURS | TORCH | JIT | SCAN,
        targets=[
            Ratio("ours", "torch-.*", 2.3, 4),
            Ratio("ours", "jax-.*", 1.6, 3),
            Ratio("ours", PEERS, 1, measure="memory"),
        ],
        timed="process",
        rounds=3,
    ),
    "first-dense": first_calls("mnist", "narrow", "deep", "million", "table"),
    "first-layers": first_calls("gpt", "gru", "lstm", "cnn"),
    "any-fit": Workload(
        "The only `fit` of a new process, by model and number of steps.",
        task="train",
        cases={
            f"{name}-{steps}": fit_of(name, steps)
            for name, lengths in [
                ("table", [10, 500, 3000, 10_000]),
                ("deep", [10, 100, 500, 10_000]),
                ("gru", [10, 30, 100, 500]),
            ]
            for steps in lengths
        },
        contenders=OURS | {"eager": UNCOMPILED},
        targets=[Limit("ours", 1, "eager", goal=0)],
        timed="first",
        rounds=1,
    ),
    "search": Workload(
        "`GridSearchCV(n_jobs=-1)` in a new process: six fits of 30 epochs on 12,000 rows.",
        task="search",
        cases={"": {"model": [57, 6], "rows": 18_000}},
        contenders=OURS | {"eager": UNCOMPILED},
        targets=[Ratio("ours", "eager", 1)],
        timed="first",
        rounds=3,
    ),
    "busy": Workload(
        "An MNIST epoch while another process holds a core; 0.833× is 1.2 times as long.",
        task="train",
        cases=epoch_of("mnist"),
        contenders={
            "ours": Contender("ours", {"exact": True}, busy_core=True),
            "idle-1": Contender("ours", {"exact": True}, ONE_THREAD),
            "jax-scan": replace(SCAN["jax-scan"], busy_core=True),
        },
        targets=[Ratio("ours", "idle-1", 1 / 1.2)],
        check="sum of weights (JAX: accuracy)",
        tolerance=0,
    ),
    "import": Workload(
        "A process that only imports the library.",
        task="importing",
        contenders={
            name: Contender("our_engine", {"module": module})
            for name, module in [("ours", "tinygrad_ann"), ("numpy", "numpy")]
        },
        targets=[Limit("ours", 0.05, "numpy")],
    ),
}

FUNCTIONS = {
    "transforms": Workload(
        "The gradient for each of 113 samples (31-45-26-7); those of 53 networks (5-14-14-3) on 42 "
        "rows; a Hessian of 345 weights on 61 rows; and in float64, the gradient of a logistic "
        "regression's log-posterior, on 470 × 23. Here `eager` has one thread.",
        task="transformed",
        cases={kind: {"kind": kind} for kind in ("per-sample", "ensemble", "hessian", "posterior")},
        contenders={
            **OURS | PURE | JIT | TORCH_1,
            "eager": replace(UNCOMPILED, environment=ONE_THREAD),
        },
        targets=[
            Ratio("pure", "jax-jit", 1, 2),
            Ratio("ours", "jax-jit", 1, 2),
            Ratio("eager", "torch-1", 0.7, 1, cases="per-sample|ensemble|hessian"),
        ],
        check="sum of entries",
        tolerance=1e-4,
        repeat_for=0.08,
    ),
    "equation": Workload(
        "One step of 1-29-29-1 on 157 points, with the network's second derivative in the loss.",
        task="equation",
        cases={"": {"count": 150}},
        contenders=TRAINERS | PURE,
        targets=[Ratio("ours", "jax-.*", 1.5, 3), Ratio("pure", "jax-.*"), *EAGER_TARGETS],
        check="loss after 150 steps",
        check_after_warm_up=True,
        tolerance=1e-3,
    ),
    "predict": Workload(
        "`predict` with 301-173-139-67-13, from a NumPy array to a NumPy array, by rows. "
        "`ours` has been called often enough to be compiled, and `eager` is a first call.",
        task="predict",
        cases={str(rows): {"model": MODELS["deep"]["model"], "rows": rows} for rows in (10_000, 1)},
        contenders={
            **OURS | TORCH | JIT,
            "eager": Contender("ours", {"warm_up": False}),
            "released": Contender("ours", {"warm_up": False}, commit=RELEASE),
        },
        targets=[
            Ratio("ours", PEERS, 1, 2),
            Ratio("ours", "jax-jit"),
            NO_SLOWER,
        ],
        check="sum of outputs",
        tolerance=1e-4,
        repeat_for=0.1,
    ),
    "predict-memory": Workload(
        "The working memory of `predict`, apart from its result, on ten times the rows.",
        task="predict_memory",
        contenders={
            "ours": Contender("ours", {"rows": 100_000}),
            "tenth": Contender("ours", {"rows": 10_000}),
        },
        targets=[Ratio("ours", "tenth", 0.995, measure="memory")],
        rounds=1,
    ),
}

ONE_LAYER = now_and_released(Contender("ours", environment=ONE_THREAD)) | TORCH_1
EAGER_ONLY = {
    "corners": Workload(
        "Forward and backward through one layer, on one thread. A convolution is 3 × 3, is named "
        "by its input's channels, and adds 16.",
        task="layer",
        cases={
            "conv-72": {"name": "conv", "shape": [14, 72, 27, 27]},
            "conv-232": {"name": "conv", "shape": [14, 232, 9, 9]},
            "layer-norm": {"name": "layer-norm", "shape": [23, 61, 312]},
            "gelu": {"name": "gelu", "shape": [23, 61, 312]},
            "gru": {"name": "gru", "shape": [36, *SEQUENCE]},
        },
        contenders=ONE_LAYER | {"torch-nhwc-1": TORCH_NHWC["torch-nhwc-1"]},
        targets=[Ratio("eager", "torch-.*", 0.8, 1), NO_SLOWER],
        check="sum of gradients",
        tolerance=1e-4,
        repeat_for=0.05,
    ),
    "conv-memory": Workload(
        "What a convolution's forward and backward pass over 46 × 72 × 54 × 54 adds to the peak "
        "memory of a new process; 0.667× is 1.5 times as much.",
        task="layer",
        cases={"": {"name": "conv", "shape": [46, 72, 54, 54], "memory": True}},
        contenders=ONE_LAYER,
        targets=[Ratio("eager", "torch-1", 1 / 1.5, 1, measure="memory")],
        check="sum of gradients",
        tolerance=1e-4,
        timed="first",
        rounds=1,
    ),
    "scalar": Workload(
        "A scalar 2-16-16-1 network on 20 points, forward and backward: the same graph operator "
        "by operator, and from each library's own Neuron.",
        task="scalar_graph",
        cases={"operators": {"built_in": False}, "neurons": {"built_in": True}},
        contenders=ENGINE | {"micrograd": Contender("with_micrograd")},
        targets=[NO_SLOWER, Ratio("eager", "micrograd")],
        check="sum of gradients",
        tolerance=1e-4,
        repeat_for=0.15,
    ),
    "ops": Workload(
        "Forward and backward through each family of operations, in float64, by size.",
        task="operations",
        cases={
            f"{family}-{size}": {"family": family, "shape": square if family == "linalg" else shape}
            for size, shape, square in [
                ("10", [2, 5], [3, 3]),
                ("1e4", [100, 100], [100, 100]),
                ("250k", [500, 500], [500, 500]),
            ]
            for family in FAMILIES
        },
        contenders=ENGINE | TORCH | AUTOGRAD,
        targets=[*EAGER_TARGETS, Ratio("eager", "autograd")],
        check="sum of gradients",
        tolerance=1e-6,
        repeat_for=0.015,
    ),
    "rows": Workload(
        "Time per row of a loop over 8,000 rows of a tensor, backward included. Against 500 rows, "
        "1× is linear, and quadratic would be 0.06×.",
        task="row_loop",
        cases={"iterate": {"indexed": False}, "index": {"indexed": True}},
        contenders=now_and_released(Contender("our_engine", {"rows": 8000}))
        | {"500-rows": Contender("our_engine", {"rows": 500})},
        targets=[NO_SLOWER, Ratio("eager", "500-rows")],
        check="mean gradient",
        tolerance=0,
        repeat_for=0.05,
        rounds=3,
    ),
    "derivatives": Workload(
        "A 100 × 100 Hessian (Rosenbrock's function) and Jacobian (two tanh layers).",
        task="derivatives",
        cases={kind: {"kind": kind} for kind in ("hessian", "jacobian")},
        contenders=ENGINE | AUTOGRAD,
        targets=[NO_SLOWER, Ratio("eager", "autograd")],
        check="sum of entries",
        tolerance=1e-9,
        repeat_for=0.05,
    ),
    "drawing": Workload(
        "Laying out and saving a scalar graph of 200 nodes.",
        task="drawing",
        cases={"svg": {"suffix": ".svg"}},
        contenders={"ours": Contender("our_engine")},
        targets=[Limit("ours", 1)],
        check="nodes",
        rounds=3,
    ),
}

WORKLOADS = TRAINING | STARTING_AND_SHARING | FUNCTIONS | EAGER_ONLY
