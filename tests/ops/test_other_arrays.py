"""Tensors inside lists, and beside other libraries' arrays."""

import operator
import subprocess
import sys
from contextlib import nullcontext
from importlib.metadata import version

import numpy as np
import pytest
from numpy.testing import assert_allclose
from ops.test_operations import check_derivatives
from scipy import special

import tinygrad_ann as tg
from support import assert_compiled_equals_eager, finite_differences, gradients_of, leaf
from tinygrad_ann import optim

V = np.array([0.7, -1.2, 1.9])
WITH_LISTS = [
    lambda v: tg.stack([[v[0], v[1]], [1.0, v[2]]]),
    lambda v: np.concatenate([v, [v[0]]]),
    lambda v: v * [v[0], 1.0, v[1]],
    lambda v: (v[0], 2, v[1]) / v - ([[v[2]], [0.5]] < v),
    lambda v: [[v[0], 0, 1], v] @ v,
    lambda v: np.append(v, [[v[1]], [3]]) + np.hstack([v, [v[0], v[0]]]),
    lambda v: np.where(v > 0, [v[1], v[2], 0], v),
    lambda v: np.linalg.solve([[v[0], 1], [0, v[1]]], v[1:]),
    lambda v: tg.sum([v, v**2], 0) + tg.norm([v[0], 2]) + tg.sigmoid([v[1]]),
    lambda v: tg.eigvalsh([[v[0], v[1]], [v[1], 2]]) + tg.nanmean([v[0], np.nan]),
    lambda v: tg.softmax([v[0], 0.0]) + tg.det([[v[0], 1], [v[2], v[1]]]),
]


@pytest.mark.parametrize("f", WITH_LISTS)
def test_a_list_of_tensors_stays_in_the_graph(f):
    assert_allclose(f(leaf(V)).numpy(), f(V))
    expected = finite_differences(lambda v: np.sin(f(v)).sum(), V)
    assert_allclose(gradients_of(lambda v: np.sin(f(v)), V)[0], expected, atol=1e-6)
    assert_allclose(tg.vmap(f)(np.stack([V, 2 * V])), [f(V), f(2 * V)])

    def program(compile):
        v = leaf(V)
        step = compile(lambda: np.sin(f(v)).sum(), optim.SGD([v], lr=0.01))
        return [step(), step(), step()], v.numpy()

    assert assert_compiled_equals_eager(program, "numpy").fallback is None


def test_a_ragged_list_is_refused():
    v = leaf(V)
    with pytest.raises(ValueError, match="one shape"):
        v * [[v[0]], [v[1], v[2]]]


class OptsOut:
    __array_ufunc__ = None


class Answers:
    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        return ufunc, inputs

    def __array_function__(self, function, types, args, keywords):
        return function


OPERATORS = {
    "add": ("radd", np.add),
    "sub": ("rsub", np.subtract),
    "mul": ("rmul", np.multiply),
    "truediv": ("rtruediv", np.divide),
    "floordiv": ("rfloordiv", np.floor_divide),
    "mod": ("rmod", np.remainder),
    "pow": ("rpow", np.power),
    "matmul": ("rmatmul", np.matmul),
    "and": ("rand", np.bitwise_and),
    "iadd": ("radd", np.add),
    "lt": ("gt", np.less),
    "eq": ("eq", np.equal),
}


@pytest.mark.parametrize("mode", [nullcontext, tg.no_grad])
@pytest.mark.parametrize("name", OPERATORS)
def test_an_operator_gives_way_to_a_foreign_array(name, mode):
    reflected, ufunc = OPERATORS[name]
    apply, t = getattr(operator, f"__{name}__"), leaf(V) * 1
    other = type("Other", (OptsOut,), {f"__{reflected}__": lambda self, left: left})()
    with mode():
        assert apply(t, other) is t
        called, (left, right) = apply(t, other := Answers())
    assert (called, left is t, right is other) == (ufunc, True, True)


def test_numpys_functions_give_way_to_a_foreign_array():
    t = leaf(V)
    assert np.hypot(t, Answers())[0] is np.hypot
    assert np.exp(t, out=Answers())[0] is np.exp
    assert np.concatenate([t, Answers()]) is np.concatenate
    assert (Answers() - t)[1][1] is t
    with pytest.raises(TypeError, match="unsupported operand"):
        t + OptsOut()
    assert_allclose((t / t.size).numpy(), V / 3)


REAL, POSITIVE, UNIT = (-3, 3), (0.3, 3), (0.1, 0.9)
SCIPY = {
    **dict.fromkeys(["erf", "erfc", "ndtr", "log_ndtr", "expit", "log_expit"], (REAL,)),
    **dict.fromkeys(["gammaln", "digamma", "gamma"], (POSITIVE,)),
    **dict.fromkeys(["logit", "erfinv", "ndtri"], (UNIT,)),
    **dict.fromkeys(["betaln", "xlogy", "xlog1py"], (POSITIVE, POSITIVE)),
}


def arguments(name):
    rng = np.random.default_rng(0)
    return [rng.uniform(*limits, shape) for limits, shape in zip(SCIPY[name], [(2, 3), (3,)])]


@pytest.mark.parametrize("name", SCIPY)
def test_scipys_ufuncs(name):
    f, arrays = getattr(special, name), arguments(name)
    assert_allclose(f(*map(leaf, arrays)).numpy(), f(*arrays), 1e-14)
    check_derivatives(f, f, arrays, np.random.default_rng(0))
    singles = [x.astype(np.float32) for x in arrays]
    assert {x.dtype for x in tg.jvp(f, singles, singles)} == {np.dtype(np.float32)}
    slope = tg.grad(lambda *xs: f(*xs).sum())
    assert_allclose(tg.vmap(slope, (0, None)[: len(arrays)])(*arrays), slope(*arrays))


@pytest.mark.parametrize("backend", ["numpy", pytest.param("native", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", SCIPY)
def test_scipys_ufuncs_compile(name, backend):
    def program(compile):
        leaves = list(map(leaf, arguments(name)))
        step = compile(lambda: getattr(special, name)(*leaves).sum(), optim.SGD(leaves, lr=1e-3))
        return [step(), step()], *(x.numpy() for x in leaves)

    assert assert_compiled_equals_eager(program, backend).fallback is None


def test_scipys_ufuncs_at_their_edges():
    far = np.array([-1e8, -40, 40])
    assert_allclose(gradients_of(special.log_ndtr, far)[0], [1e8, 40.0249688, 0])
    assert_allclose(gradients_of(special.log_expit, [-1e3, 1e3])[0], [1, 0])
    assert gradients_of(lambda p: special.xlogy([0, 0, 1], p), [0, 0.5, 0])[0].tolist() == [
        0,
        0,
        np.inf,
    ]
    assert_allclose(tg.grad(tg.grad(special.gammaln))(-1.5), special.polygamma(1, -1.5))


def test_a_ufunc_with_no_rule_does_not_load_scipy():
    program = """
import sys, numpy as np, tinygrad_ann as tg
try:
    np.spacing(tg.Tensor(1.0))
except TypeError:
    print("scipy" in sys.modules, tg.__version__)
"""
    said = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout
    assert said.split() == ["False", version("tinygrad_ann")]
