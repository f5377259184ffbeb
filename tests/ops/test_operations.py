"""Every operation against NumPy and finite differences. One without a recipe here fails."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from numpy.testing import assert_allclose
from scipy import linalg, special

import tinygrad_ann as tg
from support import finite_differences, leaf
from tinygrad_ann import ops

SEEDED = settings(
    max_examples=10, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)


def logsumexp(x, axis=None, keepdims=False):
    with np.errstate(divide="ignore"):
        return np.log(np.sum(np.exp(x), axis, keepdims=keepdims))


def topk(x, k, axis, largest):
    indices = np.argsort(-x if largest else x, axis).take(range(k), axis)
    return np.take_along_axis(x, indices, axis), indices


# Textbook formulas for the operations that NumPy lacks.
FORMULAS = {
    "sigmoid": special.expit,
    "relu": lambda x: np.where(x > 0, x, 0),
    "leaky_relu": lambda x, slope: np.where(x > 0, x, slope * x),
    "elu": lambda x, alpha: np.where(x > 0, x, alpha * (np.exp(x) - 1)),
    "gelu": lambda x, approximate: (
        x * special.ndtr(x)
        if approximate == "none"
        else x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    ),
    "silu": lambda x: x * special.expit(x),
    "softplus": lambda x: np.log(1 + np.exp(x)),
    "rbf": lambda x, gamma: np.exp(-gamma * x**2),
    "logsumexp": logsumexp,
    "softmax": lambda x, axis: np.exp(x - logsumexp(x, axis, keepdims=True)),
    "log_softmax": lambda x, axis: x - logsumexp(x, axis, keepdims=True),
    "flatten": np.ravel,
    "astype": lambda x, dtype: np.asarray(x, dtype),
    "linear": lambda x, weight, bias: x @ weight + bias,
    "solve_triangular": linalg.solve_triangular,
    "topk": topk,
    "partition": lambda x, kth, axis: np.sort(x, axis),  # one of the orders that NumPy allows
}


class Example(NamedTuple):
    arrays: list
    call: object  # call(function, *arrays)


class Draws:
    """Hypothesis picks the shapes and options. The values are random, so never at a kink."""

    def __init__(self, data):
        self.draw = data.draw
        self.rng = np.random.default_rng(self.draw(st.integers(0, 1000)))

    def one_of(self, *choices):
        return self.draw(st.sampled_from(choices))

    def integer(self, low, high):
        return self.draw(st.integers(low, high))

    def shape(self, min_dims=0, max_dims=3, empty=True):
        lengths = st.sampled_from([2, 3, 1, 2, 3, 0] if empty else [2, 3, 1])
        return tuple(self.draw(lengths) for _ in range(self.integer(min_dims, max_dims)))

    def broadcastable(self, count):
        full = self.shape()
        tails = [full[self.integer(0, len(full)) :] for _ in range(count)]
        return [tuple(self.one_of(n, 1) for n in tail) for tail in tails]

    def array(self, shape, low=-2, high=2):
        if not shape or self.one_of(True, False):
            return self.rng.uniform(low, high, shape)
        return self.rng.uniform(low, high, (*shape[::-1], 2))[..., 0].T  # not contiguous

    def any_array(self, *args, **keywords):
        return self.array(self.shape(*args, **keywords))

    def axis(self, ndim):
        return self.integer(-ndim, ndim - 1)

    def axis_or_none(self, ndim):
        return self.one_of(self.axis(ndim), None) if ndim else None

    def distinct_axes(self, ndim, count):
        chosen = self.draw(st.permutations(range(ndim)))[:count]
        return tuple(self.one_of(i, i - ndim) for i in chosen)

    def axes(self, ndim):
        return self.one_of(self.axis_or_none(ndim), self.distinct_axes(ndim, self.integer(0, ndim)))

    def matrices(self):
        n = self.one_of(2, 3, 1, 0)
        return self.array((*self.shape(0, 1), n, n), -1, 1) + 4 * np.eye(n)


RECIPES = {}


def recipe(names):
    def register(function):
        RECIPES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def with_options(*arrays, args=(), **options):
    return Example(list(arrays), lambda f, *xs: f(*xs, *args, **options))


def pointwise(names, *ranges):
    @recipe(names)
    def _(d):
        shapes = d.broadcastable(len(ranges))
        return with_options(*(d.array(s, *limits) for s, limits in zip(shapes, ranges)))


REAL, POSITIVE, UNIT = (-2, 2), (0.3, 2), (-0.8, 0.8)
pointwise("negative positive exp square abs sign floor ceil trunc expm1 exp2 sin cos", REAL)
pointwise("arctan sinh cosh arcsinh deg2rad rad2deg tanh sigmoid relu silu softplus", REAL)
pointwise("isnan isinf isfinite copy ravel flatten atleast_1d atleast_2d", REAL)
pointwise("log sqrt cbrt reciprocal log2 log10", POSITIVE)
pointwise("log1p tan arcsin arccos arctanh", UNIT)
pointwise("arccosh", (1.2, 3))
pointwise("add subtract multiply maximum minimum logaddexp leaky_relu elu", REAL, REAL)
pointwise("equal not_equal less less_equal greater greater_equal", REAL, REAL)
pointwise("divide floor_divide remainder hypot arctan2 rbf", REAL, POSITIVE)
pointwise("power", POSITIVE, REAL)
pointwise("clip", REAL, REAL, REAL)


@recipe("logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor")
def _(d):
    return Example([d.array(s) for s in d.broadcastable(2)], lambda f, a, b: f(a > 0, b > 0))


@recipe("logical_not invert")
def _(d):
    return Example([d.any_array()], lambda f, x: f(x > 0))


@recipe("where")
def _(d):
    return Example([d.array(s) for s in d.broadcastable(3)], lambda f, c, a, b: f(c > 0, a, b))


@recipe("round")
def _(d):
    return with_options(d.any_array(), decimals=d.integer(0, 1))


@recipe("gelu")
def _(d):
    return with_options(d.any_array(), approximate=d.one_of("none", "tanh"))


@recipe("astype")
def _(d):
    return Example([d.any_array()], lambda f, x: f(x, x.dtype) + f(x, np.int16))


def reduction(d, empty, **options):
    x = d.any_array(empty=empty)
    return with_options(x, axis=d.axes(x.ndim), keepdims=d.one_of(False, True), **options)


recipe("sum prod")(lambda d: reduction(d, empty=True))
recipe("mean max min median logsumexp")(lambda d: reduction(d, empty=False))
recipe("var std")(lambda d: reduction(d, empty=False, ddof=d.one_of(0, 0.5)))


@recipe("any all")
def _(d):
    arrays, call = reduction(d, empty=True)
    return Example(arrays, lambda f, x: call(f, x > 0))


@recipe("argmax argmin")
def _(d):
    x = d.any_array(empty=False)
    return with_options(x, axis=d.axis_or_none(x.ndim), keepdims=d.one_of(False, True))


@recipe("norm")
def _(d):
    x = d.any_array(2, empty=False)
    ord, axis = d.one_of(
        (None, None),
        (d.one_of(None, 2, 1, 3, 0.5, -1, 0, np.inf, -np.inf), d.axis(x.ndim)),
        (d.one_of("fro", "nuc", 2, -2, 1, -1, np.inf, -np.inf), d.distinct_axes(x.ndim, 2)),
    )
    return with_options(x, ord=ord, axis=axis, keepdims=d.one_of(False, True))


@recipe("softmax log_softmax")
def _(d):
    x = d.any_array(empty=False)
    return with_options(x, axis=d.axes(x.ndim))


@recipe("cumsum cumprod sort argsort")
def _(d):
    x = d.any_array()
    return with_options(x, axis=d.axis_or_none(x.ndim))


@recipe("reshape")
def _(d):
    x = d.any_array()
    return with_options(
        x, args=[d.one_of(x.shape[::-1], x.size, [1, -1])], order=d.one_of("C", "F")
    )


@recipe("squeeze")
def _(d):
    shape = d.shape()
    axis = d.axis(len(shape) + 1)
    return with_options(np.expand_dims(d.array(shape), axis), axis=d.one_of(axis, None))


@recipe("expand_dims")
def _(d):
    x = d.any_array()
    return with_options(x, axis=d.one_of(d.axis(x.ndim + 1), d.distinct_axes(x.ndim + 2, 2)))


@recipe("transpose")
def _(d):
    x = d.any_array()
    return with_options(x, axes=d.one_of(d.distinct_axes(x.ndim, x.ndim), None))


@recipe("swapaxes")
def _(d):
    x = d.any_array(1)
    return with_options(x, args=[d.axis(x.ndim), d.axis(x.ndim)])


recipe("matrix_transpose fliplr flipud")(lambda d: with_options(d.any_array(2)))


@recipe("moveaxis")
def _(d):
    x = d.any_array(1)
    count = d.integer(1, x.ndim)
    return with_options(x, args=[d.distinct_axes(x.ndim, count), d.distinct_axes(x.ndim, count)])


@recipe("broadcast_to")
def _(d):
    shapes = d.broadcastable(2)
    return with_options(d.array(shapes[0]), args=[np.broadcast_shapes(*shapes)])


@recipe("stack")
def _(d):
    shape = d.shape()
    axis = d.axis(len(shape) + 1)
    return Example([d.array(shape) for _ in range(d.integer(1, 3))], lambda f, *xs: f(xs, axis))


def joinable(d):
    shape = d.shape(1)
    axis = d.axis(len(shape))
    other = list(shape)
    other[axis] = d.integer(0, 3)
    return [d.array(shape), d.array(tuple(other))], d.one_of(axis, None)


@recipe("concatenate")
def _(d):
    arrays, axis = joinable(d)
    return Example(arrays, lambda f, a, b: f([a, b, a], axis=axis))


@recipe("append")
def _(d):
    arrays, axis = joinable(d)
    return with_options(*arrays, axis=axis)


@recipe("hstack vstack column_stack")
def _(d):
    shape = d.shape()
    return Example([d.array(shape), d.array(shape)], lambda f, *xs: f(xs))


@recipe("split array_split")
def _(d):
    x = d.any_array(1)
    axis = d.axis(x.ndim)
    cuts = d.one_of([1], [2, 1, 5], x.shape[axis] or 2, 1)
    return Example([x], lambda f, x: np.concatenate(f(x, cuts, axis)[::-1], axis))


@recipe("take")
def _(d):
    x = d.any_array(empty=False)
    axis = d.axis_or_none(x.ndim)
    n = x.size if axis is None else x.shape[axis]
    return with_options(x, args=[d.rng.integers(-n, n, d.shape(0, 2))], axis=axis)


@recipe("take_along_axis")
def _(d):
    x = d.any_array(1, empty=False)
    axis, shape = d.axis(x.ndim), [d.one_of(n, 1) for n in x.shape]
    shape[axis] = d.integer(0, 4)
    return with_options(x, args=[d.rng.integers(-x.shape[axis], x.shape[axis], shape), axis])


@recipe("diagonal trace")
def _(d):
    x = d.any_array(2)
    return with_options(x, args=[d.integer(-3, 3), *d.distinct_axes(x.ndim, 2)])


recipe("diag")(lambda d: with_options(d.any_array(1, 2), k=d.integer(-2, 2)))
recipe("tril triu")(lambda d: with_options(d.any_array(1), k=d.integer(-2, 2)))
recipe("tile")(lambda d: with_options(d.any_array(0, 2), reps=d.one_of(d.shape(), 2)))


@recipe("flip")
def _(d):
    x = d.any_array()
    return with_options(x, axis=d.axes(x.ndim))


@recipe("roll")
def _(d):
    x = d.any_array(1)
    shift, axis = d.one_of((d.integer(-4, 4), d.axis_or_none(x.ndim)), ((1, -2), (0, -1)))
    return with_options(x, shift=shift, axis=axis)


@recipe("diff")
def _(d):
    x = d.any_array(1)
    ends = d.one_of([], [d.array(())], [d.array(x.shape), d.array(())])
    options = d.one_of(1, 2, 0), d.axis(x.ndim)
    return Example([x, *ends], lambda f, x, *ends: f(x, *options, *ends))


@recipe("repeat")
def _(d):
    x = d.any_array()
    axis = d.axis_or_none(x.ndim)
    each = d.rng.integers(0, 3, x.size if axis is None else x.shape[axis])
    return with_options(x, args=[d.one_of(2, each, 0)], axis=axis)


@recipe("pad")
def _(d):
    x = d.any_array(1, 2, empty=False)
    widths = d.one_of(1, (2, 0), d.rng.integers(0, 4, (x.ndim, 2)))
    constants = [{"constant_values": values} for values in (0, 1.5, (1, 2))]
    modes = [{"mode": mode} for mode in ("edge", "reflect", "symmetric", "wrap")]
    return with_options(x, args=[widths], **d.one_of(*constants, *modes))


@recipe("matmul")
def _(d):
    (n, k, m), (left, right) = d.shape(3, 3), (shape[-2:] for shape in d.broadcastable(2))
    return with_options(
        d.array(d.one_of((*left, n, k), (k,))), d.array(d.one_of((*right, k, m), (k,)))
    )


@recipe("linear")
def _(d):
    k, m = d.shape(2, 2)
    bias = d.array(d.one_of((m,), (), (1, m)))
    return with_options(d.array((*d.shape(0, 2), k)), d.array((k, m)), bias)


@recipe("dot")
def _(d):
    k, m = d.shape(2, 2)
    right = d.one_of((*d.shape(0, 1), k, m), (k,), ())
    return with_options(d.array((*d.shape(0, 2), k)), d.array(right))


@recipe("inner")
def _(d):
    last = d.shape(0, 1)
    return with_options(*(d.array(d.shape(0, 2) + last if last else ()) for _ in range(2)))


recipe("outer kron")(lambda d: with_options(d.any_array(0, 2), d.any_array(0, 2)))


@recipe("vdot")
def _(d):
    shape = d.shape()
    return with_options(d.array(shape), d.array(shape[::-1]))


@recipe("tensordot")
def _(d):
    shared, extra = d.shape(0, 2), d.shape(0, 1)
    n = len(shared)
    right, axes = d.one_of((shared + extra, n), (extra + shared, [list(range(-n, 0))] * 2))
    return with_options(d.array(d.shape(0, 1) + shared), d.array(right), axes=axes)


@recipe("einsum")
def _(d):
    lengths = dict(zip("ijk", d.shape(3, 3)))
    terms = d.draw(st.lists(st.text("ijk", max_size=3), min_size=1, max_size=3))
    batches = [shape[-1:] for shape in d.broadcastable(len(terms))]
    dots = d.one_of("", "...")
    arrays = []
    for term, batch in zip(terms, batches):
        own = {letter: d.one_of(n, n, 1) for letter, n in lengths.items()}
        arrays.append(d.array((batch if dots else ()) + tuple(own[letter] for letter in term)))
    used = d.draw(st.permutations(sorted(set("".join(terms)))))
    output = d.one_of(f"->{''.join(used[: d.integer(0, 3)])}{dots}", "")
    subscripts = ", ".join(dots + term for term in terms) + output
    return Example(arrays, lambda f, *xs: f(subscripts, *xs))


recipe("inv det cholesky")(lambda d: with_options(d.matrices()))
recipe("slogdet")(lambda d: Example([-d.matrices()], lambda f, a: f(a).sign * f(a)[1]))


@recipe("solve")
def _(d):
    a = d.matrices()
    n = a.shape[-1]
    return with_options(a, d.array(d.one_of((n,), (n, 2), (2, 1, n, 1))))


recipe("matrix_power")(lambda d: with_options(d.matrices() / 4, args=[d.one_of(3, -2, 0, 1, 6)]))
recipe("polyval")(lambda d: with_options(d.any_array(1, 1, empty=False), d.any_array()))
recipe("cross")(lambda d: with_options(*(d.array((*s[-2:], 3)) for s in d.broadcastable(2))))


@recipe("multi_dot")
def _(d):
    n, k, m = d.shape(3, 3)
    shapes = [d.one_of((2, n), (n,)), (n, k), d.one_of((k, m), (k,))]
    return Example(list(map(d.array, shapes)), lambda f, *xs: f(xs))


@recipe("average")
def _(d):
    x = d.any_array(1, empty=False)
    axis, keepdims = d.axis(x.ndim), d.one_of(False, True)
    weights = d.array(d.one_of(x.shape, (x.shape[axis],)), *POSITIVE)
    return Example([x, weights], lambda f, x, w: f(x, axis, w, keepdims=keepdims))


def together(parts):
    """Several results as one, in which the shape and the place of each count."""
    return np.concatenate(
        [np.ravel(x) * (i + sum(np.shape(x)[:1])) for i, x in enumerate(parts, 1)]
    )


def of_several(*arrays, args=(), **options):
    return Example(list(arrays), lambda f, *xs: together(f(*xs, *args, **options)))


def apart(d, m, n, stack=None):
    """Matrices whose singular values are well apart, from each other and from 0."""
    stack = d.shape(0, 1) if stack is None else stack
    return d.array((*stack, m, n), -0.3, 0.3) + np.eye(m, n) * (1.5 * np.arange(1, n + 1))


def square(d):
    return apart(d, *[d.one_of(3, 2, 1, 0)] * 2)


def oblong(d, stack=None):
    return apart(d, *d.one_of((3, 2), (2, 3), (3, 3), (1, 2), (2, 1), (1, 1)), stack)


recipe("eigh")(lambda d: of_several(square(d), UPLO=d.one_of("L", "U")))
recipe("eig")(lambda d: of_several(square(d)))
recipe("eigvalsh eigvals")(lambda d: with_options(square(d)))
recipe("svd")(lambda d: of_several(oblong(d), full_matrices=d.one_of(True, False)))
recipe("svdvals pinv")(lambda d: with_options(oblong(d)))
recipe("qr")(lambda d: of_several(oblong(d)))


@recipe("lstsq")
def _(d):
    a = oblong(d, stack=())
    b = d.array((len(a), *d.shape(0, 1, empty=False)))
    return Example([a, b], lambda f, a, b: together(f(a, b)[:2] + f(a, b)[3:]))


@recipe("solve_triangular")
def _(d):
    n = d.integer(1, 3)
    options = {name: d.one_of(False, True) for name in ("trans", "lower", "unit_diagonal")}
    return with_options(apart(d, n, n, ()), d.array((n, *d.shape(0, 1))), **options)


def with_gaps(example):
    """The same, with NaN for some elements, though never for all that go into one result."""
    (x,), call = example
    gaps = (sum(np.indices(x.shape)) % 2 == 1) & (min(x.shape, default=0) > 1)
    gaps &= not call(lambda gaps, *_, axis=None, **__: np.all(gaps, axis), gaps).any()
    return Example([x], lambda f, x: call(f, np.where(gaps, np.nan, x)))


def quantiles(d, scale=1):
    q = np.multiply(d.one_of(0.3, [0.9, 0, 1], [[0.55]]), scale).tolist()
    method = d.one_of("linear", "lower", "higher", "nearest", "midpoint")
    x = d.any_array(1, empty=False)
    axis = d.one_of(d.axis_or_none(x.ndim), d.distinct_axes(x.ndim, 2))
    keepdims = d.one_of(False, True)
    return with_options(x, args=[q], axis=axis, method=method, keepdims=keepdims)


recipe("ptp")(lambda d: reduction(d, empty=False))
recipe("nansum nanprod nanmean nanmax nanmin")(lambda d: with_gaps(reduction(d, empty=False)))
recipe("nanvar nanstd")(lambda d: with_gaps(reduction(d, empty=False, ddof=d.one_of(0, 0.5))))
recipe("nancumsum nancumprod")(lambda d: with_gaps(RECIPES["cumsum"](d)))
recipe("nanmedian")(lambda d: with_gaps(with_options(d.any_array(1, empty=False), axis=-1)))
recipe("quantile")(quantiles)
recipe("percentile")(lambda d: quantiles(d, 100))
recipe("nanquantile")(lambda d: with_gaps(quantiles(d)))
recipe("nanpercentile")(lambda d: with_gaps(quantiles(d, 100)))
recipe("nan_to_num")(lambda d: with_gaps(with_options(d.any_array(), nan=d.one_of(0.0, 2.0))))
pointwise("sinc atleast_3d", REAL)
pointwise("fmax fmin", REAL, REAL)


def observations(d, **options):
    rowvar = d.one_of(True, False)
    arrays = [d.array((*d.shape(0, 1, empty=False), 4)) for _ in range(d.integer(1, 2))]
    return with_options(*(x if rowvar else x.T for x in arrays), rowvar=rowvar, **options)


recipe("corrcoef")(observations)


@recipe("cov")
def _(d):
    weights = {"fweights": d.one_of(None, [1, 2, 1, 3]), "aweights": d.one_of(None, [1, 0.5, 2, 1])}
    return observations(d, bias=d.one_of(False, True), ddof=d.one_of(None, 2), **weights)


@recipe("select")
def _(d):
    arrays = [d.array(shape) for shape in d.broadcastable(3)]
    return Example(arrays, lambda f, a, b, c: f([a > 0, b > 0], [b, c], 1.5))


def like(f, x):
    return {"like": np.copy(x)} if f is np.full else {}  # NumPy hands it over only if told to


@recipe("full")
def _(d):
    shapes = d.broadcastable(2)
    shape = np.broadcast_shapes(*shapes)
    return Example([d.array(shapes[0])], lambda f, x: f(shape, x, **like(f, x)))


recipe("dstack")(RECIPES["hstack"])
recipe("hsplit")(lambda d: of_several(d.any_array(1), args=[d.one_of([1], 1)]))
recipe("vsplit dsplit")(lambda d: of_several(d.any_array(3), args=[d.one_of([1], 1)]))


@recipe("block")
def _(d):
    m, n = d.shape(2, 2)
    arrays = [d.array((m, n)), d.array((*d.one_of((), (1,)), m, 1)), d.array((n,)), d.array(())]
    return Example(arrays, lambda f, a, b, c, e: f([[a, b], [c, e]]))


@recipe("rot90")
def _(d):
    x = d.any_array(2)
    return with_options(x, k=d.integer(-2, 5), axes=d.distinct_axes(x.ndim, 2))


@recipe("rollaxis")
def _(d):
    x = d.any_array(1)
    return with_options(x, args=[d.axis(x.ndim), d.integer(-x.ndim, x.ndim)])


def places(d):
    return d.one_of(0, -1, [0], [-1, 0, 0], slice(None, None, 2), [])


@recipe("delete")
def _(d):
    x = d.any_array(1, empty=False)
    return with_options(x, args=[places(d), d.axis_or_none(x.ndim)])


@recipe("insert")
def _(d):
    x = d.any_array(1, empty=False)
    axis, where = d.axis_or_none(x.ndim), places(d)
    rest = () if axis is None else tuple(np.delete(x.shape, axis))
    values = d.array(d.one_of((), rest, (2, *rest)) if isinstance(where, int) else ())
    return Example([x, values], lambda f, x, values: f(x, where, values, axis))


@recipe("partition")
def _(d):
    x = d.any_array(1, empty=False)
    return with_options(x, args=[d.one_of(0, -1, (0, -1)), d.axis_or_none(x.ndim)])


@recipe("topk")
def _(d):
    x = d.any_array(1)
    axis = d.axis(x.ndim)
    options = d.integer(0, x.shape[axis]), axis, d.one_of(True, False)
    return Example([x], lambda f, x: np.multiply(*f(x, *options)) + f(x, *options)[0])


@recipe("linspace")
def _(d):
    ends = [d.array(shape) for shape in d.broadcastable(2)]
    return with_options(
        *ends, args=[d.one_of(4, 1, 0), d.one_of(True, False)], axis=d.one_of(0, -1)
    )


@recipe("meshgrid")
def _(d):
    vectors = [d.any_array(0, 1) for _ in range(d.integer(1, 3))]
    return of_several(*vectors, sparse=d.one_of(False, True), indexing=d.one_of("xy", "ij"))


def rising(d, n):
    return np.arange(n) - 1.0 + d.array((n,), 0, 0.5)


@recipe("interp")
def _(d):
    n = d.one_of(3, 1, 2)
    options = d.one_of({}, {"left": 3.0, "right": -1.0}, {"period": 3.7})
    return with_options(d.any_array(0, 2), rising(d, n), d.array((n,)), **options)


@recipe("trapezoid")
def _(d):
    y = d.any_array(1)
    axis = d.axis(y.ndim)
    places = d.one_of([], [d.array(y.shape)], [d.array((y.shape[axis],))])
    return with_options(y, *places, dx=0.5, axis=axis)


@recipe("gradient")
def _(d):
    samples, order = d.array((3, 4)), d.one_of(1, 2)
    if d.one_of(False, True):
        return with_options(samples, rising(d, 4), axis=-1, edge_order=order)
    spacings = d.one_of([], [np.array(0.5)], [rising(d, 3), np.array(2.0)])
    return of_several(samples, *spacings, edge_order=order)


@recipe("convolve correlate")
def _(d):
    vectors = [d.array((d.one_of(4, 2, 1, 5),)) for _ in range(2)]
    return with_options(*vectors, mode=d.one_of("same", "full", "valid"))


@recipe("getitem")
def _(d):
    x = d.any_array()
    indices = [npst.basic_indices(x.shape, allow_newaxis=True), st.just(x > 0)]
    if x.ndim and x.size:
        indices.append(npst.integer_array_indices(x.shape))
        rows = d.rng.integers(-x.shape[-1], x.shape[-1], 4).tolist()
        indices.append(st.sampled_from([(..., rows), (None, ..., rows, None), x.T[0].T > 0]))
    index = d.draw(st.one_of(indices))
    return Example([x], lambda _, x: x[index])


def close(actual, expected, tolerance=1e-6):
    assert np.shape(actual) == np.shape(expected)
    scale = 1 + np.abs(np.asarray(expected, float)).max(initial=0)
    assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


def check_derivatives(f, reference, arrays, rng):
    """First and second derivatives of `f`, in both modes, against finite differences."""
    expected = reference(*arrays)
    weights = rng.normal(size=np.shape(expected))
    steps = [rng.normal(size=np.shape(x)) for x in arrays]
    everything = tuple(range(len(arrays)))

    def along_steps(function):
        ahead, behind = (
            function(*(x + h * step for x, step in zip(arrays, steps))) for h in (1e-6, -1e-6)
        )
        if isinstance(ahead, tuple):
            return [(a - b) / 2e-6 for a, b in zip(ahead, behind)]
        return (ahead - behind) / 2e-6

    leaves = list(map(leaf, arrays))
    f(*leaves).backward(weights)
    for i, x in enumerate(leaves):
        loss = lambda v, i=i: np.sum(weights * reference(*arrays[:i], v, *arrays[i + 1 :]))
        gradient = np.zeros(x.shape) if x.grad is None else x.grad
        close(gradient, finite_differences(loss, arrays[i]))

    _, tangent = tg.jvp(f, arrays, steps)
    close(tangent, along_steps(reference))
    backward = sum(np.sum(x.grad * s) for x, s in zip(leaves, steps) if x.grad is not None)
    close(np.sum(weights * tangent), backward, 1e-11)

    # Through sin, so that the gradient which reaches `f` depends on the inputs as well.
    curved = lambda *xs: tg.sum(weights * tg.sin(f(*xs) / (1 + np.abs(expected))))
    first = tg.grad(curved, everything)
    slope = lambda *xs: sum(tg.sum(g * step) for g, step in zip(first(*xs), steps))
    reverse_twice = tg.grad(slope, everything)(*arrays)
    _, forward_over_reverse = tg.jvp(first, arrays, steps)
    reverse_over_forward = tg.grad(lambda *xs: tg.jvp(curved, xs, steps)[1], everything)(*arrays)
    for numerical, *ours in zip(
        along_steps(first), reverse_twice, forward_over_reverse, reverse_over_forward, strict=True
    ):
        close(ours[0], numerical, 1e-5)
        close(ours[1], ours[0], 1e-9)
        close(ours[2], ours[0], 1e-9)


# Each of these is a line or two around another, so the quick tests leave it out.
THIN = {"percentile", "nanpercentile", "nanmedian", "nanmin", "nancumprod", "nanprod", "nansum"}
THIN |= {"eigvals", "eigvalsh", "fmin", "dsplit", "vsplit", "corrcoef"}
NAMES = [pytest.param(name, marks=[pytest.mark.slow] * (name in THIN)) for name in ops.__all__]


@pytest.mark.parametrize("name", [*NAMES, "getitem"])
@SEEDED
@given(st.data())
def test_value_derivatives_and_dtype(name, data):
    d = Draws(data)
    arrays, call = RECIPES[name](d)
    numpys = getattr(np, name, None) or getattr(np.linalg, name, None)
    f = lambda *xs: call(getattr(tg, name, None), *xs)
    reference = lambda *xs: call(FORMULAS.get(name, numpys), *xs)
    expected = reference(*arrays)

    plain, recorded = f(*arrays), f(*map(leaf, arrays))
    assert isinstance(plain, (np.ndarray, np.generic))
    assert plain.dtype == recorded.dtype == expected.dtype
    close(plain, expected, 1e-12)
    close(recorded.numpy(), expected, 1e-12)
    if numpys:
        dispatched = call(numpys, *map(leaf, arrays))
        assert getattr(dispatched, "requires_grad", False) == recorded.requires_grad
        close(tg.copy(dispatched).tolist(), expected.tolist(), 1e-12)
    if expected.dtype.kind != "f":
        assert not recorded.requires_grad
        return

    check_derivatives(f, reference, arrays, d.rng)

    singles = [x.astype(np.float32) for x in arrays]
    value, tangent = tg.jvp(f, singles, singles)
    assert value.dtype == tangent.dtype == np.float32
    close(value, reference(*(x.astype(np.float64) for x in singles)), 1e-4)
    assert all(g.dtype == np.float32 for g in tg.vjp(f, *singles)[1](value))


# Smooth everywhere and of bounded slope, and each takes any two matrices of shape (3, 3).
STEPS = [
    lambda a, b: a + b,
    lambda a, b: np.tanh(a * b),
    lambda a, b: a - b.T,
    lambda a, b: a / (2 + np.cos(b)),
    lambda a, b: np.sin(a @ b),
    lambda a, b: a * np.sin(b.mean()),
    lambda a, b: a[0] + b[:, 1:2],
    lambda a, b: a[[2, 2, 0]] - b.sum(0) / 3,
    lambda a, b: np.concatenate([a[:1], b[1:]]),
    lambda a, b: np.where(np.eye(3) > 0, a, b),
    lambda a, b: np.logaddexp(a, b),
    lambda a, b: tg.softmax(a, 0) * b,
    lambda a, b: np.sqrt(1 + a**2 + b.var(1, keepdims=True)),
    lambda a, b: np.arctan(np.einsum("ii,jk->kj", a, b)),
]


@settings(SEEDED, max_examples=100)
@given(st.data())
def test_random_graphs_with_shared_nodes(data):
    d = Draws(data)
    arrays = [d.array((3, 3), -1, 1) for _ in range(2)]
    program = [
        (d.one_of(*STEPS), d.integer(0, n - 1), d.integer(0, n - 1))
        for n in range(2, 2 + d.integer(2, 8))
    ]

    def f(*inputs):
        nodes = list(inputs)
        for step, left, right in program:
            nodes.append(step(nodes[-1 - left], nodes[-1 - right]))
        return nodes[-1] + nodes[-2]

    close(f(*map(leaf, arrays)).numpy(), f(*arrays), 1e-12)
    check_derivatives(f, f, arrays, d.rng)
    assert f(*(leaf(x.astype(np.float32)) for x in arrays)).dtype == np.float32


@pytest.mark.parametrize("name", NAMES)
@settings(SEEDED, max_examples=3)
@given(st.data())
def test_vmap_equals_a_loop_alone_and_around_and_inside_grad(name, data):
    d = Draws(data)
    arrays, call = RECIPES[name](d)
    f = lambda *xs: call(getattr(tg, name), *xs)
    total = lambda *xs: tg.sum(tg.sin(f(*xs)))
    every = tuple(range(len(arrays)))
    for axes in list(itertools.product((0, None), repeat=len(arrays)))[:-1][:7]:
        rows = [[x * k if a == 0 else x for x, a in zip(arrays, axes)] for k in (1, 0.9)]
        args = [np.stack(column) if a == 0 else column[0] for column, a in zip(zip(*rows), axes)]
        expected = np.stack([f(*row) for row in rows])
        found = tg.vmap(f, axes)(*args)
        assert found.dtype == expected.dtype
        close(found, expected, 1e-12)
        if expected.dtype.kind == "f":
            inside = tg.vmap(tg.grad(total, every), axes)(*args)
            around = tg.grad(lambda *xs, a=axes: tg.vmap(total, a)(*xs).sum(), every)(*args)
            for i, each in enumerate(zip(*(tg.grad(total, every)(*row) for row in rows))):
                close(inside[i], np.stack(each), 1e-10)
                close(around[i], np.stack(each) if axes[i] == 0 else sum(each), 1e-10)
