"""Each kind of kernel, in the shape that each kind of processor gets, against NumPy."""

import re

import numpy as np
import pytest
from llvmlite import binding
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_ann as tg
from support import leaf
from tinygrad_ann import Tensor, optim
from tinygrad_ann.compiler.native import target as targets
from tinygrad_ann.compiler.native.kernels import jit, tiles

FLOATS = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def compiled_values(f, *arrays):
    """The list `f(*arrays)`, as machine code computes it."""
    w, kept = leaf(1.0), []

    def loss():
        kept.extend(f(*map(Tensor, arrays)))
        return w * w

    step = tg.compile(loss, optim.SGD([w]), "native")
    with np.errstate(all="ignore"):
        step()
    assert (step.fallback, step.left_to_numpy, step.program.backend) == (None, {}, "native")
    return [tensor.numpy() for tensor in kept]


def assert_as_numpy(f, *arrays, rtol=0):
    with np.errstate(all="ignore"):
        expected = f(*arrays)
    for actual, wanted in zip(compiled_values(f, *arrays), expected, strict=True):
        assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
        assert_allclose(actual, wanted, rtol=rtol)


def whole_numbers(*shape, dtype=np.float32):
    """Their sums and products are exact, in any order."""
    return np.random.default_rng(sum(shape)).integers(-3, 4, shape).astype(dtype)


@FLOATS
def test_functions_are_accurate(dtype, target):
    names = ["exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "arctan", "log10"]
    limits = np.finfo(dtype)
    sizes = np.geomspace(float(limits.smallest_subnormal), float(limits.max) / 2, 10_000)
    edges = [0, -1, np.inf, -np.inf, np.nan, *np.arange(300) * np.pi / 2]
    spread = [np.linspace(-top, top, 10_001) for top in (2, 110, 760)]
    x = np.concatenate([sizes, -sizes, *spread, edges]).astype(dtype)
    results = compiled_values(lambda x: [getattr(tg, name)(x) for name in names], x)
    for name, actual in zip(names, results):
        with np.errstate(all="ignore"):
            expected = getattr(np, name)(x.astype(float)).astype(dtype)
        tolerances = {"rtol": 4 * limits.eps, "atol": 2 * limits.smallest_subnormal}
        assert_allclose(actual, expected, **tolerances, err_msg=name)


@FLOATS
def test_powers_at_the_edges(dtype, target):
    x = np.array([-np.inf, -2, -0.0, 0, 0.5, 3, np.inf, np.nan], dtype)
    powers = lambda x: [x**p for p in (1, 2, 3, 4, 0.5, -0.5, -1, -2, 0, 1.5)]
    assert_as_numpy(powers, x, rtol=2 * np.finfo(dtype).eps)


@pytest.mark.parametrize("shape", [(12_000_000,), (3_000_000, 4)])
def test_a_long_float32_sum_loses_nothing(shape):
    x = np.full(shape, 0.1, np.float32)
    total, columns = compiled_values(lambda x: [x.sum(), x.mean(0)], x)
    assert_allclose(total, 1.2e6, rtol=1e-6)
    assert_allclose(columns, 0.1, rtol=1e-6)


@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 3, 7), (2, 40, 19), (67, 9, 131)])
def test_loops_and_reductions_in_every_layout(shape, target):
    def formulas(x, y):
        turned = x.transpose(2, 0, 1)[::-1]
        results = [x * y.T + 1, turned - turned[:1], x[..., ::2] > 0, (x > 0).any(1)]
        for axis in (None, 0, 1, 2, (0, 2)):
            results += [(x * y.T).sum(axis), turned.max(axis)]
        return results

    assert_as_numpy(formulas, whole_numbers(*shape), whole_numbers(*shape[::-1]))


@FLOATS
@pytest.mark.parametrize(
    ("m", "k", "n"),
    [(1, 9, 4), (7, 3, 5), (5, 70, 1), (65, 603, 33), (301, 65, 130), (17, 350, 700)],
)
def test_products_in_every_layout(m, k, n, dtype, target):
    a, b = whole_numbers(m, k, dtype=dtype), whole_numbers(k, n, dtype=dtype)
    layouts = lambda a, b, at, bt, wide: [a @ b, at.T @ b, a @ bt.T, at.T @ bt.T, a @ wide[:, ::2]]
    for left in (a, a * (np.random.default_rng(0).random(a.shape) < 0.1)):
        assert_as_numpy(layouts, left, b, left.T.copy(), b.T.copy(), b.repeat(2, 1))


def test_stacks_of_products_and_einsum(target):
    def formulas(a, b):
        heads = a.transpose(0, 2, 1, 3)
        return [
            heads @ heads.mT,
            a[None] @ b,
            np.einsum("bthd,bshd->bhts", a, a),
            np.einsum("ijkl,lm,ijkn->mn", a, b, a),
            np.einsum("ii,ij->j", b[:, :11], b),
        ]

    assert_as_numpy(formulas, whole_numbers(5, 21, 3, 11), whole_numbers(11, 18))


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_skipping_zeros_hides_no_nan(poison, target):
    a, b = np.zeros((50, 100), np.float32), np.ones((100, 128), np.float32)
    a[0, 0], a[1, 1], b[70, 5] = 2, poison, poison
    with np.errstate(invalid="ignore"):
        expected = (a[:, :, None] * b).sum(1)
    assert_array_equal(compiled_values(lambda a, b: [a @ b], a, b)[0], expected)


@pytest.mark.parametrize("width", [3, 300])
def test_indexing_with_arrays_and_its_gradient(width, target):
    i, j = np.arange(200).reshape(2, 100) % 7 - 3, np.arange(100) % 5
    for key in [
        (i,),
        (i, j),
        (slice(1, 4), j),
        (..., j % 3),
        (i, slice(None), j % 3),
        (0, ..., j % 3),
    ]:
        start = whole_numbers(6, 5, width)
        w, scale = leaf(start), whole_numbers(*start[key].shape)
        step = tg.compile(lambda w=w, at=key, by=scale: (w[at] * by).sum(), optim.SGD([w], 1.0))
        assert step() == (start[key] * scale).sum()
        np.subtract.at(start, key, scale)
        assert_array_equal(w.data, start)
        assert (step.fallback, step.left_to_numpy) == (None, {})


def test_the_target_follows_from_the_processor():
    assert targets.described_by("arm64-apple-darwin24.0.0", {}) == targets.NEON
    x86 = "x86_64-unknown-linux-gnu"
    assert targets.described_by(x86, {"avx": True, "avx512f": False}) == targets.AVX2
    assert targets.described_by(x86, {"avx": True, "avx512f": True}) == targets.AVX512
    assert targets.described_by(x86, {}) == targets.SSE


@pytest.mark.parametrize(
    ("shape", "triple", "processor", "product"),
    [
        (targets.AVX512, "x86_64-unknown-linux-gnu", "skylake-avx512", r"vfmadd.*zmm"),
        (targets.AVX2, "x86_64-pc-windows-msvc", "haswell", r"vfmadd.*ymm"),
        (targets.NEON, "arm64-apple-darwin", "apple-m1", r"fmla"),
    ],
)
def test_a_tile_stays_in_the_registers_of_its_real_processor(shape, triple, processor, product):
    binding.initialize_all_targets(), binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple(triple).create_target_machine(processor, opt=1)
    float32, vectors = np.dtype(np.float32), shape.registers // 8
    tile = tiles.column_of_tiles(shape, float32, 6, vectors * shape.lanes(float32))
    lines = machine.emit_assembly(jit.module({"tile": tile}, machine)).splitlines()
    at = [i for i, line in enumerate(lines) if re.search(product, line)]
    assert len(at) == 6 * vectors
    assert not [line for line in lines[at[0] : at[-1]] if "Spill" in line]
