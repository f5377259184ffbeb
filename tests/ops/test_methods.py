"""A Tensor's operators and methods, and its answers to habits from PyTorch."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_ann as tg
from support import leaf
from tinygrad_ann import Tensor

X = np.array([[0.5, -1.25, 2.5], [3.0, 0.75, -2.0]])


@pytest.mark.parametrize(
    "expression",
    [
        *("+x", "abs(x)", "x % 2", "2 % x", "x // 2", "2 // x", "divmod(x, 2)[1]", "2 ** x"),
        *("(x > 0) & (x < 1)", "(x > 1) | (x < 0)", "(x > 0) ^ True", "~(x > 0)", "x != 3"),
        *("x.astype(int) & 2", "x.mT", "x.T", "x.transpose(1, 0)", "x.transpose((0, 1))"),
        *("x.reshape(3, -1)", "x.reshape((6,))", "x.ravel()", "x.flatten()", "x[None].squeeze()"),
        *("x.repeat(2, axis=1)", "x.take([1, 1], 1)", "x.diagonal(1)", "x.trace()", "x.copy()"),
        *("x.dot(x.T)", "x.clip(max=1)", "x.round(1)", "x.cumsum(1)", "x.argsort()", "x.prod(0)"),
        *("x.var(1, ddof=1)", "x.argmin(1, keepdims=True)", "(x > 0).any(0)", "(x > 0).all()"),
        *("(x > 0).sum()", "(x > 0).mean()", "x.swapaxes(0, 1)"),
    ],
)
def test_a_tensor_does_what_an_array_does(expression):
    result, expected = eval(expression, {"x": leaf(X)}), eval(expression, {"x": X})
    assert_allclose(result.numpy(), expected, strict=True)


def test_each_method_is_the_operation_of_its_name():
    shared = set(dir(Tensor)) & set(tg.ops.__all__) - {"reshape", "transpose", "repeat", "split"}
    for name in shared - {"sort", "norm"}:
        assert getattr(Tensor, name) is getattr(tg, name)
    assert {"sin", "gelu", "logsumexp", "std", "clip"} <= shared


def test_conversions():
    x = leaf(X)
    assert x.tolist() == X.tolist()
    assert round(x[0, 2]).item() == 2
    assert round(x[0, 1], 1).item() == -1.2
    assert f"{x[0, 0]:.2f}" == "0.50"
    assert x.size == 6


@pytest.mark.parametrize(
    ("expression", "fix"),
    [
        ("x.sum(dim=0)", "axis="),
        ("x.softmax(dim=1)", "axis="),
        ("tg.concatenate([x, x], dim=1)", "axis="),
        ("x.max(1, keepdim=True)", "keepdims="),
        ("x.mean([0, 1])", "tuple"),
        ("x.std(unbiased=True)", "ddof=1"),
        ("x.view(6)", r"\.reshape"),
        ("x.unsqueeze(0)", "expand_dims"),
        ("x.permute(1, 0)", r"\.transpose"),
        ("x.sort()", r"tg\.sort"),
        ("x.size()", r"\.shape"),
        ("x.size(0)", r"\.shape"),
        ("x.transpose(0, 1)", r"swapaxes\(0, 1\)"),
        ("x.transpose(-2, -1)", r"swapaxes\(-2, -1\)"),
        ("x[None].transpose(1, 2)", r"swapaxes\(1, 2\)"),
        ("x.flatten(1)", r"reshape\(len\(x\), -1\)"),
        ("x.repeat(2, 1)", r"tg\.tile\(t, \(2, 1\)\)"),
    ],
)
def test_a_pytorch_habit_fails_with_the_fix(expression, fix):
    with pytest.raises((TypeError, ValueError, AttributeError), match=fix):
        eval(expression, {"x": leaf(X), "tg": tg})


def test_the_missing_attributes_really_are_missing():
    assert not hasattr(leaf(X), "to")
    assert not hasattr(Tensor, "__getattr__")
    assert "sum" in dict(inspect.getmembers(Tensor))


def test_calls_that_mean_something_else_in_pytorch_name_the_fix():
    matrix = tg.Tensor([[1.0, 2.0], [3.0, -4.0]], requires_grad=True)
    with pytest.raises(ValueError, match=r"ravel\(\)\.norm\(1\)"):
        matrix.norm(1)
    assert (matrix.ravel().norm(1).item(), tg.norm(matrix, 1).item()) == (10, 6)
    with pytest.raises(TypeError, match=r"tg\.gradients"):
        matrix.sum().backward(create_graph=True)
